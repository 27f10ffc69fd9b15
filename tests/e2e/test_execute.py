"""The Execute stream, as any gRPC client sees it."""

import json
import os
import re
import shutil
import signal
import subprocess
import sys
import time

import pytest
from harness import (
    PATIENCE,
    ROOT,
    Daemon,
    fails,
    pb,
    run_request,
    wait_until,
)
from streams import SOURCE, Stream, by_id, copies, delete, get, put, run, zeros


@pytest.fixture
def stream(workspace):
    """With x = [1, 2, 3, 4], and every kernel compiled and timed, so that launches can share."""
    with Stream(workspace) as opened:
        opened.do(put("x", [1, 2, 3, 4]), put("good", [1]), put("bad", [9]), zeros("w"))
        # A driver may compile on first use, and the time that it gives then fades only by halves.
        for _ in range(10):
            opened.do(
                run("add", a=1, y="@w"),
                run("pick", x="@x", at="@good", y="@w"),
                run("churn", k=1, y="@w"),
            )
        opened.do(run("add_to", x="@x", y="@w"), run("next", x="@x", y="@w"))
        yield opened


@pytest.fixture(scope="module")
def small(tmp_path_factory, device):
    flags = ["--memory-limit", "32MiB", "--stall-timeout", "1"]
    with Daemon(tmp_path_factory.mktemp("small"), *flags) as running:
        yield running


def fits_in(daemon, batches, work):
    """Batches are sized by measured times, which a busy machine inflates now and then."""
    for _ in range(20):
        before = daemon.metric("kiln_batches_total")
        work()
        if daemon.metric("kiln_batches_total") - before <= batches:
            return True
    return False


@pytest.mark.each_device
def test_runs_share_batches_and_take_effect_in_order(daemon, stream):
    add = by_id(daemon, "add", a=1, y="@y")

    def work():
        *_, middle = stream.send(delete("z"), zeros("y"), *copies(add, 300), get("y"))
        *_, last = stream.send(run("next", x="@y", y="@z"), delete("y"), get("z"))
        assert (stream.values(middle), stream.values(last)) == ([300] * 4, [301] * 4)
        assert stream.finished(middle - 1).done.launches == 1
        assert [(a.name, list(a.shape)) for a in stream.finished(last - 2).arrays] == [("z", [4])]

    assert fits_in(daemon, 100, work)


@pytest.mark.parametrize(
    ("entry", "arguments"),
    [
        ("add", {"a": 2}),
        ("pick", {"x": "@x", "at": "@good"}),
        ("churn", {"k": 2}),
    ],
)
def test_a_launch_and_its_read_are_one_batch(daemon, stream, entry, arguments):
    launch = by_id(daemon, entry, y="@y", **arguments)
    stream.do(zeros("y"))
    reads = []

    def work():
        reads.append(stream.values(stream.send(*copies(launch, 1), get("y"))[1]))
        assert reads[-1] == [2 * len(reads)] * 4

    assert fits_in(daemon, 1, work)


@pytest.mark.each_device
def test_a_fault_reaches_what_depends_on_it_and_nothing_else(stream, workspace):
    stream.do(*[zeros(name) for name in ("a", "b", "y", "z")])
    _, _, fault, second, third, read, _, _, _, a, b = stream.send(
        run("add", a=1, y="@a"),
        run("churn", k=3000, y="@b"),
        run("pick", x="@x", at="@bad", y="@y"),
        run("next", x="@y", y="@new"),
        run("add_to", x="@new", y="@z"),
        get("z"),
        run("add", a=1, y="@a"),
        run("pick", x="@x", at="@good", y="@a"),
        run("churn", k=3000, y="@b"),
        get("a"),
        get("b"),
    )
    root = stream.failed(fault)
    assert (root.info.reason, root.info.metadata["index"]) == ("INDEX_OUT_OF_RANGE", "9")
    assert root.cause == 0
    for number in (second, third, read):
        failed = stream.failed(number)
        assert (failed.code, failed.cause) == (root.code, fault)
        assert f"depends on operation {fault}" in failed.message and root.message in failed.message
    assert read not in stream.events
    assert (stream.values(a), stream.values(b)) == ([4] * 4, [6000] * 4)
    arrays = workspace.arrays()
    assert "new" not in arrays
    assert [name for name in sorted(arrays) if "index 9" in arrays[name].incomplete] == ["y", "z"]


