"""Inputs that break systems of this kind, with their right results written out."""

import math

import numpy as np
import pytest
from device import Device, download
from harness import Daemon, fails, pb
from reference.arrays import Array
from reference.scalars import make


@pytest.fixture
def workspace(device):
    with device.workspace() as opened:
        yield opened


def evaluate(workspace, text, dtype, **operands):
    """The expression for each element of the operands, which come from arrays."""
    arrays = {f"{name}s": np.array(values, dtype) for name, values in operands.items()}
    source = f"""kernel main<T>({", ".join(f"{name}: [n]T" for name in arrays)}, r: out [n]T) {{
      parallel i in 0..n {{ {" ".join(f"let {x} = {x}s[i];" for x in operands)} r[i] = {text}; }}
    }}"""
    return workspace.run(source, **arrays)["r"].tolist()


def test_a_round_trip_through_f16_rounds(workspace):
    assert evaluate(workspace, "f32(f16(x))", "f4", x=[1.0001, -2049]) == [1, -2048]


@pytest.mark.needs("f64")
def test_a_round_trip_through_f32_rounds(workspace):
    assert evaluate(workspace, "f64(f32(x))", "f8", x=[1 + 1e-9, -(2**24) - 1]) == [1, -(2**24)]


def for_each_value(statements):
    return f"""kernel main(x: [n]i32, y: out [n]i32) {{ parallel i in 0..n {{ let v = x[i];
      {statements} }} }}"""


@pytest.mark.parametrize(
    ("whole", "case"),
    [
        ("switch v { CASES }", "case K { y[i] = K + 1; }"),
        ("for t in 0..min(v + 1, 2) { CASES }", "if v == K { y[i] = K + 1; continue; }"),
        (
            "for t in 0..2 { if t > 0 { break; } CASES if v > 0 { break; } }",
            "if v == K { y[i] += K + 1; continue; }",
        ),
        ("while true { CASES break; }", "if v == K { y[i] = K + 1; break; }"),
    ],
    ids=["switch", "continue", "short loop", "break"],
)
def test_a_long_run_of_exits(workspace, whole, case):
    cases = " ".join(case.replace("K", str(k)) for k in range(90))
    source = for_each_value(whole.replace("CASES", cases))
    found = workspace.run(source, x=np.arange(95, dtype="i4"))["y"]
    assert found.tolist() == [*range(1, 91), 0, 0, 0, 0, 0]


@pytest.mark.parametrize("depth", [55, 90])
def test_deep_conditions_hold_or_are_refused(device, workspace, depth):
    source = for_each_value(
        "".join(f"if v > {k} {{ y[i] += 1; " for k in range(depth)) + "}" * depth
    )
    x = np.arange(95, dtype="i4")
    if depth == 90 and ("llvmpipe" in device.info.model or device.info.name.startswith("webgpu")):
        with fails("RESOURCE_EXHAUSTED", "line 2 needs", "levels of"):
            workspace.run(source, x=x)
    else:
        assert workspace.run(source, x=x)["y"].tolist() == np.minimum(x, depth).tolist()


def test_a_table_of_many_words(workspace):
    table = [k * k + 7 for k in range(256)]
    source = f"const TABLE = {table};" + for_each_value("y[i] = TABLE[TABLE[v] & 255] + TABLE[3];")
    found = workspace.run(source, x=np.arange(256, dtype="i4"))["y"]
    assert found.tolist() == [table[first & 255] + 16 for first in table]


MATMUL = """kernel main(a: [m, k]f32, b: [k, n]f32, c: out [m, n]f32) {
  parallel i in 0..m, j in 0..n, p in 0..k { c[i, j] += a[i, p] * b[p, j]; }
}"""


@pytest.mark.parametrize("shape", [(0,), (3, 0)])
def test_empty_arrays(workspace, shape):
    source = "kernel main(x: [..s]f32, y: out [..s]f32) { parallel i in 0..s { y[i] = x[i]; } }"
    workspace.upload("x", np.zeros(shape, "f4"))
    workspace.run(source, x="@x", y="@y")
    assert workspace.download("y").shape == shape


