"""Holds the math functions on the daemon's device to the bounds in docs/math.md."""

import math
import os
import re

import numpy as np
import pytest
from harness import ROOT

pytestmark = pytest.mark.each_device

BOUNDS = {
    name: {np.float32: float(single), np.float64: float(double)}
    for name, single, double in re.findall(
        r"^\| `(\w+)` \| ([\d.]+) \| ([\d.]+) \|", (ROOT / "docs/math.md").read_text(), re.MULTILINE
    )
}
BINARY = {"pow", "hypot", "fmod", "atan2"}
SAMPLES = int(os.environ.get("KILN_MATH_SAMPLES", "20000"))


def reference(name, *arguments):
    """In long double. NumPy has no erf, so that is the C library's, in double."""
    if name in ("erf", "erfc"):
        return np.vectorize(getattr(math, name))(arguments[0].astype(float)).astype(np.longdouble)
    return getattr(np, name)(*(argument.astype(np.longdouble) for argument in arguments))


def reference_error(name, dtype):
    """How many ULP the reference itself may be off."""
    return {"erf": 1, "erfc": 3}.get(name, 0) if dtype is np.float64 else 0


def draw(random, dtype):
    info = np.finfo(dtype)
    u, v = random.uniform(-1, 1, (2, SAMPLES))
    choices = [
        u,
        4 * u,
        u * 2 ** (12 * v),
        np.copysign(2 ** (info.maxexp * v), u),
        1 + u * 2 ** (-info.nmant * abs(v)),
        u * info.maxexp,
        np.round(2 ** (22 * abs(u))) * np.pi / 2,
    ]
    return np.choose(random.integers(len(choices), size=SAMPLES), choices).astype(dtype)


def points(name, dtype):
    info = np.finfo(dtype)
    edges = [0, info.smallest_subnormal, info.tiny, 0.5, 1, 2, 3, 100, info.max, np.inf, np.nan]
    edges = np.array(edges, dtype)
    edges = np.concatenate([edges, np.nextafter(edges, 0), np.nextafter(edges, np.inf)])
    edges = np.concatenate([edges, -edges])
    random = np.random.default_rng(1)
    x, y = draw(random, dtype), draw(random, dtype)
    if name not in BINARY:
        return [np.concatenate([edges, x])]
    if name == "pow":
        # Results from all over the range.
        x[::2] = abs(x[::2])
        y[::2] = random.uniform(-1, 1, len(y[::2])) * info.maxexp / np.log2(x[::2])
    grids = np.meshgrid(edges, edges)
    return [np.concatenate([grid.ravel(), rest]) for grid, rest in zip(grids, (x, y), strict=True)]


def flush(x):
    return np.where(abs(x) < np.finfo(x.dtype).tiny, x * 0, x)


def ulp_error(got, exact):
    """Infinite where a special value is wrong. A subnormal result may be flushed."""
    info = np.finfo(got.dtype)
    top = np.ldexp(np.longdouble(1), info.maxexp)
    size, exact_size = (np.minimum(abs(x.astype(np.longdouble)), top) for x in (got, exact))
    size = np.where(size == 0, np.minimum(exact_size, info.tiny), size)
    exponent = np.maximum(np.frexp(exact_size)[1] - 1, info.minexp)
    error = np.ldexp(abs(size - exact_size), info.nmant - exponent)
    special = (exact == 0) | np.isinf(exact)
    error[(special & (got != exact)) | (np.signbit(got) != np.signbit(exact))] = np.inf
    error[np.isnan(got) | np.isnan(exact)] = np.inf
    error[np.isnan(got) & np.isnan(exact)] = 0
    return error


def evaluate(daemon, name, arguments):
    names = "xy"[: len(arguments)]
    parameters = "".join(f"{x}: [n]T, " for x in names)
    call = f"{name}({', '.join(f'{x}[i]' for x in names)})"
    source = f"kernel k<T>({parameters}r: out [n]T) {{ parallel i in 0..n {{ r[i] = {call}; }} }}"
    return daemon.run(source, **dict(zip(names, arguments, strict=True)))["r"]


@pytest.mark.parametrize(
    "dtype", [np.float32, pytest.param(np.float64, marks=pytest.mark.needs("f64"))]
)
@pytest.mark.parametrize("name", BOUNDS)
def test_stays_within_the_documented_bound(daemon, name, dtype):
    with np.errstate(all="ignore"):
        arguments = points(name, dtype)
        got = evaluate(daemon, name, arguments)
        error = np.minimum(
            ulp_error(got, reference(name, *arguments)),
            ulp_error(flush(got), reference(name, *map(flush, arguments))),
        )
    worst = error.argmax()
    report = f"{name}{tuple(x[worst] for x in arguments)} = {got[worst]}: {error[worst]:.2f} ULP"
    print(report)
    assert error[worst] <= BOUNDS[name][dtype] + reference_error(name, dtype), report


@pytest.mark.parametrize("name", ["exp", "log", "sin", "tanh"])
def test_every_f16_is_rounded_from_f32(daemon, name):
    x = np.arange(1 << 16, dtype=np.uint16).view(np.float16)
    with np.errstate(all="ignore"):
        x = flush(x)
        error = ulp_error(evaluate(daemon, name, [x]), reference(name, x))
    # A device may round to f16 towards zero.
    assert error.max() <= 1.01


def test_results_that_programs_count_on(daemon, widest):
    for dtype in {"f4", "f8" if widest == "f64" else "f4"}:
        x, y = np.array([[-2, 0, 10, 3, 2], [3, 0, 6, 2, -2]], dtype)
        assert evaluate(daemon, "pow", [x, y]).tolist() == [-8, 1, 1e6, 9, 0.25]
        for name in ("tanh", "erf"):
            assert evaluate(daemon, name, [np.array([100, -100], dtype)]).tolist() == [1, -1]
            assert evaluate(daemon, name, [np.linspace(0, 30, 10001, dtype=dtype)]).max() == 1