@pytest.mark.each_device
def test_each_of_many_faults_belongs_to_its_own_operation(stream):
    indices = [0, 7, 1, 2, 8, 9, 3]
    sent = []
    for k, at in enumerate(indices):
        sent += [put(f"at{k}", [at]), zeros(f"y{k}"), run("pick", x="@x", at=f"@at{k}", y=f"@y{k}")]
    numbers = stream.send(*sent)[2::3]
    for k, (number, at) in enumerate(zip(numbers, indices, strict=True)):
        if at < 4:
            assert stream.fetch(f"y{k}") == [at + 1] * 4
        else:
            assert stream.failed(number).info.metadata["index"] == str(at)


def test_overwriting_what_a_fault_left_ends_the_chain(stream):
    stream.do(zeros("y"))
    *_, read = stream.send(
        run("pick", x="@x", at="@bad", y="@y"),
        run("next", x="@x", y="@y"),
        run("add", a=1, y="@y"),
        get("y"),
    )
    assert stream.values(read) == [3, 4, 5, 6]


def test_a_refusal_spoils_its_arrays_until_it_is_acknowledged(stream):
    (refused,) = stream.send(run("add_to", x="@good", y="@x"))
    assert stream.failed(refused).info.reason == "BAD_SHAPE"
    assert stream.failed(*stream.send(get("x"))).cause == refused
    assert stream.fetch("x", accept_incomplete=True) == [1, 2, 3, 4]
    stream.send(pb.Operation(id=refused, acknowledge={}))
    assert stream.fetch("x") == [1, 2, 3, 4]


@pytest.mark.each_device
def test_prints_and_results_go_to_their_own_operation(stream):
    first, sent, second = stream.send(
        run("tell", y="@x"), run("next", x=[5, 6]), run("tell", y="@bad")
    )
    assert stream.values(sent) == [6, 7]
    for number, line in ((first, "first 1"), (second, "first 9")):
        stream.finished(number)
        assert [reply.event.print for reply in stream.events[number]] == [line]


def test_a_long_run_holds_up_only_its_own_arrays(stream):
    stream.do(zeros("y"))
    endless, behind, _, beside = stream.send(
        run("spin", y="@y"), get("y"), run("add", a=1, y="@x"), get("x")
    )
    assert stream.values(beside) == [2, 3, 4, 5]
    assert behind not in stream.ends
    stream.send(pb.Operation(id=endless, cancel={}))
    assert (stream.failed(endless).info.reason, stream.failed(behind).cause) == (
        "CANCELLED",
        endless,
    )


@pytest.mark.each_device("vulkan", "cpu")
def test_a_deadline_stops_its_kernel_and_no_other(stream):
    stream.do(zeros("a"), zeros("y"))
    _, late, _, _, a = stream.send(
        run("churn", k=5000, y="@a"),
        run("churn", k=2**29, y="@y", timeout=200),
        run("add", a=1, y="@a"),
        run("churn", k=5000, y="@a"),
        get("a"),
    )
    assert stream.failed(late).info.reason == "DEADLINE_EXCEEDED"
    assert stream.values(a) == [10001] * 4


def test_deadlines_that_land_as_operations_complete(daemon, stream):
    before = daemon.memory_used()
    nanoseconds, outcomes = 3e6, set()
    # The deadline homes in on their own duration.
    for _ in range(200):
        sent = [zeros("y"), run("next", x="@y", y="@z"), zeros("y"), get("z")]
        for operation in sent:
            operation.timeout.FromNanoseconds(int(nanoseconds))
        *numbers, _, deleted = stream.send(*sent, delete("y"), delete("z"))
        ends = {stream.end(number).failed.info.reason for number in numbers}
        if ends == {""}:
            assert stream.values(numbers[-1]) == [1] * 4
        stream.finished(deleted)
        outcomes |= ends
        nanoseconds *= 0.9 if ends == {""} else 1.1
    assert {"", "DEADLINE_EXCEEDED"} <= outcomes
    wait_until(lambda: daemon.memory_used() == before)


def test_a_large_message_keeps_its_place(stream):
    stream.send(put("y", [1]))
    stream.send(put("y", range(1 << 19)))
    stream.send(run("add", a=1, y="@y"))
    assert stream.fetch("y") == list(range(1, 1 + (1 << 19)))


