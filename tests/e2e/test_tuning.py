"""Kernels and graphs with lists of candidates."""

import re
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from harness import Daemon, array_pb2, fails, pb, wait_until
from sources import BUMP, TUNED

TIMED, REMEMBERED, DEFAULT = (
    pb.Tuning.BASIS_TIMED,
    pb.Tuning.BASIS_REMEMBERED,
    pb.Tuning.BASIS_DEFAULT,
)
N = 1 << 13


def named(name):
    """The name keeps one test from finding another's winner."""
    return TUNED.replace("tuned", name)


def zeros(n=N):
    return np.zeros(n, np.int32)


def choices(result):
    return [(tuning.constants, tuning.basis) for tuning in result.done.tunings]


def skipped(result):
    return {c.constants: c.skipped for c in result.done.tunings[0].candidates if c.skipped}


def test_the_fastest_runs_once_and_is_remembered_for_its_size_class(daemon, workspace):
    source = named("timed_once")
    workspace.upload("x", np.arange(N, dtype=np.int32))
    result = workspace.run(source, x="@x")
    assert choices(result) == [("WORK = 2", TIMED)]
    assert np.array_equal(workspace.download("x"), np.arange(N) + 2)
    times = {c.constants: c.device_seconds for c in result.done.tunings[0].candidates}
    assert list(times) == ["WORK = 3000", "WORK = 2", "WORK = 6000"] and min(times.values()) > 0
    assert result.done.launches == daemon.metric("kiln_launches_total", kernel="timed_once") == 1
    assert result.done.tune_seconds > 0
    assert daemon.memory_used() == 4 * N

    assert choices(daemon.run(source, x=zeros(N - 16))) == [("WORK = 2", REMEMBERED)]
    assert choices(daemon.run("\n\n" + source, x=zeros())) == [("WORK = 2", REMEMBERED)]
    assert choices(daemon.run(source, x=zeros(N + 16))) == [("WORK = 2", TIMED)]
    assert daemon.run(source.replace("| 1", "| 3"), x=zeros()).done.tunings[0].basis == TIMED
    labels = {"kernel": "timed_once", "constants": "WORK = 2"}
    assert daemon.metric("kiln_tunings_total", basis="remembered", **labels) == 2


def test_a_caller_fixes_constants(daemon):
    source = """
      kernel pair<const A in [1, 2], const B in [10 * A, 100 * A]>(y: out []i32) {
        parallel i in 0..1 { y[] = A + B; }
      }
      graph half(y: out []i32) { pair<A = 7>(y); }
      graph both(y: out []i32) { pair<3, B = 4>(y); }"""
    whole = daemon.run(source, "pair")
    tried = [c.constants for c in whole.done.tunings[0].candidates]
    assert tried == ["A = 1, B = 10", "A = 1, B = 100", "A = 2, B = 20", "A = 2, B = 200"]
    assert whole["y"] == sum(map(int, re.findall(r"\d+", whole.done.tunings[0].constants)))
    assert daemon.run(source, "half")["y"] in (77, 707)
    assert daemon.run(source, "pair", generics={"B": 50})["y"] in (51, 52)
    for fixed in daemon.run(source, "both"), daemon.run(source, "pair", generics={"A": 5, "B": 2}):
        assert fixed["y"] == 7 and not fixed.done.tunings


def test_calls_in_a_graph_and_in_a_tuned_graph(daemon):
    source = f"""{BUMP}{named("inner")}
      graph middle<const TIMES in [40, 1]>(x: mut [n]i32) {{
        var a: [n]i32;
        var b: [n]i32;
        for t in 0..TIMES {{ inner(a); swap(a, b); }}
        if b[0] == 0 {{ return; }}
        parallel i in 0..n {{ x[i] += b[i]; }}
      }}
      graph outer(x: mut [2, n]i32) {{
        for t in 0..5 {{ middle(x[1]); bump(x[0]); emit first = x[1, 0]; }}
      }}"""
    result = daemon.run(source, "outer", x=np.zeros((2, N), np.int32))
    assert choices(result) == [("WORK = 2", TIMED), ("TIMES = 1", TIMED)]
    assert np.all(result["x"] == [[5], [10]])
    assert result.snapshots["first"] == [2, 4, 6, 8, 10]
    assert result.done.launches == 15


