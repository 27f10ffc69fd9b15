"""Pooled memory, replayed batches, overlapping launches and an idle daemon, as the metrics and /proc show them."""

import contextlib
import os
import re
import subprocess
import time
from pathlib import Path

import numpy as np
import pytest
from harness import BIN, Daemon, fails, run_request, wait_until
from sources import BUMP, REPEAT
from streams import Stream, zeros

MIB = 1 << 20
KINDS = ["new", "replayed"]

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


@pytest.mark.each_device
def test_memory_is_pooled_reused_and_returned(own):
    for mib in [8, 8, 7.5]:
        use_temporary(own, mib)
        assert (pooled_mib(own), own.metric("kiln_device_memory_used_bytes")) == (8, 0)
    use_temporary(own, 4)
    assert pooled_mib(own) == 12
    wait_until(lambda: own.metric("kiln_device_memory_pooled_bytes") == 0)


@pytest.mark.each_device
def test_the_pool_gives_way(own):
    for mib in [10, 60, 30, 63]:
        use_temporary(own, mib)
        assert mib <= pooled_mib(own) < 64
    with fails("RESOURCE_EXHAUSTED"):
        use_temporary(own, 64)


def test_a_loop_needs_the_temporaries_of_one_trip(own):
    use_temporary(own, 1, trips=40)
    assert pooled_mib(own) == 1


@pytest.mark.each_device
def test_pooled_memory_shows_nothing_of_its_last_use(daemon):
    peek = "graph g(n: index, y: out [n]i32) { var t: [n]i32; emit t; y[0] = 1; }"
    with daemon.workspace() as workspace:
        for name in "ab":
            workspace.upload(name, np.full(12345, 7, np.int32))
    result = daemon.run(peek, n=12345)
    assert not result.snapshots["t"][0].any() and result["y"].sum() == 1


@contextlib.contextmanager
def mostly_replayed(daemon):
    def count():
        return np.array([daemon.metric("kiln_batches_total", recording=r) for r in KINDS])

    before = count()
    yield
    new, replayed = count() - before
    assert replayed > new


# Each adds 1 to x[0], in a way that depends on the trips before.
LOOPS = {
    "three launches": "rotate(x, a); rotate(a, b); parallel i in 0..n { x[i] = b[i] + 1; }",
    "a temporary": "var c: [n]i32; rotate(x, c); parallel i in 0..n { x[i] = c[n - 1 - i] + 1; }",
    "a reduction": "parallel i in 0..n { a[0] max= x[i]; } parallel i in 0..1 { x[i] = a[i] + 1; }",
    "a read and a write": "x[0] = x[0] + 1;",
}


@pytest.mark.parametrize("name", LOOPS)
@pytest.mark.each_device("vulkan")
def test_a_loop_is_replayed(daemon, name):
    source = f"""
      kernel rotate(x: [n]i32, y: mut [n]i32) {{ parallel i in 0..n {{ y[i] = x[n - 1 - i]; }} }}
      graph g(x: mut [n]i32, trips: index) {{
        var a: [n]i32; var b: [n]i32;
        for t in 0..trips {{ {LOOPS[name]} }}
      }}"""
    # A GPU's batches are longer.
    trips = 20_000 if daemon.default_device().gpu else 1_500
    with mostly_replayed(daemon):
        assert daemon.run(source, "g", x=[0, 0, 0], trips=trips)["x"][0] == trips


@pytest.mark.each_device("vulkan")
def test_replayed_launches_print_and_fault(daemon):
    source = """graph g(at: mut [1]i32, x: mut [n]i32) {
      while at[0] >= 0 { parallel i in 0..1 { print(at[i]); x[at[i]] = 1; at[i] += 1; } }
    }"""
    before = daemon.metric("kiln_launch_duration_seconds_count", kernel="g")
    events = []
    with mostly_replayed(daemon), fails("OUT_OF_RANGE", "index 50 "):
        events.extend(daemon.stub.Run(run_request(source, at=[0], x=[0] * 50)))
    assert [event.print for event in events] == [str(i) for i in range(51)]
    assert daemon.metric("kiln_launch_duration_seconds_count", kernel="g") - before == 51


@pytest.mark.each_device("vulkan")
def test_a_recording_outlives_a_stop(daemon):
    with daemon.workspace() as workspace:
        workspace.upload("x", np.int32([0]))
        workspace.run(REPEAT, "repeat", x="@x", times=1)
        with fails("DEADLINE_EXCEEDED"):
            workspace.run(REPEAT, "repeat", x="@x", times=300_000, timeout=0.3)
        workspace.upload("x", np.int32([0]))
        workspace.run(REPEAT, "repeat", x="@x", times=1000)
        assert workspace.download("x") == 1000


