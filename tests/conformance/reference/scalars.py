"""Scalar types and the operations on them.

Integers are Python's own, wrapped after each operation. Floats are doubles, rounded after each.
"""

import math
import operator
from fractions import Fraction
from typing import NamedTuple

import numpy as np

WIDTHS = {f"{sign}{width}": width for sign in "iu" for width in (8, 16, 32, 64)} | {"index": 64}
# Digits of precision, and the largest exponent.
FORMATS = {"f16": (11, 15), "bf16": (8, 127), "f32": (24, 127), "f64": (53, 1023)}
INTEGERS = list(WIDTHS)
FLOATS = list(FORMATS)
TYPES = ["bool", *INTEGERS, *FLOATS]
_STORAGE = {name: f"<{name[0]}{width // 8}" for name, width in WIDTHS.items()}
_STORAGE |= {"bool": "u1", "f16": "<f2", "bf16": "<u2", "f32": "<f4", "f64": "<f8"}


class Scalar(NamedTuple):
    """A literal has the type None until its place gives it one."""

    type: str | None
    value: bool | int | float

    def load(self):
        """So that a value may stand where a place is read."""
        return self


def size_of(dtype):
    return np.dtype(_STORAGE[dtype]).itemsize


def lowest(dtype):
    if dtype in FORMATS:
        return -math.inf
    return -(1 << WIDTHS[dtype] - 1) if dtype[0] == "i" else 0


def highest(dtype):
    return math.inf if dtype in FORMATS else lowest(dtype) + (1 << WIDTHS[dtype]) - 1


def to_bytes(dtype, values):
    if dtype == "bf16":
        values = np.array(values, "f4").view("u4") >> 16
    return np.array(values, _STORAGE[dtype]).tobytes()


def from_bytes(dtype, data):
    values = np.frombuffer(data, _STORAGE[dtype])
    if dtype == "bf16":
        values = (values.astype("u4") << 16).view("f4")
    return (values != 0 if dtype == "bool" else values).tolist()


def _round(dtype, number):
    """The nearest value to a float, integer or Fraction; of two, the even one."""
    if isinstance(number, float) and math.isnan(number):
        # Kiln has no signalling NaN, which C's `pow` treats differently.
        return math.nan
    if number in (0, math.inf, -math.inf):
        return float(number)
    digits, top = FORMATS[dtype]
    exact = abs(Fraction(number))
    # The denominator is a power of two.
    exponent = exact.numerator.bit_length() - exact.denominator.bit_length()
    quantum = max(exponent, 1 - top) - digits + 1
    count = round(exact / Fraction(2) ** quantum)
    size = math.inf if count.bit_length() + quantum > top + 1 else math.ldexp(count, quantum)
    return size if number > 0 else -size


def make(dtype, number):
    """The number as a cast to that type gives it."""
    if dtype in WIDTHS:
        low = lowest(dtype)
        if isinstance(number, float):
            number = 0 if math.isnan(number) else int(min(max(number, low), highest(dtype)))
        return Scalar(dtype, (number - low) % (1 << WIDTHS[dtype]) + low)
    if dtype in FORMATS:
        return Scalar(dtype, _round(dtype, number))
    return Scalar(dtype, number != 0 if dtype == "bool" else number)


def typed(scalar, dtype=None):
    """Gives a literal the type that its place needs. Nothing else converts silently."""
    if scalar.type is None:
        return make(dtype or ("f32" if isinstance(scalar.value, float) else "i32"), scalar.value)
    assert dtype in (None, scalar.type), f"{scalar} is not of type {dtype}"
    return scalar


def unify(*operands):
    dtype = next((operand.type for operand in operands if operand.type), None)
    return [typed(operand, dtype) for operand in operands] if dtype else operands


def bitcast(dtype, scalar):
    (value,) = from_bytes(dtype, to_bytes(scalar.type, [scalar.value]))
    return Scalar(dtype, value)


def _quotient(a, b):
    return 0 if b == 0 else abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1)


def _digits(dtype, a):
    return format(a % (1 << WIDTHS[dtype]), f"0{WIDTHS[dtype]}b")


def _saturate(dtype, number):
    return min(max(number, lowest(dtype)), highest(dtype))