def test_matmul_with_no_inner_axis_gives_zeros(workspace):
    workspace.upload("c", np.ones((2, 3), "f4"))
    workspace.run(MATMUL, a=np.zeros((2, 0), "f4"), b=np.zeros((0, 3), "f4"), c="@c")
    assert workspace.download("c").tolist() == [[0] * 3] * 2


@pytest.mark.parametrize(
    ("count", "rest"),
    [
        (65_535 * 256 + 1, "{ parallel i in 0..n { y[i] += 1; } }"),
        # The loop keeps it to one element for each thread.
        (65_535 * 256 + 1, "{ parallel i in 0..n { for k in 0..min(n, 1) { y[i] += 1; } } }"),
        (70_000 * 3, "groups(1, 70000) threads(3) { y[group_id.y * 3 + thread_id.x] += 1; }"),
    ],
    ids=["vectorised", "plain", "groups"],
)
def test_a_grid_past_the_device_s_limit_writes_each_element_once(workspace, count, rest):
    y = workspace.run(f"kernel main(n: index, y: out [n]u8) {rest}", n=count)["y"]
    assert y.shape == (count,)
    assert (y == 1).all()


@pytest.mark.parametrize(("dtype", "count"), [("u8", 2**31 + 4), ("f32", 2**29 + 1)])
def test_an_array_past_2_gib(device, workspace, dtype, count):
    numpy_type = np.dtype({"u8": "u1", "f32": "f4"}[dtype])
    size = count * numpy_type.itemsize
    request = pb.CreateArrayRequest(name="y", dtype=f"DTYPE_{dtype.upper()}", shape=[count])
    if size > min(device.info.limits["max_array_bytes"], device.info.memory_capacity_bytes):
        with fails("RESOURCE_EXHAUSTED", device.info.name):
            workspace.call("CreateArray", request)
        return
    workspace.call("CreateArray", request)
    source = f"""kernel main(y: mut [n]{dtype}, total: out []u64) {{
      parallel i in 0..n {{ y[i] += {dtype}(i % 251 + 1); }}
      parallel i in 0..n {{ total[] += u64(y[n - 1 - i]); }}
    }}"""
    rounds, rest = divmod(count, 251)
    assert workspace.run(source, y="@y")["total"] == rounds * sum(range(252)) + sum(range(rest + 1))
    tail = download(workspace, "y", offset=size - 8 * numpy_type.itemsize)
    assert np.frombuffer(tail, numpy_type).tolist() == [
        i % 251 + 1 for i in range(count - 8, count)
    ]


@pytest.mark.parametrize("dtype", ["i2", "i4", "i8"])
def test_integer_division(workspace, dtype):
    low = np.iinfo(dtype).min
    operands = {"a": [-1, -5, -768, -769, 7, low], "b": [768] * 4 + [0, -1]}
    assert evaluate(workspace, "a % b", dtype, **operands) == [-1, -5, 0, -1, 0, 0]
    assert evaluate(workspace, "a % 768", dtype, **operands)[:4] == [-1, -5, 0, -1]
    assert evaluate(workspace, "a / b", dtype, **operands) == [0, 0, -1, -1, 0, low]


def test_pow_and_tanh_at_their_edges(workspace):
    assert evaluate(workspace, "pow(a, b)", "f4", a=[-2, 0], b=[3, 0]) == [-8, 1]
    assert evaluate(workspace, "tanh(a)", "f4", a=[100, -100]) == [1, -1]


@pytest.mark.needs("f64")
@pytest.mark.parametrize("text", ["atan2(a, 0.7)", "exp(a)", "log(a)", "sin(a)"])
def test_f64_math_is_accurate_to_f64(workspace, text):
    values = [0.1, 2.5, 33.3]
    wanted = [eval(text, vars(math), {"a": a}) for a in values]
    assert evaluate(workspace, text, "f8", a=values) == pytest.approx(wanted, rel=1e-15, abs=0)


