"""Each quota and cap: what is refused, in what words, and that others go on.

The daemon runs under a cap on its memory, and each call under one on its time.
"""

import contextlib
import resource
import socket
from pathlib import Path

import grpc
import numpy as np
import pytest
from faulty import FaultyDaemon
from harness import PATIENCE, error_info, fails, pb, run_request, wait_until
from http2 import send_most_of_a_request
from sources import BUMP, FLOOD, REPEAT, SPIN, TUNED
from streams import SOURCE, Stream, copies, delete, get, occupied, run, zeros

MIB = 1 << 20
MEMORY_CAP = 1536 * MIB
# The host memory that any call counts for.
CALL = 128 << 10


@contextlib.contextmanager
def capped(folder, *flags, **limits):
    with FaultyDaemon(
        folder, *flags, tenants={"ann": {}, "bob": {}}, config={"limits": limits}
    ) as daemon:
        # ASan reserves terabytes.
        if "libasan" not in Path(f"/proc/{daemon.process.pid}/maps").read_text():
            data = daemon.process_bytes("VmData")
            resource.prlimit(daemon.process.pid, resource.RLIMIT_DATA, [data + MEMORY_CAP] * 2)
        yield daemon


@pytest.fixture(scope="module")
def both(tmp_path_factory, device):
    with capped(tmp_path_factory.mktemp("quotas"), "--memory-limit", "256MiB") as daemon:
        yield daemon


@pytest.fixture
def limit(both):
    """Sets ann's quotas and gives the daemon, as her. Afterwards she must hold nothing."""

    def configure(**quotas):
        both.reload(tenants={"ann": quotas, "bob": {}})
        return both

    yield configure
    for quota in ["device_memory", "host_memory", "arrays", "workspaces", "runs", "compiles"]:
        wait_until(lambda quota=quota: used(both, quota) == 0)


def used(daemon, quota, tenant="ann"):
    return daemon.metric("kiln_quota_used", tenant=tenant, quota=quota)


def exceeds(*fragments):
    return fails("RESOURCE_EXHAUSTED", 'tenant "ann"', *fragments, reason="QUOTA_EXCEEDED")


def create(workspace, name, size):
    workspace.call("CreateArray", pb.CreateArrayRequest(name=name, dtype="DTYPE_U8", shape=[size]))


def bob_is_served(daemon):
    return daemon.tenant("bob").run(BUMP, x=[1])["x"] == 2


def test_the_defaults(limit, daemon):
    ann = limit()
    for quota, shared, alone in [("device_memory", 128 * MIB, np.inf), ("device_hold", 5, np.inf)]:
        assert ann.metric("kiln_quota_limit", tenant="ann", quota=quota) == shared
        daemon.run(BUMP, x=[1])
        assert daemon.metric("kiln_quota_limit", tenant="default", quota=quota) == alone


@pytest.mark.each_device
def test_device_memory(limit):
    ann = limit(device_memory="8MiB")
    with ann.workspace() as workspace:
        create(workspace, "a", 6 * MIB)
        with exceeds("device_memory is 8 MiB", "needs 9 MiB in all, 1 MiB too much"):
            create(workspace, "b", 3 * MIB)
        with pytest.raises(grpc.RpcError) as refused:
            workspace.upload("a", np.zeros(3 * MIB, np.uint8))
        details = {"quota": "device_memory", "limit": str(8 * MIB), "needed": str(9 * MIB)}
        assert dict(error_info(refused.value).metadata) == details
        assert workspace.arrays()["a"].shape == [6 * MIB]
        with exceeds("cannot allocate t", "device_memory"):
            ann.run("graph g(n: index) { var t: [n]u8; return last = t[n - 1]; }", n=3 * MIB)
        with ann.tenant("bob").workspace() as his:
            create(his, "a", 100 * MIB)
        assert ann.metric("kiln_quota_refusals_total", tenant="ann", quota="device_memory") == 3

        limit(device_memory="1MiB")
        assert workspace.download("a").size == 6 * MIB
        limit(device_memory="9MiB")
        create(workspace, "b", 3 * MIB)


