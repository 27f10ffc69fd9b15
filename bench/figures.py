"""The figures that follow the table. Each is one line, but for pipelining's two tables."""

import os
import random
import subprocess
import time
from pathlib import Path
from typing import Any

import numpy as np
from resident import BIN
from rows import close, power, saxpy
from timing import WALL_RUNS, Prepared, wall_seconds

# By then a daemon has emptied its pool.
SETTLE_SECONDS = 7


def first_result(daemon: Any, device: str, target: int) -> str:
    x = np.arange(1024, dtype=np.float32)

    def run() -> None:
        # A constant of its own makes a shader that no cache has seen, not even the driver's.
        c = random.randrange(1 << 20)
        source = f"""kernel saxpy(a: f32, x: [n]f32, y: mut [n]f32) {{
          parallel i in 0..n {{ y[i] += a * x[i] + {c}.0; }} }}"""
        close(workspace.run(source, a=2.0, x=x, y=x)["y"], 3 * x.astype(np.float64) + c, 0)

    with daemon.workspace(device=device) as workspace:
        taken = wall_seconds(run) * 1e3
    median = f"{taken:.0f} ms, median of {WALL_RUNS}"
    return f"From new source to saxpy's result: {median} (target {target})."


def pipelining(daemon: Any, device: str, shrink: int) -> None:
    print(flush=True)
    flags = ["--server", daemon.address, "--device", device, "--pipelining", str(50_000 >> shrink)]
    subprocess.run([BIN / "kiln-bench", *flags], check=True)


def scaling(daemon: Any, device: str, shrink: int) -> str:
    sizes = [1 << bits - 2 * shrink for bits in (24, 26, 28, 30, 31)]
    times = [
        f"{Prepared(daemon, device, saxpy(n)).measure() / n * 1e12:,.2f} at {power(n)}"
        for n in sizes
    ]
    return f"Picoseconds an element of saxpy: {', '.join(times)}."


class Idler:
    """Gives a daemon some work, and then leaves it alone while the rest is measured."""

    def __init__(self, daemon: Any, device: str, shrink: int) -> None:
        self.pid = daemon.process.pid
        self.at_start = self.megabytes()
        Prepared(daemon, device, saxpy(1 << 24 - 2 * shrink)).measure()
        self.settled = time.monotonic() + SETTLE_SECONDS

    def read(self, name: str) -> list[str]:
        """A file in /proc, of the process and of each child."""
        lists = Path(f"/proc/{self.pid}/task").glob("*/children")
        children = [child for path in lists for child in path.read_text().split()]
        return [Path(f"/proc/{pid}/{name}").read_text() for pid in [self.pid, *children]]

    def megabytes(self) -> float:
        pages = sum(int(text.split()[1]) for text in self.read("statm"))
        return pages * os.sysconf("SC_PAGE_SIZE") / 1e6

    def cpu_seconds(self) -> float:
        fields = [text.split(")")[-1].split() for text in self.read("stat")]
        return sum(int(each[11]) + int(each[12]) for each in fields) / os.sysconf("SC_CLK_TCK")

    def report(self) -> str:
        time.sleep(max(self.settled - time.monotonic(), 0))
        before = self.cpu_seconds()
        time.sleep(1)
        return (
            f"An idle kilnd takes {self.cpu_seconds() - before:.0%} of a core and"
            f" {self.megabytes():.0f} MB; {self.at_start:.0f} MB before any work (target 150)."
        )
