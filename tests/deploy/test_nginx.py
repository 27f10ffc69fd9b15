"""deploy/nginx before three daemons, with TLS on both sides and a token.

A test that is marked `needs` runs with the shipped files, and again with each of those settings
changed, when it must fail.
"""

import concurrent.futures
import contextlib
import json
import queue
import signal
import time
from pathlib import Path

import grpc
import numpy as np
import pytest
from command import SAXPY as SAXPY_FILE
from command import SAXPY_ARGUMENTS
from harness import PATIENCE, error_info, fails, pb, run_request, wait_until
from proxy import Cluster, edit
from sources import BUMP, FLOOD, SAME, SAXPY, SPIN
from streams import Stream, run, zeros

# It sends nothing and never ends.
SILENT = BUMP + "graph silent(x: mut [n]i32) { bump(x); while true {} }"
RUN = "kiln.v1.ComputeService/Run"


def needs(*settings):
    """Each is (old, new) in nginx.conf, or (file, old, new)."""
    failing = pytest.mark.xfail(strict=True, raises=(AssertionError, grpc.RpcError))
    changes = [("nginx.conf", *each)[-3:] for each in settings]
    others = [
        pytest.param([each], marks=[failing, pytest.mark.slow], id=each[1]) for each in changes
    ]
    return pytest.mark.parametrize(
        "proxy", [pytest.param([], id="shipped"), *others], indirect=True
    )


@pytest.fixture(scope="module")
def three(tmp_path_factory, tool):
    cluster = Cluster(tmp_path_factory.mktemp("cluster"), tool("nginx"))
    yield cluster
    cluster.close()


@pytest.fixture
def cluster(three):
    three.restore()
    wait_until(lambda: not any(three.runs_in_progress()))
    return three


@pytest.fixture
def proxy(cluster, request):
    with cluster.proxy(*getattr(request, "param", [])) as running:
        yield running


def saxpy(target):
    assert target.run(SAXPY, a=2.0, x=[1, 2], y=[10, 20])["y"].tolist() == [12, 24]


def start_silent_run(proxy, **options):
    """The call, and the daemon that has it."""
    call = proxy.calls.stub.Run(run_request(SILENT, "silent", x=[0]), **options)
    wait_until(lambda: any(proxy.cluster.runs_in_progress()))
    return call, proxy.cluster.runs_in_progress().index(1)


def gains(cluster, action):
    before = cluster.successes()
    action()
    return [now - then for now, then in zip(cluster.successes(), before, strict=True)]


@needs(("hash $http_kiln_workspace consistent;", ""))
def test_workspaces_stay_put_whatever_the_connection_or_the_proxy(cluster, proxy):
    # nginx's `if` takes the first for false.
    names = ["0", *(f"team.{number}" for number in range(40))]
    for number, name in enumerate(names):
        proxy.calls.workspace(name).upload("x", np.int32([number]))
    with cluster.proxy() as second:
        for number, name in enumerate(names):
            assert second.connect().workspace(name).download("x").tolist() == [number]
    assert {tuple(cluster.holders(name)) for name in names} == {(0,), (1,), (2,)}


@needs((" consistent;", ";"))
@pytest.mark.slow
def test_removing_a_daemon_moves_only_its_own_workspaces(cluster, proxy):
    kept = [proxy.workspace_on(index) for index in [1, 2] * 6]
    line = f"server {cluster.daemons[0].address} max_fails=0;"
    edit(proxy.nginx.folder / "site/workspaces.conf", line, "")
    proxy.nginx.reload()
    for workspace in kept:
        workspace.daemon = proxy.connect()
        assert workspace.arrays() == {}


def test_the_commands_runs_spread(cluster, proxy):
    def commands():
        for _ in range(32):
            assert "[12, 24, 36]" in proxy.kiln("run", SAXPY_FILE, *SAXPY_ARGUMENTS).stdout

    assert min(gains(cluster, commands)) > 0


@needs(("random two least_conn;", ""))
@pytest.mark.slow
def test_runs_avoid_a_busy_daemon(cluster, proxy):
    call, busy = start_silent_run(proxy)
    gained = gains(cluster, lambda: [saxpy(proxy.calls) for _ in range(40)])
    call.cancel()
    assert gained[busy] < min(gained[:busy] + gained[busy + 1 :])


