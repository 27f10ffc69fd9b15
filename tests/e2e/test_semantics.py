"""Promises of docs/language.md, each as a small program with its result written out."""

import contextlib

import numpy as np
import pytest
from each_device import refused_unless
from harness import fails
from numpy.testing import assert_allclose, assert_array_equal

pytestmark = pytest.mark.each_device

PREAMBLE = """
struct Inner { u: i32, v: vec<i32, 2> }
struct Outer { inner: Inner, m: mat<i32, 2, 2> }
struct Mixed { ok: bool, t: f64, id: u8 }
const STEPS = [vec(1, 0), vec(0, -1)];
const SQUARE = [[1, 2], [3, 4]];
fn bump(x: mut i32) -> i32 { x += 1; return x; }
fn group_sum(v: i32) -> i32 { shared sum: i32; sum += v; barrier(); return sum; }
kernel total(x: [n]i32, sum: mut []i32) { parallel i in 0..n { sum[] += x[i]; } }
kernel first(y: out [n]i32) { parallel i in 0..1 { y[i] += 1; } }
kernel all_but(skip: index, y: out [n]i32) {
  parallel i in 0..n { if i == skip { continue; } y[i] = 1; }
}
kernel rows(m: index, y: out [n]i32) { parallel i in 0..n, j in 0..m { y[i] = 1; } }
graph unless(stop: bool, y: out [n]i32) { if stop { return; } fill(y, 1); }
kernel twice(a: i32, y: mut [n]i32) {
  parallel i in 0..n { y[i] += a; }
  parallel i in 0..n { y[i] += a; }
}
kernel count_groups(count: mut []i32) groups(count[]) threads(1) { count[] += 1; }
kernel on_groups(count: []i32, ran: mut []i32) groups(count[]) threads(1) { ran[] += 1; }
kernel last_ids(y: mut [4]i32) groups(2, 3, 4) threads(4, 2, 3) {
  for axis in 0..3 { y[axis] max= i32(global_id[axis]); }
  y[3] += i32(all(i32(group_count) == vec(2, 3, 4)) && all(i32(group_size) == vec(4, 2, 3)));
}
kernel two_sums(y: out [4]i32) groups(1) threads(4) {
  y[thread_id.x] = 10 * group_sum(1) + group_sum(2);
}
kernel deal(y: out [4]i32) groups(2) threads(2) {
  shared cards: [4]i32;
  let hand = partition(cards, locals = [2], threads = [2], order = [t0, i0]);
  fill(hand, i32(global_id.x));
  barrier();
  if group_id.x == 1 && thread_id.x == 0 { copy(cards, y); }
}
"""

