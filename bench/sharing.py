"""How tenants share a device: by weight, and without a long wait behind one another."""

import concurrent.futures
import contextlib
import statistics
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from resident import ROOT, Daemon

SOURCE = (ROOT / "bench/sharing.kiln").read_text()
# Of one run. Hogs follow each with the next, so that none is long enough to trip a driver.
RUN_SECONDS = 1.0
WINDOW_SECONDS = 3.0


class Hog:
    """Runs of about RUN_SECONDS on an array of its own, each of which is checked."""

    def __init__(self, tenant: Any, device: str, shrink: int, entry: str) -> None:
        self.workspace = tenant.workspace(device=device)
        self.entry = entry
        self.first = np.random.default_rng().integers(0, 1000, 1 << 22 - 2 * shrink, np.int32)
        self.workspace.upload("x", self.first)
        self.added = 0
        self.arguments: dict[str, int] = {}
        if entry == "chain":
            self.arguments = {"launches": 10, "rounds": 16}
            self.scale("rounds", 10e-3)
            self.arguments["launches"] = round(RUN_SECONDS / 1e-3)
        else:
            self.arguments = {"times": 2}
            self.scale("times", RUN_SECONDS)

    def scale(self, argument: str, seconds: float) -> None:
        """By steps that cannot overshoot much, even if a time is far too low."""
        self.run()
        for _ in range(20):
            factor = seconds / self.run()
            self.arguments[argument] = max(1, round(self.arguments[argument] * min(factor, 8)))
            if 0.5 < factor < 2:
                return

    def run(self) -> float:
        result = self.workspace.run(SOURCE, self.entry, x="@x", **self.arguments)
        self.added += self.arguments.get("launches", 1)
        if self.entry == "reduction":
            assert result["count"] == self.arguments["times"] * self.first.size // 2
        return float(result.done.device_seconds)

    def check(self) -> None:
        with self.workspace:
            assert np.array_equal(self.workspace.download("x"), self.first + self.added)


@contextlib.contextmanager
def hogging(hogs: list[Hog]) -> Iterator[None]:
    over = threading.Event()

    def keep_running(hog: Hog) -> None:
        while not over.is_set():
            hog.run()
        hog.check()

    with concurrent.futures.ThreadPoolExecutor(len(hogs)) as pool:
        running = [pool.submit(keep_running, hog) for hog in hogs]
        try:
            time.sleep(0.3)
            yield
        finally:
            over.set()
        for each in running:
            each.result()


def shares(folder: str, device: str, shrink: int) -> str:
    with Daemon(folder, tenants={"three": {"weight": 3}, "one": {"weight": 1}}) as daemon:

        def seconds() -> list[float]:
            metric = "kiln_tenant_device_seconds_total"
            return [daemon.metric(metric, tenant=name) for name in ["three", "one"]]

        # The lighter tenant has more runs, which must gain it nothing.
        names = ["three", "one", "one", "one"]
        with hogging([Hog(daemon.tenant(name), device, shrink, "chain") for name in names]):
            start, before = time.perf_counter(), seconds()
            time.sleep(WINDOW_SECONDS)
            three, one = np.subtract(seconds(), before)
            busy = (three + one) / (time.perf_counter() - start)
    return (
        f"Device time of saturating tenants weighted 3:1: {three / one:.2f} to 1 "
        f"(target 2.7 to 3.3), with the device {busy:.0%} busy."
    )


def percentiles(run: Callable[[], None]) -> str:
    rng = np.random.default_rng()
    taken: list[float] = []
    end = time.perf_counter() + WINDOW_SECONDS
    while len(taken) < 100 or time.perf_counter() < end:
        # So that runs arrive at any point of the hog's batches.
        time.sleep(rng.uniform(0, 4e-3))
        start = time.perf_counter()
        run()
        taken.append((time.perf_counter() - start) * 1e3)
    return f"{statistics.median(taken):.1f} and {np.percentile(taken, 99):.1f}"


def beside_a_hog(folder: str, device: str, shrink: int) -> str:
    x = np.random.default_rng().integers(0, 1000, 1024, np.int32)
    with Daemon(folder, tenants={"hog": {}, "small": {}}) as daemon:
        workspace = daemon.tenant("small").workspace(device=device)

        def small() -> None:
            assert np.array_equal(workspace.run(SOURCE, "work", rounds=1, x=x)["x"], x + 1)

        small()
        figures = []
        for entry, title in [
            ("chain", "a graph of 1 ms launches"),
            ("grid", "one huge grid"),
            ("reduction", "one huge reduction"),
        ]:
            with hogging([Hog(daemon, device, shrink, entry)]):
                figures.append(f"{percentiles(small)} beside {title}")
        figures.append(f"{percentiles(small)} alone")
    return f"Median and p99 of a small run, in ms (target: p99 under 20): {'; '.join(figures)}."
