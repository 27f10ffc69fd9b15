import numpy as np
import pytest
from harness import fails
from library import blank, numbers, scattered, wide
from numpy.testing import assert_allclose

# One length for each size of team, at any subgroup size.
ROWS = [(0, 5), (3, 0), (3, 1), (7, 13), (5, 127), (5, 509), (3, 1537), (2, 4096), (2, 4097)]
ROWS += [(2, 16385), (1, 50257), (1, 1 << 20), (1, (1 << 20) + 1)]


def softmax(x, axis=-1):
    with np.errstate(invalid="ignore"):
        powers = np.exp(wide(x) - x.max(axis, keepdims=True, initial=-np.inf))
    return powers / powers.sum(axis, keepdims=True)


def layer_norm(x, weight, bias, epsilon=1e-5):
    n = max(x.shape[-1], 1)
    centered = wide(x) - wide(x).sum(-1, keepdims=True) / n
    return centered / np.sqrt((centered**2).sum(-1, keepdims=True) / n + epsilon) * weight + bias


@pytest.mark.parametrize("shape", ROWS)
def test_softmax(std, shape):
    x, y = 4 * numbers(shape) + 200, blank(shape)
    std.softmax(x=x, y=y)
    assert_allclose(y, softmax(x), rtol=1e-5)


@pytest.mark.parametrize("shape", [(2, 31, 17), (2, 1031, 17), (2, 127, 3)])
def test_softmax_along_an_outer_axis_of_a_view(std, shape):
    x, y = scattered(numbers(shape)), scattered(blank(shape))
    std.softmax(x=x, y=y, AXIS=1)
    assert_allclose(y, softmax(x, 1), rtol=1e-5)


def test_softmax_is_accurate_down_to_the_least_normal_float(std):
    x = np.zeros((20011, 2), np.float32)
    x[:, 1] = np.linspace(-87, 0, len(x))
    assert (np.abs(std.softmax(x=x)["y"] / softmax(x) - 1) < 5e-7 - 1e-7 * x).all()


@pytest.mark.parametrize("n", [3, 127, 16385])
def test_softmax_of_masked_and_special_rows(std, n):
    x = numbers((5, n))
    x[0, 1:] = x[1] = x[4, :-1] = -np.inf
    x[2, -1], x[3, 1] = np.nan, np.inf
    assert_allclose(std.softmax(x=x)["y"], softmax(x), rtol=1e-6)


@pytest.mark.parametrize("shape", ROWS)
def test_layer_norm_far_from_zero(std, shape):
    x, y = numbers(shape) + 100, blank(shape)
    weight, bias = numbers(shape[1]), numbers(shape[1])
    std.layer_norm(x=x, weight=weight, bias=bias, y=y)
    assert_allclose(y, layer_norm(x, weight, bias), atol=1e-4)


@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float16, 4e-3), (np.float64, 1e-12)])
def test_other_floats(std, dtype, tolerance):
    x, weight, bias = numbers((3, 2, 127), dtype), numbers(127, dtype), numbers(127, dtype)
    assert_allclose(std.softmax(x=x)["y"], softmax(x), rtol=tolerance, atol=tolerance * 1e-4)
    y = std.layer_norm(x=x, weight=weight, bias=bias, epsilon=0.5)["y"]
    assert_allclose(y, layer_norm(x, weight, bias, 0.5), atol=tolerance)


def test_bf16_through_a_graph(std):
    source = """graph g(x: [r, n]f32, y: out [r, n]f32, total: out []f32) {
      var narrow: [r, n]bf16;
      var result: [r, n]bf16;
      std.cast(x, narrow);
      std.softmax(narrow, result);
      std.cast(result, y);
      std.sum(narrow, total);
    }"""
    x = np.round(numbers((5, 509)) * 8) / 8 + 3
    result = std.run(source, "g", x=x)
    assert_allclose(result["y"], softmax(x), rtol=2**-8)
    assert result["total"] == wide(x).sum()


def test_layer_norm_of_views(std):
    weight, bias = scattered(numbers(127)), numbers(128)[1:]
    for x in (scattered(numbers((3, 2, 127))), numbers((127, 6, 3)).T):
        y = scattered(blank(x.shape))
        std.layer_norm(x=x, weight=weight, bias=bias, y=y)
        assert_allclose(y, layer_norm(x, weight, bias), atol=1e-5)


def test_wrong_arguments(std):
    x = numbers((2, 3))
    with fails("INVALID_ARGUMENT", "weight has shape [2]"):
        std.layer_norm(x=x, weight=numbers(2), bias=numbers(3))
    with fails("INVALID_ARGUMENT", "epsilon must not be negative"):
        std.layer_norm(x=x, weight=numbers(3), bias=numbers(3), epsilon=-1.0)
    with fails("INVALID_ARGUMENT", "must be a float"):
        std.softmax(x=numbers(3, np.int32))