def test_a_module_that_one_daemon_knows_is_sent_again(proxy):
    for number in range(8):
        source = proxy.kiln.source(f"// {number}\n{SAXPY}")
        assert "[12, 24, 36]" in proxy.kiln("run", source, *SAXPY_ARGUMENTS).stdout
    request = run_request(SAXPY, a=2.0, x=[1], y=[1])
    request.module_id = proxy.calls.stub.Compile(pb.CompileRequest(source=SAXPY + " ")).module_id
    with fails("NOT_FOUND", reason="MODULE_NOT_FOUND"):
        for _ in range(30):
            proxy.calls.send(request)


@needs(("client_max_body_size 0;", ""))
def test_transfers_over_several_connections(proxy):
    array = np.random.default_rng(1).integers(0, 2**32, 10 << 20, np.uint32)
    proxy.kiln("put", "-w", "bulk", proxy.kiln.save("x.npy", array))
    proxy.kiln("get", "-w", "bulk", "x=back.npy")
    proxy.kiln("rm", "-w", "bulk", "--all")
    assert np.array_equal(proxy.kiln.load("back.npy"), array)


@pytest.mark.slow
def test_a_large_request_and_one_past_the_daemons_limit(proxy):
    array = np.arange(2 << 20, dtype=np.int32)
    assert np.array_equal(proxy.calls.run(SAME, x=array)["y"], array)
    with fails("RESOURCE_EXHAUSTED", "larger than max"):
        proxy.calls.run(SAME, x=np.zeros(65 << 20, np.uint8))


@needs(("grpc_buffer_size 256k;", "grpc_buffer_size 1k;"))
def test_the_longest_error_arrives_whole(cluster, proxy):
    source = "".join(f"kernel k{n}() {{ missing_{n}(); }} // ünïcödé\n" for n in range(100))
    errors = []
    for target in [proxy.calls, cluster.daemons[0]]:
        with pytest.raises(grpc.RpcError) as raised:
            target.run(source, "k0")
        errors.append(raised.value)
    assert (
        errors[0].details() == errors[1].details()
        and "more; Compile returns" in errors[0].details()
    )
    assert error_info(errors[0]).reason == "COMPILE_ERROR"
    assert errors[0].details()[:40] in proxy.grpcurl(
        RUN, request={"source": source, "entry": "k0", "file_name": "test.kiln"}
    )


def test_grpcurl_with_reflection_health_and_a_workspace(cluster, proxy):
    assert "kiln.v1.ComputeService" in proxy.grpcurl("list")
    assert json.loads(proxy.grpcurl("grpc.health.v1.Health/Check")) == {"status": "SERVING"}
    header = ["-H", "kiln-workspace: shell"]
    proxy.grpcurl(*header, "kiln.v1.ComputeService/OpenWorkspace")
    proxy.grpcurl(*header, RUN, request={"source": SAME, "values": {"x": [7], "y": "@kept"}})
    kept = proxy.grpcurl(*header, "kiln.v1.ComputeService/Download", request={"name": "kept"})
    assert json.loads(kept)["array"]["values"] == [7]
    assert len(cluster.holders("shell")) == 1


def test_the_daemons_judge_tokens(proxy):
    for token in [None, "kiln_wrong"]:
        with fails("UNAUTHENTICATED"):
            saxpy(proxy.connect(token))


def test_a_daemon_with_the_wrong_certificate_gets_no_token(cluster):
    with cluster.proxy(("site/listen.conf", "name kilnd", "name other")) as proxy:
        with fails("UNAVAILABLE", "can reach no daemon"):
            saxpy(proxy.calls)
        assert "certificate does not match" in proxy.nginx.log()


def test_calls_about_one_daemon_are_refused_with_advice(cluster, proxy):
    for words in [["top"], ["ls"], ["admin", "cancel", "1"], ["admin", "reload"]]:
        assert "make it to that daemon's own address" in proxy.kiln(*words, status=1).stderr
    assert "FailedPrecondition" in proxy.grpcurl("kiln.v1.AdminService/ListRuns")
    assert "ann" in proxy.kiln("admin", "tenants", "--server", cluster.daemons[0].address).stdout


def test_deadlines_and_cancellations_reach_the_daemon(cluster, proxy):
    call, _ = start_silent_run(proxy)
    call.cancel()
    wait_until(lambda: not any(cluster.runs_in_progress()))
    with fails("DEADLINE_EXCEEDED"):
        proxy.calls.run(SILENT, "silent", x=[0], timeout=1)
    wait_until(lambda: not any(cluster.runs_in_progress()))


