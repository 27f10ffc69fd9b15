"""Every operation on every type's edge values, with its operands coming by each route.

A compile is the dear part, so each test is one program that computes many expressions, and stores
each in a row of the array for its type.
"""

import collections
import itertools
import math
import re
from typing import NamedTuple

import pytest
from device import slow_but
from edges import agrees, cast_values, edge_values, flush
from reference import scalars
from reference.arrays import Array
from reference.scalars import FLOATS, INTEGERS, TYPES, Scalar

COMPARISONS = ["==", "!=", "<", "<=", ">", ">="]
ON_NUMBERS = ["+", "-", "*", "/", "%", "min", "max", *COMPARISONS]
DIVISIONS = ["/", "%", "floor_div", "floor_mod", "ceil_div"]
BINARY_LIBRARY = ["pow", "hypot", "fmod", "atan2"]
NUMBERS = INTEGERS + FLOATS


class Row(NamedTuple):
    operation: str
    text: str
    type: str


def row(operation, dtype, *operands):
    if operation[0].isalpha():
        text = f"{operation}({', '.join(operands)})"
    else:
        text = f" {operation} ".join(operands) if len(operands) == 2 else operation + operands[0]
    return Row(operation, text, "bool" if operation in scalars.TESTS else dtype)


def binary_operations(dtype):
    if dtype == "bool":
        return ["&", "|", "^", "&&", "||", "==", "!="]
    if dtype in FLOATS:
        return [*ON_NUMBERS, "fmin", "fmax", "copysign"]
    bitwise = ["&", "|", "^", "<<", ">>"]
    return [*ON_NUMBERS, *DIVISIONS[2:], *bitwise, "mul_hi", "add_sat", "sub_sat"]


def unary_operations(dtype):
    if dtype == "bool":
        return ["!"]
    if dtype in FLOATS:
        roundings = ["floor", "ceil", "round", "trunc"]
        return ["-", "abs", *roundings, "sqrt", "rsqrt", "isnan", "isinf", "isfinite"]
    return ["-", "abs", "~", "popcount", "clz", "ctz", "reverse_bits"]


def every_operation(dtype):
    rows = [row(name, dtype, "a", "b") for name in binary_operations(dtype)]
    rows += [row(name, dtype, "a") for name in unary_operations(dtype)]
    rows.append(row("select", dtype, "a != b", "a", "b"))
    return rows if dtype == "bool" else [*rows, row("clamp", dtype, "a", f"{dtype}(1)", "b")]


def every_cast(dtype, targets):
    rows = [row(target, target, "a") for target in targets]
    for target in targets:
        if "bool" not in (dtype, target) and scalars.size_of(target) == scalars.size_of(dtype):
            # A NaN's bits are not specified.
            operand = "select(isnan(a), 1.0, a)" if dtype in FLOATS else "a"
            rows.append(row(f"bitcast<{target}>", target, operand))
    return rows


def library(dtype):
    unary = [row(name, dtype, "a") for name in scalars.LIBRARY if name not in BINARY_LIBRARY]
    return unary, [row(name, dtype, "a", "b") for name in BINARY_LIBRARY]


def literal(dtype, value):
    text = {"inf": "INFINITY", "-inf": "-INFINITY", "nan": "NAN"}.get(repr(value), repr(value))
    return f"{dtype}({text})"


# Each is the body of a graph, which has STORES run once for each k, with a = x[i] and b = y[j].
# A loop that walks backwards is not vectorised, and compiles several times faster.
ROUTES = {
    "arrays": "parallel t in 0..p { let k = p - 1 - t; let a = xs[k]; let b = ys[k]; STORES }",
    "vectors": "parallel k in 0..p { let a = xs[k]; let b = ys[k]; STORES }",
    "right_scalar": """for j in 0..m {
        let b = y[j];
        parallel t in 1..n + 1 { let a = x[n - t]; let k = j * n + n - t; STORES } }""",
    "left_scalar": """for i in 0..n {
        let a = x[i];
        parallel t in 1..m + 1 { let b = y[m - t]; let k = (m - t) * n + i; STORES } }""",
    "launch": """for k in 0..p {
        let a = xs[k]; let b = ys[k];
        parallel once in 0..1 { STORES } }""",
    "graph": "for k in 0..p { let a = xs[k]; let b = ys[k]; STORES }",
}


