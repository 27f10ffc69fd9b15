"""The `+=` family and the atomics, on every type and by each way that they are lowered."""

import collections
import math
import random

import numpy as np
import pytest
from device import slow_but
from edges import edge_values
from reference.arrays import Array
from reference.builtins import after_atomic
from reference.scalars import FLOATS, INTEGERS, TYPES, Scalar, make, size_of

THREADS = 64
# Past the size up to which a group keeps partial results of its own.
LARGE = 2053
# One for each way in which an atomic is built.
QUICK = ["u8", "i32", "i64", "f16", "f32", "f64"]


def operators(dtype):
    arithmetic = [] if dtype == "bool" else ["+", "-", "min", "max"]
    return arithmetic + ([] if dtype in FLOATS else ["&", "|", "^"])


def shared_operators(device, dtype):
    """Those that the device can apply to an element from many threads at once."""
    refused = ["min", "max"] if size_of(dtype) == 8 and "atomic_i64" in device.lacks else []
    return [operator for operator in operators(dtype) if operator not in refused]


def atomics(dtype):
    bitwise = [] if dtype in FLOATS else ["and", "or", "xor"]
    return ["add", "min", "max", *bitwise, "exchange", "compare_exchange"]


def operands(rng, dtype, operation, count):
    """Values of which each one counts, and whose result is the same in any order."""
    if dtype in FLOATS and operation in ("+", "-", "add"):
        # Even bf16 holds every partial sum.
        chosen = set(rng.sample(range(count), min(count, 50)))
        return [rng.choice([-2, -1, 1, 2, 3]) if i in chosen else 0 for i in range(count)]
    if dtype in FLOATS:
        return [rng.uniform(-1000, 1000) for _ in range(count)]
    width = 1 if dtype == "bool" else 8 * size_of(dtype)
    if operation not in ("&", "|", "and", "or"):
        return [rng.getrandbits(width) for _ in range(count)]
    bits = [(rng.random() < width / count) << rng.randrange(width) for _ in range(count)]
    return bits if operation in ("|", "or") else [bit ^ (1 << width) - 1 for bit in bits]


def update_arguments(dtype, ops, count, shape):
    rng = random.Random(dtype)
    arguments = {"at": Array.of("i32", [rng.randrange(math.prod(shape)) for _ in range(count)])}
    for k, operator in enumerate(ops):
        arguments[f"x{k}"] = Array.of(dtype, operands(rng, dtype, operator, count))
        # Elements on both sides of the view share its words.
        start = Array.of(dtype, operands(rng, dtype, operator, math.prod(shape) + 4), shape)
        arguments[f"y{k}"] = start.but(offset=1)
    return arguments


def update_signature(dtype, ops, extents):
    arrays = [f"x{k}: [n]{dtype}, y{k}: mut [{extents}]{dtype}" for k in range(len(ops))]
    return f"kernel main(at: [n]i32, {', '.join(arrays)})"


@pytest.mark.parametrize("dtype", slow_but(TYPES, *QUICK))
@pytest.mark.parametrize(
    ("count", "shape", "subscript"),
    [
        pytest.param(101, [101], "i", id="own"),
        # More than one group's worth.
        pytest.param(2100, [], "", id="one"),
        pytest.param(2100, [7], "at[i]", id="small"),
        pytest.param(600, [LARGE], "at[i] % 9 * 255 + at[i] % 2", id="large"),
    ],
)
def test_updates(device, dtype, count, shape, subscript):
    ops = shared_operators(device, dtype) if "at" in subscript else operators(dtype)
    lines = [f"y{k}[{subscript}] {op}= x{k}[i];" for k, op in enumerate(ops)]
    source = f"""{update_signature(dtype, ops, "m" if shape else "")} {{
      parallel i in 0..n {{ {" ".join(lines)} }}
    }}"""
    device.check(source, update_arguments(dtype, ops, count, shape))


@pytest.mark.needs("atomic_i64")
@pytest.mark.parametrize("size", [7, LARGE])
def test_scattered_maxima_of_64_bits(device, size):
    source = f"""{update_signature("u64", ["max"], "m")} {{
      parallel i in 0..n {{ y0[at[i]] max= x0[i]; }}
    }}"""
    device.check(source, update_arguments("u64", ["max"], 100, [size]))


