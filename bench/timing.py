"""Kiln's side of a row."""

import statistics
import time
from collections.abc import Callable
from typing import Any

from resident import Resident
from rows import Row

WARM_UPS = 3
RUNS = 21
WALL_RUNS = 5


def wall_seconds(run: Callable[[], object]) -> float:
    seconds = []
    for _ in range(WALL_RUNS):
        start = time.perf_counter()
        run()
        seconds.append(time.perf_counter() - start)
    return statistics.median(seconds)


class Prepared:
    """A row with its arrays on the device, compiled, tuned and checked once."""

    def __init__(self, daemon: Any, device: str, row: Row) -> None:
        self.row = row
        self.workspace = daemon.workspace(device=device)
        self.arrays = {
            name: Resident.make(self.workspace, name, shape, seed)
            for seed, (name, shape) in enumerate(row.arrays.items())
        }
        row.check(self.arrays, self.run)

    def run(self) -> Any:
        views = {name: array.view() for name, array in self.arrays.items()}
        return self.workspace.run(*self.row.program(), **views, **self.row.scalars).done

    def measure(self) -> float:
        """The median seconds of a run. The result is checked again, and the arrays are freed."""
        with self.workspace:
            for _ in range(WARM_UPS):
                self.run()
            if self.row.unit == "launches":
                seconds = wall_seconds(self.run)
            else:
                seconds = statistics.median(self.run().device_seconds for _ in range(RUNS))
            self.row.check(self.arrays, self.run)
            return seconds
