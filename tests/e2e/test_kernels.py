"""Whole kernels against NumPy, and what the compiler makes of them."""

import re
from pathlib import Path

import numpy as np
import pytest
import scipy.special
from harness import array_pb2, fails, pb

pytestmark = pytest.mark.each_device

TOUR = (Path(__file__).parent / "tour.kiln").read_text()
INTEGERS = ["i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8"]
rng = np.random.default_rng(1)


def floats(*shape):
    return rng.standard_normal(shape, dtype=np.float32)


def view(name, offset, shape, strides):
    return array_pb2.ArrayRef(
        name=name, view={"offset": offset, "shape": shape, "strides": strides}
    )


def main_of(daemon, source, entry=""):
    """The body of the GLSL for the entry's own kernel."""
    reply = daemon.stub.Compile(pb.CompileRequest(source=source, entry=entry, emit=pb.EMIT_GLSL))
    assert not reply.diagnostics
    return reply.artifacts[-1].text.partition("void main")[2]


@pytest.mark.parametrize("n", [0, 1, 3, 4, 5, 1023, 1024, 1025, 100_003])
def test_saxpy_at_every_length_of_tail(daemon, n):
    x, y = floats(n), floats(n)
    result = daemon.run(TOUR, "saxpy", a=2.0, x=x, y=y)
    np.testing.assert_array_equal(result["y"], 2 * x + y)


@pytest.mark.parametrize(("offset", "stride"), [(0, 1), (1, 1), (4, 1), (2, 3), (60, -2)])
def test_a_view_leaves_its_neighbours_alone(workspace, offset, stride):
    x, y = floats(19), floats(64)
    workspace.upload("y", y)
    workspace.run(TOUR, "saxpy", a=2.0, x=x, y=view("y", offset, [19], [stride]))
    y[offset + stride * np.arange(19)] += 2 * x
    np.testing.assert_array_equal(workspace.download("y"), y)


@pytest.mark.parametrize("shape", [(), (7,), (3, 0), (5, 3, 11)])
def test_activate_takes_any_rank(daemon, shape):
    x = np.asarray(floats(*shape))
    expected = 0.5 * x * (1 + scipy.special.erf(x / np.sqrt(2)))
    np.testing.assert_allclose(daemon.run(TOUR, "activate", x=x)["y"], expected, atol=1e-6)


def test_activate_in_place_and_through_a_transposed_view(workspace):
    x = floats(6, 10)
    expected = 0.5 * x * (1 + scipy.special.erf(x / np.sqrt(2)))
    workspace.upload("x", x)
    turned = workspace.run(TOUR, "activate", x=view("x", 0, [10, 6], [1, 10]))["y"]
    np.testing.assert_allclose(turned, expected.T, atol=1e-6)
    workspace.run(TOUR, "activate", x="@x", y="@x")
    np.testing.assert_allclose(workspace.download("x"), expected, atol=1e-6)


@pytest.mark.parametrize("dtype", INTEGERS)
def test_total_wraps_in_every_integer_type(daemon, dtype):
    for n in (0, 1, 70_001):
        x = rng.integers(0, 256, n * np.dtype(dtype).itemsize, dtype=np.uint8).view(dtype)
        assert daemon.run(TOUR, "total", x=x)["sum"] == x.sum(dtype=dtype)


def test_total_of_floats_is_accurate_and_repeats(daemon):
    x = floats(3_000_001) + 100
    first, second = (daemon.run(TOUR, "total", x=x) for _ in range(2))
    assert first["sum"] == pytest.approx(x.sum(dtype=np.float64), rel=1e-6)
    assert first["sum"] == second["sum"]
    assert first.done.launches == 1


@pytest.mark.parametrize("shape", [(1, 1), (301, 203), (256, 512)])
def test_histogram(daemon, shape):
    image = rng.integers(0, 256, shape, dtype=np.uint8)
    counts = daemon.run(TOUR, "histogram", image=image)["counts"]
    np.testing.assert_array_equal(counts, np.bincount(image.ravel(), minlength=256))


def test_collatz(daemon):
    start = np.array([1, 2, 27, 97, 871, 77031, 837799, 9780657630], dtype=np.uint64)
    steps = daemon.run(TOUR, "collatz", start=start)["steps"]
    assert steps.tolist() == [0, 1, 111, 118, 178, 350, 524, 1132]


@pytest.mark.parametrize("dtype", ["?", "u1", "i8", "f4"])
def test_transpose(daemon, dtype):
    for shape in ((1, 1), (16, 32), (37, 19), (0, 5)):
        a = rng.integers(0, 2 if dtype == "?" else 100, shape).astype(dtype)
        np.testing.assert_array_equal(daemon.run(TOUR, "transpose", a=a)["b"], a.T)


@pytest.mark.parametrize("shape", [(2, 9), (3, 3), (40, 64), (33, 37), (300, 256)])
def test_sweep(daemon, shape):
    u, v = floats(*shape), floats(*shape)
    result = daemon.run(TOUR, "sweep", u=u, v=v, change=np.zeros((), np.float32))
    v[1:-1, 1:-1] = 0.25 * (u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:])
    np.testing.assert_allclose(result["v"], v, atol=1e-6)
    assert result["change"] == pytest.approx(abs(v - u)[1:-1, 1:-1].max(initial=0), abs=1e-6)