# The body of a graph, and the `y` that it leaves.
PROGRAMS = {
    # Launches
    "eight ranges": (
        """parallel a in 0..2, b in 0..3 step 2, c in 3..0 step -1, d in 0..1, e in 0..2,
                    f in -1..1, g in 0..1, h in 0..2 { y[a] += 1; }""",
        [48, 48, 0, 0],
    ),
    "steps at run time": (
        """parallel i in 3..0 step zero - 2 { y[i] += 1; }
        parallel i in 0..4 step zero { y[i] = 9; }""",
        [0, 1, 0, 1],
    ),
    "ids on three axes": ("fill(y, 0); last_ids(y);", [7, 5, 11, 576]),
    "a range from the device": (
        "var r: [3]u8 = 1; r[1] = 4; r[2] = 2; parallel i in r[0]..r[1] step r[2] { y[i] = 1; }",
        [0, 1, 0, 1],
    ),
    "negative bounds from the device": (
        "var c: []i32 = -2; parallel i in 0..c[], j in 0..c[] { y[i] += 1; }",
        [0, 0, 0, 0],
    ),
    "a loop that changes its own bound": (
        "y[0] = 3000; parallel i in 0..y[0] { y[0] -= 1; y[1] += 1; }",
        [0, 3000, 0, 0],
    ),
    "groups that change their own count": (
        "var c: []i32 = 3; count_groups(c); y[0] = c[];",
        [6, 0, 0, 0],
    ),
    "a bound read before it changes": (
        "var c: []i32 = 2; let n = c[]; fill(c, 4); parallel i in 0..n { y[i] = 1; }",
        [1, 1, 0, 0],
    ),
    "an element as a scalar argument": ("fill(y, 1); twice(y[0], y);", [3, 3, 3, 3]),
    # Zeros
    "out as a strided view": ("fill(y, 7); first(y[.. step -2]);", [7, 0, 7, 1]),
    "out with a skipped iteration": ("fill(y, 7); all_but(2, y);", [1, 1, 0, 1]),
    "out with an empty second range": ("fill(y, 7); rows(zero, y);", [0, 0, 0, 0]),
    "out with an early return": ("fill(y, 7); unless(zero == 0, y);", [0, 0, 0, 0]),
    "locals on each trip": (
        """parallel once in 0..1 { for j in 0..4 {
          var t: [4]i32; var s: i32; s += 10; t[j] += 1; y[j] = s + t[0] + t[1] + t[2] + t[3];
        } }""",
        [11, 11, 11, 11],
    ),
    "shared memory for each call of a fn": ("two_sums(y);", [48, 48, 48, 48]),
    # Variables
    "operands from left to right": (
        """parallel once in 0..1 {
          var v = 0; y[0] = v + bump(v); y[bump(v)] += 5; y[1] = select(v < 0 && bump(v) > 0, 0, v);
        }""",
        [1, 2, 5, 0],
    ),
    "a view keeps its bounds": ("var j = 1; let v = y[j..]; j = 3; v[0] = 1;", [0, 1, 0, 0]),
    "a range is read once": (
        "parallel once in 0..1 { var n = 3; for i in 0..n { n += 1; y[0] += 1; } }",
        [3, 0, 0, 0],
    ),
    "break and continue in a switch": (
        """parallel once in 0..1 { for i in 0..4 {
          switch i { case 1 { continue; } case 3 { break; } default { y[i] = 1; } }
          y[i] += 1;
        } }""",
        [2, 0, 2, 0],
    ),
    "swap on some trips": (
        """var a: [2]i32 = 1; var b: [2]i32 = 2;
        for i in zero..3 { if i != 1 { swap(a, b); } parallel j in 0..2 { a[j] *= 10; } }
        copy(a, y[..2]); copy(b, y[2..]);""",
        [10, 10, 200, 200],
    ),
    "a view stays with its elements through a swap": (
        "var a: [4]i32 = 1; var b: [4]i32 = 2; let v = a[..]; swap(a, b); copy(v, y);",
        [1, 1, 1, 1],
    ),
    # Compound values
    "nested structs in an array": (
        """var s: [2]Outer;
        parallel i in 0..2 {
          s[i] = Outer(Inner(i32(i), vec(2, 3)), mat<i32, 2, 2>(1, 2, 3, 4));
          s[i].inner.v = s[i].inner.v * s[i].m;
          s[i].m[1] += s[i].inner.u;
        }
        store(y, 0, vec(s[1].inner.v, s[1].m[1]));""",
        [11, 16, 4, 5],
    ),
    "structs in a local array": (
        """parallel i in 0..4 {
          var s: [4]Inner; s[i].v.y = 4; s[3 - i].u = 1; y[i] = s[1].u + s[1].v.y;
        }""",
        [0, 4, 1, 0],
    ),
    "a struct of several types": (
        """parallel i in 0..4 {
          var m = Mixed();
          if i != 1 { m = Mixed(true, 2.5, u8(i) + 252); }
          m.id += 1;
          y[i] = i32(select(m.ok, m.t, -1.0) * f64(m.id));
        }""",
        [632, -1, 637, 0],
    ),
    "a value is read whole before it is assigned": (
        """parallel once in 0..1 {
          var m = mat<i32, 2, 2>(1, 2, 3, 4); m *= m; m[0].yx = m[0]; store(y, 0, vec(m[0], m[1]));
        }""",
        [10, 7, 15, 22],
    ),
    "a table of vectors": ("parallel i in 0..2 { store(y, 2 * i, STEPS[i]); }", [1, 0, 0, -1]),
    "views of a table as arguments": (
        "var s: []i32; total(SQUARE[1], s); total(transpose(SQUARE)[1], s); y[0] = s[];",
        [13, 0, 0, 0],
    ),
    # Views
    "wide accesses through steps": (
        """var x: [12]i32; parallel i in 0..12 { x[i] = i32(i); }
        parallel once in 0..1 {
          store(y[.. step -1], zero + 1, load<3>(x[.. step 3], zero + 1));
        }""",
        [9, 6, 3, 0],
    ),
    "any reshape inside a launch": (
        "parallel i in 0..4 { y[i] = reshape(transpose(SQUARE), 4)[i]; }",
        [1, 3, 2, 4],
    ),
    "the storage of vectors counts scalars": (
        """var x: [5]vec<f32, 3>; let v = x[.. step 2];
        store(y, 0, vec<i32, 4>(vec(rank(v), len(v), stride(v, 0), buffer_len(v))));""",
        [1, 3, 6, 15],
    ),
    "a partition counts the last range fastest": (
        """parallel a in 0..2, b in 0..2 {
          fill(partition(y, locals = [1], threads = [4], order = [i0, t0]), i32(10 * a + b));
        }""",
        [0, 1, 10, 11],
    ),
    "a partition with a given thread": (
        """parallel a in 0..2 {
          fill(partition(y, locals = [2], threads = [2], order = [i0, t0], thread = 1 - a), i32(a));
        }""",
        [1, 1, 0, 0],
    ),
    "a partition of shared memory counts within the group": ("deal(y);", [2, 3, 2, 3]),
}