def compare(device, dtype, rows, route, lefts, rights=(0,), prelude=""):
    by_type = collections.defaultdict(list)
    for each in rows:
        by_type[each.type].append(each)
    stores = [prelude]
    for result, group in by_type.items():
        stores += [f"  r_{result}[{i}, k] = {each.text};" for i, each in enumerate(group)]
    outputs = [f"r_{result}: out [{len(group)}, p]{result}" for result, group in by_type.items()]
    body = ROUTES[route].replace("STORES", "\n".join(stores))
    inputs = f"x: [n]{dtype}, y: [m]{dtype}, xs: [p]{dtype}, ys: [p]{dtype}"
    source = f"graph main({inputs}, {', '.join(outputs)}) {{\n{body}\n}}"
    pairs = [(a, b) for b in rights for a in lefts]

    def arguments(convert_left=lambda a: a, convert_right=lambda b: b):
        lists = {"x": lefts, "xs": [a for a, _ in pairs]}
        made = {name: Array.of(dtype, map(convert_left, v)) for name, v in lists.items()}
        lists = {"y": rights, "ys": [b for _, b in pairs]}
        made |= {name: Array.of(dtype, map(convert_right, v)) for name, v in lists.items()}
        return made | {f"r_{t}": Array.zeros(t, len(g), len(pairs)) for t, g in by_type.items()}

    found = device.run(source, arguments())
    references = [device.interpret(source, arguments())[0]]

    def disagreements():
        for result, group in by_type.items():
            for at, (each, pair) in enumerate(itertools.product(group, pairs)):
                got, *wanted = (r[f"r_{result}"].buffer[at] for r in [found, *references])
                if not any(agrees(each.operation, result, got, value) for value in wanted):
                    yield each.text, f"{pair} gives {got!r}, not {wanted[0]!r}"

    if dtype in FLOATS and any(disagreements()):
        flushed = arguments(lambda a: flush(dtype, a), lambda b: flush(dtype, b))
        references.append(device.interpret(source, flushed)[0])
    wrong = collections.defaultdict(list)
    for text, complaint in disagreements():
        wrong[text].append(complaint)
    report = [
        f"{text}, {len(found)} times: {'; '.join(found[:4])}" for text, found in wrong.items()
    ]
    assert not wrong, "\n".join(report)


@pytest.mark.parametrize("dtype", TYPES)
@pytest.mark.parametrize("route", slow_but(["arrays", "vectors", "left_scalar"], "arrays"))
def test_operations(device, route, dtype):
    values = edge_values(dtype)
    compare(device, dtype, every_operation(dtype), route, values, values)


@pytest.mark.parametrize("dtype", slow_but(TYPES, "bool", "i8", "i32", "u64", "bf16", "f32"))
@pytest.mark.parametrize("route", ["right_scalar", "launch", "graph"])
def test_operations_that_the_host_has_a_part_in(device, route, dtype):
    values = edge_values(dtype)
    rights = values[::6] if route == "graph" else values
    compare(device, dtype, every_operation(dtype), route, values, rights)


@pytest.mark.parametrize("dtype", TYPES)
@pytest.mark.parametrize("route", slow_but(["arrays", "launch", "graph"], "arrays", "graph"))
def test_casts(device, route, dtype):
    targets = TYPES if dtype == "f64" else device.types
    compare(device, dtype, every_cast(dtype, targets), route, cast_values(dtype))


