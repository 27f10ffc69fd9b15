"""The search for races and for barriers that only some threads reach."""

import re

import numpy as np
import pytest
from harness import fails, pb

ARRAYS = "x: [n]f32, at: [n]i32, y: mut [n]f32, m: mut [n, n]f32, count: mut []i32"


def loop(body, ranges="i in 0..n"):
    return f"kernel k({ARRAYS}) {{ parallel {ranges} {{ {body} }} }}"


def group(body):
    return f"""fn wait() {{ barrier(); }}
    kernel k({ARRAYS}) groups(ceil_div(n, 64)) threads(64) {{
      shared s: [64]f32; shared flag: i32; let t = thread_id.x; let i = global_id.x;
      {body}
    }}"""


def review(daemon, source):
    reply = daemon.stub.Compile(pb.CompileRequest(source=source))
    return [diagnostic.rendered for diagnostic in reply.diagnostics]


BARRIER = "error: every thread of the group must reach this barrier"
SUBGROUP = "error: every thread of a subgroup must reach this subgroup operation"
CERTAIN = "error: many (iterations|threads) store different values to the same element"
SCATTER = "warning: the element of y that this stores to comes from data"
NEIGHBOUR = "warning: this reads an element of \\w+ that another iteration may write"
NO_BARRIER = "warning: this reads shared memory that another thread may write"

EXCHANGE = "let a = y[i]; y[i] = y[n - 1 - i]; y[n - 1 - i] = a;"

