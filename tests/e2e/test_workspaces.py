"""Workspaces: leases, transfers, views, ordering and marks."""

import contextlib
import queue
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from harness import Workspace, array_pb2, fails, pb, run_request, wait_until
from sources import BUMP, GATHER, REPEAT, SAME, SAXPY, SPIN

PLUS = "kernel plus(x: [n]i32, y: mut [n]i32) { parallel i in 0..n { y[i] += x[i]; } }"
FLIP = "kernel flip(x: [n]i32, y: mut [n]i32) { parallel i in 0..n { y[i] = x[n - 1 - i]; } }"


def view(name, offset, shape, strides=()):
    return array_pb2.ArrayRef(
        name=name, view={"offset": offset, "shape": shape, "strides": strides}
    )


def upload(workspace, *messages):
    return workspace.call("Upload", iter([pb.UploadRequest(**m) for m in messages])).array


@contextlib.contextmanager
def open_upload(workspace, **first):
    """An upload that sends one message and then stands still, until it is killed."""
    messages = queue.Queue()
    messages.put(pb.UploadRequest(**first))
    call = workspace.daemon.stub.Upload.future(
        iter(messages.get, None), metadata=workspace.metadata
    )
    yield call
    call.cancel()
    messages.put(None)


@contextlib.contextmanager
def spinning(workspace, name):
    """A run that has written the array and goes on holding it."""
    request = run_request(SPIN, "spin", x=f"@{name}")
    call = workspace.daemon.stub.Run(request, metadata=workspace.metadata)
    next(call)
    yield call
    call.cancel()


def test_arrays_stay_between_calls(workspace):
    workspace.upload("x", np.float32([1, 2, 3]))
    request = pb.CreateArrayRequest(name="model/y é", dtype="DTYPE_F32", shape=[3])
    workspace.call("CreateArray", request)
    for _ in range(2):
        assert workspace.run(SAXPY, a=2, x="@x", y="@model/y é").arrays == {}
    again = Workspace(workspace.daemon, workspace.name)
    assert again.opened.lease.seconds == 3600
    assert again.download("model/y é").tolist() == [4, 8, 12]
    workspace.call("DeleteArray", pb.DeleteArrayRequest(name="x"))
    assert list(workspace.arrays()) == ["model/y é"]
    with fails("NOT_FOUND", '"x"', reason="ARRAY_NOT_FOUND"):
        workspace.run(SAXPY, a=2, x="@x", y=[1])


@pytest.mark.parametrize("shape", [(0,), (3, 0), (), (5, 1_000_001)])
@pytest.mark.each_device
def test_upload_launch_download(workspace, shape):
    x = np.random.default_rng(0).integers(0, 2**15, shape, dtype=np.int16)
    workspace.upload("x", x)
    workspace.run(SAME, x="@x", y="@y")
    y = workspace.download("y")
    assert (y.dtype, y.shape) == (x.dtype, shape) and np.array_equal(x, y)


def test_a_download_of_a_range(workspace):
    workspace.upload("x", np.arange(10, dtype=np.int32))
    (only,) = workspace.call("Download", pb.DownloadRequest(name="x", offset=8, length=12))
    assert (only.array.offset, only.array.shape, only.array.last) == (2, [10], True)
    assert [value.number_value for value in only.array.values] == [2, 3, 4]
    for bad in [{"offset": 44}, {"offset": 4, "length": 2**64 - 4}, {"offset": 2, "length": 4}]:
        with fails("INVALID_ARGUMENT", reason="BAD_LENGTH"):
            workspace.download("x", **bad)


def test_names_are_checked(daemon, workspace):
    with fails("INVALID_ARGUMENT", reason="NO_WORKSPACE"):
        daemon.stub.ListArrays(pb.ListArraysRequest())
    for name in ["a/b", "x" * 65]:
        with fails("INVALID_ARGUMENT", "[A-Za-z0-9._-]", reason="BAD_NAME"):
            daemon.workspace(name)
    for name in ["", "a\nb", "x" * 257]:
        with fails("INVALID_ARGUMENT", reason="BAD_NAME"):
            workspace.upload(name, np.int8([1]))
    for seconds in [0, -1, 2**62]:
        with fails("INVALID_ARGUMENT", "lease"):
            daemon.workspace(lease={"seconds": seconds})


def test_closing_frees_memory_and_ends_runs(daemon):
    before = daemon.memory_used()
    workspace = daemon.workspace()
    workspace.upload("x", np.zeros(1000, np.int32))
    assert daemon.memory_used() > before
    with spinning(workspace, "x") as call:
        workspace.call("CloseWorkspace", pb.CloseWorkspaceRequest())
        with fails("ABORTED", reason="WORKSPACE_CLOSED"):
            next(call)
    assert daemon.memory_used() == before
    with fails("NOT_FOUND", "is gone", reason="WORKSPACE_NOT_FOUND"):
        workspace.run(BUMP, x=[1])