@pytest.mark.each_device
def test_tuning_counts_its_copies_and_does_without_them(limit):
    x = np.zeros(1024, np.int32)
    for quota, basis in [("6KiB", pb.Tuning.BASIS_DEFAULT), ("8KiB", pb.Tuning.BASIS_TIMED)]:
        assert limit(device_memory=quota).run(TUNED, x=x).done.tunings[0].basis == basis


def test_tuning_with_no_room_waits_for_no_operation_that_waits_for_it(limit):
    def tuned(name):
        return pb.Operation(run=run_request(TUNED, x=name))

    with limit(device_memory="9KiB").workspace() as workspace, Stream(workspace) as stream:
        stream.do(zeros("a", 1000), zeros("b", 1000))
        ahead = workspace.call("Run", run_request(SPIN, "spin", x="@a"), timeout=PATIENCE)
        next(ahead)
        held, free = stream.send(tuned("@a"), tuned("@b"))
        assert stream.finished(free).done.tunings[0].basis == pb.Tuning.BASIS_DEFAULT
        ahead.cancel()
        stream.end(held)


def test_a_close_that_its_caller_gives_up_on_still_frees_the_arrays(limit):
    ann = limit()
    workspace = ann.workspace()
    with Stream(workspace) as idle, Stream(workspace) as busy:
        idle.do(zeros("x"))
        with occupied(ann, turns=1):
            busy.send(zeros("y"))
            wait_until(lambda: "y" in workspace.arrays())
            while used(ann, "workspaces") == 2:
                with contextlib.suppress(grpc.RpcError):
                    workspace.call("CloseWorkspace", pb.CloseWorkspaceRequest(), timeout=0.2)
            wait_until(lambda: ann.metric("kiln_active_calls") <= 2)
        wait_until(lambda: used(ann, "device_memory") == 0)
        assert idle.responses.running()


def test_arrays(limit):
    with limit(arrays=3).workspace() as workspace:
        for name in "abc":
            create(workspace, name, 0)
        with exceeds("arrays is 3", "needs 4 in all, 1 too many"):
            create(workspace, "d", 0)


def test_workspaces(limit):
    ann = limit(workspaces=2)
    with ann.workspace("a"):
        ann.workspace("b", lease={"seconds": 1})
        with exceeds("workspaces is 2"):
            ann.workspace("c")
        assert ann.workspace("a").opened.device
        with ann.tenant("bob").workspace("c"):
            wait_until(lambda: used(ann, "workspaces") == 1)
        with ann.workspace("c"):
            assert used(ann, "workspaces") == 2


def test_runs(limit):
    ann = limit(runs=2)
    calls = [ann.stub.Run(run_request(SPIN, "spin", x=[0])) for _ in range(2)]
    assert all(next(call).HasField("snapshot") for call in calls)
    with exceeds("runs is 2"):
        ann.run(BUMP, x=[1])
    assert bob_is_served(ann)
    calls.pop().cancel()
    wait_until(lambda: used(ann, "runs") == 1)
    assert ann.run(BUMP, x=[1])["x"] == 2
    calls.pop().cancel()


def test_a_stream_is_one_run_while_it_is_busy(limit):
    ann = limit(runs=1)
    with ann.workspace() as workspace, Stream(workspace) as one, Stream(workspace) as other:
        one.do(zeros("y"), *[run("add", a=1, y="@y") for _ in range(100)])
        assert other.fetch("y") == [100] * 4
        (spinning,) = one.send(run("spin", y="@y"))
        wait_until(lambda: used(ann, "runs") == 1)
        assert "runs is 1" in other.failed(*other.send(zeros("z"))).message
        one.send(pb.Operation(id=spinning, cancel={}))
        wait_until(lambda: used(ann, "runs") == 0)
        assert ann.run(BUMP, x=[1])["x"] == 2


def test_a_streams_queued_operations_count_as_host_memory(limit):
    ann = limit(host_memory="2MiB")
    with ann.workspace() as workspace:
        with Stream(workspace) as stream:
            stream.send(zeros("y"), run("spin", y="@y"))
            queued = stream.send(*[run("add", a=1, y="@y") for _ in range(300)])
            assert "host_memory is 2 MiB" in stream.failed(queued[-1]).message
            assert queued[0] not in stream.ends
        wait_until(lambda: used(ann, "host_memory") == 0)


