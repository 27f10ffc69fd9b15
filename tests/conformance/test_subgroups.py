"""Subgroup operations on every type, at the device's own subgroup size."""

import math
import random

import pytest
from edges import edge_values
from reference.arrays import Array
from reference.scalars import FLOATS, TYPES, make


def combiners(dtype):
    arithmetic = [] if dtype == "bool" else ["add", "mul", "min", "max"]
    return arithmetic + ([] if dtype in FLOATS else ["and", "or", "xor"])


def lanes(rng, dtype, size):
    """Four subgroups' values. Sums and products of the floats are exact in any order."""
    if dtype == "bool":
        return [True] * size + [False] * size + rng.choices([False, True], k=2 * size)
    if dtype not in FLOATS:
        odd = [rng.getrandbits(64) | 1 for _ in range(2 * size)]
        return odd + rng.choices(edge_values(dtype), k=2 * size)
    values = []
    for strange in (-1, 3, math.nan, -math.inf):
        subgroup = [strange, 0.5, 2, -2, *rng.choices([1, -1], k=size - 4)][:size]
        values += rng.sample(subgroup, size)
    return values


@pytest.mark.parametrize("dtype", TYPES)
def test_shuffles_reductions_and_scans(device, dtype):
    rows = ["broadcast(a, 0)", "broadcast(a, k)", "shuffle(a, lane_id * 5 + k)"]
    rows += ["shuffle(a, -1 - lane_id)", "shuffle_xor(a, 1)", "shuffle_xor(a, k)"]
    rows += [f"shuffle_{way}(a, {delta})" for way in ("up", "down") for delta in ("1", "k", "99")]
    kinds = ["", "inclusive_", "exclusive_"]
    rows += [f"{kind}{name}(a)" for kind in kinds for name in combiners(dtype)]
    source = f"""kernel main(k: index, x: [n]{dtype}, r: out [{len(rows)}, n]{dtype})
        groups(2) threads(2 * subgroup_size) {{
      let i = (group_id.x * 2 + subgroup_id) * subgroup_size + lane_id;
      let a = x[i];
      {" ".join(f"r[{k}, i] = subgroup_{text};" for k, text in enumerate(rows))}
    }}"""
    x = Array.of(dtype, lanes(random.Random(dtype), dtype, device.subgroup_size))
    print(*enumerate(rows), "in rows of", len(x.buffer))
    r = Array.zeros(dtype, len(rows), len(x.buffer))
    device.check(source, {"k": make("index", 3), "x": x, "r": r})


def test_votes_and_the_order_of_lanes(device):
    source = """kernel main(x: [n]bool, r: out [5, n]u64) groups(1) threads(2, subgroup_size, 2) {
      let i = thread_id.x + 2 * (thread_id.y + subgroup_size * thread_id.z);
      r[0, i] = u64(lane_id);
      r[1, i] = u64(subgroup_id);
      r[2, i] = subgroup_ballot(x[i]);
      r[3, i] = u64(subgroup_any(x[i]));
      r[4, i] = u64(subgroup_all(x[i]));
    }"""
    x = Array.of("bool", lanes(random.Random(0), "bool", device.subgroup_size))
    device.check(source, {"x": x, "r": Array.zeros("u64", 5, len(x.buffer))})


def test_subgroups_take_their_own_paths(device):
    """Lanes that went apart in a branch or loop are together again after it."""
    source = """kernel main(x: [n]u32, r: out [n]u32) groups(1) threads(4 * subgroup_size) {
      var a = x[thread_id.x];
      for trip in 0..subgroup_id + 1 {
        while a % 5 != 0 { a += 1; }
        if a % 2 == 0 { a = a * 3 + 1; }
        if subgroup_id % 2 == 0 { a += subgroup_inclusive_add(a); } else { a ^= subgroup_max(a); }
        if subgroup_all(a % 64 != 7) { continue; }
        a = subgroup_shuffle_xor(a, 1);
      }
      r[thread_id.x] = a;
    }"""
    x = Array.of("u32", lanes(random.Random(0), "u32", device.subgroup_size))
    device.check(source, {"x": x, "r": Array.zeros("u32", len(x.buffer))})