def test_a_call_holds_the_lease_and_idleness_ends_it(daemon):
    before = daemon.memory_used()
    workspace = daemon.workspace()
    workspace.upload("x", np.int32([0]))
    with spinning(workspace, "x"):
        Workspace(daemon, workspace.name, lease={"nanos": 100_000_000})
        time.sleep(0.6)
        assert list(workspace.arrays()) == ["x"]
    wait_until(lambda: daemon.memory_used() == before)
    with fails("NOT_FOUND", "lease"):
        workspace.arrays()


def test_runs_that_share_an_array_are_ordered(workspace):
    source = "graph g(x: mut [n]i32) { let before = x[0]; x[0] = before + 1; }"
    workspace.upload("x", np.int32([0]))
    with ThreadPoolExecutor(16) as pool:
        list(pool.map(lambda _: workspace.run(source, x="@x"), range(64)))
    assert workspace.download("x") == 64


def test_only_those_who_share_an_array_wait(workspace):
    workspace.upload("x", np.int32([0]))
    workspace.upload("y", np.int32([0]))
    with spinning(workspace, "x"):
        with fails("DEADLINE_EXCEEDED"):
            list(workspace.call("Download", pb.DownloadRequest(name="x"), timeout=0.3))
        workspace.run(REPEAT, "repeat", x="@y", times=3)
    assert workspace.download("y") == 3


@pytest.mark.each_device
def test_a_stopped_run_marks_what_it_wrote(workspace):
    workspace.upload("x", np.int32([0, 0]))
    with spinning(workspace, "x"):
        pass
    with fails("FAILED_PRECONDITION", "spin", "CANCELLED", reason="ARRAY_INCOMPLETE"):
        workspace.download("x")
    assert workspace.download("x", accept_incomplete=True).tolist() == [1, 1]
    with fails("FAILED_PRECONDITION", reason="ARRAY_INCOMPLETE"):
        workspace.run(BUMP, x="@x")
    workspace.run(BUMP, x=array_pb2.ArrayRef(name="x", accept_incomplete=True))
    assert workspace.download("x").tolist() == [2, 2]


@pytest.mark.each_device
def test_a_fault_marks_only_what_could_have_been_written(workspace):
    source = f"""{GATHER} graph g(x: [n]f32, at: [m]i32, y: out [m]f32, idle: mut [n]f32) {{
      gather(x, at, y);
    }}"""
    for name in ["x", "y", "idle"]:
        workspace.upload(name, np.float32([1, 2]))
    for output in ["@y", "@new"]:
        with fails("OUT_OF_RANGE"):
            workspace.run(source, "g", x="@x", at=[0, 2], y=output, idle="@idle")
    marks = {name: bool(array.incomplete) for name, array in workspace.arrays().items()}
    assert marks == {"x": False, "y": True, "idle": False}
    workspace.run(GATHER, x="@x", at=[1, 0], y="@y")
    assert workspace.download("y").tolist() == [2, 1]


def test_a_refused_run_loses_nothing(workspace):
    workspace.upload("y", np.float32([7, 8]))
    for at in [[0, 0, 0], [0.5, 0]]:
        with fails("INVALID_ARGUMENT"):
            workspace.run(GATHER, x=[1], at=at, y="@y")
    assert workspace.download("y").tolist() == [7, 8]


def test_an_upload_in_parts(workspace):
    header = {"name": "x", "dtype": "DTYPE_U8", "shape": [8], "partial": True}
    assert "from byte 0" in upload(workspace, header | {"offset": 3, "data": b"de"}).incomplete
    assert workspace.download("x", accept_incomplete=True).tobytes() == b"\0\0\0de\0\0\0"
    part = {"name": "x", "partial": True}
    assert "from byte 5" in upload(workspace, part | {"data": b"ab"}, {"data": b"cd"}).incomplete
    with fails("FAILED_PRECONDITION", "upload", reason="ARRAY_INCOMPLETE"):
        workspace.run(SAME, x="@x")
    assert upload(workspace, {"name": "x", "offset": 5, "data": b"fgh"}).incomplete == ""
    assert workspace.download("x").tobytes() == b"abcdefgh"


