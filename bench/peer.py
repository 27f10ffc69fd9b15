"""Times PyTorch and Kiln on the same GPU, one after the other, and prints a Markdown table.

Both report the median device time of one call on resident random arrays, and both have their
results checked. It needs PyTorch with CUDA, and `make bench` to have built kiln-bench.
"""

import argparse
import dataclasses
import json
import statistics
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch


@dataclasses.dataclass
class Work:
    name: str
    run: Callable[[], object]
    # Raises unless the tensors hold the result of that many runs.
    verify: Callable[[int], None]


def require_close(actual: torch.Tensor, expected: torch.Tensor) -> None:
    torch.testing.assert_close(actual.double(), expected, rtol=1e-5, atol=0)


def saxpy(elements: int) -> Work:
    a = 1.5
    x, y = (torch.rand(elements, device="cuda") for _ in range(2))
    start = y.double()
    return Work(
        "torch.add",
        lambda: torch.add(y, x, alpha=a, out=y),
        lambda runs: require_close(y, start + a * runs * x.double()),
    )


def total(elements: int) -> Work:
    x = torch.rand(elements, device="cuda")
    result = torch.zeros((), device="cuda")
    return Work(
        "torch.sum",
        lambda: torch.sum(x, 0, out=result),
        lambda _: require_close(result, x.double().sum()),
    )


# By the names of the entries in kernels.kiln.
PEERS = {"saxpy": saxpy, "total": total}


def median_seconds(work: Work, warm_ups: int, runs: int) -> float:
    events = [[torch.cuda.Event(enable_timing=True) for _ in range(2)] for _ in range(runs)]
    for _ in range(warm_ups):
        work.run()
    # Nothing waits in between, so the GPU stays behind Python, whose time is then not counted.
    for start, end in events:
        start.record()
        work.run()
        end.record()
    torch.cuda.synchronize()
    work.verify(warm_ups + runs)
    return statistics.median(float(start.elapsed_time(end)) for start, end in events) / 1e3


def table_row(row: dict[str, Any]) -> str:
    work = PEERS[row["entry"]](row["elements"])
    kiln, peer = row["seconds"], median_seconds(work, row["warm_ups"], row["runs"])
    cells = [f"`{row['entry']}`, 2^{row['elements'].bit_length() - 1} f32", f"`{work.name}`"]
    for seconds in kiln, peer:
        cells += [f"{seconds * 1e6:,.1f}", f"{row['bytes'] / seconds / 1e9:,.0f}"]
    return f"| {' | '.join(cells)} | {peer / kiln:.3f} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, epilog="Other flags go to kiln-bench.")
    built = Path(__file__).resolve().parent.parent / "build/bin/kiln-bench"
    parser.add_argument("--bench", type=Path, default=built, help="the path of kiln-bench")
    options, flags = parser.parse_known_args()
    if not options.bench.is_file():
        sys.exit(f"{options.bench} is missing: run `make bench`, or name it with --bench")
    if not torch.cuda.is_available():
        sys.exit("PyTorch sees no GPU")

    command = [options.bench.resolve(), "--json", *flags]
    kiln = subprocess.run(command, stdout=subprocess.PIPE, check=False)
    if kiln.returncode != 0:
        sys.exit(kiln.returncode)
    report = json.loads(kiln.stdout)
    print(f"Kiln on {report['model']}, driver {report['driver']}.")
    print(f"PyTorch {torch.__version__} on {torch.cuda.get_device_name()}.\n")
    print("| Work | Peer | Kiln, µs | Kiln, GB/s | Peer, µs | Peer, GB/s | Ratio |")
    print("|---|---|--:|--:|--:|--:|--:|")
    for row in report["rows"]:
        print(table_row(row))


if __name__ == "__main__":
    main()