UNSOUND = {
    "barrier under a thread's test": (group("if t < 32 { barrier(); }"), BARRIER),
    "barrier in an else": (group("if t < 32 { y[i] = 1.0; } else { barrier(); }"), BARRIER),
    "barrier after a return": (group("if i >= n { return; } barrier();"), BARRIER),
    "barrier in a fn": (group("if t == 0 { wait(); }"), BARRIER),
    "barrier under a thread's data": (group("if x[i] > 0.0 { barrier(); }"), BARRIER),
    "barrier in a strided loop": (group("for j in t..n step 64 { barrier(); }"), BARRIER),
    "barrier after a break": (group("for j in 0..9 { if j == t { break; } barrier(); }"), BARRIER),
    "barrier before a break": (group("for j in 0..9 { barrier(); if j == t { break; } }"), BARRIER),
    "barrier after a continue": (
        group("for j in 0..9 { if j == t { continue; } barrier(); }"),
        BARRIER,
    ),
    "barrier after a loop that returns": (
        group("for j in 0..9 { if x[j] > x[i] { return; } } barrier();"),
        BARRIER,
    ),
    "barrier under a variable": (
        group("var v = 0; if t == 0 { v = 1; } if v == 1 { barrier(); }"),
        BARRIER,
    ),
    "barrier under last trip's variable": (
        group(
            "var v: index; var w: index; for j in 0..9 { if w == 0 { barrier(); } w = v; v = t; }"
        ),
        BARRIER,
    ),
    "barrier under a local array": (
        group("var v: [2]i32; v[t % 2] = 1; if v[0] == 1 { barrier(); }"),
        BARRIER,
    ),
    "barrier in a switch": (group("switch t { case 0 { barrier(); } default { } }"), BARRIER),
    "barrier under a ticket": (group("if atomic_add(count[], 1) == 0 { barrier(); }"), BARRIER),
    "barrier in one subgroup": (group("if subgroup_id == 0 { barrier(); }"), BARRIER),
    "barrier under a vote": (group("if subgroup_any(x[i] > 0.0) { barrier(); }"), BARRIER),
    "sum of some lanes": (group("if lane_id < 2 { y[i] = subgroup_add(x[i]); }"), SUBGROUP),
    "vote after &&": (group("if t > 1 && subgroup_any(x[i] > 0.0) { y[i] = 1.0; }"), SUBGROUP),
    "shuffle after a return": (
        group("if i >= n { return; } y[i] = subgroup_shuffle(x[i], 0);"),
        SUBGROUP,
    ),
    "tile at a lane's place": (
        group("tile_store(m, lane_id, 0, tile_c<f32, 16, 16>(1.0));"),
        "error: a tile belongs to a whole subgroup",
    ),
    "one element": (loop("y[0] = x[i];"), CERTAIN),
    "a sum spelled out": (loop("y[0] = y[0] + x[i];"), CERTAIN),
    "a count spelled out": (loop("count[] = count[] + 1;"), CERTAIN),
    "a maximum spelled out": (loop("y[0] = max(y[0], x[i]);"), CERTAIN),
    "a product": (loop("y[0] *= x[i];"), CERTAIN),
    "the inner counter alone": (loop("for j in 0..n { y[j] = m[i, j]; }"), CERTAIN),
    "a row that all fill": (loop("fill(m[0], x[i]);"), CERTAIN),
    "one range of two": (
        loop("y[r] = m[r, c];", "r in 0..n, c in 0..n"),
        CERTAIN,
    ),
    "one element of a group": (group("y[group_id.x] = x[i];"), CERTAIN),
    "one shared element": (group("s[0] = x[i]; barrier(); y[i] = s[0];"), CERTAIN),
    "scatter": (loop("y[at[i]] = x[i];"), SCATTER),
    "a histogram spelled out": (loop("y[at[i]] = y[at[i]] + 1.0;"), SCATTER),
    "a stencil in place": (loop("if i > 0 { y[i] = y[i - 1]; }"), NEIGHBOUR),
    "a reversal in place": (loop("y[i] = y[n - 1 - i];"), NEIGHBOUR),
    "a transpose in place": (loop("for j in 0..n { m[i, j] = m[j, i]; }"), NEIGHBOUR),
    "a sum read too early": (loop("m[0, 0] += x[i]; y[i] = m[0, 0];"), NEIGHBOUR),
    "a counter with no atomic": (loop("m[i, count[]] = x[i]; count[] += 1;"), NEIGHBOUR),
    "dividing by the first": (loop("y[i] = y[i] / y[0];"), NEIGHBOUR),
    "no barrier after the writes": (group("s[t] = x[i]; y[i] = s[63 - t];"), NO_BARRIER),
    "no barrier before the next writes": (
        group("for j in 0..n { s[t] = m[j, i]; barrier(); y[i] += s[63 - t]; }"),
        NO_BARRIER,
    ),
    "no barrier after a broadcast": (group("if t == 0 { s[0] = x[i]; } y[i] = s[0];"), NO_BARRIER),
    "no barrier after a shared sum": (group("s[0] += x[i]; y[i] = s[0];"), NO_BARRIER),
    "a scan in place": (
        group("s[t] = x[i]; barrier(); if t >= 1 { s[t] += s[t - 1]; } barrier(); y[i] = s[t];"),
        NO_BARRIER,
    ),
    "a scan in place, by doubling": (
        group(
            "var d: index = 1; while d < 64 { if t >= d { s[t] += s[t - d]; } barrier(); d *= 2; }"
        ),
        NO_BARRIER,
    ),
    "a scan in place, from the end": (
        group(
            "for j in 0..6 { let d: index = 1 << j; if t + d < 64 { s[t] += s[t + d]; } barrier(); }"
        ),
        NO_BARRIER,
    ),
    "a scan in place, in 32 bits": (
        group("""let u = i32(t); var d = 1;
        while d < 64 { if u >= d { s[u] = s[u] + s[u - d]; } barrier(); d *= 2; }"""),
        NO_BARRIER,
    ),
    "a scan in place, forwards": (
        group(
            "for j in 0..6 { let d: index = 1 << j; if t + d < 64 { s[t + d] += s[t]; } barrier(); }"
        ),
        NO_BARRIER,
    ),
    "two buffers that are not exchanged": (
        group("""shared p: [2, 64]f32;
        for j in 0..6 { p[j % 2, t] = p[(j + 2) % 2, max(t - 1, 0)]; barrier(); }"""),
        NO_BARRIER,
    ),
    "two buffers and no barrier": (
        group("shared p: [2, 64]f32; for j in 0..6 { p[j % 2, t] = p[(j + 1) % 2, 63 - t]; }"),
        NO_BARRIER,
    ),
    "a buffer that is filled again too soon": (
        group("""shared p: [2, 64]f32;
        for j in 0..n { p[j % 2, t] = x[j]; barrier(); y[i] += p[(j + 1) % 2, 63 - t]; }"""),
        NO_BARRIER,
    ),
    "elimination that takes in the pivot's column": (
        loop("m[r, c] -= m[r, 0] * m[0, c];", "r in 1..n, c in 0..n"),
        NEIGHBOUR,
    ),
    "a reversal that exchanges twice": (loop(EXCHANGE), NEIGHBOUR),
    "a scan that leaves its run": (
        loop("for j in 0..4 { y[4 * i + j] += y[4 * i + j - 1]; }"),
        NEIGHBOUR,
    ),
    "trust in another statement": (
        loop("trusted m[i, 0] = x[i]; y[at[i]] = x[i];"),
        SCATTER,
    ),
    "a barrier that is trusted": (group("trusted if t < 32 { barrier(); }"), BARRIER),
    "a tree with no barriers": (
        group("""s[t] = x[i]; barrier();
        var half: index = 32;
        while half > 0 { if t < half { s[t] += s[t + half]; } half /= 2; }
        if t == 0 { y[group_id.x] = s[0]; }"""),
        NO_BARRIER,
    ),
}

