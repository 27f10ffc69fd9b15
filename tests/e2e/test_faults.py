"""Devices that fail, through a wrapper of the device interface, and several devices at once."""

import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from command import Kiln
from faulty import FaultyDaemon
from harness import PATIENCE, Result, fails, pb, run_request, wait_until
from sources import BUMP, REPEAT, SPIN, TUNED
from streams import Stream, run, zeros

SERVICE = "kiln.v1.ComputeService"


@pytest.fixture
def faulty(tmp_path):
    with FaultyDaemon(tmp_path) as daemon:
        yield daemon


@pytest.fixture
def pair(tmp_path):
    with FaultyDaemon(tmp_path, "--memory-limit", "64MiB", devices=2) as daemon:
        yield daemon


def on(device, request):
    request.device = device
    return request


@pytest.mark.each_device
def test_a_lost_device_fails_its_work_and_is_reopened(faulty):
    kept, closed = faulty.workspace(), faulty.workspace()
    kept.upload("x", np.arange(1000, dtype=np.int32))
    # It has the device's memory, but will never ask anything of the device again.
    spinning = faulty.stub.Run(run_request(SPIN, "spin", x=[0]))
    waiting = faulty.stub.Run(run_request(SPIN, "spin", x="@x"), metadata=kept.metadata)
    next(spinning), next(waiting)
    assert all(map(faulty.serving, ["", SERVICE, "vulkan:0"]))

    reopening = faulty.order("hang-opening")
    faulty.order("lose")
    with fails("UNAVAILABLE", "vulkan:0 is lost", reason="DEVICE_LOST"):
        faulty.run(BUMP, x=[1])
    for call in [spinning, waiting]:
        with fails("UNAVAILABLE", "vulkan:0 is lost", reason="DEVICE_LOST"):
            next(call)
    wait_until(lambda: not any(map(faulty.serving, ["", SERVICE, "vulkan:0"])))
    assert faulty.metric("kiln_device_healthy") == 0
    assert faulty.stub.ListDevices(pb.ListDevicesRequest()).devices[0].lost
    for refused in [lambda: faulty.run(BUMP, x=[1]), faulty.workspace]:
        with fails("UNAVAILABLE", reason="DEVICE_LOST"):
            refused()

    reopening.unlink()
    faulty.wait_until_reopened()
    assert all(map(faulty.serving, ["", SERVICE, "vulkan:0"]))
    assert faulty.run(BUMP, x=[1])["x"] == 2
    assert faulty.metric("kiln_device_healthy") == faulty.metric("kiln_device_losses_total") == 1
    assert faulty.metric("kiln_quota_used", quota="device_memory") == 0

    for call in [kept.arrays, lambda: kept.download("x"), lambda: kept.run(BUMP, x="@x")]:
        with fails("DATA_LOSS", kept.name, "vulkan:0", reason="WORKSPACE_LOST"):
            call()
    closed.call("CloseWorkspace", pb.CloseWorkspaceRequest())
    with faulty.workspace(kept.name) as again:
        with fails("NOT_FOUND", "lost with their device"):
            again.download("x")
        again.upload("x", np.ones(3, np.int32))
        again.run(BUMP, x="@x")
        assert again.download("x").tolist() == [2, 2, 2]
    assert faulty.metric("kiln_quota_used", quota="workspaces") == 0


def test_the_command_shows_a_loss_and_gets_past_it(faulty, tmp_path):
    kiln = Kiln(tmp_path, faulty.address)
    for name in ["closed", "filled"]:
        kiln("put", "-w", name, "x=[1]")
    reopening = faulty.order("hang-opening")
    faulty.order("lose")
    assert "is lost" in kiln("run", "std.sum", "x=[1]", status=1).stderr
    assert "state     lost" in kiln("devices").stdout
    reopening.unlink()
    faulty.wait_until_reopened()
    assert "lost" not in kiln("devices").stdout

    for words in [["ls"], ["get", "x"], ["rm", "x"]]:
        assert "`kiln rm --all` closes it" in kiln(*words, "-w", "closed", status=1).stderr
    kiln("rm", "--all", "-w", "closed")
    kiln("put", "-w", "filled", "y=[2]")
    assert "[2]" in kiln("get", "-w", "filled", "y").stdout
    assert "closed" not in kiln("ls").stdout