@pytest.mark.parametrize(
    "pieces",
    [
        [{"data": b"abc"}],
        [{"data": b"abcde"}],
        [{"data": b"abcd"}, {"data": b"e"}],
        [{"data": b"ab"}, {"offset": 2**64 - 1, "data": b"cd"}],
    ],
)
def test_data_of_the_wrong_length_loses_nothing(workspace, pieces):
    workspace.upload("x", np.int32([1, 2]))
    header = {"name": "x", "dtype": "DTYPE_U8", "shape": [4]}
    with fails("INVALID_ARGUMENT", "[4]u8 takes 4 bytes", reason="BAD_LENGTH"):
        upload(workspace, header | pieces[0], *pieces[1:])
    assert workspace.download("x").tolist() == [1, 2]


def test_an_array_too_large_loses_nothing(workspace):
    workspace.upload("x", np.int32([1, 2]))
    with fails("RESOURCE_EXHAUSTED", reason="OUT_OF_DEVICE_MEMORY"):
        upload(workspace, {"name": "x", "dtype": "DTYPE_U8", "shape": [2**50]})
    assert workspace.download("x").tolist() == [1, 2]


def test_a_cut_upload_into_an_array_is_marked_and_resumes(daemon, workspace):
    workspace.upload("x", np.frombuffer(b"....", np.uint8))
    moved = daemon.metric("kiln_transfer_bytes_total", direction="upload")
    with open_upload(workspace, name="x", data=b"ab"):
        wait_until(lambda: daemon.metric("kiln_transfer_bytes_total", direction="upload") > moved)
    with fails("FAILED_PRECONDITION", "from byte 2", "cut off"):
        workspace.download("x")
    upload(workspace, {"name": "x", "offset": 2, "data": b"cd"})
    assert workspace.download("x").tobytes() == b"abcd"


@pytest.mark.each_device
def test_a_hundred_killed_uploads_leak_nothing(daemon, workspace):
    before = daemon.memory_used()
    header = {"name": "x", "dtype": "DTYPE_U8", "shape": [1 << 20], "data": bytes(1000)}
    for _ in range(100):
        with open_upload(workspace, **header):
            wait_until(lambda: "x" in workspace.arrays())
            assert daemon.run(BUMP, x=[1])["x"] == 2
        assert workspace.arrays()["x"].incomplete
        workspace.call("DeleteArray", pb.DeleteArrayRequest(name="x"))
    assert daemon.memory_used() == before


@pytest.mark.parametrize(
    ("source", "x", "y"),
    [
        (PLUS, (0, 6, 2), (1, 6, 2)),
        (PLUS, (0, 4, 3), (1, 4, 3)),
        (PLUS, (0, 6, 1), (11, 6, -1)),
        (PLUS, (0, 3, 4), (2, 3, 3)),
        (PLUS, (3, 5, 0), (4, 5, 1)),
        (PLUS, (1, 4, 3), (1, 4, 3)),
        (FLIP, (0, 6, 2), (1, 6, 2)),
    ],
)
@pytest.mark.each_device
def test_views_of_one_array(workspace, source, x, y):
    """A view is (offset, length, stride). The fourth pair meets at element 8."""
    data = np.arange(12, dtype=np.int32) + 100
    workspace.upload("a", data)
    views = {name: view("a", v[0], [v[1]], [v[2]]) for name, v in {"x": x, "y": y}.items()}
    read, written = (v[0] + v[2] * np.arange(v[1]) for v in (x, y))
    if x != y and set(read) & set(written):
        with fails("INVALID_ARGUMENT", "y is written and overlaps x", reason="OVERLAP"):
            workspace.run(source, **views)
    else:
        workspace.run(source, **views)
        data[written] = data[written] + data[read] if source == PLUS else data[read[::-1]]
    assert np.array_equal(workspace.download("a"), data)


def test_overlaps_are_refused_by_name(workspace):
    workspace.upload("a", np.int32([1, 2, 3, 4]))
    with fails("INVALID_ARGUMENT", "flip: y is written and overlaps x"):
        workspace.run(FLIP, x="@a", y="@a")
    with fails("INVALID_ARGUMENT", "bump: x is written and overlaps itself"):
        workspace.run(BUMP, x=view("a", 0, [3], [0]))
    with fails("INVALID_ARGUMENT", "plus: y is written and overlaps x"):
        workspace.run(PLUS + "graph g(a: mut [4]i32) { plus(a[0..3], a[1..4]); }", "g", a="@a")
    assert workspace.download("a").tolist() == [1, 2, 3, 4]


@pytest.mark.parametrize(
    "bad",
    [
        (1, [4]),
        (-1, [1]),
        (0, [2], [-1]),
        (0, [3], [2**63 - 1]),
        (2**63 - 1, [2]),
        (0, [2], [1, 1]),
    ],
)
def test_a_view_must_lie_inside_its_array(workspace, bad):
    workspace.upload("a", np.int32([1, 2, 3, 4]))
    with fails("INVALID_ARGUMENT", reason="BAD_VIEW"):
        workspace.run(BUMP, x=view("a", *bad))