# The body, the status, and part of the message.
FAILURES = {
    "a table": (
        "parallel i in 0..1 { y[i] = SQUARE[zero + 2, 0]; }",
        "OUT_OF_RANGE",
        "index 2 is out of range for axis 0 of SQUARE",
    ),
    "a local array": (
        "parallel i in 0..1 { var a: [4]i32; a[zero + 4] = 1; y[i] = a[0]; }",
        "OUT_OF_RANGE",
        "index 4 is out of range for a,",
    ),
    "a wide load into the next row": (
        "var x: [2, 4]i32; parallel i in 0..1 { store(y, 0, load<4>(x, 0, zero + 1)); }",
        "OUT_OF_RANGE",
        "index 4 is out of range for axis 1 of x",
    ),
    "a wide store": (
        "parallel i in 0..1 { store(y, zero + 3, vec(1, 2)); }",
        "OUT_OF_RANGE",
        "index 4 is out of range for y",
    ),
    "a bound from the device": (
        "var c: []i32 = 5; parallel i in 0..c[] { y[i] = 1; }",
        "OUT_OF_RANGE",
        "index 4 is out of range for y",
    ),
    "a step that wraps": (
        "parallel i in 0..1 { y[.. step zero + (1 << 62)][4] = 1; }",
        "OUT_OF_RANGE",
        "which has extent 1",
    ),
    "an axis": ("y[0] = i32(shape(y, zero + 1));", "OUT_OF_RANGE", "the axes of y"),
    "negative groups from the device": (
        "var c: []i32 = -3; var n: []i32; on_groups(c, n);",
        "INVALID_ARGUMENT",
        "the grid has a negative size",
    ),
    "a sum over too large a grid": (
        "parallel i in 0..zero + (1 << 62), j in 0..4 { y[0] += 1; }",
        "INVALID_ARGUMENT",
        "the grid at line ",
    ),
    "a reshape that wraps": (
        "reshape(y, zero + (1 << 62) + 1, 4)[1, 0] = 1;",
        "INVALID_ARGUMENT",
        "cannot reshape y",
    ),
    "a reshape that wraps inside a launch": (
        "parallel i in 0..1 { reshape(y, zero + (1 << 62) + 1, 4)[1, 0] = 1; }",
        "INVALID_ARGUMENT",
        "cannot reshape y",
    ),
    "a reshape to a size from the device": (
        "var c: []i32 = 3; parallel i in 0..1 { reshape(y, c[], 2)[1, 0] = 1; }",
        "INVALID_ARGUMENT",
        "cannot reshape y, which holds 4 elements, to extents whose product is 6",
    ),
    "a copy of another shape inside a launch": (
        "var x: [zero + 2, zero + 3]i32; parallel i in 0..1 { copy(x[i], y[i..]); }",
        "INVALID_ARGUMENT",
        "copy: axis 0 of x has extent 3, but that of y has 4",
    ),
    "views that overlap": (
        "let low = y[0..3]; let high = y[1..4]; parallel i in 0..3 { low[i] = high[i]; }",
        "INVALID_ARGUMENT",
        "low is written and overlaps high (line ",
    ),
    "an uneven reshape": (
        "var x: [2, 2]i32; copy(reshape(transpose(x), 4), y);",
        "INVALID_ARGUMENT",
        "not evenly spaced",
    ),
    "a swap of two shapes": (
        "var a: [2]i32; var b: [zero + 3]i32; swap(a, b);",
        "INVALID_ARGUMENT",
        "a has shape [2], but b has shape [3]",
    ),
    "a copy onto itself": ("copy(y[..3], y[1..]);", "INVALID_ARGUMENT", "overlaps"),
    "a loop that writes under a named view": (
        "let back = y[.. step -1]; parallel i in 0..4 { y[i] += 1; back[i] += 1; }",
        "INVALID_ARGUMENT",
        "overlaps",
    ),
}