def _fma(a, b, c):
    if not (math.isfinite(a) and math.isfinite(b)) or a == 0 or b == 0:
        return a * b + c
    return Fraction(a) * Fraction(b) + Fraction(c) if math.isfinite(c) else c


ON_BOOLS = {"&": operator.and_, "|": operator.or_, "^": operator.xor, "!": operator.not_}
_ON_NUMBERS = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "negate": operator.neg,
    "abs": abs,
}
ON_INTEGERS = _ON_NUMBERS | {
    "/": _quotient,
    "%": lambda a, b: a - b * _quotient(a, b) if b else 0,
    "floor_div": lambda a, b: a // b if b else 0,
    "floor_mod": lambda a, b: a % b if b else 0,
    "ceil_div": lambda a, b: -(-a // b) if b else 0,
    "min": min,
    "max": max,
    "&": operator.and_,
    "|": operator.or_,
    "^": operator.xor,
    "~": operator.invert,
}
# These take the type first. Literals shift as if they were 64 bits wide.
ON_WORDS = {
    "<<": lambda dtype, a, b: a << b % WIDTHS.get(dtype, 64),
    ">>": lambda dtype, a, b: a >> b % WIDTHS.get(dtype, 64),
    "mul_hi": lambda dtype, a, b: a * b >> WIDTHS[dtype],
    "add_sat": lambda dtype, a, b: _saturate(dtype, a + b),
    "sub_sat": lambda dtype, a, b: _saturate(dtype, a - b),
    "popcount": lambda dtype, a: _digits(dtype, a).count("1"),
    "clz": lambda dtype, a: (_digits(dtype, a) + "1").index("1"),
    "ctz": lambda dtype, a: (_digits(dtype, a)[::-1] + "1").index("1"),
    "reverse_bits": lambda dtype, a: int(_digits(dtype, a)[::-1], 2),
}
ON_FLOATS = _ON_NUMBERS | {
    "/": np.divide,
    "%": np.fmod,
    "min": np.minimum,
    "max": np.maximum,
    "fmin": np.fmin,
    "fmax": np.fmax,
    "fma": _fma,
    "copysign": math.copysign,
    "floor": np.floor,
    "ceil": np.ceil,
    "round": np.rint,
    "trunc": np.trunc,
    "sqrt": np.sqrt,
    "rsqrt": lambda a: 1 / np.sqrt(a),
}
LIBRARY = {
    **{name: getattr(np, name) for name in ("exp", "exp2", "expm1", "cbrt", "hypot", "fmod")},
    **{name: getattr(np, name) for name in ("log", "log2", "log10", "log1p")},
    **{name: getattr(np, name) for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh")},
    **{f"a{name}": getattr(np, f"arc{name}") for name in ("sin", "cos", "tan", "tan2")},
    **{f"a{name}": getattr(np, f"arc{name}") for name in ("sinh", "cosh", "tanh")},
    # float_power is C's pow; np.power takes a square root for an exponent of 0.5.
    "pow": np.float_power,
    "erf": math.erf,
    "erfc": math.erfc,
}
TESTS = {
    "==": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
    "isnan": math.isnan,
    "isinf": math.isinf,
    "isfinite": math.isfinite,
}


def apply(name, *operands):
    """An operator, by its spelling, or a built-in function of scalars."""
    if name == "select":
        return unify(*operands[1:])[0 if operands[0].value else 1]
    if name == "clamp":
        return apply("min", apply("max", *operands[:2]), operands[2])
    # A shift's count may be of any integer type.
    if name not in ("<<", ">>"):
        operands = unify(*operands)
    dtype = operands[0].type
    values = [operand.value for operand in operands]
    if name in TESTS:
        return Scalar("bool", TESTS[name](*values))
    if dtype == "bool":
        return Scalar("bool", ON_BOOLS[name](*values))
    if name in ON_WORDS:
        return make(dtype, ON_WORDS[name](dtype, *values))
    if name in ON_INTEGERS and not any(isinstance(value, float) for value in values):
        return make(dtype, ON_INTEGERS[name](*values))
    with np.errstate(all="ignore"):
        result = (ON_FLOATS.get(name) or LIBRARY[name])(*map(float, values))
    return make(dtype, result if isinstance(result, Fraction) else float(result))
