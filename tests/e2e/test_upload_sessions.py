"""Uploads that span streams."""

import contextlib

import numpy as np
import pytest
from harness import PATIENCE, Daemon, fails, pb, wait_until
from sources import BUMP
from test_workspaces import open_upload, upload


def step(workspace, name, session="s", **fields):
    return upload(workspace, {"name": "x", "session": session, "step": f"STEP_{name}"} | fields)


def begin(workspace, size, session="s", **fields):
    return step(workspace, "BEGIN", session, dtype="DTYPE_U8", shape=[size], **fields)


def send(workspace, offset, data):
    upload(workspace, {"name": "x", "session": "s", "offset": offset, "data": data})


def test_every_step_may_be_repeated_and_the_old_array_stays_until_the_last(workspace):
    workspace.upload("x", np.int32([1, 2]))
    for _ in range(2):
        begin(workspace, 4)
        send(workspace, 2, b"cd")
    send(workspace, 0, b"ab")
    assert workspace.download("x").tolist() == [1, 2]
    for _ in range(2):
        step(workspace, "COMMIT")
    with fails("NOT_FOUND", reason="UPLOAD_NOT_FOUND"):
        send(workspace, 0, b"zz")
    assert workspace.download("x").tobytes() == b"abcd"


def test_an_array_with_bytes_missing_is_never_seen(workspace):
    for session, data in [("empty", b""), ("s", b"abc")]:
        begin(workspace, 4, session)
        upload(workspace, {"name": "x", "session": session, "data": data})
        with fails("INVALID_ARGUMENT", "bytes missing", reason="BAD_LENGTH"):
            step(workspace, "COMMIT", session)
        with fails("NOT_FOUND", reason="UPLOAD_NOT_FOUND"):
            step(workspace, "COMMIT", session)
    assert workspace.arrays() == {}


def test_an_overwrite_keeps_to_its_range_and_its_array(workspace):
    workspace.upload("x", np.zeros(4, np.uint8))
    with fails("FAILED_PRECONDITION", "replaced by [4]u8", reason="ARRAY_REPLACED"):
        begin(workspace, 5, overwrite=1)
    begin(workspace, 4, offset=1, overwrite=2)
    with fails("INVALID_ARGUMENT", "outside", reason="BAD_LENGTH"):
        send(workspace, 2, b"ab")
    workspace.call("CreateArray", pb.CreateArrayRequest(name="x", dtype="DTYPE_U8", shape=[4]))
    with fails("ABORTED", reason="ARRAY_CHANGED"):
        send(workspace, 1, b"ab")
    assert not workspace.download("x").any()


def test_sessions_are_bounded(workspace):
    for i in range(256):
        begin(workspace, 1, str(i))
    with fails("RESOURCE_EXHAUSTED", reason="TOO_MANY_UPLOADS"):
        begin(workspace, 1)
    step(workspace, "ABORT", "0")
    begin(workspace, 1)


def test_a_second_attempt_takes_the_memory_of_an_abandoned_one(tmp_path):
    with Daemon(tmp_path, "--memory-limit", "64MiB") as daemon, daemon.workspace() as workspace:
        begin(workspace, 40 << 20, "killed")
        begin(workspace, 40 << 20)
        assert daemon.memory_used() == 40 << 20


def test_a_hundred_killed_or_frozen_clients_leave_nothing(tmp_path):
    with Daemon(tmp_path, "--stall-timeout", "1") as daemon, daemon.workspace() as workspace:
        before = daemon.memory_used()
        with contextlib.ExitStack() as frozen:
            for i in range(100):
                begin(workspace, 1 << 18, str(i))
                piece = open_upload(workspace, name="x", session=str(i), data=bytes(1000))
                call = frozen.enter_context(piece)
                if i % 2:
                    call.cancel()
            assert daemon.memory_used() > before
            assert daemon.run(BUMP, x=[1])["x"] == 2
            wait_until(lambda: daemon.memory_used() == before)
        assert workspace.arrays() == {}


@pytest.mark.slow
def test_gaps_are_bounded(workspace):
    begin(workspace, 1 << 18)
    pieces = [
        pb.UploadRequest(name="x", session="s", offset=2 * i + 1, data=b"a") for i in range(65537)
    ]
    with fails("RESOURCE_EXHAUSTED", reason="TOO_MANY_GAPS"):
        workspace.call("Upload", iter(pieces), timeout=10 * PATIENCE)