def failure_on(prefix):
    """A refused run that was to write 250 arrays, which the stream must then remember."""
    return pb.Operation(
        run=run_request(SOURCE, "absent", **{f"p{i}": f"@{prefix}.{i}" for i in range(250)})
    )


def test_what_a_streams_failures_leave_counts_as_host_memory(limit):
    ann = limit(host_memory="1MiB")
    with ann.workspace() as workspace, Stream(workspace) as stream:
        stream.failed(*stream.send(failure_on("a")))
        wait_until(lambda: used(ann, "host_memory") > CALL + 250 * 512)
        for start in range(0, 250, 50):
            stream.do(*[delete(f"a.{i}") for i in range(start, start + 50)])
        wait_until(lambda: used(ann, "host_memory") == CALL)
        with exceeds("host_memory is 1 MiB"):
            for prefix in range(10):
                stream.failed(*stream.send(failure_on(prefix)))


@pytest.mark.slow
def test_a_stream_remembers_only_so_many_arrays(limit):
    with limit().workspace() as workspace, Stream(workspace) as stream:
        stream.send(*map(failure_on, range(2**17 // 250 + 1)))
        with fails("RESOURCE_EXHAUSTED", reason="TOO_MANY_ARRAYS"):
            while True:
                stream.read()


def test_a_streams_unread_replies_count_as_host_memory(limit):
    ann = limit().apart()
    with ann.workspace() as workspace, Stream(workspace) as stream:
        for _ in range(3):
            stream.send(*copies(get("x" * 256), 4000))
        stream.send(zeros("last"))
        wait_until(lambda: workspace.arrays() and used(ann, "runs") == 0)
        assert used(ann, "host_memory") > 2 * MIB


def test_a_large_response_counts_as_host_memory(limit):
    with limit().workspace() as workspace:
        with Stream(workspace) as stream:
            stream.do(*[zeros(f"{i:0256}", 0) for i in range(500)])
        limit(host_memory="200KiB")
        wait_until(lambda: used(workspace.daemon, "host_memory") == 0)
        with exceeds("host_memory is 200 KiB"):
            workspace.arrays()
        limit()


def test_modules_give_way_unless_they_are_in_use(limit):
    ann = limit(modules=2)
    assert bob_is_served(ann)
    his = used(ann, "modules", "bob")
    ids = [ann.stub.Compile(pb.CompileRequest(source=f"{BUMP}// {i}")).module_id for i in range(5)]
    assert (used(ann, "modules"), used(ann, "modules", "bob")) == (2, his)
    assert ann.stub.Compile(pb.CompileRequest(module_id=ids[-1])).signatures
    with fails("NOT_FOUND", reason="MODULE_NOT_FOUND"):
        ann.stub.Compile(pb.CompileRequest(module_id=ids[0]))

    calls = [ann.stub.Run(run_request(f"{SPIN}// {i}", "spin", x=[0])) for i in range(2)]
    assert all(next(call).HasField("snapshot") for call in calls)
    with exceeds("modules is 2"):
        ann.stub.Compile(pb.CompileRequest(source=BUMP))
    assert all(call.cancel() for call in calls)


def test_compiles_count_until_they_end_and_leave_threads_to_others(limit):
    ann = limit(compiles=40)
    assert bob_is_served(ann)
    loading = ann.order("hang-loading")
    try:
        calls = []
        for i in range(40):
            # One at a time, as the earlier stages would otherwise queue behind those that hang.
            source = BUMP.replace("1;", f"{100 + i};")
            calls.append(ann.stub.Run(run_request(source, x=[1])))
            wait_until(lambda: used(ann, "compiles") == len(calls))
        for call in calls[:10]:
            call.cancel()
        with exceeds("compiles is 40"):
            wait_until(lambda: not ann.stub.Compile(pb.CompileRequest(source=f"{BUMP}// more")))
        assert ann.tenant("bob").stub.Compile(pb.CompileRequest(source=f"{BUMP}// his")).module_id
    finally:
        loading.unlink()
    assert [next(call).array.data[0] for call in calls[10:]] == list(range(111, 141))


def test_queued_requests_count_as_host_memory(limit):
    ann = limit(host_memory="10MiB")
    adding = "kernel add(x: mut [1]i32, y: [n]u8) { parallel i in 0..1 { x[i] += i32(y[0]); } }"
    with ann.workspace() as workspace:
        workspace.upload("x", np.zeros(1, np.int32))
        ahead = ann.stub.Run(run_request(SPIN, "spin", x="@x"), metadata=workspace.metadata)
        next(ahead)
        request = run_request(adding, x="@x", y=np.ones(4 * MIB, np.uint8))
        queued = [ann.stub.Run(request, metadata=workspace.metadata) for _ in range(2)]
        wait_until(lambda: used(ann, "host_memory") > 8 * MIB)
        with exceeds("host_memory is 10 MiB"):
            ann.send(request, metadata=workspace.metadata)
        assert bob_is_served(ann)
        assert all(call.cancel() for call in [*queued, ahead])


def test_unread_results_count_as_host_memory_and_hold_up_nobody(limit):
    ann = limit(host_memory="48MiB")
    request = run_request(FLOOD, "flood", x=np.zeros(MIB // 4, np.int32), times=10**9)
    readers = [ann.apart() for _ in range(24)]
    refusals = {"tenant": "ann", "quota": "host_memory"}
    before = ann.metric("kiln_quota_refusals_total", **refusals)
    unread = [reader.stub.Run(request) for reader in readers]
    wait_until(lambda: ann.metric("kiln_quota_refusals_total", **refusals) > before)
    assert 4 * MIB < used(ann, "host_memory") <= 48 * MIB
    assert ann.tenant("bob").run(REPEAT, "repeat", x=[0], times=1000)["x"] == 1000
    for call in unread:
        call.cancel()


def announce(number, size):
    """The tag and length with which a field of `size` bytes begins on the wire."""
    length = bytearray()
    while size > 127:
        length.append(size & 127 | 128)
        size >>= 7
    return bytes([number << 3 | 2, *length, size])


def field(number, data):
    return announce(number, len(data)) + data


@pytest.mark.parametrize("kind", ["values", "expressions", "unknown groups"])
def test_a_request_that_would_swell_is_refused_unparsed(limit, kind):
    count = 30_000_000
    request = {
        "values": lambda: field(6, field(1, b"x") + field(2, field(6, field(1, b"") * count))),
        "expressions": lambda: field(2, field(4, b"") * count),
        "unknown groups": lambda: b"\x7b\x7c" * count,
    }[kind]()
    ann = limit()
    run = ann.channel.unary_stream("/kiln.v1.ComputeService/Run")
    with fails("RESOURCE_EXHAUSTED", "request_memory is 2 GiB", reason="DAEMON_FULL"):
        next(run(request, metadata=ann.headers, timeout=PATIENCE))
    assert bob_is_served(ann)


@pytest.mark.parametrize("cut", ["after its length", "inside its tag"])
def test_a_field_that_outruns_its_message_is_refused_unparsed(tmp_path, cut):
    # The value's own length ends it early, and protobuf reads on. The list's tag is in two bytes.
    items = field(1, field(6, field(1, b"") * 15_000_000))
    start = b"\xb2\x00" + announce(6, len(items))[1:]
    end = len(start) if cut == "after its length" else 1
    request = field(6, field(1, b"x") + field(2, start[:end])) + start[end:] + items
    with capped(tmp_path) as daemon:
        ann = daemon.tenant("ann")
        before = daemon.process_bytes("VmHWM")
        run = ann.channel.unary_stream("/kiln.v1.ComputeService/Run")
        with fails("INVALID_ARGUMENT", reason="MALFORMED_REQUEST"):
            next(run(request, metadata=ann.headers, timeout=PATIENCE))
        assert daemon.process_bytes("VmHWM") - before < 5 * len(request)


@pytest.mark.parametrize(
    "body",
    [
        "parallel i in 0..1 { while x[i] != 1 { x[i] *= 2; } }",
        "parallel i in 0..100000000000 { while x[0] != 1 { x[0] max= 0; } }",
    ],
)
@pytest.mark.each_device("vulkan", "cpu")
def test_work_that_cannot_be_split_is_stopped(limit, body):
    ann = limit(device_hold="0.5s")
    with ann.workspace() as workspace:
        workspace.upload("x", np.zeros(1, np.int32))
        request = run_request(f"kernel endless(x: mut [1]i32) {{ {body} }}", x="@x")
        call = ann.stub.Run(request, metadata=workspace.metadata, timeout=PATIENCE)
        assert bob_is_served(ann)
        with exceeds("cannot be split", "device_hold is 0.5 s"):
            next(call)
        assert "RESOURCE_EXHAUSTED" in workspace.arrays()["x"].incomplete


@pytest.mark.each_device("vulkan", "cpu")
def test_a_streams_work_that_cannot_be_split_is_stopped(limit):
    with limit(device_hold="0.5s").workspace() as workspace, Stream(workspace) as stream:
        _, long, after = stream.send(zeros("y"), run("churn", k=2**31, y="@y"), get("y"))
        assert "device_hold is 0.5 s" in stream.failed(long).message
        assert stream.failed(after).cause == long
        stream.do(zeros("y"))


@pytest.mark.parametrize(
    "body",
    [
        "parallel i in 0..100000000000 { x[0] max= i32(i); }",
        "parallel i in 0..100000000000 { x[i % 2] += 1; }",
        "parallel i in 0..100000000000 { if i < 2 { x[i] = 1; } }",
        "while true { parallel i in 0..1000000 { x[i % 2] += 1; } }",
    ],
    ids=["reduction", "histogram", "plain", "graph"],
)
@pytest.mark.each_device("vulkan", "cpu")
def test_work_that_can_be_split_may_take_longer(limit, body):
    source = f"graph long(x: mut [2]i32) {{ {body} }}"
    ann = limit(device_hold="1s")
    before = ann.metric("kiln_tenant_device_seconds_total", tenant="ann")
    call = ann.stub.Run(run_request(source, x=[0, 0]))
    wait_until(lambda: ann.metric("kiln_tenant_device_seconds_total", tenant="ann") > before + 1.3)
    assert call.cancel()


@pytest.mark.each_device
def test_programs(tmp_path):
    with capped(tmp_path, max_programs=2) as daemon:
        for step in range(2, 6):
            assert daemon.run(BUMP.replace("1;", f"{step};"), x=[0])["x"] == step
        assert used(daemon, "max_programs", "") == 2
        three = BUMP + "".join(BUMP.replace("bump", f"b{n}").replace("1;", f"{n};") for n in [2, 3])
        three += "graph all(x: mut [n]i32) { bump(x); emit x; b2(x); emit x; b3(x); }"
        with fails("RESOURCE_EXHAUSTED", "cap max_programs is 2", reason="DAEMON_FULL"):
            daemon.run(three, "all", x=[0])
        assert bob_is_served(daemon)


def test_connections(tmp_path):
    with capped(tmp_path, max_connections=3) as daemon:
        clients = [daemon.apart() for _ in range(4)]
        calls = [client.stub.Run(run_request(SPIN, "spin", x=[0])) for client in clients[:3]]
        assert all(next(call).HasField("snapshot") for call in calls)
        with fails("RESOURCE_EXHAUSTED", "cap max_connections is 3", reason="DAEMON_FULL"):
            clients[3].run(BUMP, x=[1])
        assert clients[0].run(BUMP, x=[1])["x"] == 2

        # Past twice the cap, a connection is closed before it has said anything.
        host, port = daemon.address.split(":")
        with contextlib.ExitStack() as sockets:
            greetings = []
            for _ in range(6):
                raw = sockets.enter_context(socket.create_connection((host, port), PATIENCE))
                greetings.append(bool(raw.recv(1)))
            assert greetings == [True] * 2 + [False] * 4

        assert all(call.cancel() for call in calls)
        wait_until(lambda: used(daemon, "max_connections", "") == 0)
        assert clients[3].run(BUMP, x=[1])["x"] == 2


def test_requests_that_never_finish_arriving(tmp_path):
    with capped(tmp_path, request_memory="128MiB") as daemon:
        before = daemon.resident_bytes()
        host, port = daemon.address.split(":")
        with contextlib.ExitStack() as sockets:
            sent = 0
            for _ in range(40):
                raw = sockets.enter_context(socket.create_connection((host, port), PATIENCE))
                sent += send_most_of_a_request(raw, daemon.token)
            assert sent > 64 * MIB
            assert daemon.resident_bytes() - before < 400 * MIB
        # While gRPC is short of memory it takes no new connection.
        grpc.channel_ready_future(daemon.channel).result(PATIENCE)
        assert bob_is_served(daemon)