def test_an_operation_that_expires_in_the_queue_keeps_the_order_of_the_rest(stream):
    stream.do(zeros("y"))
    endless, expired, overwrite = stream.send(
        run("spin", y="@y"), run("add", a=1, y="@y", timeout=1), run("next", x="@x", y="@y")
    )
    assert stream.failed(expired).info.reason == "DEADLINE_EXCEEDED"
    assert stream.fetch("x") and overwrite not in stream.ends
    stream.send(pb.Operation(id=endless, cancel={}))
    assert stream.fetch("y") == [2, 3, 4, 5]


def test_other_calls_and_the_stream_wait_for_each_others_arrays(stream, workspace):
    stream.do(zeros("y"))
    call = workspace.call("Run", run_request(SOURCE, "flood", y="@y"))
    next(call)
    write, beside = stream.send(run("add", a=1, y="@y"), get("x"))
    assert stream.values(beside) and write not in stream.ends
    call.cancel()
    stream.finished(write)
    stream.values(stream.send(run("spin", y="@y"), get("x"))[1])
    with fails("DEADLINE_EXCEEDED"):
        workspace.run(SOURCE, "add", a=1, y="@y", timeout=0.2)


def test_asks_for_a_forgotten_module_in_its_turn(stream):
    forgotten = run("add", a=10, y="@x")
    forgotten.run.module_id = "unheard of"
    assert stream.failed(*stream.send(*copies(forgotten, 1))).info.reason == "MODULE_NOT_FOUND"
    forgotten.can_send_module = True
    _, asks, read = stream.send(put("x", [1]), forgotten, get("x"))
    while asks not in stream.events:
        stream.read()
    assert stream.events[asks][0].module_wanted == "unheard of"
    stream.send(pb.Operation(id=asks, module={"source": SOURCE}))
    assert stream.values(read) == [11]


def test_a_bad_operation_fails_alone(stream):
    short = put("x", [1, 2])
    short.upload.array.shape[0] = 3
    bad = {
        "BAD_LENGTH": short,
        "BAD_NAME": zeros(""),
        "BAD_SHAPE": zeros("y", -1),
        "ARRAY_NOT_FOUND": get("absent"),
        "UNKNOWN_ENTRY": run("absent"),
        "MALFORMED_REQUEST": pb.Operation(),
    }
    assert [stream.failed(n).info.reason for n in stream.send(*bad.values())] == list(bad)
    stream.do(delete("absent"))
    assert stream.fetch("x", accept_incomplete=True) == [1, 2, 3, 4]
    (described,) = stream.send(get("good", max_bytes=3))
    assert list(stream.finished(described).arrays[0].shape) == [1]
    assert described not in stream.events


@pytest.mark.parametrize("ids", [[0], [2, 2], [5, 4], range(1, 4098)])
def test_a_bad_message_ends_the_stream(workspace, ids):
    request = pb.ExecuteRequest(operations=[{"id": n, "delete": {"name": "x"}} for n in ids])
    with fails("INVALID_ARGUMENT", reason="MALFORMED_REQUEST"):
        list(workspace.call("Execute", iter([request])))


def test_needs_an_open_workspace(daemon):
    with fails("INVALID_ARGUMENT", reason="NO_WORKSPACE"):
        list(daemon.stub.Execute(iter([])))
    closed = daemon.workspace()
    with Stream(closed) as stream:
        stream.do(zeros("y"))
        endless, read = stream.send(run("spin", y="@y"), get("absent"))
        stream.failed(read)
        closed.call("CloseWorkspace", pb.CloseWorkspaceRequest())
        assert stream.failed(endless).info.reason == "WORKSPACE_CLOSED"
        with fails("ABORTED", reason="WORKSPACE_CLOSED"):
            stream.read()


def test_logs_every_failure_and_sums_up_a_flood_of_successes(daemon, stream, workspace):
    good = copies(by_id(daemon, "add", a=1, y="@x"), 1000)
    bad = copies(by_id(daemon, "add", a=1, y="@absent"), 120)
    for number in stream.send(*good, *bad):
        stream.end(number)

    def count():
        lines = [line for line in daemon.log().splitlines() if workspace.name in line]
        summed = sum(int(n) for line in lines for n in re.findall(r" count=(\d+)", line))
        single = sum('entry="add"' in line and "status=OK" in line for line in lines)
        return single + summed, sum("status=NOT_FOUND" in line for line in lines), summed > 0

    wait_until(lambda: count() == (1010, 120, True))


