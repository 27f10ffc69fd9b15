"""Measures Kiln through a daemon of its own, with every check on, and prints a Markdown table."""

import argparse
import concurrent.futures
import contextlib
import functools
import importlib
import sys
import tempfile
import time
from collections.abc import Callable
from typing import Any, TypeVar

from figures import Idler, first_result, pipelining, scaling
from generation import LAYERS, generation
from resident import Daemon, pb
from rows import Row, all_rows
from sharing import beside_a_hog, shares
from timing import RUNS, Prepared

T = TypeVar("T")
RATES = {
    "bytes": (1e9, "{:,.0f} GB/s"),
    "f32": (1e12, "{:,.1f} TFLOP/s"),
    "f16": (1e12, "{:,.1f} TFLOP/s"),
    "launches": (1e3, "{:,.0f} a ms"),
}
# From the first batch until the daemon holds an NVIDIA card's clocks up.
CLOCK_SECONDS = 0.5


class Table:
    def __init__(self) -> None:
        self.failed = False
        # For each unit, the best rate that a row with no target, or cuBLAS, has reached.
        self.ceilings: dict[str, float] = {}

    def attempt(self, what: str, work: Callable[[], T]) -> T | None:
        """A failure is told, and loses nothing else."""
        try:
            return work()
        except Exception as error:  # noqa: BLE001
            message = error.details() if hasattr(error, "details") else repr(error)
            print(f"{what} failed: {message}", file=sys.stderr)
            self.failed = True
            return None

    def print_row(self, row: Row, prepared: Prepared | None, peer: Any) -> None:
        ours = self.attempt(row.name, prepared.measure) if prepared else None
        theirs = self.attempt(f"{row.name}'s peer", peer.measure) if peer else None
        counted = [ours, theirs] if row.target is None else [theirs] if row.unit[0] == "f" else []
        for seconds in filter(None, counted):
            self.ceilings[row.unit] = max(self.ceilings.get(row.unit, 0), row.amount / seconds)
        scale, text = RATES[row.unit]
        ceiling = self.ceilings.get(row.unit)
        ratio = theirs / ours if ours and theirs else None
        cells = [
            row.title,
            f"{ours * 1e6:,.1f}" if ours else "failed",
            text.format(row.amount / ours / scale) if ours else "",
            f"{row.amount / ours / ceiling:.0%}" if ours and ceiling else "",
            peer.name if peer else "",
            f"{theirs * 1e6:,.1f}" if theirs else "",
            f"{ratio:.3f}" if ratio else "",
            f"{row.target:g}{', short' if ratio and ratio < row.target else ''}"
            if row.target
            else "",
        ]
        print(f"| {' | '.join(cells)} |", flush=True)

    def print_rows(self, daemon: Any, device: str, rows: list[Row], with_peer: bool) -> None:
        peers = {}
        # Both sides make their data and compile at once, and nothing is timed until both are done.
        with concurrent.futures.ThreadPoolExecutor(len(rows)) as pool:
            prepared = [
                pool.submit(
                    self.attempt, row.name, functools.partial(Prepared, daemon, device, row)
                )
                for row in rows
            ]
            torch_rows = self.attempt("PyTorch", load_peer) if with_peer else None
            for row in rows:
                if torch_rows and row.name != "fma":
                    make = functools.partial(torch_rows.Peer, row)
                    peers[row.name] = self.attempt(f"{row.name}'s peer", make)
        time.sleep(CLOCK_SECONDS)
        print(f"Median device time of {RUNS} runs, fills included, results verified.\n")
        print("| Work | Kiln, µs | Rate | Of ceiling | Peer | Peer, µs | Ratio | Target |")
        print("|---|--:|--:|--:|---|--:|--:|--:|")
        for row, future in zip(rows, prepared, strict=True):
            self.print_row(row, future.result(), peers.pop(row.name, None))
        print()


def load_peer() -> Any:
    module = importlib.import_module("torch_rows")
    print(f"{module.describe()}.", flush=True)
    return module


def choose_device(daemon: Any, wanted: str) -> Any:
    listed = daemon.stub.ListDevices(pb.ListDevicesRequest())
    for device in listed.devices:
        if (wanted or listed.default_device) in (device.name, device.uuid):
            return device
    sys.exit(f"there is no device {wanted}")


def main(with_peer: bool) -> None:
    known = [row.name for row in all_rows(0)] + ["first_result", "scaling", *LAYERS, "idle"]
    known += ["shares", "beside", "pipelining"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"only these: {', '.join(known)}")
    parser.add_argument("--device", default="", help="a device's name or UUID")
    parser.add_argument(
        "--shrink",
        type=int,
        choices=range(9),
        help="how often to halve each side of the data: 0 on a GPU, otherwise 4",
    )
    options = parser.parse_args()
    names = options.names or known
    if unknown := [name for name in names if name not in known]:
        parser.error(f"there is no row {unknown[0]}; choose from {', '.join(known)}")

    table = Table()
    with tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as daemons:
        daemon = daemons.enter_context(Daemon(folder))
        device = choose_device(daemon, options.device)
        shrink = options.shrink if options.shrink is not None else 0 if device.gpu else 4
        print(f"Kiln on {device.model}, driver {device.driver}.", flush=True)
        figures: dict[str, Callable[[], str]] = {
            "first_result": lambda: first_result(daemon, device.name, 100),
            "scaling": lambda: scaling(daemon, device.name, shrink),
            "shares": lambda: shares(folder, device.name, shrink),
            "beside": lambda: beside_a_hog(folder, device.name, shrink),
        }
        for name in LAYERS:
            figures[name] = functools.partial(
                generation, daemon, device.name, shrink, name, with_peer
            )
        if "idle" in names:
            # Otherwise it would take a minute to let go of the clocks.
            other = daemons.enter_context(Daemon(folder, "--hold-clocks", "1", "--cache-dir", ""))
            if idler := table.attempt("idle", lambda: Idler(other, device.name, shrink)):
                figures["idle"] = idler.report
        if rows := [row for row in all_rows(shrink) if row.name in names]:
            table.print_rows(daemon, device.name, rows, with_peer)
        for name, figure in figures.items():
            if name in names and (line := table.attempt(name, figure)):
                print(f"- {line}", flush=True)
        if "pipelining" in names:
            table.attempt("pipelining", lambda: pipelining(daemon, device.name, shrink))
    sys.exit(table.failed)


if __name__ == "__main__":
    main(with_peer=False)