def run_body(daemon, body):
    """`zero` is a value that the compiler cannot fold."""
    return daemon.run(
        f"{PREAMBLE} graph main(zero: index, y: out [4]i32) {{ {body} }}", "main", zero=0
    )


@pytest.mark.parametrize("name", PROGRAMS)
def test_program(daemon, name):
    body, expected = PROGRAMS[name]
    with refused_unless(daemon, "f64") if "f64" in body else contextlib.nullcontext():
        assert run_body(daemon, body)["y"].tolist() == expected


@pytest.mark.parametrize("name", FAILURES)
def test_failure(daemon, name):
    body, status, message = FAILURES[name]
    with fails(status, message):
        run_body(daemon, body)


def test_only_the_entry_s_results_are_sent_but_every_snapshot_is(daemon):
    source = """graph inner(k: i32) { emit v = vec(k, 2); return hidden = k; }
    graph main() { inner(0); inner(1); return shown = true; }"""
    result = daemon.run(source, "main")
    assert result.arrays == {"shown": True}
    assert_array_equal(result.snapshots["v"], [[0, 2], [1, 2]])


@pytest.mark.parametrize("loop", ["parallel", "for"])
def test_print_shows_every_kind_of_value_and_leaves_text_alone(daemon, loop, widest):
    source = f"""kernel k(n: index) {{ {loop} i in 0..n {{
      print("%s {{}} \\"é", i == 0, u64(i) - 1, i8(i) - 127, bf16(i) + 1.5, {widest}(i) + 0.1,
            vec(f32(i) - INFINITY, NAN));
    }} }}"""
    line = '%s {} "é true 18446744073709551615 -127 1.5 0.1 (-inf, nan)'
    assert daemon.run(source, n=1).prints == [line]


def philox(seed, counter, stream):
    """Philox 4x32-10 on arrays of u64, giving rows of four words."""
    low = np.uint64(0xFFFFFFFF)
    words = [counter & low, counter >> 32, stream & low, stream >> 32]
    key = [seed & low, seed >> 32]
    for _ in range(10):
        a, b = words[0] * 0xD2511F53, words[2] * 0xCD9E8D57
        words = [b >> 32 ^ words[1] ^ key[0], b & low, a >> 32 ^ words[3] ^ key[1], a & low]
        key = [key[0] + 0x9E3779B9 & low, key[1] + 0xBB67AE85 & low]
    return np.stack(words, axis=-1)


@pytest.mark.parametrize("loop", ["parallel", "for"])
def test_random_numbers_come_from_philox(daemon, loop, widest):
    source = f"""kernel k(x: [n, 3]u64, bits: out [n]vec<u32, 4>, single: out [n]f32,
                          double: out [n]{widest}, normal: out [n]f32) {{
      {loop} i in 0..n {{
        let v = load<3>(x, i, 0);
        bits[i] = random_bits(v.x, v.y, v.z);
        single[i] = random_uniform(v.x, v.y, v.z);
        double[i] = random_uniform<{widest}>(v.x, v.y, v.z);
        normal[i] = random_normal(v.x, v.y, v.z);
      }}
    }}"""
    x = np.random.default_rng(0).integers(0, 2**64, (9, 3), np.uint64)
    x[0], x[1] = 0, 2**64 - 1
    words = philox(*x.T)
    # The answers that the generator's authors give for all zeros and all ones.
    assert words[0].tolist() == [0x6627E8D5, 0xE169C58D, 0xBC57AC4C, 0x9B00DBD8]
    assert words[1].tolist() == [0x408F276D, 0x41C83B0E, 0xA20BC7C6, 0x6D5451FD]
    result = daemon.run(source, x=x)
    assert_array_equal(result["bits"], words)
    u = (words >> 8) / 2**24
    assert_array_equal(result["single"], u[:, 0])
    if widest == "f64":
        assert_array_equal(result["double"], ((words[:, 0] << 32 | words[:, 1]) >> 11) / 2**53)
    normal = np.sqrt(-2 * np.log(1 - u[:, 0])) * np.cos(2 * np.pi * u[:, 2])
    assert_allclose(result["normal"], normal, atol=1e-5)
