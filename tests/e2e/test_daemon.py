"""kilnd as a process: flags, signals, limits, and clients that misbehave."""

import os
import queue
import random
import signal
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

import grpc
import numpy as np
import pytest
from harness import PATIENCE, Daemon, Result, fails, pb, run_request, wait_until
from sources import BUMP, FLOOD, REPEAT, SPIN


def refusal(bin_dir, *flags, **variables):
    """The exit status and the log of a kilnd that must not start."""
    done = subprocess.run(
        [bin_dir / "kilnd", "--cache-dir", "", *flags],
        env=os.environ | {"KILN_LISTEN": "127.0.0.1:0", "KILN_METRICS_LISTEN": "off"} | variables,
        capture_output=True,
        text=True,
        timeout=PATIENCE,
        check=False,
    )
    assert done.stdout == ""
    return done.returncode, done.stderr


@pytest.fixture(scope="module")
def tight(tmp_path_factory, device):
    flags = ["--memory-limit", "32MiB", "--stall-timeout", "1"]
    with Daemon(tmp_path_factory.mktemp("tight"), *flags) as running:
        yield running


def test_version(bin_dir, daemon):
    name, version = subprocess.check_output([bin_dir / "kilnd", "--version"], text=True).split()
    assert name == "kilnd" and daemon.metric("kiln_build_info", version=version) == 1


@pytest.mark.parametrize(
    ("flags", "variables", "message"),
    [
        # The bad timeout is checked last. It keeps kilnd from listening even if the guard breaks.
        (["--listen", "0.0.0.0:0", "--stall-timeout", "-1"], {}, "not a loopback address"),
        (["--metrics-listen", "[::]:0", "--stall-timeout", "-1"], {}, "not a loopback address"),
        (["--listen", "0.0.0.0:0", "--insecure", "--stall-timeout", "-1"], {}, "--stall-timeout"),
        (["--listen", "7450"], {}, "HOST:PORT"),
        ([], {"KILN_LISTEN": "127.0.0.1:70000"}, "HOST:PORT"),
        ([], {"KILN_MEMORY_LIMIT": "lots"}, "--memory-limit"),
    ],
)
def test_wrong_calls(bin_dir, flags, variables, message):
    status, log = refusal(bin_dir, *flags, **variables)
    assert status == 2 and message in log


def test_a_port_in_use(bin_dir, daemon):
    for flag, address in [
        ("--listen", daemon.address),
        ("--metrics-listen", daemon.metrics_address),
    ]:
        status, log = refusal(bin_dir, flag, address)
        assert status == 1 and f"{address}: the address is in use" in log


def test_no_gpu_is_said_and_can_be_refused(bin_dir, daemon):
    listing = daemon.stub.ListDevices(pb.ListDevicesRequest())
    assert f"the default device is {listing.default_device}" in daemon.log()
    if not listing.devices[0].gpu:
        assert listing.note in daemon.log()
        status, log = refusal(bin_dir, "--require-gpu")
        assert status == 1 and listing.note in log


def test_a_unix_socket_a_bad_cache_and_the_end_of_stdin(bin_dir, tmp_path):
    (tmp_path / "file").touch()
    address = f"unix:{tmp_path}/s"
    flags = ["--exit-with-stdin", "--cache-dir", tmp_path / "file/cache"]
    with Daemon(tmp_path, *flags, listen=address, stdin=subprocess.PIPE) as daemon:
        assert daemon.address == address and "will not be kept" in daemon.log()
        assert refusal(bin_dir, "--listen", address)[0] == 1
        assert daemon.run(BUMP, x=[1])["x"] == 2
        daemon.process.stdin.close()
        assert daemon.process.wait(PATIENCE) == 0