@pytest.mark.parametrize("dtype", slow_but(NUMBERS, "i32", "f32"))
def test_operations_with_a_literal(device, dtype):
    """These are where the compiler and the driver look for identities."""
    if dtype in FLOATS:
        constants = [0.0, -0.0, 1.0, -1.0, 2.0, math.inf, math.nan]
    else:
        constants = [0, 1, -1, 7, 8, scalars.lowest(dtype), scalars.highest(dtype)]
    rows = []
    for name in binary_operations(dtype):
        rows.append(row(name, dtype, "a", "a"))
        # Each `%` of floats is a loop.
        for constant in constants[4:5] if name == "%" and dtype in FLOATS else constants:
            rows.append(row(name, dtype, "a", literal(dtype, constant)))
            if name in ("-", "/", "%", "<<", ">>", "min", "fmax", "copysign", "sub_sat"):
                rows.append(row(name, dtype, literal(dtype, constant), "a"))
    compare(device, dtype, rows, "arrays", edge_values(dtype))


SATURATIONS = [
    "select(a + b < a, ONES, a + b)",
    "select(a <= ~b, a + b, ONES)",
    "select(a > b, a - b, 0)",
    "select(a == 0, 0, a - 1)",
    "select(a == ONES, a, a + 1)",
    "select(a == 0, a, a - 1)",
    "a + TYPE(a != ONES)",
    "a - TYPE(a != 0)",
    "select(a < b, b, a) - b",
    "max(a, b) - b",
    "a - min(a, b)",
    "min(a, ~b) + b",
    "max(a, 7) - 7",
    "(a - b) * TYPE(a > b)",
    "(a + b) | -TYPE(a + b < b)",
]


@pytest.mark.parametrize("dtype", slow_but(INTEGERS, "u64"))
def test_saturation_written_by_hand(device, dtype):
    """A driver may know these, and have an instruction of its own for them."""
    texts = [text.replace("ONES", "~TYPE(0)").replace("TYPE", dtype) for text in SATURATIONS]
    # It matters what else uses the sum and the difference.
    rows = every_operation(dtype) + [Row("+", text, dtype) for text in texts]
    values = edge_values(dtype)
    compare(device, dtype, rows, "arrays", values, values)


@pytest.mark.parametrize("dtype", slow_but(["i8", "u16", "i32", "u32"], "i32"))
def test_widening_products(device, dtype):
    """A driver may multiply in 32 bits where it takes both factors to fit."""
    rows = []
    for wide in ("i64", "u64"):
        factors = [2**31 - 1, 2**31, 2**31 + 1, 2**32 - 1, 2**32, -(2**31), -(2**31) - 1]
        rows += [row("*", wide, f"{wide}(a)", literal(wide, factor)) for factor in factors]
        rows += [row("<<", wide, f"{wide}(a)", str(count)) for count in (30, 31, 32)]
    compare(device, dtype, rows, "arrays", edge_values(dtype))


@pytest.mark.parametrize("route", slow_but(["arrays", "right_scalar"], "right_scalar"))
@pytest.mark.parametrize(
    ("dtype", "widen"),
    [
        pytest.param("i8", "index(#)", marks=pytest.mark.slow),
        pytest.param("u16", "index(#)", marks=pytest.mark.slow),
        ("i32", "index(#)"),
        pytest.param("u32", "index(#)", marks=pytest.mark.slow),
        ("i32", "index(#) & 0x7FFF_FFFF"),
        pytest.param("i32", "index(#) >> 1", marks=pytest.mark.slow),
        ("index", "#"),
        pytest.param("index", "# & 31", marks=pytest.mark.slow),
    ],
)
def test_indices_of_known_range(device, route, dtype, widen):
    """What is known of the operands decides which operations are done in 32 bits."""
    prelude = "".join(f"let {name}2 = {widen.replace('#', name)}; " for name in "ab")
    rows = every_operation("index") + every_cast("index", device.types)
    rows += [row(name, "index", "(a & 0x7FFF_FFFF)", "b") for name in DIVISIONS]
    rows += [row(name, "index", "(a * b + a)", "(b - a)") for name in (">>", "/", "<", "min")]
    rows = [each._replace(text=re.sub(r"\b([ab])\b", r"\g<1>2", each.text)) for each in rows]
    values = edge_values(dtype)
    if dtype == "index":
        values = [0, 1, -1, 3, -7, 768, 2**30 - 1, 1 - 2**30, 2**30, 2**31 - 1, -(2**31), 2**48 + 1]
    compare(device, dtype, rows, route, values, values, prelude)


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("route", slow_but(["arrays", "launch"], "arrays"))
def test_library_at_special_values(device, route, dtype):
    unary, binary = library(dtype)
    values = edge_values(dtype)
    compare(device, dtype, unary, route, values)
    compare(device, dtype, binary, route, values, values)