def test_a_loss_ends_streams_whether_they_are_busy_or_idle(faulty):
    workspace = faulty.workspace()
    with Stream(workspace) as idle, Stream(workspace) as busy:
        idle.do(zeros("y"))
        faulty.order("lose")
        queued = busy.send(*[run("add", a=1, y="@y") for _ in range(100)])
        assert {busy.failed(number).info.reason for number in queued} == {"DEVICE_LOST"}
        for stream in [idle, busy]:
            with fails("UNAVAILABLE", reason="DEVICE_LOST"):
                stream.read()
    faulty.wait_until_reopened()
    assert faulty.metric("kiln_quota_used", quota="device_memory") == 0


def test_a_loss_frees_what_uploads_tuning_and_an_unread_stream_hold(faulty):
    workspace = faulty.apart().workspace()
    begin = {"name": "x", "session": "s", "step": "STEP_BEGIN", "dtype": "DTYPE_U8", "shape": [9]}
    workspace.call("Upload", iter([pb.UploadRequest(**begin)]))
    with Stream(workspace) as stream:
        stream.send(zeros("y", 1 << 18), run("add", a=1, y="@y"), run("flood", y="@y"))
        wait_until(lambda: faulty.metric("kiln_quota_used", quota="host_memory") > 4 << 20)
        faulty.order("lose-loading")
        with fails("UNAVAILABLE", reason="DEVICE_LOST"):
            faulty.run(TUNED, x=np.zeros(64, np.int32))
        faulty.wait_until_reopened()
        for quota in ["device_memory", "max_programs"]:
            wait_until(lambda quota=quota: faulty.metric("kiln_quota_used", quota=quota) == 0)
        assert faulty.metric("kiln_active_calls") == 1


def test_a_loss_may_show_anywhere_and_leaves_nothing_behind(faulty):
    def threads():
        return len(os.listdir(f"/proc/{faulty.process.pid}/task"))

    orders = ["lose", "lose-allocating", "lose-loading"] * 3
    for count, order in enumerate(orders, 1):
        faulty.order(order)
        with fails("UNAVAILABLE", reason="DEVICE_LOST"):
            faulty.run(REPEAT, "repeat", x=[0], times=100)
        faulty.wait_until_reopened(count)
        if count == 1:
            before = threads()
    assert faulty.run(REPEAT, "repeat", x=[0], times=100)["x"] == 100
    # Each device that stayed open would have kept five or more.
    wait_until(lambda: threads() < before + len(orders))
    assert faulty.metric("kiln_quota_used", quota="max_programs") == 1


def test_a_compile_that_outlasts_the_loss_keeps_nobody_waiting(faulty):
    faulty.run(BUMP, x=[1])
    loading = faulty.order("hang-loading")
    stuck = faulty.stub.Run(run_request(BUMP.replace("1;", "5;"), x=[1]))
    wait_until(lambda: faulty.metric("kiln_quota_used", quota="max_programs") == 2)
    faulty.order("lose")
    with fails("UNAVAILABLE", reason="DEVICE_LOST"):
        faulty.run(BUMP, x=[1])
    with fails("UNAVAILABLE", reason="DEVICE_LOST"):
        next(stuck)
    faulty.wait_until_reopened()
    loading.unlink()
    assert faulty.run(BUMP.replace("1;", "5;"), x=[1])["x"] == 6


def test_it_exits_if_the_device_cannot_be_reopened(tmp_path):
    daemon = FaultyDaemon(tmp_path)
    try:
        daemon.order("fail-opening")
        daemon.order("lose")
        with fails("UNAVAILABLE", reason="DEVICE_LOST"):
            daemon.run(BUMP, x=[1])
        assert daemon.process.wait(PATIENCE) == 1
    finally:
        daemon.process.kill()
    assert "error: vulkan:0 was lost, and cannot be reopened: injected failure" in daemon.log()


