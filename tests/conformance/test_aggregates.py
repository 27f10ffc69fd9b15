"""Vectors, matrices, structs, packs and partitions against the interpreter."""

import itertools
import random

import pytest
from device import slow_but
from edges import agrees, edge_values, flush
from reference.arrays import Array
from reference.scalars import FLOATS, INTEGERS, make
from test_operations import every_operation


def whole_numbers(dtype, *shape):
    """Small enough for sums and products to be exact in every type."""
    rng = random.Random(str(shape))
    zeros = Array.zeros(dtype, *shape)
    return Array.of(dtype, [rng.randint(-3, 3) for _ in zeros.buffer], shape)


@pytest.mark.parametrize("dtype", slow_but(["bool", *INTEGERS, *FLOATS], "i8", "u32", "f32"))
def test_every_operation_goes_component_by_component(device, dtype):
    rows = [row for row in every_operation(dtype) if row.operation not in ("&&", "||")]
    values = [value for value in edge_values(dtype) if flush(dtype, value) is value]
    pairs = list(itertools.product(values, values[::2]))
    pairs += pairs[:1] * (len(pairs) % 2)
    shape = len(pairs) // 2, 2
    arguments = {"x": Array.of(dtype, [a for a, _ in pairs], shape)}
    arguments["y"] = Array.of(dtype, [b for _, b in pairs], shape)
    arguments |= {"r": Array.zeros(dtype, len(rows), *shape)}
    arguments |= {"q": Array.zeros("bool", len(rows), *shape)}
    names = ["r" if row.type == dtype else "q" for row in rows]
    stores = "\n".join(f"{names[k]}[{k}, i] = {row.text};" for k, row in enumerate(rows))
    source = f"""type V = vec<{dtype}, 2>;
    kernel main(x: [n]V, y: [n]V, r: out [m, n]V, q: out [m, n]vec<bool, 2>) {{
      parallel t in 0..n {{ let i = n - 1 - t; let a = x[i]; let b = y[i]; {stores} }}
    }}"""
    found, (wanted, _) = device.run(source, arguments), device.interpret(source, arguments)
    for k, (name, row) in enumerate(zip(names, rows, strict=True)):
        got, expected = (result[name].slice([k]).values() for result in (found, wanted))
        for pair, a, b in zip(pairs, got, expected, strict=True):
            assert agrees(row.operation, row.type, a, b), (row.text, pair, a, b)


LINEAR = """
type V = vec<T, 3>;
const UP = vec(0, 1, 2);
kernel main(a: [n]V, m: [n]mat<T, 2, 3>, k: mat<T, 3, 3>, v: out [10, n]V, s: out [3, n]T,
            p: out [3, n]mat<T, 3, 3>, total: mut []V) {
  parallel i in 0..n {
    let x = a[i];
    let y = a[n - 1 - i];
    v[0, i] = cross(x, y);
    v[1, i] = k * x;
    v[2, i] = x * k;
    v[3, i] = vec(m[i] * x, y.z);
    v[4, i] = x.xy * m[i];
    v[5, i] = m[i][i % 2] + UP * 2;
    v[6, i].zx = y.yy;
    v[7, i][i % 3] = x[(i + 1) % 3];
    v[8, i] = select(x < y, x, vec(1, 2, 3));
    v[9, i] = select(any(x == y), V(2), V(T(all(x <= y)), vec(1, 2)));
    s[0, i] = dot(x, y);
    s[1, i] = dot(UP, x);
    s[2, i] = trace(outer(x, y) + k);
    p[0, i] = transpose(m[i]) * m[i];
    p[1, i] = identity<T, 3>() * 2 - k;
    p[2, i][i % 3, i / 3 % 3] = 1;
    total[] += x;
  }
}"""


@pytest.mark.parametrize("dtype", slow_but([*INTEGERS, *FLOATS], "u8", "i64", "f16", "f32"))
def test_products_and_parts(device, dtype):
    n = 19
    shapes = {"a": (n, 3), "m": (n, 2, 3), "k": (3, 3), "v": (10, n, 3), "s": (3, n)}
    shapes |= {"p": (3, n, 3, 3), "total": (3,)}
    arguments = {name: whole_numbers(dtype, *shape) for name, shape in shapes.items()}
    assert device.check(f"type T = {dtype};{LINEAR}", arguments)