@pytest.mark.parametrize("dtype", slow_but(TYPES, *QUICK))
def test_updates_of_shared_memory(device, dtype):
    ops = shared_operators(device, dtype)
    ks = range(len(ops))
    source = f"""{update_signature(dtype, ops, "m")} groups(m / 5) threads({THREADS}) {{
      {" ".join(f"shared s{k}: [5]{dtype};" for k in ks)}
      let t = thread_id.x;
      let i = global_id.x;
      let j = group_id.x * 5 + t;
      if t < 5 {{ {" ".join(f"s{k}[t] = y{k}[j];" for k in ks)} }}
      barrier();
      {" ".join(f"s{k}[at[i] % 5] {op}= x{k}[i];" for k, op in enumerate(ops))}
      barrier();
      if t < 5 {{ {" ".join(f"y{k}[j] = s{k}[t];" for k in ks)} }}
    }}"""
    device.check(source, update_arguments(dtype, ops, 3 * THREADS, [15]))


@pytest.mark.parametrize("dtype", slow_but(FLOATS, "f32"))
def test_updates_keep_nan_and_infinities(device, dtype):
    """Row r of x goes to one element for all, to one of a small array and to one of a large one."""
    places = {"one": "", "small": "i % 2", "large": "i % 2 * 2052"}
    extents = {"one": [], "small": [2], "large": [LARGE]}
    names = [
        (f"{place}{k}", place, op) for place in places for k, op in enumerate(operators(dtype))
    ]
    source = f"""kernel main(x: [n]{dtype},
        {", ".join(f"{name}: mut {extents[place]}{dtype}" for name, place, _ in names)}) {{
      parallel i in 0..n {{ {" ".join(f"{n}[{places[p]}] {op}= x[i];" for n, p, op in names)} }}
    }}"""
    for start, strange in [(1, math.nan), (math.nan, 1), (1, math.inf), (math.inf, -math.inf)]:
        arguments = {"x": Array.of(dtype, [strange if i == 77 else i % 2 - 0.5 for i in range(99)])}
        for name, place, _ in names:
            arguments[name] = Array.of(dtype, [start] * math.prod(extents[place]), extents[place])
        device.check(source, arguments)


@pytest.mark.parametrize("dtype", ["f16", "bf16"])
def test_16_bit_reductions_accumulate_in_f32(device, dtype):
    source = f"""kernel main(x: [n]{dtype}, sum: out []{dtype}) {{
      parallel i in 0..n {{ sum[] += x[i]; }}
    }}"""
    x = Array.of(dtype, [4096] + [1] * 8192)
    assert device.run(source, {"x": x, "sum": Array.zeros(dtype)})["sum"].buffer == [12288]


def atomic_program(dtype, shared):
    names = atomics(dtype)
    lines = []
    for k, name in enumerate(names):
        expected = "expected[i], " if name == "compare_exchange" else ""
        place = f"{'s' if shared else 'y'}{k}[at[i]]"
        lines.append(f"old[{k}, i] = atomic_{name}({place}, {expected}x[{k}, i]);")
    signature = f"""kernel main(at: [n]i32, expected: [n]{dtype}, x: [ops, n]{dtype},
        old: out [ops, n]{dtype}, {", ".join(f"y{k}: mut [m]{dtype}" for k in range(len(names)))})"""
    if not shared:
        return f"{signature} {{ parallel i in 0..n {{ {' '.join(lines)} }} }}"
    ks = range(len(names))
    return f"""{signature} groups(1) threads({THREADS}) {{
      {" ".join(f"shared s{k}: [{THREADS}]{dtype};" for k in ks)}
      let t = thread_id.x;
      if t < m {{ {" ".join(f"s{k}[t] = y{k}[t];" for k in ks)} }}
      barrier();
      for i in t..n step {THREADS} {{ {" ".join(lines)} }}
      barrier();
      if t < m {{ {" ".join(f"y{k}[t] = s{k}[t];" for k in ks)} }}
    }}"""


