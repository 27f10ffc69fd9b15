import numpy as np
import pytest
from harness import fails
from library import blank, numbers, scattered, wide
from numpy.lib.stride_tricks import sliding_window_view
from numpy.testing import assert_allclose


def conv2d(x, weight, stride=(1, 1), padding=(0, 0)):
    padded = np.pad(wide(x), [(0, 0), (0, 0), *((p, p) for p in padding)])
    windows = sliding_window_view(padded, weight.shape[2:], (2, 3))
    return np.einsum("nchwuv,fcuv->nfhw", windows[:, :, :: stride[0], :: stride[1]], wide(weight))


@pytest.mark.parametrize("filters", [0, 3, 67])
@pytest.mark.parametrize(
    ("image", "window", "stride", "padding"),
    [
        ((2, 3, 13, 11), (3, 3), (1, 1), (1, 1)),
        ((3, 5, 17, 7), (5, 2), (2, 3), (0, 2)),
        ((1, 1, 1, 1), (1, 1), (1, 1), (0, 0)),
        ((0, 2, 5, 5), (3, 3), (1, 1), (0, 0)),
        ((2, 0, 5, 5), (3, 3), (1, 1), (0, 0)),
    ],
)
def test_conv2d(std, filters, image, window, stride, padding):
    x, weight = numbers(image), numbers((filters, image[1], *window))
    expected = conv2d(x, weight, stride, padding)
    y = blank(expected.shape)
    steps = {"stride": stride[0], "stride_w": stride[1]}
    std.conv2d(x=x, weight=weight, y=y, padding=padding[0], padding_w=padding[1], **steps)
    assert_allclose(y, expected, atol=2e-5)


def test_more_filters_and_taps_than_a_group_holds(std):
    x, weight = numbers((2, 23, 9, 12)), numbers((101, 23, 3, 3))
    assert_allclose(std.conv2d(x=x, weight=weight)["y"], conv2d(x, weight), atol=1e-4)


@pytest.mark.parametrize("filters", [2, 9])
def test_half_floats_in_views(std, filters):
    x = numbers((2, 9, 7, 37), np.float16).transpose(0, 3, 1, 2)
    weight = scattered(numbers((filters, 37, 3, 3), np.float16))
    y = std.conv2d(x=x, weight=weight, stride=2, padding=1)["y"]
    assert_allclose(y, conv2d(x, weight, (2, 2), (1, 1)), rtol=1e-3, atol=1e-4)


def test_wrong_arguments(std):
    x, weight = numbers((1, 2, 4, 4)), numbers((1, 2, 3, 3))
    with fails("INVALID_ARGUMENT", "stride must be at least 1"):
        std.conv2d(x=x, weight=weight, stride=0)
    with fails("INVALID_ARGUMENT", "padding must not be negative"):
        std.conv2d(x=x, weight=weight, padding=-1)
    with fails("INVALID_ARGUMENT", "fit in the padded image"):
        std.conv2d(x=x, weight=numbers((1, 2, 5, 3)))
    with fails("INVALID_ARGUMENT", "c is 2 from x"):
        std.conv2d(x=x, weight=numbers((1, 3, 3, 3)))