@pytest.mark.parametrize("dtype", ["f32", "f64"])
@pytest.mark.parametrize("size", slow_but([1, 2, 3, 4, 5], 2, 3, 4))
def test_lengths_and_inverses(device, size, dtype):
    source = f"""type M = mat<{dtype}, {size}, {size}>;
    kernel main(m: [n]M, r: out [n]M, v: out [n]vec<{dtype}, {size}>, s: out [3, n]{dtype}) {{
      parallel i in 0..n {{
        r[i] = inverse(m[i]);
        v[i] = normalize(m[i][0]);
        s[0, i] = determinant(m[i]);
        s[1, i] = length(m[i][0]);
        s[2, i] = distance(m[i][0], m[0][{size - 1}]);
      }}
    }}"""
    m = whole_numbers(dtype, 5, size, size)
    # One large element in each row and column keeps it regular, and makes the pivots move.
    for i, r in itertools.product(range(5), range(size)):
        m.element([i, r, (r + i) % size]).store(make(dtype, 20 + i))
    arguments = {"m": m, "r": m.but(buffer=m.buffer.copy())}
    arguments |= {"v": Array.zeros(dtype, 5, size), "s": Array.zeros(dtype, 3, 5)}
    found, (wanted, _) = device.run(source, arguments), device.interpret(source, arguments)
    error = 1e-5 if dtype == "f32" else 1e-13
    for name in "rvs":
        assert found[name].buffer == pytest.approx(wanted[name].buffer, rel=error, abs=error / 50)


@pytest.mark.needs("f64")
def test_vectors_of_literals_take_the_type_of_their_place(device):
    source = """
    const DOWN = vec(0, -9.8);
    const STEPS: [2]vec<f64, 2> = [vec(1, 0), vec(0.1, 0.3)];
    kernel main(v: mut [6]vec<f64, 2>, wide: out []vec<u64, 2>) {
      parallel i in 0..1 {
        v[0] = DOWN;
        v[1] += -vec(1, 3) * 0.1;
        v[2] = vec(DOWN.y, length(vec<f64, 2>(vec(3, 4))));
        v[3] = STEPS[i + 1];
        v[4] = vec<f64, 2>(vec(0.7, 1));
        v[5] = identity<f64, 2>() * vec(0.1, 2);
        wide[] = vec(1 << 40, 1) * 2;
      }
    }"""
    found = device.run(source, {"v": Array.zeros("f64", 6, 2), "wide": Array.zeros("u64", 2)})
    assert found["v"].buffer == [0, -9.8, -0.1, -3 * 0.1, -9.8, 5, 0.1, 0.3, 0.7, 1, 0.1, 2]
    assert found["wide"].buffer == [1 << 41, 2]


def test_structs(device):
    source = """
    struct Body { at: vec<i32, 2>, mass: i32 }
    struct Pair { near: Body, turn: mat<i32, 2, 2> }
    struct Tagged { body: Body, heavy: bool, weight: f32 }
    fn tag(body: Body) -> Tagged { return Tagged(weight = f32(body.mass), heavy = body.mass > 0, body = body); }
    fn push(body: mut Body, by: vec<i32, 2> = vec(1, -1)) { body.at += by; }
    kernel main(pairs: mut [n]Pair, first: Body, weights: out [n]f32) groups(1) threads(8) {
      shared bodies: [8]Body;
      let t = thread_id.x;
      var own: [2]Body;
      own[t % 2] = pairs[t].near;
      push(own[1]);
      bodies[t] = select(t < 3, first, own[1]);
      barrier();
      let tagged = tag(bodies[7 - t]);
      push(pairs[t].near, by = pairs[t].turn * tagged.body.at);
      weights[t] = select(tagged.heavy, tagged.weight, -0.5);
    }"""
    arguments = {"pairs": whole_numbers("i32", 8, 7), "first": whole_numbers("i32", 3)}
    assert device.check(source, arguments | {"weights": Array.zeros("f32", 8)})


@pytest.mark.parametrize("at", [2, 3, -1])
def test_run_time_subscripts_and_wide_accesses_are_checked(device, at):
    for body in [
        "var v = vec(x[0], 1, 2); v[at] += 5; x[1] = v.z;",
        "store(x, 0, load<2>(x, at));",
    ]:
        source = f"kernel main(x: mut [n]i32, at: index) {{ parallel i in 0..1 {{ {body} }} }}"
        found = device.check(source, {"x": whole_numbers("i32", 4), "at": make("index", at)})
        assert (found is not None) == (at == 2)


PACKS = """
kernel scan<const AXIS = 0>(x: [..a, n, ..b]i32, y: out [..a, n, ..b]i32, last: out [..a, ..b]i32) {
  parallel i in 0..a, j in 0..b {
    var sum = i32(rank(last) + shape(x, 0));
    for k in 0..n { sum += x[i, k, j]; y[i, k, j] = sum; }
    last[i, j] = sum;
  }
}
kernel number(x: mut [..rows, n]i32) { parallel r in 0..rows, c in 0..n { x[r, c] += i32(r * 10 + c); } }
graph main(x: [..s]i32, y: out [..s]i32, last: out [..others]i32) {
  var t: [..s]i32;
  copy(x, t);
  number(t);
  scan<AXIS = CHOSEN>(t, y, last);
  parallel i in 0..s { y[i] += reshape(x, 1, s)[0, s - 1 - i]; }
}"""


