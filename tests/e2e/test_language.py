"""What the checker lowers programs to, run on a device and compared with NumPy."""

import re

import numpy as np
import pytest
from harness import ROOT, fails
from numpy.testing import assert_allclose, assert_array_equal

pytestmark = pytest.mark.each_device

EXAMPLES = re.findall(r"```kiln\n(.*?)```", (ROOT / "docs/language.md").read_text(), re.DOTALL)
rng = np.random.default_rng(7)


def floats(*shape):
    return rng.standard_normal(shape, dtype=np.float32)


@pytest.fixture
def manual(daemon):
    """Runs an entry of the manual's examples."""

    def run(entry, **arguments):
        (source,) = [text for text in EXAMPLES if re.search(rf"(kernel|graph) {entry}\b", text)]
        return daemon.run(source, entry, **arguments)

    return run


def test_named_results_have_computed_sizes(manual):
    x = floats(100)
    result = manual("positives", x=x)
    assert_array_equal(np.sort(result["kept"]), np.sort(x[x > 0]))
    assert result["dropped"] == np.sum(x <= 0)


def test_a_tuned_kernel(manual):
    x = floats(3, 700)
    result = manual("row_totals", x=x)
    assert_allclose(result["y"], x.sum(axis=1, dtype=np.float64), atol=1e-3)
    assert [bool(c.skipped) for c in result.done.tunings[0].candidates] == 5 * [False] + [True]


def test_a_fn_returns_early_from_a_loop_over_a_view(manual):
    x = np.array([[1, 0, 0], [1, 2, 3], [0, 1, 0]], np.float32)
    assert_array_equal(manual("first_zeros", x=x)["at"], [1, -1, 0])


@pytest.mark.parametrize("axis", [0, 1, 2, -1])
def test_two_packs_stand_around_an_axis(manual, axis):
    x = rng.integers(-9, 9, (2, 3, 4), dtype=np.int32)
    assert_array_equal(manual("sum_along", x=x, generics={"AXIS": axis})["y"], x.sum(axis))


def test_a_default_sizes_an_output(manual):
    x = floats(9)
    assert_array_equal(manual("differences", x=x)["y"], np.diff(x))
    assert_array_equal(manual("differences", x=x, lag=4)["y"], x[4:] - x[:-4])
    with fails("INVALID_ARGUMENT", "differences: y has shape [3], but n - lag is 8"):
        manual("differences", x=x, y=floats(3))


@pytest.mark.needs("f64")
def test_tables_and_local_arrays(manual):
    x = rng.standard_normal(20)
    result = manual("blur", x=x)
    assert_allclose(result["y"][1:-1], np.convolve(x, [0.25, 0.5, 0.25], "valid"), atol=1e-15)
    masks = np.array([[0, 2], [4, 8]])[np.arange(20) % 2, (np.sin(2 * np.pi * x) < 0).astype(int)]
    assert_array_equal(result["mask"][1:-1], masks[1:-1])


def test_vectors_matrices_and_structs(manual):
    rays = np.hstack([0.3 * floats(50, 2), np.ones((50, 1), np.float32)])
    camera = np.eye(3, dtype=np.float32) + 0.05 * floats(3, 3)
    direction = rays @ np.linalg.inv(camera).T
    direction /= np.linalg.norm(direction, axis=1, keepdims=True)
    b = -3 * direction[:, 2]
    t = -b - np.sqrt(np.maximum(b * b - 8, 0))
    expected = np.where(b * b > 8, 3 - t * direction[:, 2], 0)
    assert_allclose(manual("shade", rays=rays, camera=camera)["light"], expected, atol=1e-3)


@pytest.mark.needs("f64")
@pytest.mark.parametrize("n", [1, 2, 3, 4, 5])
def test_inverse_and_determinant(daemon, n):
    source = """kernel k<const N>(m: [n]mat<f64, N, N>, inv: out [n]mat<f64, N, N>, det: out [n]f64) {
      parallel i in 0..n { inv[i] = inverse(m[i]); det[i] = determinant(m[i]); }
    }"""
    m = np.concatenate([rng.standard_normal((6, n, n)), [np.eye(n)[::-1]], np.zeros((1, n, n))])
    result = daemon.run(source, m=m, generics={"N": n})
    assert_allclose(result["inv"][:-1], np.linalg.inv(m[:-1]), atol=1e-9)
    assert_allclose(result["det"], np.linalg.det(m), atol=1e-9)