SOUND = {
    "barrier under a group's test": group("if group_id.x == 0 { barrier(); }"),
    "barrier after a group returns": group("if group_id.x * 64 >= n { return; } barrier();"),
    "barrier under a group's data": group("for j in 0..at[group_id.x] { wait(); }"),
    "barrier after threads meet again": group(
        "for j in 0..t { if x[j] > 0.0 { break; } y[i] += 1.0; } barrier();"
    ),
    "barrier under a shared flag": group("""while true {
        if t == 0 { flag = atomic_add(count[], 1); }
        barrier();
        let job = index(flag);
        barrier();
        if job >= n { break; }
        m[job, t] = x[t];
      }"""),
    "return after the last barrier": group(
        "s[t] = x[t]; barrier(); if i >= n { return; } y[i] = s[63 - t];"
    ),
    "sum in one subgroup": group("if subgroup_id == 0 { y[i] = subgroup_add(x[i]); }"),
    "sum under a vote": group("if subgroup_any(x[i] > 0.0) { y[i] = subgroup_add(x[i]); }"),
    "a thread's own shared element": group("s[t] = x[i]; y[i] = s[t];"),
    "a shared histogram": group("s[at[i]] += 1.0; barrier(); y[t] += s[t];"),
    "a broadcast": group("if t == 0 { s[0] = x[i]; } barrier(); y[i] = s[0];"),
    "a tree": group("""s[t] = x[i]; barrier();
        var half: index = 32;
        while half > 0 { if t < half { s[t] = s[t] + s[t + half]; } barrier(); half /= 2; }
        if t == 0 { y[group_id.x] = s[0]; }"""),
    "a tree with its barrier first": group("""s[t] = x[i];
        for j in 0..6 { barrier(); if t < 32 >> j { s[t] += s[t + (32 >> j)]; } }
        if t == 0 { y[group_id.x] = s[0]; }"""),
    "an unrolled tree": group("""s[t] = x[i]; barrier();
        unroll for j in 0..6 { if t < 32 >> j { s[t] += s[t + (32 >> j)]; } barrier(); }
        if t == 0 { y[group_id.x] = s[0]; }"""),
    "a scan": group("""s[t] = x[i]; barrier();
        for j in 0..6 {
          var left = 0.0;
          if t >= 1 << j { left = s[t - (1 << j)]; }
          barrier(); s[t] += left; barrier();
        }
        y[i] = s[t];"""),
    "a bitonic step": group("""s[t] = x[i]; barrier();
        for j in 0..6 {
          let other = t ^ (1 << j);
          if other > t { let a = s[t]; let b = s[other]; s[t] = min(a, b); s[other] = max(a, b); }
          barrier();
        }
        y[i] = s[t];"""),
    "sums of subgroups": group("""let sum = subgroup_add(x[i]);
        if lane_id == 0 { s[subgroup_id] = sum; }
        barrier();
        if t == 0 { for j in 0..64 / subgroup_size { y[group_id.x] += s[j]; } }"""),
    "a loop over the grid": group("for j in i..n step group_count.x * 64 { y[j] = 2.0 * y[j]; }"),
    "elimination": f"""kernel k({ARRAYS}) {{ for p in 0..n {{
        parallel r in p + 1..n {{ m[r, p] /= m[p, p]; }}
        parallel r in p + 1..n, c in p + 1..n {{ m[r, c] -= m[r, p] * m[p, c]; }}
        parallel r in p + 1..n {{ for c in p..n {{ m[r, c] -= m[p, c]; }} }}
        parallel r in 0..n, c in p + 1..n {{
          if r == p {{ continue; }}
          m[r, c] -= m[r, p] * m[p, c];
        }}
      }} }}""",
    "a reversal by exchange": loop(EXCHANGE, "i in 0..n / 2"),
    "a transpose by exchange": loop(
        "if r < c { let a = m[r, c]; m[r, c] = m[c, r]; m[c, r] = a; }", "r in 0..n, c in 0..n"
    ),
    "a scan of its own run": loop("for j in 1..4 { y[4 * i + j] += y[4 * i + j - 1]; }"),
    "a scan of its own run, of any length": loop(
        "for j in 1..n { y[i * n + j] += y[i * n + j - 1]; }"
    ),
    "red from black": loop(
        "if (r + c) % 2 == n % 2 { m[r, c] = m[r - 1, c] + m[r, c + 1]; }",
        "r in 1..n - 1, c in 1..n - 1",
    ),
    "two buffers, by the trip": group("""shared p: [2, 64]f32;
        for j in 0..6 { p[(j + 1) % 2, t] = p[j & 1, t] + p[j & 1, max(t - 1, 0)]; barrier(); }"""),
    "two buffers, by a variable": group("""shared p: [2, 64]f32; var from = 0; var d: index = 1;
        while d < 64 {
          if t >= d { p[1 - from, t] = p[from, t] + p[from, t - d]; } else { p[1 - from, t] = p[from, t]; }
          barrier(); from = 1 - from; d *= 2;
        }"""),
    "two halves of one buffer": group("""shared p: [128]f32; var half: index;
        for j in 0..6 { p[(half ^ 1) * 64 + t] = p[half * 64 + 63 - t]; barrier(); half ^= 1; }"""),
    "two buffers and one barrier a trip": group("""shared p: [2, 64]f32;
        for j in 0..n step 64 { p[j / 64 % 2, t] = x[j + t]; barrier(); y[i] += p[j / 64 % 2, 63 - t]; }"""),
    "the same, by a variable": group("""shared p: [2, 64]f32; var now = 0;
        for j in 0..n { p[now, t] = x[j]; barrier(); y[i] += p[now, 63 - t]; now = 1 - now; }"""),
    "a tree of neighbours": group("""var d: index = 1;
        while d < 64 { if t % (2 * d) == 0 { s[t] += s[t + d]; } barrier(); d *= 2; }"""),
    "an upward sweep": group("""var d: index = 1;
        while d < 64 {
          if t < 32 / d { s[d * (2 * t + 2) - 1] += s[d * (2 * t + 1) - 1]; }
          barrier(); d *= 2;
        }"""),
    "a trusted scatter": loop("trusted y[at[i]] = x[i];"),
    "any value will do": loop("trusted y[0] = x[i];"),
    "a trusted read": loop("trusted let left = y[i - 1]; y[i] = left;"),
    "a trusted write": group("trusted s[t] = x[i]; y[i] = s[63 - t];"),
    "a trusted loop": f"kernel k({ARRAYS}) {{ trusted parallel i in 1..n {{ y[i] = y[i - 1]; }} }}",
    "compaction": loop("if x[i] > 0.0 { y[atomic_add(count[], 1)] = x[i]; }"),
    "a flag that all agree on": loop("if x[i] > 0.0 { count[] = 1; }"),
    "marks": loop("y[at[i]] = 1.0;"),
    "one iteration's store": loop("if i == 0 { y[0] = x[i]; }"),
    "a scattered sum": loop("y[at[i]] += x[i];"),
    "gather": loop("y[i] = x[at[i]];"),
    "a scan of its own row": loop("for j in 1..n { m[i, j] += m[i, j - 1]; }"),
    "its own row, chosen by data": loop("m[i, at[i]] = x[i];"),
    "its own pair": loop("let a = y[2 * i]; y[2 * i] = y[2 * i + 1]; y[2 * i + 1] = a;"),
    "one row from another": loop("m[1, i] = m[0, i] + m[0, n - 1 - i];"),
    "the upper half from the lower": loop("y[i] += y[i + n / 2];", "i in 0..n / 2"),
    "odd from even": loop("y[i] = y[i - 1] + y[i + 1];", "i in 1..n - 1 step 2"),
    "rows of a sparse matrix": loop("for j in at[i]..at[i + 1] { y[i] += x[j]; }"),
    "a flat index": loop("m[i / 8, i % 8] = x[i];"),
    "a partition": loop(
        "let mine = partition(y, locals = [2], threads = [n], order = [t0, i0]); mine[1] = mine[0];"
    ),
}