def test_running_ahead_needs_no_more_memory_than_one_at_a_time(small):
    with small.workspace() as workspace, Stream(workspace) as stream:
        sent = [zeros("a0", 3 << 20)]
        for k in range(6):
            sent += [run("next", x=f"@a{k}", y=f"@a{k + 1}"), delete(f"a{k}")]
        stream.do(*sent)
        assert set(stream.fetch("a6")) == {6}
        assert stream.failed(*stream.send(zeros("b", 6 << 20))).info.reason == (
            "OUT_OF_DEVICE_MEMORY"
        )


def test_a_client_that_stops_reading_is_cancelled(small):
    with small.workspace() as workspace, Stream(workspace) as stream:
        stream.send(zeros("y", 1 << 18), run("flood", y="@y"))
        wait_until(lambda: re.search(r'entry="flood".*stopped reading', small.log()))
        wait_until(lambda: small.metric("kiln_active_calls") == 0)


def test_an_idle_stream_holds_its_lease_and_nothing_else(tmp_path):
    with Daemon(tmp_path, "--stall-timeout", "0.3", "--shutdown-grace", "1000") as daemon:
        workspace = daemon.workspace(lease={"seconds": 1})
        with Stream(workspace) as stream:
            stream.do(put("x", [7]))
            time.sleep(1.5)
            assert daemon.metric("kiln_active_calls") == 0
            assert stream.fetch("x") == [7]
            daemon.process.send_signal(signal.SIGTERM)
            with fails("UNAVAILABLE", reason="SHUTTING_DOWN"):
                stream.read()
            daemon.process.wait(PATIENCE)


def grpcurl(workspace):
    command = ["grpcurl", "-plaintext", "-H", f"kiln-workspace: {workspace.name}", "-d", "@"]
    command += [workspace.daemon.address, "kiln.v1.ComputeService/Execute"]
    return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)


@pytest.mark.slow
def test_a_frozen_client_loses_its_lease(small):
    with grpcurl(small.workspace(lease={"seconds": 1})) as client:
        try:
            client.stdin.write('{"operations": [{"id": 1, "delete": {"name": "x"}}]}\n')
            client.stdin.flush()
            assert client.stdout.readline() == "{\n"
            client.send_signal(signal.SIGSTOP)
            wait_until(lambda: small.metric("kiln_workspaces") == 0)
        finally:
            client.kill()


def test_works_from_grpcurl_as_documented(workspace):
    request = re.search(r"call Execute '(.*?)'", (ROOT / "docs/api.md").read_text(), re.DOTALL)[1]
    with grpcurl(workspace) as client:
        output, _ = client.communicate(request, PATIENCE)
    assert client.returncode == 0
    messages = [json.loads(part + "}") for part in output.split("\n}\n")[:-1]]
    replies = [reply for message in messages for reply in message["replies"]]
    assert [r["event"]["array"]["values"] for r in replies if "event" in r] == [[1, 2, 3]]
    assert sorted(r["id"] for r in replies if "finished" in r) == ["1", "2", "3"]


def test_a_python_script_needs_only_the_protos(daemon, tmp_path):
    command = ["protoc", "-I", ROOT / "proto", f"--python_out={tmp_path}"]
    command += [f"--plugin=protoc-gen-grpc_python={shutil.which('grpc_python_plugin')}"]
    command += [f"--grpc_python_out={tmp_path}", *(ROOT / "proto/kiln/v1").glob("*.proto")]
    subprocess.run(command, check=True)
    output = subprocess.check_output(
        [sys.executable, ROOT / "examples/python/pipeline.py", daemon.address],
        env=os.environ | {"PYTHONPATH": str(tmp_path)},
        text=True,
        timeout=PATIENCE,
    )
    assert output.splitlines() == [f"sqrt({x}) = {x**0.5:.4f}" for x in (1, 2, 9, 144)]


def test_a_pipelined_run_is_listed_while_it_lasts(daemon, workspace):
    def listed():
        runs = daemon.stub.GetActivity(pb.GetActivityRequest()).runs
        return [each.entry for each in runs if each.workspace == workspace.name]

    with Stream(workspace) as opened:
        opened.send(zeros("y"), run("spin", y="@y"))
        wait_until(lambda: listed() == ["spin"])
    wait_until(lambda: not listed())