@pytest.mark.parametrize("dtype", ["bool", "i8", "f16"])
def test_narrow_neighbours_are_not_disturbed(device, dtype):
    source = f"""kernel main(x: [n]{dtype}, y: mut [n]{dtype}) groups(n) threads(1) {{
      y[group_id.x] = x[group_id.x];
    }}
    kernel loop(x: [n]{dtype}, y: mut [n]{dtype}) {{ parallel i in 0..n {{ y[i] = x[i]; }} }}"""
    for text in (source, source.replace("main", "other").replace("loop", "main")):
        for length in (1, 3, 5):
            x = Array.of(dtype, [0, 1, 0, 0, 1][:length])
            for offset in (0, 1):
                y = Array.of(dtype, [7] * 8).but(shape=(length,), offset=offset)
                wanted = Array.of(dtype, ([7] * offset + x.buffer + [7] * 8)[:8])
                assert device.run(text, {"x": x, "y": y})["y"].buffer == wanted.buffer


@pytest.mark.parametrize("dtype", ["u8", "i32", "i64"])
def test_views_of_one_buffer_that_are_read_and_written(device, dtype):
    source = f"""kernel main(x: [n]{dtype}, y: mut [n]{dtype}, z: mut [n]{dtype}) {{
      parallel i in 0..n {{ y[i] = x[i] * 3; z[i % 2] += x[i]; }}
    }}"""
    whole = Array.of(dtype, range(63))
    views = {"z": (0, 1), "x": (41, -1), "y": (42, 1)}
    arguments = {
        name: whole.but(shape=(21,), offset=offset, strides=(stride,))
        for name, (offset, stride) in views.items()
    }
    assert device.check(source, arguments)["y"].buffer[42] == 123


def test_one_thread_counts_to_100000(workspace):
    source = """kernel main(n: index, r: out [2]f32) {
      parallel once in 0..1 {
        var a = 0.0;
        var b = 0.0;
        for i in 0..n { a += 1.0; }
        while b < f32(n) { b += 1.0; }
        r[0] = a;
        r[1] = b;
      }
    }"""
    assert workspace.run(source, n=100_000)["r"].tolist() == [100_000] * 2


@pytest.mark.parametrize("place", ["parallel once in 0..1", "if true"], ids=["device", "graph"])
def test_loops_that_span_all_of_index(workspace, place):
    source = f"""graph main(start: index, end: index, by: index, r: out [2]index) {{
      {place} {{ for i in start..end step by {{ r[0] = r[0] + 1; r[1] = i; }} }}
    }}"""
    low, high = -(2**63), 2**63 - 1
    for bounds in [(low, high, 2**62), (high, low, low), (low, high, high), (high - 5, high, 4)]:
        result = workspace.run(source, **dict(zip(["start", "end", "by"], bounds, strict=True)))
        assert result["r"].tolist() == [len(range(*bounds)), range(*bounds)[-1]]


def test_a_loop_runs_each_trip_once_however_it_is_cut_for_stopping(workspace):
    source = """kernel main(ends: [n]index, stride: index, sums: out [n, 3]index) {
      parallel i in 0..n {
        for k in 5..ends[i] step stride { sums[i, 0] += k; }
        for k in 0..index(i32(ends[i])) {
          if k % 3 == 0 { continue; }
          if k == ends[i] - i % 7 { break; }
          sums[i, 1] += k;
        }
        var k: index;
        while k < ends[i] { k += 1; sums[i, 2] += k; }
      }
    }"""
    ends = [-9, 0] + [2**power + near for power in range(2, 14) for near in (-1, 0, 1, 5, 6)]
    expected = [
        [sum(range(5, end, 3)), sum(k for k in range(end) if k % 3), sum(range(end + 1))]
        for end in ends
    ]
    for i, end in enumerate(ends):
        stop = end - i % 7
        if stop >= 0 and stop % 3:
            expected[i][1] = sum(k for k in range(stop) if k % 3)
    assert workspace.run(source, ends=np.array(ends), stride=3)["sums"].tolist() == expected