def test_components_chosen_at_run_time(daemon):
    source = """kernel k(r: i32, c: i32, y: out [2]mat<i32, 2, 3>) {
      parallel i in 0..2 {
        var m = mat<i32, 2, 3>(1, 2, 3, 4, 5, 6);
        m[r, c] = m[1 - r][c] * 10;
        m[0].zx = m[0].xz;
        y[i] = m;
        y[i][r, 1] += 100;
      }
    }"""
    assert_array_equal(daemon.run(source, r=1, c=2)["y"], [[[3, 2, 1], [4, 105, 30]]] * 2)
    with fails("OUT_OF_RANGE"):
        daemon.run(source, r=0, c=3)


def test_views_in_a_graph(manual):
    a = floats(5, 7)
    result = manual("views", a=a)
    a[0] *= 2
    a[::2, -1] *= 2
    assert_array_equal(result["a"], 2 * a)
    assert_array_equal(result["b"], 2 * a.T)


VIEWS = {
    "x[1]": lambda x: x[1],
    "x[.., 2]": lambda x: x[:, 2],
    "x[1.., ..2, 1..5 step 3]": lambda x: x[1:, :2, 1:5:3],
    "x[.. step -1, 0, 4..-1 step -2]": lambda x: x[::-1, 0, 4::-2],
    "x[2..1]": lambda x: x[2:1],
    "transpose(x, 1, 2, 0)[1..][2]": lambda x: x.transpose(1, 2, 0)[3],
    "reshape(x[1..], 10, 4)[.., 3]": lambda x: x[1:].reshape(10, 4)[:, 3],
}