def test_a_signal_lets_calls_finish_and_admits_no_more(tmp_path):
    with Daemon(tmp_path, "--shutdown-grace", str(PATIENCE)) as daemon:
        workspace = daemon.workspace()
        messages = queue.Queue()
        messages.put(pb.UploadRequest(name="x", dtype="DTYPE_U8", shape=[1]))
        call = daemon.stub.Upload.future(iter(messages.get, None), metadata=workspace.metadata)
        wait_until(workspace.arrays)
        daemon.process.send_signal(signal.SIGINT)
        with fails("UNAVAILABLE", reason="SHUTTING_DOWN"):
            wait_until(lambda: not workspace.arrays())
        health = daemon.channel.unary_unary("/grpc.health.v1.Health/Check")
        not_serving = b"\x08\x02"
        wait_until(lambda: health(b"") == not_serving)
        messages.put(pb.UploadRequest(data=b"x"))
        messages.put(None)
        assert call.result().array.incomplete == ""


def test_sigterm_cancels_what_outlasts_the_grace(tmp_path):
    with Daemon(tmp_path, "--shutdown-grace", "0.1") as daemon:
        endless = daemon.stub.Run(run_request(SPIN, "spin", x=[0]))
        big = np.zeros(1 << 18, np.int32)
        unread = daemon.apart().stub.Run(run_request(FLOOD, "flood", x=big, times=10**9))
        next(endless), next(unread)
        daemon.process.terminate()
        with fails("UNAVAILABLE", reason="SHUTTING_DOWN"):
            next(endless)
        assert daemon.process.wait(PATIENCE) == 0


@pytest.mark.parametrize(
    "body",
    [
        "while true {}",
        "while true { parallel i in 0..n { x[i] += 1; } }",
        "parallel i in 0..1000000000000 { x[i % n] max= i32(i); }",
        "parallel i in 0..n { while x[i] != 1 { x[i] = x[i] * 2; } }",
    ],
    ids=["graph loop", "launches", "huge grid", "kernel loop"],
)
@pytest.mark.each_device("vulkan", "cpu")
def test_a_deadline_stops_endless_work(daemon, body):
    source = f"graph g(x: mut [n]i32) {{ {body} }}"
    before = daemon.memory_used()
    with fails("DEADLINE_EXCEEDED"):
        daemon.run(source, x=[0, 0], timeout=1.5)
    wait_until(lambda: daemon.metric("kiln_active_calls") == 0)
    assert daemon.memory_used() == before
    assert daemon.run(BUMP, x=[1])["x"] == 2


def test_endless_runs_hold_no_thread(daemon):
    calls = [daemon.stub.Run(run_request(SPIN, "spin", x=[0])) for _ in range(20)]
    for call in calls:
        next(call)
    assert daemon.run(BUMP, x=[1])["x"] == 2
    for call in calls:
        call.cancel()
    wait_until(lambda: daemon.metric("kiln_active_calls") == 0)


@pytest.mark.each_device
def test_deadlines_that_land_as_a_run_completes(daemon):
    before = daemon.memory_used()
    timeout, outcomes = 0.01, set()
    # The deadline homes in on the run's own duration.
    for _ in range(300):
        try:
            assert daemon.run(REPEAT, "repeat", x=[0], times=5, timeout=timeout)["x"] == 5
            outcomes.add("OK")
            timeout *= 0.9
        except grpc.RpcError as error:
            outcomes.add(error.code().name)
            timeout *= 1.1
    assert outcomes == {"OK", "DEADLINE_EXCEEDED"}
    wait_until(lambda: daemon.metric("kiln_active_calls") == 0)
    assert daemon.memory_used() == before


def test_a_crowd_that_cancels_and_closes_leaks_nothing(daemon):
    before = daemon.memory_used()
    x = np.zeros(300_000, np.int32)

    def client(seed):
        chance = random.Random(seed)
        for _ in range(25):
            timeout = chance.choice([0.002, 0.02, 0.2])
            try:
                workspace = daemon.workspace(f"crowd{chance.randrange(2)}")
                match chance.randrange(5):
                    case 0:
                        workspace.upload("x", x)
                    case 1:
                        assert np.ptp(workspace.download("x")) == 0
                    case 2:
                        workspace.run(FLOOD, "flood", x="@x", times=3, timeout=timeout)
                    case 3:
                        workspace.run(SPIN, "spin", x=x, timeout=timeout)
                    case 4:
                        workspace.call("CloseWorkspace", pb.CloseWorkspaceRequest(), timeout)
            except grpc.RpcError as error:
                expected = {"ABORTED", "DEADLINE_EXCEEDED", "FAILED_PRECONDITION", "NOT_FOUND"}
                assert error.code().name in expected, error.details()

    with ThreadPoolExecutor(16) as pool:
        list(pool.map(client, range(16)))
    for name in ["crowd0", "crowd1"]:
        daemon.workspace(name).call("CloseWorkspace", pb.CloseWorkspaceRequest())
    wait_until(lambda: daemon.metric("kiln_active_calls") == 0)
    assert daemon.memory_used() == before