@needs(("http2_max_concurrent_streams 1024;", ""))
def test_one_connection_carries_hundreds_of_streams(proxy):
    workspace = proxy.calls.workspace()
    streams = [Stream(workspace) for _ in range(140)]
    try:
        for stream in streams:
            stream.send(zeros("y"))
        # A stream that got no turn would keep the next call waiting too.
        workspace.call("ListArrays", pb.ListArraysRequest(), timeout=20)
        for stream in streams:
            stream.finished(1)
    finally:
        for stream in streams:
            stream.__exit__()


@pytest.mark.slow
def test_thousands_of_calls_at_once_all_succeed(proxy):
    def call(_):
        proxy.calls.stub.ListDevices(pb.ListDevicesRequest(), timeout=PATIENCE)

    with concurrent.futures.ThreadPoolExecutor(32) as pool:
        assert len(list(pool.map(call, range(3000)))) == 3000


@needs(
    ("grpc_next_upstream off;", ""),
    ("site/workspaces.conf", " max_fails=0", ""),
    ("error_page 502 504 = @workspace_unreachable;", ""),
)
def test_a_killed_daemon_loses_only_its_own_workspaces(cluster, proxy):
    workspaces = [proxy.workspace_on(index) for index in range(3)]
    for workspace in workspaces:
        workspace.upload("x", np.int32([5]))
    lost = workspaces.pop(1).name
    cluster.kill(1)

    told = f"cannot reach the daemon for workspace '{lost}'; if that has stopped"
    # Twice, since the first failure must not move it.
    for _ in range(2):
        with fails("UNAVAILABLE", told):
            proxy.calls.workspace(lost)
    assert told in proxy.kiln("get", "-w", lost, "x", status=1).stderr
    assert told in proxy.grpcurl("-H", f"kiln-workspace: {lost}", "kiln.v1.ComputeService/Download")
    for workspace in workspaces:
        assert workspace.download("x").tolist() == [5]
    for _ in range(20):
        saxpy(proxy.calls)

    cluster.restore()
    assert "is gone" in proxy.kiln("get", "-w", lost, "x", status=1).stderr
    proxy.kiln("put", "-w", lost, "x=[1]")
    assert cluster.holders(lost) == [1]
    wait_until(lambda: gains(cluster, lambda: saxpy(proxy.calls))[1])


def test_new_clients_keep_clear_of_dead_daemons(cluster, proxy):
    """A large file goes through a workspace of the client's own."""
    cluster.kill(0)
    array = np.arange(300_000, dtype=np.int32)
    file = proxy.kiln.save("x.npy", array)
    for _ in range(12):
        assert np.array_equal(proxy.kiln.read(file), array)
    cluster.kill(1)
    cluster.kill(2)
    assert "the proxy can reach no daemon" in proxy.kiln("devices", status=1).stderr


def test_the_cpp_client_outlives_its_daemon(cluster, proxy):
    with proxy.counter() as counter:
        assert [counter.ask("add"), counter.ask("add")] == ["100", "200"]
        (holder,) = cluster.holders(counter.workspace)
        counter.tell("wait")
        wait_until(lambda: cluster.activity(holder).run_count)
        cluster.kill(holder)
        assert counter.answer().startswith("CONNECTION_LOST: lost the connection to the daemon")
        assert f"daemon for workspace '{counter.workspace}'" in counter.ask("add")
        cluster.restore()
        assert "when the daemon restarts" in counter.ask("add")
        assert [counter.ask("new"), counter.ask("add")] == ["0", "100"]


def test_a_run_whose_daemon_dies_is_not_begun_again(cluster, proxy):
    call, holder = start_silent_run(proxy)
    cluster.kill(holder)
    with fails("UNAVAILABLE", "the one that had this call has stopped", "safe to repeat"):
        next(call)

    cluster.restore()
    with proxy.kiln.start("run", proxy.kiln.source(SPIN), "spin", "x=[0]") as command:
        assert command.stdout.readline().startswith("x #0")
        cluster.kill(cluster.runs_in_progress().index(1))
        assert "when a daemon stops behind a proxy" in command.communicate(timeout=PATIENCE)[1]
    assert command.returncode == 1