@pytest.mark.each_device("vulkan")
def test_independent_launches_share_their_interval(workspace):
    body = "(x: mut [n]i32) { parallel i in 0..n { for k in 0..999 { x[i] = x[i] * x[i] + 1; } } }"
    source = f"""kernel first{body} kernel second{body}
      graph g(x: mut [n]i32, y: mut [m]i32) {{ first(x); second(y); }}"""
    workspace.upload("x", np.int32([0] * 4))
    workspace.upload("y", np.int32([0] * 8))

    def ratio():
        first, second = workspace.run(source, "g", x="@x", y="@y").done.kernels
        return first.device_seconds / second.device_seconds

    # Shares follow the earlier times, so once launches overlap their ratio stays as it is.
    assert any(np.ptp([ratio() for _ in range(4)]) < 1e-5 for _ in range(20))


def own_wakes(daemon):
    """How often Kiln's threads have slept. Those of gRPC and of drivers have other names."""
    threads = [t.read_text() for t in Path(f"/proc/{daemon.process.pid}/task").glob("*/status")]
    own = [thread for thread in threads if thread.startswith("Name:\tkilnd\n")]
    return sum(int(re.search(r"^voluntary_\w+:\s+(\d+)", t, re.MULTILINE)[1]) for t in own)


@pytest.mark.slow
@pytest.mark.each_device
def test_an_idle_daemon_sleeps_until_a_lease_ends(own):
    if own.default_device().gpu:
        pytest.skip("NVIDIA's driver does not name its threads")

    def sleeps():
        before = own_wakes(own)
        time.sleep(1.2)
        return own_wakes(own) == before

    own.workspace(lease={"seconds": 13}).run(BUMP, x=[1])
    wait_until(sleeps)
    wait_until(lambda: own.metric("kiln_workspaces") == 0)

    # With no lease to wait for. A thread that spins has no wakes to count, but does take time.
    def rests():
        stat = Path(f"/proc/{own.process.pid}/stat")
        before = stat.read_text().split()[13:15]
        time.sleep(1.2)
        return stat.read_text().split()[13:15] == before

    wait_until(rests)


@pytest.mark.slow
def test_an_idle_stream_with_a_tiny_lease_does_not_make_the_daemon_spin(own):
    def ticks():
        return sum(map(int, Path(f"/proc/{own.process.pid}/stat").read_text().split()[13:15]))

    workspace = own.workspace()
    with Stream(workspace) as stream:
        stream.do(zeros("y"))
        own.workspace(workspace.name, lease={"nanos": 1})
        # It takes itself for idle after seven seconds.
        time.sleep(8)
        before = ticks()
        time.sleep(2)
        assert ticks() - before < 10


@pytest.mark.skipif("ASAN_OPTIONS" in os.environ, reason="ASan holds on to freed memory")
@pytest.mark.each_device
def test_an_idle_daemon_gives_back_the_memory_of_its_transfers(own):
    own.run(BUMP, x=[0] * 4)
    before = own.resident_bytes()
    with own.workspace() as workspace:
        workspace.upload("x", np.zeros(48 * MIB, np.uint8))
        workspace.download("x")
    assert own.resident_bytes() > before + 8 * MIB
    wait_until(lambda: own.resident_bytes() < before + 8 * MIB)


def test_an_nvidia_cards_clocks_are_held_while_there_is_work(tmp_path):
    def children():
        lists = Path(f"/proc/{daemon.process.pid}/task").glob("*/children")
        return [child for listed in lists for child in listed.read_text().split()]

    with Daemon(tmp_path, "--hold-clocks", "2") as daemon:
        assert not children()
        daemon.run(BUMP, x=[1])
        assert len(children()) == ("NVIDIA" in daemon.default_device().driver)
        wait_until(lambda: not children())
        assert "cannot hold" not in daemon.log()


def test_a_card_that_cuda_does_not_know_gets_a_warning():
    command = [BIN / "kilnd", "hold-clocks-of", "00000000-0000-0000-0000-000000000000"]
    result = subprocess.run(command, input="", capture_output=True, text=True, check=False)
    assert result.returncode == 1 and "cannot hold the card's clocks" in result.stderr