def test_a_slow_reader_holds_back_its_run_and_loses_nothing(daemon):
    before = daemon.metric("kiln_launches_total")
    call = daemon.apart().stub.Run(
        run_request(FLOOD, "flood", x=np.zeros(200_000, np.int32), times=60)
    )
    first = next(call)
    time.sleep(1)
    assert daemon.metric("kiln_launches_total") - before < 30
    assert daemon.run(BUMP, x=[1])["x"] == 2
    snapshots = Result().read([first, *call]).snapshots["x"]
    assert [(x.min(), x.max()) for x in snapshots] == [(k, k) for k in range(1, 61)]


def test_a_client_that_stops_reading_is_cancelled(tight):
    request = run_request(FLOOD, "flood", x=np.zeros(200_000, np.int32), times=10**9)
    call = tight.apart().stub.Run(request)
    next(call)
    wait_until(lambda: tight.metric("kiln_active_calls") == 0)
    assert tight.memory_used() == 0 and "stopped reading" in tight.log()
    with fails("CANCELLED"):
        list(call)


def test_frozen_uploads_are_cancelled_and_their_lease_ends(tight):
    workspace = tight.workspace()
    streams = [queue.Queue() for _ in range(100)]
    calls = []
    for i, messages in enumerate(streams):
        messages.put(pb.UploadRequest(name=f"x{i}", dtype="DTYPE_U8", shape=[4096], data=b"a"))
        calls.append(
            tight.stub.Upload.future(iter(messages.get, None), metadata=workspace.metadata)
        )
    assert tight.run(BUMP, x=[1])["x"] == 2
    for call, messages in zip(calls, streams, strict=True):
        with fails("CANCELLED", "stopped sending", reason="CLIENT_STALLED"):
            call.result(PATIENCE)
        messages.put(None)
    tight.workspace(workspace.name, lease={"nanos": 1})
    wait_until(lambda: tight.memory_used() == 0)


@pytest.mark.each_device
def test_temporaries_are_freed_as_a_loop_goes(tight):
    source = """graph g(n: index, sum: out []i32) {
      for t in 0..20 {
        var scratch: [n]i32;
        parallel i in 0..4 { scratch[i] += 1; }
        parallel i in 0..4 { sum[] += scratch[3 - i]; }
      }
    }"""
    assert tight.run(source, n=5 << 20)["sum"] == 80
    with fails("RESOURCE_EXHAUSTED", "scratch", reason="OUT_OF_DEVICE_MEMORY"):
        tight.run(source, n=9 << 20)
    assert tight.run(source, n=4)["sum"] == 80
    assert tight.memory_used() == 0


def test_a_failed_allocation_leaves_an_output_untouched(tight):
    source = """graph g(n: index, y: out [2]i32) {
      var big: [n]i32;
      y[0] = big[0];
    }"""
    with tight.workspace() as workspace:
        workspace.upload("y", np.int32([7, 8]))
        with fails("RESOURCE_EXHAUSTED", "big"):
            workspace.run(source, n=8 << 20, y="@y")
        assert workspace.download("y").tolist() == [7, 8]


@pytest.mark.slow
@pytest.mark.each_device
def test_a_million_launches_take_flat_memory(daemon):
    daemon.run(REPEAT, "repeat", x=[0], times=50_000)
    before = daemon.resident_bytes()
    result = daemon.run(REPEAT, "repeat", x=[0], times=10**6, timeout=10 * PATIENCE)
    assert result["x"] == result.done.launches == 10**6
    assert daemon.resident_bytes() - before < 32 << 20
