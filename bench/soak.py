"""A crowd of clients, and then mixed load on a daemon whose device keeps failing."""

import argparse
import collections
import concurrent.futures
import itertools
import random
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from typing import Any

import grpc
import soak_clients
from figures import SETTLE_SECONDS
from resident import harness

# isort: split
from faulty import FaultyDaemon

TENANTS = {"a": {"weight": 3}, "b": {}, "c": {"weight": 2}}
FAULTS = itertools.cycle(["lose", "exhaust", "lose-allocating", "exhaust", "lose-loading"])
HELD = ["device_memory", "host_memory", "arrays", "workspaces", "runs", "compiles"]
# What the bounded caches, and the allocator around them, may come to hold.
SLACK_BYTES = 64 << 20


def crowd(daemon: Any, clients: int) -> str:
    together = threading.Barrier(clients)

    def client(number: int) -> None:
        options = [("grpc.use_local_subchannel_pool", 1), ("grpc.enable_http_proxy", 0)]
        with grpc.insecure_channel(daemon.address, options) as channel:
            tenant = daemon.with_token(daemon.tokens["abc"[number % 3]], channel)
            together.wait()
            soak_clients.resident(tenant, most=100_000)
            soak_clients.self_contained(tenant)
            together.wait()

    start = time.perf_counter()
    with concurrent.futures.ThreadPoolExecutor(clients) as pool:
        running = [pool.submit(client, number) for number in range(clients)]
        for each in concurrent.futures.as_completed(running):
            if each.exception():
                together.abort()
            each.result()
    taken = time.perf_counter() - start
    return f"{clients} clients at once, each on its own connection: no error, in {taken:.1f} s."


def is_injected(error: Any) -> bool:
    return "injected" in error.details() or error.code().name == "DATA_LOSS"


def mixed_load(daemon: Any, seconds: float, fault_seconds: float) -> collections.Counter[str]:
    over = threading.Event()

    def client(kind: Callable[[Any], None]) -> collections.Counter[str]:
        counts: collections.Counter[str] = collections.Counter()
        while not over.is_set():
            try:
                kind(daemon.tenant(random.choice(list(TENANTS))))
                counts[kind.__name__] += 1
            except grpc.RpcError as error:
                if not is_injected(error):
                    raise
                counts["ended by an injected fault"] += 1
                time.sleep(0.05)
        return counts

    end = time.monotonic() + seconds
    with concurrent.futures.ThreadPoolExecutor(len(soak_clients.KINDS)) as pool:
        running = [pool.submit(client, kind) for kind in soak_clients.KINDS]
        try:
            while (left := end - time.monotonic()) > 0:
                pause = min(left, random.uniform(0, 2 * fault_seconds))
                if concurrent.futures.wait(running, pause, "FIRST_COMPLETED").done:
                    break
                daemon.order(next(FAULTS))
                daemon.reload()
        finally:
            over.set()
    for order in daemon.orders.iterdir():
        order.unlink(missing_ok=True)
    return sum((each.result() for each in running), collections.Counter())


def settled_bytes(daemon: Any) -> int:
    """Its resident memory, once it holds nothing for anyone and has gone idle."""
    harness.wait_until(daemon.serving)
    harness.wait_until(lambda: not any(daemon.metric("kiln_quota_used", quota=q) for q in HELD))
    soak_clients.self_contained(daemon)
    time.sleep(SETTLE_SECONDS + 1)
    assert daemon.memory_used() == daemon.metric("kiln_device_memory_pooled_bytes") == 0
    return int(daemon.resident_bytes())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--clients", type=int, default=256, help="how many in the crowd")
    parser.add_argument("--seconds", type=float, default=600, help="of mixed load")
    parser.add_argument("--fault-seconds", type=float, default=5, help="between faults")
    options = parser.parse_args()

    # Small caches fill early, so that a leak is not taken for their growth.
    config = {"defaults": {"modules": 64, "device_memory": "1GiB"}, "limits": {"max_programs": 64}}
    with (
        tempfile.TemporaryDirectory() as folder,
        FaultyDaemon(folder, tenants=TENANTS, config=config) as daemon,
    ):
        fresh = daemon.resident_bytes()
        print(f"- {crowd(daemon, options.clients)}", flush=True)
        counts = mixed_load(daemon, options.seconds / 10, options.fault_seconds)
        early = settled_bytes(daemon)
        counts += mixed_load(daemon, options.seconds * 9 / 10, options.fault_seconds)
        late = settled_bytes(daemon)
        losses = daemon.metric("kiln_device_losses_total")
    idle = [kind.__name__ for kind in soak_clients.KINDS if not counts[kind.__name__]]
    work = ", ".join(f"{count:,} {name}" for name, count in sorted(counts.items()))
    print(f"- {options.seconds:g} s of mixed load with {losses:.0f} device losses: {work}.")
    print(
        f"- No crash and no wrong result. Device memory and all quotas are back at zero. Resident "
        f"memory: {fresh / 1e6:.0f} MB at the start, {early / 1e6:.0f} MB after a tenth of the "
        f"load, {late / 1e6:.0f} MB at the end."
    )
    if not losses:
        sys.exit("no device was lost")
    if idle:
        sys.exit(f"no work was finished by {', '.join(idle)}")
    if late > early + SLACK_BYTES:
        sys.exit("resident memory has grown")


if __name__ == "__main__":
    main()
