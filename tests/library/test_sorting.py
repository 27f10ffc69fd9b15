import numpy as np
import pytest
from harness import fails
from library import blank, numbers, rng, scattered
from numpy.testing import assert_array_equal

SPECIAL = [0.0, -0.0, np.nan, -np.nan, np.inf, -np.inf, 1e-40, -1e-40]


def keys(shape, dtype=np.float32):
    """With many ties, and the ends of the type's range."""
    if np.issubdtype(dtype, np.floating):
        repeated = np.array(SPECIAL, dtype)
    else:
        repeated = np.array([np.iinfo(dtype).min, np.iinfo(dtype).max, 0, 1], dtype)
    return np.where(rng.random(shape) < 0.3, rng.choice(repeated, shape), numbers(shape, dtype))


def order(x, descending=False, axis=-1):
    if descending:
        x = -x if np.issubdtype(x.dtype, np.floating) else ~x
    return np.argsort(x, axis, kind="stable")


@pytest.mark.parametrize(
    "shape",
    [(0, 5), (2, 0), (3, 1), (1031, 2), (67, 37), (2, 128), (2, 129)]
    + [(3, 2048), (1, 2049), (3, 4097), (1, 150001)],
)
def test_argsort_is_stable(std, shape):
    x, indices = keys(shape), blank(shape, np.int64)
    std.argsort(x=x, indices=indices)
    assert_array_equal(indices, order(x))


def test_a_direction_may_be_given_as_a_number(std):
    x, y, indices = np.array([1, 3, 2], np.float32), blank(3, np.float32), blank(3, np.int64)
    std.sort(x=x, y=y, DESCENDING=1)
    assert y.tolist() == [3, 2, 1]
    std.argsort(x=x, indices=indices, DESCENDING=1)
    assert indices.tolist() == [1, 2, 0]
    std.top_k(x=x, k=3, values=y, indices=indices, LARGEST=0)
    assert y.tolist() == [1, 2, 3]


def check_sort(std, dtype, descending):
    for n in (37, 4099):
        x, y = keys(n, dtype), blank(n, dtype)
        std.sort(x=x, y=y, DESCENDING=descending)
        assert y.tobytes() == x[order(x, descending)].tobytes()


@pytest.mark.parametrize(("dtype", "descending"), [("f8", False), ("i1", True)])
def test_sort_keeps_every_bit(std, dtype, descending):
    check_sort(std, np.dtype(dtype), descending)


@pytest.mark.slow
@pytest.mark.parametrize("descending", [False, True])
@pytest.mark.parametrize(
    "dtype", ["i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8", "f2", "f4", "f8"]
)
def test_sort_of_every_type(std, dtype, descending):
    check_sort(std, np.dtype(dtype), descending)


@pytest.mark.parametrize("n", [37, pytest.param(4099, marks=pytest.mark.slow)])
def test_bools(std, n):
    x = rng.random(n) < 0.4
    assert_array_equal(std.argsort(x=x)["indices"], order(x))
    assert_array_equal(std.sort(x=x, DESCENDING=True)["y"], np.sort(x)[::-1], strict=True)
    assert_array_equal(std.top_k(x=x, k=5)["indices"], np.flatnonzero(x)[:5])


def test_bf16_through_a_graph(std):
    source = """graph g(x: [n]f32, y: out [n]f32) {
      var narrow: [n]bf16;
      var sorted: [n]bf16;
      std.cast(x, narrow);
      std.sort(narrow, sorted);
      std.cast(sorted, y);
    }"""
    x = np.append(rng.integers(-99, 99, 61) / 4, [np.nan, -np.inf, np.inf]).astype(np.float32)
    assert_array_equal(std.run(source, "g", x=x)["y"], np.sort(x))


@pytest.mark.parametrize("n", [37, 2053])
def test_descending_argsort_along_an_outer_axis_of_a_view(std, n):
    x, indices = scattered(keys((2, n, 3), np.uint16)), scattered(blank((2, n, 3), np.int32))
    std.argsort(x=x, indices=indices, AXIS=1, DESCENDING=True)
    assert_array_equal(indices, order(x, True, 1))


@pytest.mark.parametrize(
    ("n", "k"),
    [(0, 0), (5, 0), (1, 1), (13, 13), (37, 5), (37, 37), (2053, 1), (20011, 50), (4099, 300)],
)
def test_top_k_is_the_start_of_a_stable_sort(std, n, k):
    for x in (keys((3, n)), numbers((3, n)), np.tile(np.arange(n, dtype=np.float32), (3, 1))):
        values, indices = blank((3, k)), blank((3, k), np.int64)
        std.top_k(x=x, k=k, values=values, indices=indices)
        assert_array_equal(indices, order(x, True)[:, :k])
        assert_array_equal(values, np.take_along_axis(x, indices, -1))


def test_smallest_k_along_an_outer_axis_of_a_view(std):
    x = scattered(keys((4099, 2), np.int64))
    result = std.top_k(x=x, k=7, AXIS=0, LARGEST=False)
    assert_array_equal(result["indices"], order(x, axis=0)[:7])
    assert_array_equal(result["values"], np.sort(x, 0)[:7])


def test_wrong_arguments(std):
    with fails("INVALID_ARGUMENT", "k must not exceed"):
        std.top_k(x=numbers((2, 3)), k=4)
    with fails("INVALID_ARGUMENT", "values cannot have a negative extent, but k is -1"):
        std.top_k(x=numbers((2, 3)), k=-1)
    with fails("INVALID_ARGUMENT", "too narrow"):
        std.argsort(x=numbers(257), I="u8")
