"""Legal kernels that, as machine code in the daemon, could crash it or hold it for good."""

import numpy as np
import pytest
from harness import Daemon, fails
from sources import BUMP

pytestmark = pytest.mark.each_device("cpu")

CHASE = """kernel chase<const HOPS>(next: [n]i32, end: out [n]i32) { parallel i in 0..n {
    var at = i32(i); unroll for hop in 0..HOPS { at = next[at]; } end[i] = at; } }"""
RING = (np.arange(37, dtype=np.int32) + 1) % 37
LONG_GROUPS = {
    "a reduction of constant size": """kernel f(y: mut [n]u32) {
        parallel a in 0..4000000000000000000 { y[0] += u32(a * a); } }""",
    "short loops that zero arrays": """kernel f(y: mut [n]u32) groups(100000) threads(1024) {
        var x = y[thread_id.x % n];
        for trip in 0..5000 { var a: [16000]u32; a[x % 16000] = x; x += a[trip] + 1; }
        if x == 7 { y[0] += 1; } }""",
}


def test_a_race_cannot_carry_a_subscript_out_of_its_range(daemon):
    source = """kernel f(keys: mut [64]u64, t: [7]u32, most: mut []u32) groups(16) threads(64) {
      var seen: u32 = 0;
      trusted for trip in 0..100000 {
        let key = keys[thread_id.x];
        seen = max(seen, t[key % 7]);
        keys[thread_id.x] = key / 7 + u64(trip) * 1234567890123457;
      }
      most[] max= seen;
    }"""
    arrays = {"keys": np.zeros(64, np.uint64), "t": np.arange(7, dtype=np.uint32)}
    assert daemon.run(source, **arrays, most=np.zeros((), np.uint32))["most"] == 6


@pytest.mark.parametrize("name", LONG_GROUPS)
def test_a_deadline_stops_long_groups(daemon, name):
    with fails("DEADLINE_EXCEEDED"):
        daemon.run(LONG_GROUPS[name], y=np.zeros(64, np.uint32), timeout=0.5)
    assert daemon.run(BUMP, x=np.zeros(1, np.int32), timeout=30)["x"] == [1]


@pytest.mark.slow
def test_a_very_large_kernel_compiles_in_moderate_memory(tmp_path):
    with Daemon(tmp_path) as daemon:
        end = daemon.run(CHASE, generics={"HOPS": 2400}, next=RING)["end"]
        peak = daemon.process_bytes("VmHWM")
    assert end.tolist() == [(i + 2400) % 37 for i in range(37)]
    assert peak < 600_000 * 1024


@pytest.mark.slow
def test_one_past_the_limit_is_refused(daemon):
    with fails("RESOURCE_EXHAUSTED", "chase: line 1 needs", "lines of LLVM IR", "1000000"):
        daemon.run(CHASE, generics={"HOPS": 30000}, next=RING)
