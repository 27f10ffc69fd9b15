"""What is measured, and how each result is checked. torch_rows.py has each row's peer."""

import dataclasses
import math
from collections.abc import Callable
from typing import Any

import numpy as np
from resident import KERNELS, Floats, Resident, Shape

Arrays = dict[str, Resident]
# Runs the row once, and gives the run's `Done`.
Run = Callable[[], Any]
Check = Callable[[Arrays, Run], None]


@dataclasses.dataclass
class Row:
    name: str
    title: str
    # An entry of kernels.kiln, or a call of the library that names the arrays.
    work: str
    arrays: dict[str, Shape]
    # Runs the row, and raises unless the result is right.
    check: Check
    # The bytes that a run must move, or its operations on f32 or f16, or its launches.
    amount: int
    unit: str = "bytes"
    # The least ratio of speeds that is wanted. A row with none measures its unit's ceiling.
    target: float | None = None
    scalars: dict[str, float] = dataclasses.field(default_factory=dict)

    def program(self) -> tuple[str, str]:
        """The source and the entry."""
        if not self.work.startswith("std."):
            return KERNELS, self.work
        parameters = ", ".join(
            f"{name}: {'' if shape.random else 'mut '}"
            f"[{', '.join(f'{name}{axis}' for axis in range(len(shape.extents)))}]{shape.dtype}"
            for name, shape in self.arrays.items()
        )
        return f"graph main({parameters}) {{ {self.work}; }}", "main"


def close(actual: Floats, expected: Floats, tolerance: float = 1e-5) -> None:
    """Within `tolerance` of the largest expected value."""
    error, size = np.abs(actual - expected).max(), np.abs(expected).max()
    if not error <= tolerance * size:
        raise ValueError(f"wrong result: off by {error:.3g} in values up to {size:.3g}")


def each_row(function: Callable[[Floats], Floats], tolerance: float = 1e-5) -> Check:
    """Each element or row of `y` follows from the same one of `x`."""

    def check(arrays: Arrays, run: Run) -> None:
        x, y = arrays["x"], arrays["y"]
        some = x.sample(4096 if len(x.shape) == 1 else 16)
        run()
        close(y[some], function(x[some]), tolerance)

    return check


def check_saxpy(arrays: Arrays, run: Run) -> None:
    x, y = arrays["x"], arrays["y"]
    some = x.sample(4096)
    expected = y[some] + 1.5 * x[some]
    run()
    close(y[some], expected)


