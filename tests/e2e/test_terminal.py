"""What `kiln` does on a terminal: progress bars, Ctrl-C and `kiln top`; and GetActivity."""

import contextlib
import re
import signal
import socket

import harness
import numpy as np
import pytest
from command import SAXPY, Kiln
from harness import pb, wait_until
from sources import BUMP, SPIN
from terminal import CTRL_C, Terminal

COUNTING = BUMP + "graph count(x: mut [n]i32, turns: index) { for t in 0..turns { bump(x); } }"
TWO_LOOPS = """graph nested(x: mut [n]i32) {
  while true { for t in 0..1000000000 { bump(x); } }
}"""
FOR_EVER = "turns=1000000000000"


def activity(daemon):
    return daemon.stub.GetActivity(pb.GetActivityRequest())


def usage(workspace):
    (found,) = [w for w in activity(workspace.daemon).workspaces if w.name == workspace.name]
    return found


@contextlib.contextmanager
def spinning(workspace):
    """A run that holds the array x, and does nothing more."""
    workspace.upload("x", np.zeros(1 << 18, np.int32))
    request = harness.run_request(SPIN, "spin", x="@x")
    request.raw = True
    events = workspace.call("Run", request)
    next(events)
    try:
        yield
    finally:
        events.cancel()
        wait_until(lambda: not activity(workspace.daemon).runs)


def first_progress(daemon, source, entry, **arguments):
    request = harness.run_request(source, entry, x=[0], **arguments)
    request.progress = True
    events = daemon.stub.Run(request, timeout=harness.PATIENCE)
    progress = next(event.progress for event in events if event.progress.launches)
    events.cancel()
    return progress


def test_progress_counts_the_turns_of_the_outermost_loop(daemon):
    progress = first_progress(daemon, COUNTING, "count", turns=10**12)
    assert progress.turns == 10**12
    # The launch of the turn under way may have finished, as the CPU runs a tiny one at once.
    assert progress.turns_done + 1 >= progress.launches > 0
    assert progress.device_seconds > 0
    assert first_progress(daemon, BUMP + TWO_LOOPS, "nested").turns == 0


def test_ctrl_c_ends_a_run_on_the_daemon_and_erases_its_bar(kiln, daemon):
    with Terminal(kiln, "run", kiln.source(COUNTING), "count", "x=[0]", FOR_EVER) as terminal:
        terminal.expect(r"\[ +\] 0%  \d+s, \w+ left  count: [1-9]\d* launches in ")
        assert [run.entry for run in activity(daemon).runs if run.launches] == ["count"]
        terminal.press(CTRL_C)
        assert terminal.wait() == -signal.SIGINT
        assert [line for line in terminal.screen() if "cancelled" not in line] == [""]
    wait_until(lambda: not activity(daemon).runs)


def test_no_bar_where_it_cannot_be_erased(kiln):
    words = ["run", kiln.source(COUNTING), "count", "x=[0]", FOR_EVER, "--timeout", "700ms"]
    with Terminal(kiln, *words, term="dumb") as terminal:
        assert re.fullmatch(r"kiln: error: [\w ]+\n", kiln(*words, status=1).stderr)
        assert terminal.wait() == 1
        assert re.fullmatch(rb"kiln: error: [\w ]+\r\n", terminal.written)


@pytest.mark.parametrize(
    ("words", "bar"),
    [("put x=new.npy", "put x"), ("get x=new.npy", "get x"), ("rm x", None)],
)
def test_ctrl_c_withdraws_a_call_that_waits_for_an_array(kiln, workspace, words, bar):
    kiln.save("new.npy", np.ones(1 << 20, np.uint8))
    with spinning(workspace), Terminal(kiln, *words.split(), "-w", workspace.name) as terminal:
        if bar:
            terminal.expect(rf"\[[ <=>]+\] .* {bar}")
        wait_until(lambda: usage(workspace).calls > 1)
        terminal.press(CTRL_C)
        assert terminal.wait() == -signal.SIGINT
        wait_until(lambda: usage(workspace).calls == 1)
    assert list(workspace.arrays()["x"].shape) == [1 << 18]
    assert [path.name for path in kiln.folder.iterdir()] == ["new.npy"]
    assert kiln.load("new.npy").shape == (1 << 20,)


@pytest.mark.parametrize("words", [["ls"], ["top"], ["devices"], ["compile", SAXPY, "--emit=ir"]])
def test_ctrl_c_ends_the_wait_for_a_silent_daemon(tmp_path, words):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        silent.settimeout(harness.PATIENCE)
        kiln = Kiln(tmp_path, f"127.0.0.1:{silent.getsockname()[1]}")
        with Terminal(kiln, *words) as terminal, silent.accept()[0]:
            terminal.press(CTRL_C)
            assert terminal.wait() == -signal.SIGINT
            assert b"cancelled" in terminal.written


def test_a_snapshot_of_what_is_going_on(kiln, daemon, workspace):
    with spinning(workspace):
        wait_until(lambda: activity(daemon).runs[0].launches == 1)
        (run,) = activity(daemon).runs
        out = kiln("top").stdout
    assert (run.tenant, run.workspace, run.entry) == ("default", workspace.name, "spin")
    assert run.age_seconds > run.device_seconds > 0
    assert "\x1b" not in out
    assert re.match(r"Tenant default: \d+ workspaces?, 1 run in progress\n", out)
    for line in [
        rf"{run.device} +\d+% +[\d.]+ .iB +[\d.]+ .iB +\S",
        rf"{workspace.name} +{run.device} +1 +1\.0 MiB +in use$",
        rf" *{run.id} +spin +{run.device} +\d+s +1 +[\d.]+ .?s +{workspace.name}$",
    ]:
        assert re.search("^" + line, out, re.MULTILINE), out
    assert 3500 < usage(workspace).lease_left_seconds <= 3600


def test_top_follows_the_daemon_and_fits_the_screen(tmp_path):
    with harness.Daemon(tmp_path) as daemon, contextlib.ExitStack() as opened:
        kiln = Kiln(tmp_path, daemon.address)
        for number in range(20):
            opened.enter_context(daemon.workspace(f"w{number:02}"))
        with Terminal(kiln, "top", "--interval", "50ms", size=(20, 80)) as terminal:
            terminal.expect("0 runs in progress")
            daemon.run(COUNTING, "count", x=[0], turns=7)
            terminal.expect(r"bump +\S+ +\d+% +7 ")
            assert not terminal.echoes()
            terminal.press(b"q")
            assert terminal.wait() == 0
            assert terminal.echoes()
            screen = terminal.screen()
        assert len(screen) <= 20
        shown = sum(bool(re.match(r"w\d\d ", line)) for line in screen)
        assert f"and {20 - shown} more" in screen
        with Terminal(kiln, "top") as terminal:
            terminal.expect("KERNEL")
            terminal.press(CTRL_C)
            assert (terminal.wait(), terminal.echoes()) == (-signal.SIGINT, True)