def test_every_trial_sees_the_callers_contents_and_layout(workspace):
    source = """
      kernel once<const A in [1, 2, 3]>(from: [n]i32, x: mut [n]i32, y: out [n]i32) {
        print("starting");
        parallel i in 0..n {
          assert(from[i] == i32(3 * i) && x[i] == i32(3 * (n - 1 - i) + 1) && y[i] == 0);
          x[i] = -1;
          y[i] += 7;
          if i == 0 { print("inside"); }
        }
      }"""
    workspace.upload("all", np.arange(300, dtype=np.int32))
    views = {"from": (0, 3), "x": (298, -3), "y": (2, 3)}
    arguments = {
        name: array_pb2.ArrayRef(name="all", view={"offset": at, "shape": [100], "strides": [step]})
        for name, (at, step) in views.items()
    }
    result = workspace.run(source, **arguments)
    assert result.done.tunings[0].basis == TIMED and not skipped(result)
    assert result.prints == ["starting", "inside"]
    assert workspace.download("all").tolist() == [v for i in range(100) for v in (3 * i, -1, 7)]


@pytest.mark.parametrize(("ends", "zeroings"), [("n, n", 0), ("n, 2", 1), ("2, n", 1)])
def test_a_temporary_is_zeroed_unless_every_candidate_fills_it(daemon, ends, zeroings):
    first, second = ends.split(", ")
    source = f"""
      kernel fill<const A in [0, 1]>(y: mut [n]i32) {{
        if A == 0 {{ parallel i in 0..{first} {{ y[i] = 5; }} }}
        else {{ parallel i in 0..{second} {{ y[i] = 5; }} }}
      }}
      graph g(n: index) {{
        for pass in 0..2 {{
          var t: [n]i32;
          fill(t);
          emit t;
          parallel i in 0..n {{ t[i] = 9; }}
        }}
      }}"""
    result = daemon.run(source, "g", n=4)
    end = (first, second)[int(result.done.tunings[0].constants[-1])]
    assert result.snapshots["t"][1].tolist() == ([5, 5, 5, 5] if end == "n" else [5, 5, 0, 0])
    plan = daemon.stub.Compile(pb.CompileRequest(source=source, entry="g", emit=pb.EMIT_IR))
    before = plan.artifacts[0].text.split("tune")[0]
    # A listing has only the default.
    assert before.count("launch") == (zeroings if first != "n" else 0)


GROUP = """kernel group<const SIZE in [{}], const ROOM in [{}]>(y: out [n]i32)
    groups(ceil_div(n, SIZE)) threads(SIZE) {{
  assert(SIZE % 8 == 0, "whole rows");
  shared room: [ROOM]i32;
  room[thread_id.x] = i32(global_id.x);
  barrier();
  if global_id.x < n {{ y[global_id.x] = room[thread_id.x]; }}
}}"""


@pytest.mark.each_device("vulkan")
def test_candidates_that_cannot_run_are_skipped(daemon):
    result = daemon.run(GROUP.format("2048, 12, 64, 16", "60000, 32"), y=zeros(100))
    assert result["y"].tolist() == list(range(100))
    assert choices(result) == [("SIZE = 16, ROOM = 32", TIMED)]
    reasons = skipped(result)
    assert len(reasons) == 7
    assert "threads" in reasons["SIZE = 2048, ROOM = 32"]
    assert "whole rows" in reasons["SIZE = 12, ROOM = 32"]
    assert "shared memory" in reasons["SIZE = 16, ROOM = 60000"]
    assert "out of range" in reasons["SIZE = 64, ROOM = 32"]


def test_a_missing_tile_shape_is_skipped(daemon):
    source = """kernel k<const M in [20, 0]>(y: out [20, 20]f32) groups(1) threads(subgroup_size) {
      if M > 0 { tile_store(y, 0, 0, tile_c<f32, 20, 20>(1.0)); } else if thread_id.x == 0 { y[0, 0] = 2; }
    }"""
    result = daemon.run(source)
    assert result["y"][0, 0] == 2 and choices(result) == [("M = 0", DEFAULT)]
    assert "does not support" in skipped(result)["M = 20"]


@pytest.mark.each_device("vulkan")
def test_none_is_left(daemon):
    with fails("INVALID_ARGUMENT", "test.kiln:3:", "whole rows", "no candidate of group is left"):
        daemon.run(GROUP.format("12, 20", "32"), y=zeros(4))
    with fails("RESOURCE_EXHAUSTED", "no candidate of group is left", "shared memory"):
        daemon.run(GROUP.format("8, 12", "60000"), y=zeros(4))


def test_tuned_calls_that_multiply_are_refused(daemon):
    source = "graph f0() {}"
    for depth in range(1, 30):
        source += f"graph f{depth}<const A in [1, 2, 3, 4]>() {{ f{depth - 1}(); }}"
    with fails("INVALID_ARGUMENT", "more than 4096 candidates in all"):
        daemon.run(source, "f29")