@pytest.mark.parametrize(
    ("shape", "axis"), [((5,), 0), ((3, 4), -1), ((2, 3, 4), 1), ((2, 0, 3), 0), ((2, 1, 3, 2), -4)]
)
def test_packs_of_transposed_views(device, shape, axis):
    def transposed(shape):
        array = whole_numbers("i32", *shape[::-1])
        return array.but(shape=tuple(shape), strides=array.strides[::-1])

    others = [extent for i, extent in enumerate(shape) if i != axis % len(shape)]
    arguments = {"x": transposed(shape), "y": transposed(shape), "last": transposed(others)}
    assert device.check(f"const CHOSEN = {axis};{PACKS}", arguments)


def test_packs_keep_their_axes_inside_a_launch(device):
    source = """
    fn pick<const AXIS = 0>(x: [..a, n, ..b]i32, i: index) -> i32 {
      return x[i % a, i / 2 % n, i / 3 % b] + i32(10 * n + 100 * rank(x) + 1000 * shape(x, 1));
    }
    fn second(x: [..s]i32, i: index) -> i32 { return pick<AXIS = 1>(x, i) + x[i % s]; }
    fn corner(x: [h, w]i32) -> i32 { return x[h - 1, w - 1]; }
    kernel main(x: [..rows, n]i32, y: out [4, 24]i32) {
      parallel i in 0..24 {
        y[0, i] = pick<AXIS = 0>(x, i);
        y[1, i] = second(x, i);
        y[2, i] = pick<AXIS = -1>(x, i) + corner(x);
        y[3, i] = pick<AXIS = 1>(x, i);
      }
    }"""
    assert device.check(
        source, {"x": whole_numbers("i32", 2, 3, 4), "y": Array.zeros("i32", 4, 24)}
    )


def test_views_of_packs_have_strides_inside_a_launch(device):
    source = """
    fn strides(x: [..s]i32, y: mut [n]index) { for d in 0..rank(x) { y[d] = stride(x, d); } }
    kernel main(x: [..rows, n]i32, y: out [3, 3]index) {
      parallel i in 0..1 { strides(x, y[0]); strides(x[.., 1], y[1]); strides(transpose(x), y[2]); }
    }"""
    x = whole_numbers("i32", 100).but(shape=(2, 3, 4), strides=(1, -2, 20), offset=9)
    found = device.run(source, {"x": x, "y": Array.zeros("index", 3, 3)})
    assert found["y"].buffer == [1, -2, 20, 1, -2, 0, 20, 1, -2]


def test_asking_for_a_shape_is_no_use_of_the_array(device):
    source = """kernel main(x: mut [h, w]i32) {
      let flat = reshape(x, len(x));
      parallel i in 0..len(x) { flat[i] += i32(shape(x, 1)); }
    }"""
    assert device.check(source, {"x": whole_numbers("i32", 2, 3)})


def owned(device, options, head="groups(1) threads(4)", length=12):
    source = f"""kernel main(x: out [n]index) {head} {{
      let mine = partition(x, locals = [3], {options});
      for k in 0..3 {{ mine[k] = 10 * (global_id.x + 10 * global_id.y) + k + 1; }}
    }}"""
    found = device.check(source, {"x": Array.zeros("index", length)})
    return found and found["x"].buffer


@pytest.mark.parametrize(
    ("order", "sets"),
    [
        ("t1, i0, t0", [{0, 2, 4}, {6, 8, 10}, {1, 3, 5}, {7, 9, 11}]),
        ("i0, -t0, t1", [{3, 4, 5}, {0, 1, 2}, {9, 10, 11}, {6, 7, 8}]),
    ],
)
def test_the_documented_partitions(device, order, sets):
    marks = owned(device, f"threads = [2, 2], order = [{order}]")
    assert [{i for i, mark in enumerate(marks) if mark // 10 == t} for t in range(4)] == sets


def test_partitions_of_a_grid_and_their_faults(device):
    options = "threads = [3, 4], order = [-i0, t1, -t0], padding = [1, 0, 2], offset = 5"
    assert owned(device, options, "groups(1, 3) threads(2, 2)", 53)
    assert not owned(device, options, "groups(1, 3) threads(2, 2)", 51)
    assert not owned(device, options, "groups(1, 4) threads(2, 2)", 200)


def test_partitions_of_shared_memory_and_of_a_parallel_loop(device):
    source = """
    kernel grouped(x: mut [2, 8]i32) groups(2) threads(4) {
      shared s: [2, 4]i32;
      let mine = partition(s, locals = [2], threads = [4], order = [-t0, i0]);
      copy(partition(x, locals = [2], threads = [8], order = [i0, t0]), mine);
      barrier();
      x[group_id.x, thread_id.x] += 10 * s[1, thread_id.x];
    }
    graph main(x: mut [2, 8]i32) {
      grouped(x);
      parallel r in 1..3, c in 0..4 step 2 {
        let mine = partition(transpose(x), locals = [2, 2], threads = [4], order = [i1, t0, i0]);
        mine[1, 0] += mine[0, 1] * i32(r + c);
      }
    }"""
    assert device.check(source, {"x": whole_numbers("i32", 2, 8)})
