import numpy as np
import pytest
from harness import fails
from library import blank, numbers, rng, scattered, wide
from numpy.testing import assert_allclose, assert_array_equal

# A row goes to a thread, a subgroup or a group, or in parts to threads or to groups.
ROWS = [(3, 1), (37, 3), (5, 131), (3, 2053), (2, 4097), (3, 20011), (0, 7)]
COLUMNS = [(1, 17), (31, 17), (1031, 19), (70001, 3), (7, 0)]
CASES = [(shape, -1) for shape in ROWS] + [(shape, 0) for shape in COLUMNS]


def without(shape, axis):
    return tuple(np.delete(shape, axis))


def test_sum_of_a_whole_array(std):
    for n in (0, 1, 2, 127, 4096, 4097, 8193, 100003):
        x, y = numbers(n), blank(())
        std.sum(x=x, y=y)
        assert_allclose(y, wide(x).sum(), atol=1e-7 * np.abs(x).sum())


@pytest.mark.parametrize(("shape", "axis"), CASES)
def test_sum_along_an_axis(std, shape, axis):
    x, y = numbers(shape), blank(without(shape, axis))
    std.sum_along(x=x, y=y, AXIS=axis)
    assert_allclose(y, wide(x).sum(axis), atol=2e-7 * shape[axis])


def test_a_sum_of_nothing_is_zero_and_its_mean_is_nan(std):
    x, y = numbers((3, 0)), blank(3)
    std.sum_along(x=x, y=y)
    assert_array_equal(y, 0)
    assert np.isnan(std.mean(x=x)["y"])


def test_a_sum_repeats_exactly(std):
    x = numbers(100003) * np.float32(1e3)
    assert len({std.sum(x=x)["y"].tobytes() for _ in range(4)}) == 1


@pytest.mark.parametrize("dtype", [np.uint8, np.int32, np.bool_])
def test_integers_are_summed_in_64_bits(std, dtype):
    x = numbers(1009, np.int32).astype(dtype)
    y = std.sum(x=x)["y"]
    assert (y, y.itemsize) == (x.sum(), 8)


def test_half_floats_are_summed_in_f32(std):
    x = np.full((20011, 17), 1.5, np.float16)
    assert_array_equal(std.mean_along(x=x, AXIS=0)["y"], np.float16(1.5), strict=False)
    assert std.sum(x=x, U="f32")["y"] == 1.5 * x.size


def test_mean(std):
    x = numbers((5, 131), np.int16)
    with std.needing_f64():
        assert_allclose(std.mean(x=x)["y"], x.mean(), rtol=1e-14)
    assert_allclose(std.mean(x=x, U="f32")["y"], x.mean(), atol=1e-2)
    x = numbers((5, 131))
    assert_allclose(std.mean_along(x=x)["y"], wide(x).mean(-1), atol=1e-6)


def test_reductions_of_views(std):
    dtype = np.float64 if std.has_f64 else np.float32
    # Their sums are exact in either.
    x = scattered(np.round(1000 * numbers((5, 67, 29), dtype)))
    assert_allclose(std.sum(x=x)["y"], x.sum())
    y = scattered(blank((5, 29), dtype))
    std.sum_along(x=x, y=y, AXIS=1)
    assert_allclose(y, x.sum(1))
    assert std.argmax(x=x)["y"] == x.argmax()
    assert std.max(x=np.array(2.5, dtype))["y"] == 2.5


@pytest.mark.parametrize(("shape", "axis"), CASES)
def test_argmax_gives_the_first_of_equals_or_of_nans(std, shape, axis):
    x = rng.integers(-50, 50, shape).astype(np.float32)
    for value in (None, np.nan, -np.inf):
        if value is not None:
            x[rng.random(shape) < (2 / shape[axis] if np.isnan(value) else 1)] = value
        y = blank(without(shape, axis), np.int64)
        std.argmax_along(x=x, y=y, AXIS=axis)
        assert_array_equal(y, x.argmax(axis))


@pytest.mark.parametrize(
    ("name", "dtype"),
    [("min", np.float32), ("max", np.float16), ("max", np.int8), ("argmin", np.uint64)],
)
def test_extremes(std, name, dtype):
    for n in (1, 20011):
        x = numbers(n, dtype)
        assert getattr(std, name)(x=x)["y"] == getattr(np, name)(x)
    x = numbers((5, 131), dtype)
    if np.issubdtype(dtype, np.floating):
        x[2, 130] = np.nan
    assert_array_equal(getattr(std, f"{name}_along")(x=x)["y"], getattr(np, name)(x, -1))


@pytest.mark.parametrize("name", ["min", "max", "argmin", "argmax"])
def test_extremes_of_bools(std, name):
    x = np.zeros((4, 131), bool)
    x[1] = x[2, 77] = x[3, :99] = True
    assert_array_equal(getattr(std, name)(x=x)["y"], getattr(np, name)(x), strict=True)
    assert_array_equal(getattr(std, f"{name}_along")(x=x)["y"], getattr(np, name)(x, -1))


def test_wrong_arguments(std):
    with fails("INVALID_ARGUMENT", "no elements"):
        std.max(x=numbers(0))
    with fails("INVALID_ARGUMENT", "AXIS"):
        std.sum_along(x=numbers((2, 3)), AXIS=2)
    with fails("INVALID_ARGUMENT", "y has shape [3]"):
        std.sum_along(x=numbers((2, 3)), y=blank(3))
    with fails("INVALID_ARGUMENT", "too narrow"):
        std.argmax(x=numbers(129), I="i8")


@pytest.mark.parametrize(("shape", "axis"), [*CASES, ((3, 0), -1), ((1, 70001), -1)])
def test_cumsum(std, shape, axis):
    x, y = numbers(shape), blank(shape)
    std.cumsum(x=x, y=y, AXIS=axis)
    assert_allclose(y, wide(x).cumsum(axis), atol=3e-6 * shape[axis] ** 0.5)


def test_cumsum_of_other_types_and_views(std):
    x, y = scattered(numbers((3, 9001, 2), np.int16)), scattered(blank((3, 9001, 2), np.int64))
    std.cumsum(x=x, y=y, AXIS=1)
    assert_array_equal(y, x.cumsum(1))
    assert_array_equal(std.cumsum(x=x[0, :, 1])["y"], x[0, :, 1].cumsum())
    ones = np.ones(5003, np.float16)
    assert_array_equal(std.cumsum(x=ones)["y"], wide(ones).cumsum().astype(np.float16))


def test_cumsum_repeats_exactly_and_keeps_infinity_from_earlier_sums(std):
    x = numbers((1, 70001))
    x[0, 30001] = np.inf
    first, second = (std.cumsum(x=x)["y"] for _ in range(2))
    assert first.tobytes() == second.tobytes()
    assert np.isfinite(first[0, :30001]).all() and (first[0, 30001:] == np.inf).all()