def test_a_barrier_orders_global_memory_wherever_it_stands(workspace):
    source = """kernel main(x: mut [n, 256]i32, y: out [n, 256]i32) groups(n) threads(256) {
      let g = group_id.x;
      let t = thread_id.x;
      shared seen: [256]i32;
      seen[t] = i32(t);
      barrier();
      for round in 0..3 {
        let other = x[g, 255 - t];
        barrier();
        x[g, t] = other + seen[255 - t];
        barrier();
      }
      y[g, t] = 1;
      barrier();
      if t < 128 { y[g, 255 - t] = 2; }
    }"""
    x = np.arange(64 * 256, dtype="i4").reshape(64, 256)
    result = workspace.run(source, x=x)
    for _ in range(3):
        x = x[:, ::-1] + np.arange(255, -1, -1)
    assert (result["x"] == x).all()
    assert (result["y"] == np.repeat([1, 2], 128)).all()


def test_arithmetic_is_not_simplified(workspace):
    assert math.isnan(*evaluate(workspace, "x * 0.0", "f4", x=[math.nan]))
    assert evaluate(workspace, "(x + 1e8) - 1e8", "f4", x=[1]) == [0]


def test_every_width_of_float_in_a_kernel_keeps_nan(device, workspace):
    source = """kernel main<T>(a: mut [n]f16, b: mut [n]f32, c: mut [n]T) {
      parallel i in 0..n { a[i] *= 0.0; b[i] *= 0.0; c[i] *= 0.0; }
    }"""
    sizes = {"a": 2, "b": 4, "c": 8 if "f64" in device.types else 4}
    given = {name: np.full(1, np.nan, f"f{size}") for name, size in sizes.items()}
    result = workspace.run(source, **given)
    assert [math.isnan(result[name][0]) for name in given] == [True] * 3


def test_a_zero_that_only_the_driver_finds_divides_as_zero(workspace):
    source = """kernel main(x: [n]f32, r: out [2]f32) {
      parallel i in 0..n { var zeros: [2]f32; r[0] = x[0] / zeros[0]; r[1] = zeros[1] / -x[0]; }
    }"""
    assert repr(workspace.run(source, x=[2])["r"].tolist()) == "[inf, -0.0]"


@pytest.mark.parametrize(
    "body",
    [
        "y[i] = x[far];",
        "if far >= 0 && far < n { y[i] = x[far]; }",
        "for k in far..n { y[i] += x[k]; }",
        "if i >= 0 && far != 0 { continue; } y[i] = x[far];",
        "var few: [100]i32; few[i] = 1; y[i] = few[far];",
        "y[far] = 1;",
        "y[i] = atomic_add(x[far], 1);",
    ],
)
def test_a_far_element_that_all_threads_name_is_not_touched(device, body):
    source = f"kernel main(far: index, x: mut [n]i32, y: out [n]i32) {{ parallel i in 0..n {{ {body} }} }}"
    for far in (2**30 - 1, 2**44):
        arrays = {name: Array.zeros("i32", 9) for name in "xy"}
        device.check(source, arrays | {"far": make("index", far)})


def test_a_far_element_of_shared_memory_is_not_touched(device):
    source = """kernel main(far: index, y: out [8]i32) groups(1) threads(8) {
      shared few: [8]i32;
      few[thread_id.x] = 1;
      barrier();
      y[thread_id.x] = few[far];
      barrier();
      few[far] = 2;
      barrier();
      y[thread_id.x] += few[0];
    }"""
    assert device.check(source, {"far": make("index", 2**28), "y": Array.zeros("i32", 8)}) is None


def test_an_index_squared_passes_32_bits(workspace):
    source = "kernel main(n: index, r: out [n]index) { parallel i in 0..n { r[i] = i * i; } }"
    assert workspace.run(source, n=50_001)["r"][-1] == 2_500_000_000


