"""PyTorch's side of each row. Outputs are allocated beforehand wherever it takes `out`."""

import os
import statistics
from collections.abc import Callable
from typing import Any

from rows import Row
from timing import RUNS, WARM_UPS, wall_seconds

# A pool of compiling processes would still be starting while rows are timed.
os.environ["TORCHINDUCTOR_COMPILE_THREADS"] = "1"
import torch

DTYPES = {"f16": torch.float16, "f32": torch.float32, "index": torch.int64}
Call = Callable[[], object]


def describe() -> str:
    return f"PyTorch {torch.__version__} on {torch.cuda.get_device_name()}"


def chain(x: Any, y: Any) -> Call:
    a, b, c, d = (torch.empty_like(x) for _ in range(4))

    def run() -> None:
        torch.mul(x, 1.5, out=a)
        torch.add(a, 0.25, out=b)
        torch.clamp_min(b, 0, out=c)
        torch.mul(c, c, out=d)
        torch.tanh(d, out=y)

    return run


def smooth(x: Any) -> Any:
    return 0.2 * (x[1:-1, 1:-1] + x[:-2, 1:-1] + x[2:, 1:-1] + x[1:-1, :-2] + x[1:-1, 2:])


def launches(x: Any, y: Any, pairs: int) -> Call:
    x_from, x_to, y_from, y_to = x[1:], x[:-1], y[1:], y[:-1]

    def run() -> None:
        for _ in range(pairs):
            torch.add(x_from, 1, out=y_to)
            torch.add(y_from, 1, out=x_to)
        torch.cuda.synchronize()

    return run


def peer_of(row: Row) -> tuple[str, Call]:
    t = {
        name: torch.empty(shape.extents, dtype=DTYPES[shape.dtype], device="cuda")
        for name, shape in row.arrays.items()
    }
    for tensor in t.values():
        if tensor.is_floating_point():
            tensor.uniform_(-1, 1)
    x, y = t.get("x", t["y"]), t["y"]
    match row.name.split("-")[0]:
        case "copy":
            return "`copy_`", lambda: y.copy_(x)
        case "saxpy":
            return "`add`", lambda: torch.add(y, x, alpha=row.scalars["a"], out=y)
        case "read" | "sum":
            return "`sum`", lambda: torch.sum(x, 0, out=y)
        case "softmax":
            return "`softmax`", lambda: torch.softmax(x, 1, out=y)
        case "layer_norm":
            return "`layer_norm`", lambda: torch.layer_norm(x, x.shape[1:], t["weight"], t["bias"])
        case "transpose":
            return "`t().contiguous()`", lambda: x.t().contiguous()
        case "cumsum":
            return "`cumsum`", lambda: torch.cumsum(x, 0, out=y)
        case "argsort":
            keys = torch.empty_like(x)
            return "`sort`", lambda: torch.sort(x, out=(keys, y))
        case "chain":
            return "eager", chain(x, y)
        case "stencil":
            compiled = torch.compile(smooth, dynamic=False)
            return "`compile`", lambda: compiled(x)
        case "matmul":
            return "cuBLAS", lambda: torch.mm(t["a"], t["b"], out=y)
        case "matvec":
            return "cuBLAS", lambda: torch.mv(t["a"], t["b"], out=y)
        case "launches":
            return "eager", launches(x, y, int(row.scalars["pairs"]))
    raise LookupError(f"{row.name} has no peer")


class Peer:
    """A row with its tensors on the device, compiled and run once."""

    def __init__(self, row: Row) -> None:
        torch.backends.cuda.matmul.allow_tf32 = False
        self.row = row
        self.name, self.run = peer_of(row)
        self.run()
        torch.cuda.synchronize()

    def measure(self) -> float:
        if self.row.unit == "launches":
            return wall_seconds(self.run)
        events = [[torch.cuda.Event(enable_timing=True) for _ in range(2)] for _ in range(RUNS)]
        for _ in range(WARM_UPS):
            self.run()
        # Nothing waits in between, so the GPU stays behind Python, whose time is then not counted.
        for start, end in events:
            start.record()
            self.run()
            end.record()
        torch.cuda.synchronize()
        return statistics.median(float(start.elapsed_time(end)) for start, end in events) / 1e3