def assert_serial(start, steps, end):
    """The (before, after) pairs must be the edges of one path from start to end."""
    # repr makes a NaN equal itself.
    start, end, steps = repr(start), repr(end), [(repr(a), repr(b)) for a, b in steps]
    arrivals = collections.Counter([start, *(after for _, after in steps)])
    assert arrivals == collections.Counter([end, *(before for before, _ in steps)])
    reached = {start}
    while more := {after for before, after in steps if before in reached} - reached:
        reached |= more
    assert reached == set(arrivals)


def check_order_of_atomics(device, memory, dtype):
    source, names = atomic_program(dtype, memory == "shared"), atomics(dtype)
    rng = random.Random(dtype)
    # Few values, so that comparisons succeed too. None is subnormal, nor is any sum of them.
    values = [1, -2.5, 100.1, 7] if dtype in FLOATS else rng.sample(edge_values(dtype), 4)
    patterns = {"own": (THREADS, range(THREADS)), "one": (1, [0] * 300)}
    patterns["small"] = 5, rng.choices(range(5), k=300)
    if memory == "global":
        patterns["large"] = LARGE, rng.choices([0, 1, 2, 3, 1000, LARGE - 1], k=300)
    for pattern, (size, at) in patterns.items():
        n = len(at)
        pool = values + ([math.inf, math.nan] if dtype in FLOATS and pattern == "own" else [])
        x = []
        for name in names:
            x += (
                rng.choices(pool, k=n)
                if pattern == "own" or "exchange" in name
                else operands(rng, dtype, name, n)
            )
        given = {
            "at": Array.of("i32", at),
            "expected": Array.of(dtype, rng.choices(values, k=n)),
            "x": Array.of(dtype, x, [len(names), n]),
            "old": Array.zeros(dtype, len(names), n),
            **{f"y{k}": Array.of(dtype, rng.choices(pool, k=size)) for k in range(len(names))},
        }
        found = device.run(source, given)
        for k, name in enumerate(names):
            steps = collections.defaultdict(list)
            for i, element in enumerate(at):
                old = found["old"].element([k, i]).load()
                expected = [given["expected"].element([i]).load()] * (name == "compare_exchange")
                new = after_atomic(name, old, *expected, given["x"].element([k, i]).load())
                steps[element].append((old.value, new.value))
            ends = zip(given[f"y{k}"].buffer, found[f"y{k}"].buffer, strict=True)
            print(pattern, name)
            for element, (start, end) in enumerate(ends):
                assert_serial(start, steps[element], end)


@pytest.mark.parametrize("dtype", slow_but(INTEGERS + FLOATS, *QUICK))
@pytest.mark.parametrize("memory", ["global", "shared"])
def test_atomics_happen_in_some_order(device, memory, dtype):
    wide = dtype in INTEGERS and size_of(dtype) == 8
    with device.refusing_unless("atomic_i64" if wide else None):
        check_order_of_atomics(device, memory, dtype)


def test_a_reduction_too_large_for_the_usual_groups(device):
    source = """kernel count(n: index, total: out []i64, top: mut []i32, bins: out [3]i32) {
      parallel i in 0..n { total[] += i64(i); top[] max= i32(i); bins[i % 3] += 1; }
    }"""
    n = 300_000_003
    with device.workspace() as workspace:
        result = workspace.run(source, n=n, top=np.zeros((), np.int32))
    assert (result["total"], result["top"]) == (n * (n - 1) // 2, n - 1)
    assert result["bins"].tolist() == [n // 3] * 3


def test_an_atomic_out_of_range_is_a_fault(device):
    source = """kernel main(at: index, y: mut [n]u8, old: out [1]u8) {
      parallel i in 0..1 { old[i] = atomic_add(y[at], 1); }
    }"""
    arguments = {"y": Array.of("u8", [1, 2, 3]), "old": Array.zeros("u8", 1)}
    assert device.check(source, arguments | {"at": make("index", 2)})["y"].buffer == [1, 2, 4]
    for at in (3, -1, 2**32):
        assert device.check(source, arguments | {"at": Scalar("index", at)}) is None
