"""The values at which arithmetic goes wrong, and how close a device's floats must come."""

import math
import re

from harness import ROOT
from reference import scalars
from reference.scalars import FORMATS, WIDTHS, highest, lowest, make

_LIBRARY_BOUNDS = {
    name: {"f32": float(single), "f64": float(double)}
    for name, single, double in re.findall(
        r"^\| `(\w+)` \| ([\d.]+) \| ([\d.]+) \|", (ROOT / "docs/math.md").read_text(), re.MULTILINE
    )
}
# Vulkan's bounds in ULP. A square root may be the reciprocal of `rsqrt`.
_NATIVE_BOUNDS = {"/": 2.5, "rsqrt": 2, "sqrt": 4.5}
# These give one of their operands, and zeros of either sign and subnormals may compare equal.
_CHOICES = ["min", "max", "fmin", "fmax", "clamp", "select"]


def largest(dtype):
    digits, top = FORMATS[dtype]
    return math.ldexp(2 - 2.0 ** (1 - digits), top)


def smallest_normal(dtype):
    return 2.0 ** (1 - FORMATS[dtype][1])


def _distinct(dtype, numbers):
    values = (make(dtype, number).value for number in numbers)
    return list({repr(value): value for value in values}.values())


def edge_values(dtype):
    if dtype == "bool":
        return [False, True]
    if dtype in WIDTHS:
        width, low, high = WIDTHS[dtype], lowest(dtype), highest(dtype)
        half = 1 << width // 2
        numbers = [0, 1, 2, 3, 7, width - 1, width, width + 1, -1, -2, -7, low, low + 1, high]
        numbers += [high // 2 + 1, half // 2, half - 1, half, -half // 2, 0x9E3779B97F4A7C15]
        return _distinct(dtype, numbers)
    epsilon = 2.0 ** (1 - FORMATS[dtype][0])
    tiny = smallest_normal(dtype)
    numbers = [0.0, 0.5, 1.0, 2.5, largest(dtype), math.inf]
    numbers += [-number for number in numbers]
    numbers += [math.nan, tiny, -tiny * epsilon, 0.5 - epsilon / 4, 1 + epsilon, 1.5, -3.0, 100.1]
    return _distinct(dtype, [*numbers, 1 / epsilon + 1, -0.5 / epsilon - 0.5])


def cast_values(dtype):
    """With the ends of every integer type, and values at or just past a tie in every float type."""
    numbers = edge_values(dtype)
    for power in (7, 8, 15, 16, 31, 32, 63, 64):
        gap = 2.0 ** (power - FORMATS[dtype][0]) if dtype in FORMATS else 1
        near = [2**power + step for step in (-1, -gap, 0, 2 * gap, 1)]
        numbers += near + [-number for number in near]
    for digits, _ in FORMATS.values():
        for power in (0, digits, 30, 62):
            for past in (0, 1, -1):
                for odd in (1, 3):
                    tie = 2**power + odd * 2 ** (power - digits)
                    numbers.append(tie + past * (2.0 ** (power - 50) if dtype in FORMATS else 1))
    return _distinct(dtype, [*numbers, 65519, 65520, -0.9, 1e-8, 1e-46, 3.4e38, 1e39])


def flush(dtype, value):
    subnormal = dtype in FORMATS and abs(value) < smallest_normal(dtype)
    return math.copysign(0.0, value) if subnormal else value


def bound(operation, dtype):
    """How many ULP a result may lie from the interpreter's, which is itself rounded."""
    if operation not in scalars.LIBRARY and operation not in _NATIVE_BOUNDS:
        return 0
    if operation == "fmod":
        return 0
    if scalars.size_of(dtype) == 2:
        return 1
    return 1 + (_NATIVE_BOUNDS.get(operation) or _LIBRARY_BOUNDS[operation][dtype])


def agrees(operation, dtype, found, wanted):
    if dtype not in FORMATS:
        return found == wanted
    if repr(found) == repr(wanted):
        return True
    if operation in _CHOICES and flush(dtype, found) == flush(dtype, wanted):
        return True
    if found == wanted:
        # The signs of two zeros differ.
        return False
    if found == 0 and flush(dtype, wanted) == 0:
        return True
    if not (math.isfinite(found) and math.isfinite(wanted)) or wanted == 0:
        return False
    exponent = math.frexp(max(abs(wanted), smallest_normal(dtype)))[1]
    return abs(found - wanted) <= bound(operation, dtype) * 2.0 ** (exponent - FORMATS[dtype][0])