@pytest.mark.slow
@pytest.mark.parametrize("dtype", ["f16", "bf16"])
def test_library_across_a_16_bit_type(device, dtype):
    unary, binary = library(dtype)
    values = [scalars.bitcast(dtype, Scalar("u16", bits)).value for bits in range(0, 1 << 16, 23)]
    compare(device, dtype, unary, "arrays", values)
    compare(device, dtype, binary, "arrays", values[::37], values[::41])


@pytest.mark.parametrize("dtype", FLOATS)
def test_multiply_adds_are_fused_or_rounded_twice(device, dtype):
    source = f"""kernel main(a: [n]{dtype}, b: [n]{dtype}, c: [n]{dtype}, r: out [6, n]{dtype}) {{
      parallel i in 0..n {{ BODY }} }}"""
    written = ["fma(a[i], b[i], c[i])", "a[i] * b[i] - c[i]", "c[i] - a[i] * b[i]"]
    other = ["a[i] * b[i] + c[i]", "fma(a[i], b[i], -c[i])", "fma(-a[i], b[i], c[i])"]
    source = source.replace(
        "BODY", "".join(f"r[{k}, i] = {text};" for k, text in enumerate(written + other))
    )
    epsilon = 2.0 ** (1 - scalars.FORMATS[dtype][0])
    values = [0.0, -0.0, -1.0, 1 + epsilon, 1 - epsilon, 100.1, -math.inf, math.nan]
    triples = list(itertools.product(values, repeat=3))
    arguments = {name: Array.of(dtype, [t[k] for t in triples]) for k, name in enumerate("abc")}
    arguments["r"] = Array.zeros(dtype, 6, len(triples))
    found = device.run(source, arguments)["r"].buffer
    wanted = device.interpret(source, arguments)[0]["r"].buffer
    for at, value in enumerate(found):
        either = wanted[at], wanted[at - 3 * len(triples)]
        assert any(agrees("fma", dtype, value, w) for w in either), divmod(at, len(triples))


@pytest.mark.parametrize("dtype", TYPES)
def test_scalar_arguments_and_tables_arrive_exactly(device, dtype):
    values = edge_values(dtype)
    names = [f"s{i}" for i in range(len(values))]
    items = [str(v).lower() if dtype == "bool" else literal(dtype, v) for v in values]
    source = f"""const TABLE: [{len(values)}]{dtype} = [{", ".join(items)}];
    kernel main({", ".join(f"{name}: {dtype}" for name in names)}, r: out [2, n]{dtype}) {{
      parallel i in 0..n {{
        var all: [{len(values)}]{dtype};
        {" ".join(f"all[{i}] = {name};" for i, name in enumerate(names))}
        r[0, i] = all[i];
        r[1, i] = TABLE[i];
      }}
    }}"""
    arguments = {name: Scalar(dtype, value) for name, value in zip(names, values, strict=True)}
    found = device.check(source, arguments | {"r": Array.zeros(dtype, 2, len(values))})
    assert repr(found["r"].buffer) == repr(values * 2)


@pytest.mark.parametrize("subscript", ["thread_id.y - 3", "thread_id.y + 4"])
def test_a_subscript_that_folds_to_one_out_of_range(device, subscript):
    source = f"""kernel main(r: out [4]i32) groups(1) threads(4) {{
      shared s: [4]i32;
      s[{subscript}] = 1;
      barrier();
      r[thread_id.x] = s[thread_id.x];
    }}"""
    assert device.check(source, {"r": Array.zeros("i32", 4)}) is None