@pytest.mark.parametrize("name", UNSOUND)
def test_an_unsound_program_is_told_why(daemon, name):
    source, message = UNSOUND[name]
    found = review(daemon, source)
    assert found
    assert all(re.search(message, text) for text in found), found


@pytest.mark.parametrize("name", SOUND)
def test_a_sound_program_is_left_alone(daemon, name):
    assert review(daemon, SOUND[name]) == []


@pytest.mark.parametrize("generic", ["", "<T>"])
def test_a_certain_race_never_runs(daemon, generic):
    dtype = "T" if generic else "f32"
    source = f"""kernel k{generic}(x: [n]{dtype}, y: out []{dtype}) {{
      parallel i in 0..n {{ y[] = x[i]; }}
    }}"""
    with fails("INVALID_ARGUMENT", "test.kiln:2", "store different values"):
        daemon.run(source, x=[1, 2])


def test_a_warning_does_not_stop_a_run(daemon):
    source = """kernel k(at: [n]i32, y: out [n]index) {
      parallel i in 0..n { y[at[i]] = i; }
    }"""
    (warning,) = review(daemon, source)
    assert SCATTER in warning
    assert daemon.run(source, at=[2, 0, 1])["y"].tolist() == [1, 2, 0]


CLASSICS = """
kernel matmul(a: [m, k]i32, b: [k, n]i32, c: out [m, n]i32)
    groups(ceil_div(n, 8), ceil_div(m, 8)) threads(8, 8) {
  shared left: [8, 8]i32;
  shared right: [8, 8]i32;
  let x = thread_id.x;
  let y = thread_id.y;
  var sum = 0;
  for p in 0..k step 8 {
    left[y, x] = 0;
    right[y, x] = 0;
    if global_id.y < m && p + x < k { left[y, x] = a[global_id.y, p + x]; }
    if p + y < k && global_id.x < n { right[y, x] = b[p + y, global_id.x]; }
    barrier();
    for q in 0..8 { sum += left[y, q] * right[q, x]; }
    barrier();
  }
  if global_id.y < m && global_id.x < n { c[global_id.y, global_id.x] = sum; }
}

kernel tree(x: [n]i32, sum: out []i32) groups(ceil_div(n, 64)) threads(64) {
  shared part: [64]i32;
  let t = thread_id.x;
  if global_id.x < n { part[t] = x[global_id.x]; }
  barrier();
  for level in 0..6 {
    if t < 32 >> level { part[t] = part[t] + part[t + (32 >> level)]; }
    barrier();
  }
  if t == 0 { sum[] += part[0]; }
}

kernel compact(x: [n]i32, kept: out [n]i32, count: out []i32) groups(ceil_div(n, 64)) threads(64) {
  shared found: i32;
  shared base: i32;
  var slot = -1;
  if global_id.x < n && x[global_id.x] > 0 { slot = atomic_add(found, 1); }
  barrier();
  if thread_id.x == 0 { base = atomic_add(count[], found); }
  barrier();
  if slot >= 0 { kept[base + slot] = x[global_id.x]; }
}
"""


def test_the_classic_workgroup_kernels_pass_and_are_right(daemon):
    assert review(daemon, CLASSICS) == []
    a = np.random.default_rng(0).integers(-9, 10, (13, 21), np.int32)
    x = a.ravel()
    assert np.array_equal(daemon.run(CLASSICS, "matmul", a=a, b=a[:9].T)["c"], a @ a[:9].T)
    assert daemon.run(CLASSICS, "tree", x=x)["sum"] == x.sum()
    result = daemon.run(CLASSICS, "compact", x=x)
    assert sorted(result["kept"][: result["count"]]) == sorted(x[x > 0])