def test_an_assertion_that_a_run_may_pass_by_skips_nothing(daemon):
    source = """kernel k<const A in [1, 2]>(x: mut [n]i32) {
      if n > 9 { assert(false); }
      parallel i in 0..n {
        if x[i] == 0 { continue; }
        assert(A == 0);
      }
    }"""
    result = daemon.run(source, x=[0])
    assert result.done.tunings[0].basis == TIMED and not skipped(result)


def test_a_fault_of_all_is_the_runs_own_and_counts_once(daemon, workspace):
    source = """kernel put<const A in [1, 2]>(at: index, x: mut [n]i32) {
      parallel i in 0..1 { x[at] = A; }
    }"""
    faults = daemon.metric("kiln_faults_total")
    with fails("OUT_OF_RANGE", "in put: index 9"):
        daemon.run(source, at=9, x=[0])
    assert daemon.metric("kiln_faults_total") == faults + 1
    assert daemon.run(source, at=0, x=[0]).done.tunings[0].basis == TIMED


def test_first_uses_at_once_tune_once(daemon):
    with ThreadPoolExecutor(8) as pool:
        results = list(pool.map(lambda _: daemon.run(named("crowd"), x=zeros()), range(8)))
    assert all(np.all(result["x"] == 2) for result in results)
    assert sorted(result.done.tunings[0].basis for result in results) == [TIMED] + 7 * [REMEMBERED]


def test_a_deadline_ends_tuning_and_passes_the_task_on(daemon, workspace):
    source = (
        BUMP
        + """graph wait<const A in [1, 2]>(endless: bool, x: mut [n]i32) {
      bump(x);
      while endless {}
    }"""
    )
    workspace.upload("x", zeros(4))
    with fails("DEADLINE_EXCEEDED"):
        workspace.run(source, "wait", endless=True, x="@x", timeout=1)
    wait_until(lambda: daemon.metric("kiln_active_calls") == 0)
    assert workspace.run(source, "wait", endless=False, x="@x").done.tunings[0].basis == TIMED
    assert workspace.download("x").tolist() == [1, 1, 1, 1]


def test_with_no_room_for_copies_the_default_runs_and_nothing_is_kept(tmp_path):
    with Daemon(tmp_path, "--memory-limit", str(10 * N)) as daemon, daemon.workspace() as held:
        held.upload("ballast", zeros())
        result = daemon.run(TUNED, x=zeros())
        assert choices(result) == [("WORK = 3000", DEFAULT)] and np.all(result["x"] == 3000)
        held.call("DeleteArray", pb.DeleteArrayRequest(name="ballast"))
        assert choices(daemon.run(TUNED, x=zeros())) == [("WORK = 2", TIMED)]


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("graph g<const A in [1, 2]>() { emit a = A; }", "can neither emit nor return"),
        ("graph g<const A in [1, 2]>() { return a = A; }", "can neither emit nor return"),
        ("kernel k<const A in [1, 2]>() { let b = absent; }", "absent"),
        ("kernel k<const A in [f32]>() {}", "must be a constant"),
        # These would be lost if the first candidate left any trace.
        ("kernel k<const A in [1, 2]>() { let b = B; }\nconst B = absent;", "absent"),
        (
            "kernel k<const A in [1, 2]>() groups(1) threads(8) { if thread_id.x > 0 {barrier();} }",
            "barrier",
        ),
    ],
)
def test_errors(daemon, source, message):
    (error,) = daemon.stub.Compile(pb.CompileRequest(source=source)).diagnostics
    assert message in error.message


def test_the_command_shows_the_choice_and_compiles_the_default(kiln, tmp_path):
    (tmp_path / "t.kiln").write_text(named("shown").replace("6000]", "2.5]"))
    np.save(tmp_path / "x.npy", zeros())
    err = kiln("run", "t.kiln", "shown", "x=x.npy", "--profile").stderr
    assert "shown<WORK = 2>: timed now\n" in err
    assert re.search(r"^  WORK = 3000: [\d.]+ [um]s$", err, re.MULTILINE)
    assert "  WORK = 2.5: skipped: " in err
    code = kiln("compile", "t.kiln", "shown", "--emit", "glsl").stdout
    assert code.count("void main") == 1 and "3000" in code


def test_a_candidate_may_use_multiples_of_the_device_s_tiles(daemon):
    source = """kernel main<const SIZE in [3, 32]>(y: mut [32, 32]f32) groups(1) threads(subgroup_size) {
      tile_store(y, 0, 0, tile_c<f32, SIZE, SIZE>(SIZE));
    }"""
    assert (daemon.run(source, y=np.zeros((32, 32), "f4"))["y"] == 32).all()