@pytest.mark.parametrize("view", VIEWS)
def test_a_view_is_the_same_in_the_plan_and_in_a_launch(daemon, view):
    source = f"""graph g(x: [a, b, c]i32) {{
      var inside = {view};
      var stride_inside: []index;
      fill(inside, 0);
      parallel once in 0..1 {{ copy({view}, inside); stride_inside[] = stride({view}, 0); }}
      return outside = {view}, inside = inside, strides = vec(stride({view}, 0), stride_inside[]);
    }}"""
    x = np.arange(60, dtype=np.int32).reshape(3, 4, 5)
    result, expected = daemon.run(source, x=x), VIEWS[view](x)
    assert_array_equal(result["outside"], expected, strict=True)
    assert_array_equal(result["inside"], expected, strict=True)
    assert_array_equal(result["strides"], [expected.strides[0] // 4] * 2)


@pytest.mark.parametrize(
    "body", ["y[] = x[2..end][0];", "parallel i in 0..1 { y[] = x[2..end][0]; }"]
)
def test_a_slice_is_checked_against_its_array_and_its_own_extent(daemon, body):
    source = f"kernel k(x: [n]f32, end: index, y: out []f32) {{ {body} }}"
    x = floats(5)
    assert daemon.run(source, x=x, end=5)["y"] == x[2]
    for end in [6, 2, -(2**63)]:
        with fails("OUT_OF_RANGE"):
            daemon.run(source, x=x, end=end)


def test_metadata_takes_packs_apart(daemon):
    source = """kernel k(x: [..rows, n]f32, y: out [2, 3, 5]index) {
      for d in 0..3 { store(y, 0, d, 0, vec(rank(x), shape(x, d), stride(x, d), len(x), buffer_len(x))); }
      parallel d in 0..3 { store(y, 1, d, 0, vec(rank(x), shape(x, d), stride(x, d), len(x), buffer_len(x))); }
    }"""
    rows = [[3, 2, 12, 24, 24], [3, 3, 4, 24, 24], [3, 4, 1, 24, 24]]
    assert_array_equal(daemon.run(source, x=floats(2, 3, 4))["y"], [rows, rows])


def test_swap_and_temporaries_in_a_loop(daemon):
    source = """const START = [1, 2];
    kernel next(a: [2]i64, b: out [2]i64) { b[0] = a[1]; b[1] = a[0] + a[1]; }
    graph g() {
      var a: [2]i64 = START;
      var b: [2]i64;
      for k in 1..4 {
        var fresh: [k]i32;
        fresh[k - 1] += 1;
        emit fresh;
        next(a, b);
        swap(a, b);
      }
      return a = a;
    }"""
    result = daemon.run(source, "g")
    assert_array_equal(result["a"], [5, 8])
    assert [list(s) for s in result.snapshots["fresh"]] == [[1], [0, 1], [0, 0, 1]]


def test_an_inner_call_refuses_overlap_and_wrong_shapes(daemon):
    source = """kernel move(x: [n]f32, y: out [n]f32) { parallel i in 0..n { y[i] = x[i]; } }
    graph g(x: mut [n]f32, start: index, end: index) { move(x[..2], x[start..end]); }"""
    x = floats(4)
    assert_array_equal(daemon.run(source, "g", x=x, start=2, end=4)["x"], x[[0, 1, 0, 1]])
    assert_array_equal(daemon.run(source, "g", x=x, start=0, end=2)["x"], x)
    with fails("INVALID_ARGUMENT", "move", "overlap"):
        daemon.run(source, "g", x=x, start=1, end=3)
    with fails("INVALID_ARGUMENT", "move: y has shape [3], but n is 2 from x"):
        daemon.run(source, "g", x=x, start=1, end=4)


@pytest.mark.parametrize(
    ("layout", "owned"),
    [
        ("order = [t1, i0, t0]", [[0, 2, 4], [6, 8, 10], [1, 3, 5], [7, 9, 11]]),
        ("order = [i0, -t0, t1]", [[3, 4, 5], [0, 1, 2], [9, 10, 11], [6, 7, 8]]),
        (
            "order = [-i0, t0, t1], padding = [1, 0, 0], offset = 2",
            [[4, 3, 2], [8, 7, 6], [12, 11, 10], [16, 15, 14]],
        ),
    ],
)
def test_partitions(daemon, layout, owned):
    source = f"""kernel k(x: [n]i32, count: index, y: out [count, 3]i32) {{
      parallel t in 0..count {{ copy(partition(x, locals = [3], threads = [2, 2], {layout}), y[t]); }}
    }}"""
    x = np.arange(17, dtype=np.int32)
    assert_array_equal(daemon.run(source, x=x, count=4)["y"], owned)
    with fails("OUT_OF_RANGE", "threads of the partition"):
        daemon.run(source, x=np.tile(x, 3), count=5)
    with fails("OUT_OF_RANGE"):
        daemon.run(source, x=x[:11], count=4)


def test_a_partition_among_a_group(manual):
    assert_array_equal(manual("owners")["x"], [0, 2, 0, 2, 0, 2, 1, 3, 1, 3, 1, 3])


def test_switch_print_and_assert(manual):
    result = manual("collatz", start=np.array([1, 2, 4, 6], np.uint64))
    assert_array_equal(result["kind"], [0, 1, 1, 0])
    assert result.prints == ["from 6 it took 8"]
    with fails("FAILED_PRECONDITION", "start at 1 or more"):
        manual("collatz", start=np.zeros(1, np.uint64))


def test_unrolled_loops_break_and_continue(daemon):
    source = """kernel k(skip: index, stop: index, y: out [6]i32) {
      parallel once in 0..1 {
        unroll for i in 5..-1 step -1 {
          if i == skip { continue; }
          if i == stop { break; }
          y[i] = 1 << i;
        }
      }
    }"""
    assert_array_equal(daemon.run(source, skip=4, stop=1)["y"], [0, 0, 4, 8, 0, 32])


def test_philox_gives_the_known_answers_of_its_authors(daemon):
    source = """kernel k(x: [n, 6]u32, y: out [n]vec<u32, 4>) {
      parallel i in 0..n { y[i] = philox(load<4>(x, i, 0), load<2>(x, i, 4)); }
    }"""
    digits_of_pi = [0x243F6A88, 0x85A308D3, 0x13198A2E, 0x03707344, 0xA4093822, 0x299F31D0]
    result = daemon.run(source, x=np.array([[0] * 6, digits_of_pi], np.uint32))["y"]
    assert_array_equal(result[0], [0x6627E8D5, 0xE169C58D, 0xBC57AC4C, 0x9B00DBD8])
    assert_array_equal(result[1], [0xD16CFE09, 0x94FDCCEB, 0x5001E420, 0x24126EA1])


@pytest.mark.parametrize(
    "dtype", ["f16", "f32", pytest.param("f64", marks=pytest.mark.needs("f64"))]
)
def test_random_numbers_have_their_distributions(daemon, dtype):
    source = """kernel k<T: float>(y: out [2, 40000]T) {
      parallel i in 0..40000 { y[0, i] = random_uniform<T>(5, i); y[1, i] = random_normal<T>(5, i, 1); }
    }"""
    uniform, normal = daemon.run(source, generics={"T": dtype})["y"].astype(float)
    assert 0 <= uniform.min() < 0.001 and 0.999 < uniform.max() < 1
    assert_allclose([uniform.mean(), uniform.var()], [1 / 2, 1 / 12], atol=0.01)
    assert_allclose([normal.mean(), normal.var(), np.mean(normal**4) / 3], [0, 1, 1], atol=0.06)


def test_atomics_give_the_old_value(daemon):
    source = """kernel k(x: mut [3]i32, old: out [3]i32) {
      parallel once in 0..1 {
        old[0] = atomic_max(x[0], 9);
        old[1] = atomic_compare_exchange(x[1], 2, 7) + atomic_compare_exchange(x[1], 2, 8);
        old[2] = atomic_exchange(x[2], -1);
      }
    }"""
    result = daemon.run(source, x=[1, 2, 3])
    assert_array_equal([result["x"], result["old"]], [[9, 7, -1], [1, 9, 3]])


@pytest.mark.each_device("vulkan", "cpu")
def test_subgroups(daemon):
    """It takes at least four lanes."""
    source = """kernel k(y: out [subgroup_size]vec<i32, 8>) groups(1) threads(subgroup_size) {
      let v = i32(lane_id) + 1;
      y[lane_id] = vec(subgroup_max(v), subgroup_exclusive_add(v), subgroup_shuffle_up(v, 2),
                       subgroup_shuffle_down(v, 1), subgroup_shuffle_xor(v, 1), subgroup_broadcast(v, 2),
                       i32(subgroup_ballot(v < 3)), i32(subgroup_any(v == 2) && !subgroup_all(v > 1)));
    }"""
    y = daemon.run(source)["y"]
    v, size = np.arange(1, len(y) + 1), len(y)
    columns = [size, np.cumsum(v) - v, np.where(v > 2, v - 2, v), np.minimum(v + 1, size)]
    columns += [((v - 1) ^ 1) + 1, 3, 3, 1]
    assert_array_equal(y.T, np.broadcast_arrays(*columns))


def test_the_matmul_of_the_manual(manual):
    a, b = (rng.integers(-3, 4, shape).astype(np.float16) for shape in [(32, 48), (48, 16)])
    for size in [8, 16]:
        result = manual("matmul", a=a, b=b, generics=dict.fromkeys("MNK", size))
        assert_array_equal(result["c"], a.astype(np.float32) @ b)


@pytest.mark.each_device("vulkan", "cpu")
def test_tiles_transpose_map_and_check_their_far_corner(daemon):
    source = """fn shifted(x: f32, by: f32) -> f32 { return select(x < 0.0, 0.0, x + by); }
    const S = tile_shape<f16, f32>();
    kernel k(x: [32, 32]f32, at: index, y: out [S.x, S.y]f32) groups(1) threads(subgroup_size) {
      let t = tile_load<tile_c<f32, S.x, S.y>>(transpose(x[16..]), at, 0);
      tile_store(y, 0, 0, min(2.0 * tile_map(shifted, t, 1.0), 4.0));
    }"""
    x = floats(32, 32)
    y = daemon.run(source, x=x, at=16)["y"]
    block = x[16:].T[16 : 16 + y.shape[0], : y.shape[1]]
    assert_array_equal(y, np.minimum(2 * np.where(block < 0, 0, block + 1), 4))
    with fails("OUT_OF_RANGE"):
        daemon.run(source, x=x, at=31)


def test_a_variable_does_not_hide_a_function_or_a_type(daemon):
    source = """fn at(x: [n]f32, index: i32) -> f32 { let i: index = index(index); return x[i]; }
    kernel k(x: [n]f32, y: out []f32) { let max = max(at(x, 0), at(x, 1)); y[] = max(max, 0.0); }"""
    assert daemon.run(source, x=[1, 5])["y"] == 5


@pytest.mark.parametrize(("dtype", "sizes"), [("f2", [4, 2]), ("f8", [8, 8]), ("i1", [1, 8])])
def test_types_derived_from_a_generic(daemon, dtype, sizes):
    source = """graph g<T, U = select_type<is_float<T>(), T, i64>>(x: [n]T) {
      return sizes = vec(size_of<compute_type<T>>(), size_of<U>());
    }"""
    assert daemon.run(source, x=np.ones(1, dtype))["sizes"].tolist() == sizes


def test_a_derived_type_is_constant_and_no_entry_parameter(daemon):
    with fails("INVALID_ARGUMENT", "must be a constant"):
        daemon.run("graph g(c: bool) { var x: select_type<c, f32, i32>; }", c=True)
    with fails("INVALID_ARGUMENT", "name this type with a generic"):
        daemon.run("graph g<T>(x: [n]T, y: out [n]compute_type<T>) {}", x=[1])