def test_a_new_size_compiles_nothing(daemon):
    daemon.run(TOUR, "saxpy", a=2.0, x=floats(8), y=floats(8))
    misses = daemon.metric("kiln_cache_lookups_total", result="miss")
    daemon.run(TOUR, "saxpy", a=3.0, x=floats(5001), y=floats(5001))
    assert daemon.metric("kiln_cache_lookups_total", result="miss") == misses > 0


@pytest.mark.parametrize("entry", ["saxpy", "activate", "total", "histogram", "transpose", "sweep"])
def test_the_tour_needs_no_check_on_the_device(daemon, entry):
    assert "fault(" not in main_of(daemon, TOUR, entry)


@pytest.mark.parametrize(
    ("body", "checks"),
    [
        ("y[i] = x[n - 1 - i];", 0),
        ("y[i] = x[clamp(i + k, 0, n - 1)];", 0),
        ("y[i] = x[(i + 1) % n];", 0),
        ("y[i] = x[i / 2];", 0),
        ("if i + k < n && i + k >= 0 { y[i] = x[i + k]; }", 0),
        ("if i == 0 || i + 1 >= n { continue; } y[i] = x[i + 1];", 0),
        ("for j in 0..i { y[i] += x[j]; }", 0),
        # The host tests this one.
        ("y[i] = x[i + k];", 0),
        ("y[i] = x[(i + k) % n];", 1),
        ("if i + k <= n { y[i] = x[i + k]; }", 1),
        ("y[i] = x[i * i];", 1),
    ],
)
def test_which_checks_remain(daemon, body, checks):
    source = f"kernel f(k: index, x: [n]i32, y: mut [n]i32) {{ parallel i in 0..n {{ {body} }} }}"
    sites = set(re.findall(r"fault\(args.status, args.tag, (\d+)", main_of(daemon, source)))
    assert len(sites) == checks


@pytest.mark.parametrize(
    ("dtype", "vector"), [("f32", "f32vec4"), ("u8", "u32vec4"), ("i64", "i64vec2")]
)
def test_contiguous_loops_move_sixteen_bytes(daemon, dtype, vector):
    source = f"""kernel f(x: [h, w]{dtype}, y: out [h, w]{dtype}) {{
        parallel r in 0..h, c in 0..w {{ y[r, c] = x[r, c] + 1; }} }}"""
    code = main_of(daemon, source)
    assert re.search(rf"{vector} w\d+ = Ref", code)
    assert f".v = {vector}(" in code


FAULTS = """\
kernel shift(k: index, x: [n]f32, y: mut [n]f32) {
  parallel i in 0..n { y[i] = x[i + k]; }
}
kernel gather(at: [n]i64, table: [r, c]f32, y: out [n]f32) {
  parallel i in 0..n {
    y[i] = table[1, at[i]];
  }
}
kernel stage(at: [64]i32, y: out [64]i32) groups(1) threads(64) {
  shared slots: [64]i32;
  slots[at[thread_id.x]] += 1;
  barrier();
  y[thread_id.x] = slots[thread_id.x];
}
"""


@pytest.mark.parametrize(("k", "index"), [(1, 1000), (-1, -1)])
def test_a_hoisted_check_still_names_the_fault(daemon, k, index):
    with fails("OUT_OF_RANGE", "shift", ":2", " x", f"index {index}", "1000"):
        daemon.run(FAULTS, "shift", k=k, x=floats(1000), y=floats(1000))
    x = floats(1000)
    np.testing.assert_array_equal(daemon.run(FAULTS, "shift", k=0, x=x, y=x)["y"], x)


@pytest.mark.parametrize("index", [7, -1, 2**32, 2**32 + 1, -(2**63)])
def test_an_index_from_data_is_checked_on_its_own_axis(daemon, index):
    at = np.zeros(999, np.int64)
    at[500] = index
    with fails("OUT_OF_RANGE", "gather", ":6", "table", f"index {index}", "7"):
        daemon.run(FAULTS, "gather", at=at, table=floats(3, 7))


def test_a_fault_in_shared_memory_does_not_hold_up_the_barrier(daemon):
    at = np.arange(64, dtype=np.int32)
    at[9] = 64
    with fails("OUT_OF_RANGE", "stage", ":11", "slots", "index 64"):
        daemon.run(FAULTS, "stage", at=at)


def test_a_faulty_store_touches_nothing_outside_its_view(workspace):
    source = "kernel f(y: mut [n]i32) { parallel i in 0..n { y[2 * i - 4] = 7; } }"
    workspace.upload("y", np.zeros(64, np.int32))
    with fails("OUT_OF_RANGE"):
        workspace.run(source, y=view("y", 16, [16], [1]))
    y = workspace.download("y", accept_incomplete=True)
    assert not y[:16].any()
    assert not y[32:].any()
