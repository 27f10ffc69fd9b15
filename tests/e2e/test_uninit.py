"""`out uninit`: which zero fills it saves, and which it must not."""

import numpy as np
import pytest
from harness import fails

pytestmark = pytest.mark.each_device

# `first` breaks its promise, so that the rest of y shows whether it was zeroed.
SOURCE = """
kernel first(y: out uninit [n]i32) { parallel i in 0..1 { y[i] = 1; } }
kernel add_first(x: [n]i32, y: out uninit [n]i32) { parallel i in 0..1 { y[i] = x[i] + 1; } }
kernel sized(n: index, y: out uninit [n]i32) { first(y); }
graph passes_on(y: out [n]i32) { first(y); }
graph passes_part(y: out [n]i32) { first(y[0..2]); }
graph passes_maybe(y: out [n]i32) { if n > 9 { first(y); } }
graph reads_too(y: out [n]i32) { add_first(y[2..4], y[0..2]); }
graph temporary(n: index) { var t: [n]i32; passes_on(t); return t = t; }
"""


@pytest.mark.parametrize(
    ("entry", "expected"),
    [
        ("first", [1, 7, 7, 7]),
        ("passes_on", [1, 7, 7, 7]),
        ("passes_part", [1, 0, 0, 0]),
        ("passes_maybe", [0, 0, 0, 0]),
        ("reads_too", [1, 0, 0, 0]),
    ],
)
def test_a_fill_is_saved_only_for_what_is_passed_whole(workspace, entry, expected):
    workspace.upload("y", np.full(4, 7, np.int32))
    workspace.run(SOURCE, entry, y="@y")
    assert workspace.download("y").tolist() == expected


@pytest.mark.parametrize(("entry", "name"), [("sized", "y"), ("temporary", "t")])
def test_new_memory_holds_nothing_of_another_client(daemon, entry, name):
    n = 4096
    for _ in range(3):
        daemon.run("graph g(n: index) { var t: [n]i32 = 7; return t = t; }", n=n)
        assert daemon.run(SOURCE, entry, n=n)[name].tolist() == [1] + [0] * (n - 1)


# When the shapes of `ones` do not match, it stores nothing, and the next launch runs all the same.
UNFINISHED = """
fn ones(row: mut [n]i32, like: [n]i32) { for j in 0..n { row[j] = 1; } }
graph g(width: index, y: mut [h, w]i32) {
  var t: [h, w]i32;
  parallel i in 0..h { ones(t[i], y[i, 0..width]); }
  parallel i in 0..h, j in 0..w { y[i, j] = t[h - 1 - i, j]; }
}
"""


@pytest.mark.parametrize("resident", [False, True])
def test_a_failed_run_leaves_nothing_of_another_client(daemon, workspace, resident):
    workspace.upload("y", np.zeros((16, 256), np.int32))
    sevens = "graph g(y: mut []i32) { var t: [4096]i32 = 7; emit t; }"
    for _ in range(3):
        workspace.run(UNFINISHED, width=256, y="@y")
    with daemon.workspace() as other:
        other.upload("y", np.zeros((), np.int32))
        other.run(sevens, y="@y" if resident else np.zeros((), np.int32))
    with fails("INVALID_ARGUMENT", "has extent 255"):
        workspace.run(UNFINISHED, width=255, y="@y")
    assert 7 not in workspace.download("y", accept_incomplete=True)


def test_only_an_output_is_uninit(daemon):
    with fails("INVALID_ARGUMENT", "write 'out uninit'"):
        daemon.run("kernel k(y: mut uninit [n]i32) {}", y=[1])


@pytest.mark.parametrize(
    ("grid", "condition", "filled"),
    [
        ("n", "thread_id.x == 0", False),
        ("n", "thread_id.x == 4", True),
        ("n", "group_id.x == 0", True),
        ("n - 1", "thread_id.x == 0", True),
    ],
)
def test_one_store_from_each_group_needs_no_fill(workspace, grid, condition, filled):
    source = f"""kernel k(y: out [n]i32) groups({grid}) threads(4) {{
      if {condition} {{ y[group_id.x] = 1; }} }}"""
    workspace.upload("y", np.full(3, 7, np.int32))
    done = workspace.run(source, y="@y").done
    assert 7 not in workspace.download("y")
    assert (done.device_seconds > done.kernels[0].device_seconds) == filled