def test_a_sum_into_few_bins_keeps_its_precision(workspace):
    source = """kernel main(x: [n]f32, bin: [n]u8, sums: out [8]f32) {
      parallel i in 0..n { sums[bin[i]] += x[i]; }
    }"""
    x = np.random.default_rng(0).normal(100, 1, 5_000_000).astype("f4")
    sums = workspace.run(source, x=x, bin=np.full(x.size, 3, "u1"))["sums"]
    assert sums[3] / x.size == pytest.approx(x.mean(dtype="f8"), rel=1e-4)


def test_a_tree_reduction_repeats_exactly(workspace):
    source = "kernel main(x: [n]f32, sum: out []f32) { parallel i in 0..n { sum[] += x[i]; } }"
    workspace.upload("x", np.random.default_rng(0).normal(size=1_000_003).astype("f4"))
    assert len({workspace.run(source, x="@x")["sum"].item() for _ in range(5)}) == 1


@pytest.mark.parametrize("start", [4, 2**32 - 1])
@pytest.mark.parametrize("body", ["y[j] += 1;", "var t: [4]i32; t[j] = 1; y[i] = t[i];"])
def test_a_subscript_that_only_the_passes_find_to_be_constant(device, body, start):
    """The step vanishes when the offset is narrowed to 32 bits."""
    source = f"""kernel main(y: mut [n]i32) {{
      parallel i in 0..n {{ for j in {start}..-1 step {-(2**32)} {{ {body} }} }}
    }}"""
    assert device.check(source, {"y": Array.zeros("i32", 4)}) is None


def test_a_grid_sized_on_the_device(device):
    source = """kernel rows(count: []i32, y: mut [n, 4]i32) groups(count[]) threads(4) {
      shared row: [4]i32;
      row[thread_id.x] += i32(global_id.x);
      barrier();
      y[group_id.x, thread_id.x] += row[3 - thread_id.x];
    }
    graph main(wanted: i32, y: mut [n, 4]i32) {
      var count: []i32;
      parallel i in 0..n { count[] += i32(i < index(wanted)); }
      parallel i in 0..count[], j in 0..4 { y[i, j] += 1; }
      rows(count, y);
    }"""
    # The last is more than the groups that are launched for a size not yet known.
    for wanted in (0, 3, 1100):
        device.check(source, {"wanted": make("i32", wanted), "y": Array.zeros("i32", 1101, 4)})


def check_sums(device):
    by_subgroup = """kernel main(a: [m, k]f32, b: [k, n]f32, c: out [m, n]f32)
        groups(n, m) threads(64) {
      var sum = 0.0;
      for p in thread_id.x..k step 64 { sum += a[group_id.y, p] * b[p, group_id.x]; }
      sum = subgroup_add(sum);
      if lane_id == 0 { c[group_id.y, group_id.x] += sum; }
    }"""
    total = "kernel main(a: [..s]f32, sum: out []f32) { parallel i in 0..s { sum[] += a[i]; } }"
    a, b = np.random.default_rng(0).random((2, 70, 70), "f4")
    with device.workspace() as workspace:
        for source in (MATMUL, by_subgroup):
            np.testing.assert_allclose(workspace.run(source, a=a, b=b)["c"], a @ b, rtol=1e-5)
        assert workspace.run(total, a=a)["sum"] == pytest.approx(a.sum(dtype="f8"), rel=1e-6)


def test_reductions_and_matmul_at_each_subgroup_size(device, tmp_path, monkeypatch):
    """Only lavapipe lets its size be chosen."""
    check_sums(device)
    for size in (
        (4, 8, 16)
        if device.info.name.startswith("vulkan") and "llvmpipe" in device.info.model
        else ()
    ):
        monkeypatch.setenv("LP_NATIVE_VECTOR_WIDTH", str(32 * size))
        with Daemon(tmp_path) as daemon:
            resized = Device(daemon, device.info.name)
            assert resized.subgroup_size == size
            check_sums(resized)
