"""Transposes, casts, gathers, scatters and histograms."""

import numpy as np
import pytest
from harness import fails
from library import blank, numbers, rng, scattered, wide
from numpy.testing import assert_allclose, assert_array_equal


@pytest.mark.parametrize("shape", [(0, 9), (1, 1), (3, 131), (131, 3), (65, 131), (128, 64)])
def test_transpose(std, shape):
    x, y = numbers(shape), blank(shape[::-1])
    std.transpose(x=x, y=y)
    assert_array_equal(y, x.T)


@pytest.mark.parametrize("dtype", [np.bool_, np.uint8, np.float16, np.float64])
def test_transpose_of_batches(std, dtype):
    x = rng.integers(0, 3 if dtype == np.bool_ else 250, (2, 3, 68, 132)).astype(dtype)
    assert_array_equal(std.transpose(x=x)["y"], x.swapaxes(-1, -2))


def test_transpose_of_views(std):
    for x in (scattered(numbers((2, 67, 65))), numbers((65, 67, 2)).T):
        y = scattered(blank((2, 65, 67)))
        std.transpose(x=x, y=y)
        assert_array_equal(y, x.swapaxes(-1, -2))


@pytest.mark.parametrize("dtype", [np.float16, np.float64, np.int16, np.bool_])
def test_cast(std, dtype):
    for x in (numbers(0), 100 * numbers(1031), scattered(numbers((3, 7)).round())):
        y = blank(x.shape, dtype)
        std.cast(x=x, y=y)
        assert_array_equal(y, x.astype(dtype))


@pytest.mark.parametrize("axis", [0, 1, -1])
def test_gather_and_scatter_add(std, axis):
    table = scattered(numbers((5, 7, 11)))
    for m in (0, 131):
        indices = rng.integers(0, table.shape[axis], m).astype(np.int32)
        rows = std.gather(x=table, indices=indices, AXIS=axis)["y"].copy()
        assert_array_equal(rows, np.take(table, indices, axis))
        expected = wide(table)
        np.add.at(np.moveaxis(expected, axis, 0), indices, np.moveaxis(rows, axis, 0))
        std.scatter_add(x=rows, indices=indices, y=table, AXIS=axis)
        assert_allclose(table, expected, rtol=1e-5)


def test_gather_and_scatter_add_along_an_axis(std):
    table, indices = numbers((5, 7, 3), np.int32), scattered(rng.integers(0, 7, (5, 13, 3)))
    picked = std.gather_along(x=table, indices=indices, AXIS=1)["y"].copy()
    assert_array_equal(picked, np.take_along_axis(table, indices, 1))
    expected = table.copy()
    i, _, j = np.indices(indices.shape)
    np.add.at(expected, (i, indices, j), picked)
    std.scatter_add_along(x=picked, indices=indices, y=table, AXIS=1)
    assert_array_equal(table, expected)


def test_half_floats_are_scattered_in_f32(std):
    y = np.ones(3001, np.float16)
    std.scatter_add(x=np.ones(4095, np.float16), indices=np.full(4095, 2), y=y)
    assert y[:4].tolist() == [1, 1, 4096, 1]


@pytest.mark.parametrize("index", [-1, 3])
def test_an_index_outside_the_axis_fails(std, index):
    with fails("OUT_OF_RANGE", f"index {index}"):
        std.gather(x=numbers(3), indices=np.array([0, index]))
    with fails("OUT_OF_RANGE", f"index {index}"):
        std.scatter_add(x=numbers(2), indices=np.array([0, index]), y=numbers(3))


@pytest.mark.parametrize(("n", "bins"), [(0, 3), (1, 1), (20011, 37), (20011, 2053)])
def test_histogram(std, n, bins):
    x, counts = numbers(n), blank(bins, np.int64)
    x[1:6] = [np.nan, np.inf, -1.5, 2, -np.inf][: max(n - 1, 0)]
    std.histogram(x=x, bins=bins, low=-1.5, high=2.0, counts=counts)
    misplaced = np.cumsum(counts - np.histogram(wide(x), bins, (-1.5, 2))[0])
    # With edges in f32, an element within a few roundings of one may fall on its other side.
    near = np.abs(wide(x) - np.linspace(-1.5, 2, bins + 1)[1:, None]) < (0 if std.has_f64 else 5e-7)
    assert misplaced[-1] == 0 and (np.abs(misplaced) <= near.sum(1)).all()


def test_histogram_of_integers_on_the_edges(std):
    x = scattered(numbers((67, 131), np.uint8))
    for bins, high in ((256, 256), (49, 49), (90, 9), (7, 252)):
        counts = std.histogram(x=x, bins=bins, low=0, high=high)["counts"]
        assert_array_equal(counts, np.histogram(x, bins, (0, high))[0])


def test_histogram_refuses_an_empty_range(std):
    with fails("INVALID_ARGUMENT", "low must be below high"):
        std.histogram(x=numbers(3), bins=2, low=1.0, high=1.0)
    with fails("INVALID_ARGUMENT", "at least one bin"):
        std.histogram(x=numbers(3), bins=0, low=0.0, high=1.0)
