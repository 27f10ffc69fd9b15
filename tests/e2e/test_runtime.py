"""Pooled memory, replayed batches and an idle daemon, as the metrics and /proc show them."""

import numpy as np
import pytest
from harness import Daemon, fails, wait_until

MIB = 1 << 20

TEMPORARY = """graph g(n: index, trips: index, sum: out []i32) {
  for t in 0..trips {
    var scratch: [n]i32;
    parallel i in 0..4 { scratch[i * i] += 1; }
    parallel i in 0..16 { sum[] += scratch[i]; }
  }
}"""


@pytest.fixture
def own(tmp_path):
    with Daemon(tmp_path, "--memory-limit", "64MiB") as daemon:
        yield daemon


def pooled_mib(daemon):
    return daemon.metric("kiln_device_memory_pooled_bytes") // MIB


def use_temporary(daemon, mib, trips=1):
    assert daemon.run(TEMPORARY, n=int(mib * MIB) // 4, trips=trips)["sum"] == 4 * trips


def test_memory_is_pooled_reused_and_returned(own):
    for mib in [8, 8, 7.5]:
        use_temporary(own, mib)
        assert (pooled_mib(own), own.metric("kiln_device_memory_used_bytes")) == (8, 0)
    use_temporary(own, 4)
    assert pooled_mib(own) == 12
    wait_until(lambda: own.metric("kiln_device_memory_pooled_bytes") == 0)


def test_the_pool_gives_way(own):
    for mib in [10, 60, 30, 63]:
        use_temporary(own, mib)
        assert mib <= pooled_mib(own) < 64
    with fails("RESOURCE_EXHAUSTED"):
        use_temporary(own, 64)


def test_a_loop_needs_the_temporaries_of_one_trip(own):
    use_temporary(own, 1, trips=40)
    assert pooled_mib(own) == 1


def test_pooled_memory_shows_nothing_of_its_last_use(daemon):
    peek = "graph g(n: index, y: out [n]i32) { var t: [n]i32; emit t; y[0] = 1; }"
    with daemon.workspace() as workspace:
        for name in "ab":
            workspace.upload(name, np.full(12345, 7, np.int32))
    result = daemon.run(peek, n=12345)
    assert not result.snapshots["t"][0].any() and result["y"].sum() == 1
