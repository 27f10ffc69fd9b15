"""Measures the device `cpu` beside other ways to use the same cores, and prints Markdown tables."""

import argparse
import contextlib
import dataclasses
import functools
import math
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from typing import Any

from cpu_rows import Row, library, loops, products
from cpu_sides import SIMD_FLAGS, Cxx, Job, Kiln, NumPy, Pocl, Side, Taichi
from figures import first_result
from resident import Daemon
from rows import all_rows
from table import Table, choose_device
from timing import Prepared

TITLES = {
    "kiln": "Kiln",
    "cxx": "C++",
    "simd": "C++, `omp simd`",
    "pocl": "PoCL",
    "taichi": "Taichi",
    "vulkan": "Kiln, `vulkan:0`",
    "numpy": "NumPy",
}
ROUNDS = 5
# Beside a turn of this length, a request's way to the daemon and back is about a hundredth.
TURN_SECONDS = 0.15
# More would let saxpy's rounding errors outgrow its check.
MOST_REPEATS = 1000
LOOP_TARGET = 0.9


def settle() -> None:
    """Waits until the peers' threads, which spin for a while after their work, are asleep."""
    for _ in range(100):
        before = time.process_time()
        time.sleep(0.01)
        if time.process_time() - before < 0.001:
            return


@dataclasses.dataclass
class Contestant:
    job: Job
    runs: int = 0
    repeats: int = 1
    seconds: list[float] = dataclasses.field(default_factory=list)

    def turn(self) -> float:
        start = time.perf_counter()
        self.job.run(self.repeats)
        self.runs += self.repeats
        return (time.perf_counter() - start) / self.repeats

    def warm_up(self) -> None:
        self.turn()
        # In a short turn the request outweighs the work, so the count is found in two steps.
        for seconds in TURN_SECONDS / 4, TURN_SECONDS:
            self.repeats = min(math.ceil(seconds / self.turn()), MOST_REPEATS)


class CpuTable(Table):
    def __init__(self, sides: dict[str, Side], rounds: int) -> None:
        super().__init__()
        self.sides = sides
        self.rounds = rounds

    def measure(self, row: Row, names: list[str]) -> dict[str, float]:
        """The median seconds of each side that gave the right result."""
        arrays = row.make()
        field: dict[str, Contestant] = {}
        medians = {}

        def enter(name: str) -> None:
            contestant = Contestant(jobs.enter_context(self.sides[name].prepare(row, arrays)))
            contestant.warm_up()
            field[name] = contestant

        def judge(name: str) -> None:
            row.check(arrays, field[name].job.result(), field[name].runs)
            medians[name] = statistics.median(field[name].seconds)

        with contextlib.ExitStack() as jobs:
            for name in names:
                self.attempt(f"{row.name} on {name}", functools.partial(enter, name))
            for _ in range(self.rounds):
                for contestant in field.values():
                    settle()
                    contestant.seconds.append(contestant.turn())
            for name in field:
                self.attempt(f"{row.name} on {name}", functools.partial(judge, name))
        return medians

    def print_loops(self, rows: list[Row]) -> None:
        names = [name for name in self.sides if name != "numpy"]
        print_head([f"{TITLES[name]}, ms" for name in names])
        measured = []
        for row in rows:
            measured.append(medians := self.measure(row, names))
            print_row(row.title, names, medians, ["cxx", "simd"], LOOP_TARGET)
        means = {
            name: statistics.geometric_mean(medians[name] for medians in measured)
            for name in names
            if all(name in medians for medians in measured)
        }
        print_row("geometric mean", names, means, ["pocl", "taichi"], 1)
        print("\nA ratio is the faster C++'s time over Kiln's; the mean's, PoCL's or Taichi's.\n")

    def print_library(self, rows: list[Row]) -> None:
        names = [name for name in self.sides if name in ("kiln", "numpy")]
        print_head([f"{TITLES[name]}, ms" for name in names])
        for row in rows:
            print_row(row.title, names, self.measure(row, names), ["numpy"], row.target)
        print()


def print_head(columns: list[str]) -> None:
    print(f"| {' | '.join(['Work, in f32', *columns, 'Ratio', 'Target'])} |")
    print("|---|" + "--:|" * (len(columns) + 2))


def print_row(
    title: str, names: list[str], seconds: dict[str, float], rivals: list[str], target: float | None
) -> None:
    best = min((seconds[name] for name in rivals if name in seconds), default=None)
    ratio = best / seconds["kiln"] if best and "kiln" in seconds else None
    cells = [
        title,
        *(f"{seconds[name] * 1e3:,.2f}" if name in seconds else "failed" for name in names),
        f"{ratio:.2f}" if ratio else "",
        f"{target:g}{', short' if ratio and ratio < target else ''}" if target else "",
    ]
    print(f"| {' | '.join(cells)} |", flush=True)


def tiny_launch(daemon: Any, shrink: int) -> str:
    (row,) = [row for row in all_rows(shrink) if row.unit == "launches"]
    taken = Prepared(daemon, "cpu", row).measure() / row.amount * 1e6
    return f"A tiny launch in a graph: {taken:.2f} µs, of {row.title} (target 2)."


def main() -> None:
    usual = [row.name for row in loops(0) + products(0)] + ["launch", "first_result"]
    others = [row.name for row in library(0)]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "names",
        nargs="*",
        metavar="NAME",
        help=f"by default {', '.join(usual)}; `library` stands for {', '.join(others)}",
    )
    parser.add_argument("--sides", nargs="+", choices=TITLES, default=TITLES, help="only these")
    parser.add_argument("--rounds", type=int, choices=range(1, 22, 2), default=ROUNDS)
    parser.add_argument(
        "--shrink",
        type=int,
        choices=range(6),
        default=0,
        help="how often to halve each side of the data",
    )
    options = parser.parse_args()
    names, shrink = options.names or usual, options.shrink
    if unknown := [name for name in names if name not in [*usual, *others, "library"]]:
        parser.error(f"there is no row {unknown[0]}; choose from {', '.join(usual + others)}")
    names += others * ("library" in names)

    with tempfile.TemporaryDirectory() as folder, Daemon(folder) as daemon:
        makers: dict[str, Callable[[], Side]] = {
            "kiln": lambda: Kiln(daemon, choose_device(daemon, "cpu")),
            "cxx": Cxx,
            "simd": lambda: Cxx(*SIMD_FLAGS),
            "pocl": Pocl,
            "taichi": Taichi,
            "vulkan": lambda: Kiln(daemon, choose_device(daemon, "vulkan:0")),
            "numpy": NumPy,
        }
        table = CpuTable({}, options.rounds)
        for name, make in makers.items():
            if name in options.sides and (side := table.attempt(name, make)):
                table.sides[name] = side
        print(*dict.fromkeys(side.describe() for side in table.sides.values()), sep="; ", end=".\n")
        print(f"Median wall-clock time of {options.rounds} rounds, results verified.\n")
        if rows := [row for row in loops(shrink) if row.name in names]:
            table.print_loops(rows)
        if rows := [row for row in products(shrink) + library(shrink) if row.name in names]:
            table.print_library(rows)
        settle()
        figures = {
            "launch": lambda: tiny_launch(daemon, shrink),
            "first_result": lambda: first_result(daemon, "cpu", 150),
        }
        for name, figure in figures.items():
            if name in names and (line := table.attempt(name, figure)):
                print(f"- {line}", flush=True)
    sys.exit(table.failed)


if __name__ == "__main__":
    main()
