import numpy as np
import pytest
from harness import fails
from library import blank, scattered, wide
from numpy.testing import assert_array_equal

N = 50021


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_distributions(std, dtype):
    """The bounds are five standard errors, and the seed is fixed."""
    y = blank(N, dtype)
    std.uniform(seed=1, y=y, low=2.0, high=6.0)
    assert y.min() >= 2 and y.max() < 6
    assert np.abs(np.histogram(wide(y), 8, (2, 6))[0] - N / 8).max() < 5 * (N / 8) ** 0.5
    std.normal(seed=1, y=y, mean=3.0, deviation=2.0)
    z = (wide(y) - 3) / 2
    for power, mean, variance in ((1, 0, 1), (2, 1, 2), (3, 0, 15), (4, 3, 96)):
        assert abs((z**power).mean() - mean) < 5 * (variance / N) ** 0.5


@pytest.mark.parametrize("name", ["uniform", "normal"])
def test_an_element_depends_on_the_seed_the_stream_and_its_position(std, name):
    source = f"""kernel k(n: index, y: out [n]f32) {{
      parallel i in 0..n {{ y[i] = random_{name}(9, i, 4); }} }}"""
    expected = std.run(source, "k", n=35)["y"]
    for y in (blank(0), blank(1), scattered(blank((5, 7)))):
        getattr(std, name)(seed=9, y=y, stream=4)
        assert_array_equal(y.ravel(), expected[: y.size])


def test_wrong_arguments(std):
    with fails("INVALID_ARGUMENT", "low must be below high"):
        std.uniform(seed=1, y=blank(1), low=1.0)
    with fails("INVALID_ARGUMENT", "must not be negative"):
        std.normal(seed=1, y=blank(1), deviation=-1.0)