def running_sums(x: Resident) -> tuple[Floats, int]:
    """The sums up to the end of each block, and the size of a block."""
    block = min(x.shape[0], 4096)
    blocks = x.reshape(x.shape[0] // block, block).view()
    return np.cumsum(x.workspace.run(KERNELS, "row_sums", x=blocks)["sums"]), block


def check_sum(arrays: Arrays, run: Run) -> None:
    run()
    sums, _ = running_sums(arrays["x"])
    # The total itself may be near zero, so rounding is judged against its usual size.
    usual = math.sqrt(arrays["x"].shape[0])
    close(arrays["y"][()] - sums[-1] + usual, np.array(usual))


def check_cumsum(arrays: Arrays, run: Run) -> None:
    run()
    x, y = arrays["x"], arrays["y"]
    sums, block = running_sums(x)
    last = sums[-1] - x[-block:].sum() + np.cumsum(x[-block:])
    close(np.append(y[block - 1 :: block], y[-block:]), np.append(sums, last), 1e-4)


def check_argsort(arrays: Arrays, run: Run) -> None:
    run()
    x, y = arrays["x"], arrays["y"]
    count = x.workspace.run(KERNELS, "disorder", x=x.view(), indices=y.view())["count"]
    if count != 0:
        raise ValueError(f"wrong result: {count} indices are out of order or missing")


def softmax(x: Floats) -> Floats:
    return np.asarray(np.exp(x) / np.exp(x).sum(1, keepdims=True))


def check_layer_norm(arrays: Arrays, run: Run) -> None:
    weight, bias = arrays["weight"][:], arrays["bias"][:]
    each_row(lambda x: ((x.T - x.mean(1)) / np.sqrt(x.var(1) + 1e-5)).T * weight + bias)(
        arrays, run
    )


def check_transpose(arrays: Arrays, run: Run) -> None:
    run()
    some = arrays["x"].sample(8)
    close(arrays["y"][:, some].T, arrays["x"][some], 0)


def check_stencil(arrays: Arrays, run: Run) -> None:
    run()
    height = arrays["x"].shape[0]
    for top in 0, height // 3, height - 4:
        x = arrays["x"][top : top + 4]
        around = x[:-2, 1:-1] + x[2:, 1:-1] + x[1:-1, :-2] + x[1:-1, 2:]
        close(arrays["y"][top + 1 : top + 3, 1:-1], 0.2 * (x[1:-1, 1:-1] + around))


def check_product(tolerance: float) -> Check:
    def check(arrays: Arrays, run: Run) -> None:
        run()
        a, b, y = arrays["a"], arrays["b"], arrays["y"]
        some = tuple(y.sample(16, axis) for axis in range(len(y.shape)))
        close(y[some], a[some[0]] @ b[(slice(None), *some[1:])], tolerance)

    return check


def check_launches(count: int) -> Check:
    def check(arrays: Arrays, run: Run) -> None:
        x, y = arrays["x"][:], arrays["y"][:]
        for _ in range(count):
            y[:-1] = x[1:] + 1
            x, y = y, x
        if (launches := run().launches) != count:
            raise ValueError(f"{launches} launches, not {count}")
        close(arrays["x"][:], x)

    return check


def pair(*extents: int) -> dict[str, Shape]:
    return {"x": Shape(extents), "y": Shape(extents, random=False)}


def power(n: int) -> str:
    return f"2^{n.bit_length() - 1}"


def saxpy(n: int) -> Row:
    arrays = {"x": Shape((n,)), "y": Shape((n,))}
    title = f"saxpy, {power(n)} f32"
    return Row("saxpy", title, "saxpy", arrays, check_saxpy, 12 * n, "bytes", 0.98, {"a": 1.5})


def matmul(dtype: str, side: int, shrink: int) -> Row:
    n = side >> shrink
    arrays = {name: Shape((n, n), dtype, name != "y") for name in "aby"}
    tolerance, target = {"f32": (2e-5, 0.8), "f16": (1e-3, 0.4)}[dtype]
    name, title = f"matmul-{dtype}-{side}", f"{dtype} matmul, {n}^3"
    work = "std.matmul(a, b, y)"
    return Row(name, title, work, arrays, check_product(tolerance), 2 * n**3, dtype, target)


def multiply_adds(n: int, trips: int) -> Row:
    a, b = 1 - 2**-14, 2**-12
    kept = a ** (16 * trips)
    check = each_row(lambda x: (16 * x + 120) * kept + 16 * b * (1 - kept) / (1 - a), 1e-3)
    title, scalars = "ceiling: f32 multiply-adds", {"a": a, "b": b, "trips": trips}
    return Row("fma", title, "multiply_add", pair(n), check, 512 * trips * n, "f32", None, scalars)


def all_rows(shrink: int) -> list[Row]:
    """Each step of `shrink` halves the sides of matrices, and quarters the length of vectors."""
    side = 16384 >> shrink
    n, quarter, half = side * side, side * side // 4, side // 2
    count = 10_000 >> shrink & ~1
    to_one = {"x": Shape((n,)), "y": Shape((), random=False)}
    rows = pair(n // 4096, 4096)
    norm = {**rows, "weight": Shape((4096,)), "bias": Shape((4096,))}
    keys = {"x": Shape((quarter,)), "y": Shape((quarter,), "index", False)}
    vector = {"a": Shape((side, side), "f16"), "b": Shape((side,), "f16")}
    vector["y"] = Shape((side,), "f16", False)
    chain = each_row(lambda x: np.tanh(np.maximum(1.5 * x + 0.25, 0) ** 2))
    # fmt: off
    return [
        Row("copy", f"ceiling: copy, {power(n)} f32", "duplicate", pair(n),
            each_row(lambda x: x, 0), 8 * n),
        Row("read", f"ceiling: read, {power(n)} f32", "total", to_one, check_sum, 4 * n),
        multiply_adds(n >> 7, 256 >> shrink),
        saxpy(n),
        Row("sum", f"sum, {power(n)} f32", "std.sum(x, y)", to_one, check_sum, 4 * n, target=0.98),
        Row("softmax", f"softmax, {n // 4096} x 4096 f32", "std.softmax(x, y)", rows,
            each_row(softmax), 8 * n, target=1.15),
        Row("layer_norm", f"layer norm, {n // 4096} x 4096 f32",
            "std.layer_norm(x, weight, bias, y)", norm, check_layer_norm, 8 * n, target=1.3),
        Row("transpose", f"transpose, {side}^2 f32", "std.transpose(x, y)", pair(side, side),
            check_transpose, 8 * n, target=2.5),
        Row("cumsum", f"cumsum, {power(n)} f32", "std.cumsum(x, y)", pair(n), check_cumsum, 8 * n,
            target=0.9),
        Row("argsort", f"argsort, {power(quarter)} f32", "std.argsort(x, y)", keys, check_argsort,
            12 * quarter, target=0.7),
        Row("chain", f"five elementwise kernels, {power(quarter)} f32", "chain", pair(quarter),
            chain, 8 * quarter, target=3),
        Row("stencil", f"5-point stencil, {half}^2 f32", "stencil", pair(half, half),
            check_stencil, 8 * quarter, target=1),
        *(matmul(dtype, size, shrink) for dtype in ("f32", "f16") for size in (4096, 8192)),
        Row("matvec", f"matrix x vector, {side}^2 f16", "std.matvec(a, b, y)", vector,
            check_product(1e-3), 2 * n, target=1),
        Row("launches", f"{count:,} dependent launches, wall clock", "launches", pair(256),
            check_launches(count), count, "launches", 1.8, {"pairs": count // 2}),
    ]
    # fmt: on