@pytest.mark.slow
def test_draining_fails_no_call(cluster, proxy):
    call, leaving = start_silent_run(proxy)
    daemon = cluster.daemons[leaving]
    edit(proxy.nginx.folder / "site/runs.conf", daemon.address, f"{daemon.address} down")
    proxy.nginx.reload()
    daemon.process.send_signal(signal.SIGTERM)
    wait_until(lambda: "shutting down" in daemon.log())
    for _ in range(20):
        saxpy(proxy.calls)
    for _ in range(8):
        with proxy.counter() as counter:
            assert counter.ask("add") == "100"
    assert call.is_active()
    call.cancel()
    assert daemon.process.wait(PATIENCE) == 0


@needs(("site/listen.conf", " so_keepalive=30s:10s:3", ""), ("grpc_socket_keepalive on;", ""))
def test_the_proxy_probes_silent_clients_and_daemons(cluster, proxy):
    """Loopback cannot lose a machine, so this looks for the timers of the proxy's sockets."""
    call, holder = start_silent_run(proxy)
    # Until the last bytes are acknowledged, the timer is that for sending them again.
    for _ in range(100):
        rows = [line.split() for line in Path("/proc/net/tcp").read_text().splitlines()[1:]]
        ends = {
            (side, int(row[side][-4:], 16)) for row in rows if row[5][:2] == "02" for side in (1, 2)
        }
        if probed := {(1, proxy.nginx.port), (2, cluster.ports[holder])} <= ends:
            break
        time.sleep(0.05)
    call.cancel()
    assert probed


class Silence:
    """An idle Execute stream, and a `kiln run` that waits for an array and so uses no CPU."""

    def __init__(self, proxy, stack):
        workspace = proxy.workspace_on(0)
        self.stream = stack.enter_context(Stream(proxy.workspace_on(1)))
        self.stream.do(zeros("y"))
        # An upload keeps runs from its array. This one does not go through the proxy.
        self.messages = queue.Queue()
        self.messages.put(pb.UploadRequest(name="x", dtype="DTYPE_I32", shape=[100], data=bytes(4)))
        self.upload = proxy.cluster.daemons[0].stub.Upload.future(
            iter(self.messages.get, None), metadata=workspace.metadata
        )
        wait_until(lambda: "x" in workspace.arrays())
        words = ["run", proxy.kiln.source(SAME), "-w", workspace.name, "x=@x"]
        self.command = stack.enter_context(proxy.kiln.start(*words))
        stack.callback(self.command.kill)

    def end(self):
        """Whether the run and the stream have lasted."""
        self.messages.put(None)
        self.upload.result()
        self.command.communicate(timeout=PATIENCE)
        with contextlib.suppress(grpc.RpcError):
            self.stream.do(run("add", a=1, y="@y"))
        return self.command.returncode == 0, len(self.stream.ends) == 2


@pytest.mark.slow
def test_silence_for_longer_than_nginx_would_wait(cluster):
    """The three proxies wait side by side, while the first daemon pings them."""
    changes = [[], [("nginx.conf", "grpc_read_timeout 24d;", "")]]
    changes += [[("nginx.conf", "client_body_timeout 24d;", "")]]
    with contextlib.ExitStack() as stack:
        silences = [Silence(stack.enter_context(cluster.proxy(*each)), stack) for each in changes]
        wait_until(lambda: cluster.runs_in_progress()[0] == 3)
        for _ in range(99):
            time.sleep(0.7)
            for silence in silences:
                silence.messages.put(pb.UploadRequest(data=bytes(4)))
        shipped, no_read_timeout, no_body_timeout = [silence.end() for silence in silences]
    assert (shipped, no_read_timeout[0], no_body_timeout) == ((True, True), False, (True, False))


@pytest.mark.slow
def test_a_slow_reader_needs_the_longer_stall_timeout(cluster, proxy):
    request = run_request(FLOOD, "flood", x=np.zeros(8192, np.int32), times=10**9)
    calls = [
        proxy.connect().stub.Run(request, metadata=proxy.workspace_on(index).metadata)
        for index in range(2)
    ]
    for _ in range(140):
        time.sleep(0.5)
        for call in calls:
            with contextlib.suppress(grpc.RpcError):
                next(call)
    assert cluster.runs_in_progress() == [0, 1, 0]