def test_a_failed_allocation_fails_one_request(faulty):
    with faulty.workspace() as workspace:
        workspace.upload("x", np.ones(4, np.int32))
        for call in [
            lambda: faulty.run(BUMP, x=[1]),
            lambda: workspace.upload("x", np.zeros(5, np.int32)),
        ]:
            faulty.order("exhaust")
            with fails("RESOURCE_EXHAUSTED", reason="OUT_OF_DEVICE_MEMORY"):
                call()
        workspace.run(BUMP, x="@x")
        assert workspace.download("x").tolist() == [2] * 4
    assert faulty.serving() and faulty.memory_used() == 0


def test_sigterm_does_not_wait_for_a_compile(tmp_path):
    with FaultyDaemon(tmp_path, "--shutdown-grace", "0.1") as daemon:
        daemon.order("hang-loading")
        stuck = daemon.stub.Run(run_request(BUMP, x=[1]))
        wait_until(lambda: daemon.metric("kiln_quota_used", quota="max_programs") == 1)
        daemon.process.terminate()
        with fails("UNAVAILABLE", reason="SHUTTING_DOWN"):
            next(stuck)
        assert daemon.process.wait(PATIENCE) == 0


def test_the_other_device_serves_on(pair):
    with pair.workspace(device="vulkan:1") as safe:
        safe.upload("x", np.ones(2, np.int32))
        pair.order("hang-opening")
        pair.order("lose")
        with fails("UNAVAILABLE", "vulkan:0 is lost"):
            pair.run(BUMP, x=[1])
        wait_until(lambda: not pair.serving("vulkan:0"))
        assert all(map(pair.serving, ["", SERVICE, "vulkan:1"]))
        assert pair.run(BUMP, x=[1]).done.device == "vulkan:1"
        assert {pair.workspace().opened.device for _ in range(3)} == {"vulkan:1"}
        safe.run(BUMP, x="@x")
        assert safe.download("x").tolist() == [2, 2]

        # One that is slow to come back must not hide the loss of the next.
        pair.order("lose", "vulkan:1")
        pair.order("hang-opening", "vulkan:1")
        with fails("UNAVAILABLE", "vulkan:1 is lost"):
            pair.run(BUMP, x=[1])
        wait_until(lambda: not any(map(pair.serving, ["", SERVICE, "vulkan:1"])))
        for order in pair.orders.iterdir():
            order.unlink()
        pair.wait_until_reopened(2)
        assert pair.run(BUMP, x=[1]).done.device == "vulkan:0"


def test_new_workspaces_go_to_the_least_loaded_device(pair):
    first, second = pair.workspace(), pair.workspace()
    assert (first.opened.device, second.opened.device) == ("vulkan:0", "vulkan:1")
    first.call("CreateArray", pb.CreateArrayRequest(name="x", dtype="DTYPE_U8", shape=[16 << 20]))
    assert {pair.workspace().opened.device for _ in range(3)} == {"vulkan:1"}
    assert pair.workspace(first.name).opened.device == "vulkan:0"

    busy = on("vulkan:1", run_request(REPEAT, "repeat", x=np.zeros(1 << 20, "i4"), times=10**9))
    call = pair.stub.Run(busy)

    def placed():
        with pair.workspace() as workspace:
            return workspace.opened.device

    wait_until(lambda: placed() == "vulkan:0")
    call.cancel()


def test_each_device_has_its_own_turns(pair):
    endless = (
        "kernel endless(x: mut [1]i32) { parallel i in 0..1 { while x[i] != 1 { x[i] *= 2; } } }"
    )
    hog = pair.stub.Run(run_request(endless, x=[0]))
    wait_until(lambda: pair.metric("kiln_compile_duration_seconds_count", stage="program"))
    request = on("vulkan:1", run_request(REPEAT, "repeat", x=[0], times=50))
    with ThreadPoolExecutor(4) as pool:
        results = pool.map(lambda _: Result().read(pair.stub.Run(request, PATIENCE)), range(8))
        assert [result["x"][0] for result in results] == [50] * 8
    assert hog.cancel()
