"""Views that strides cannot describe: packs, reshapes, arrays of vectors, and partitions."""

import math

from . import compounds
from .arrays import Outside, View


def unravel(position, shape):
    """The subscripts of the element at this position in row-major order."""
    return [position // math.prod(shape[i + 1 :]) % extent for i, extent in enumerate(shape)]


def ravel(subscripts, shape):
    return sum(at * math.prod(shape[i + 1 :]) for i, at in enumerate(subscripts))


def reshape(array, shape):
    assert math.prod(shape) == math.prod(array.shape)
    return array.view(shape, lambda at: array.element(unravel(ravel(at, shape), array.shape)))


def pack(array, counts):
    """Each subscript stands for so many axes."""
    rest = iter(array.shape)
    shape = [math.prod(next(rest) for _ in range(count)) for count in counts]
    return reshape(array, shape).but(unpacked=array)


def of_compounds(array, element):
    """An array of scalars, with its last axes taken as the parts of each element."""
    axes = compounds.trailing(element)
    if not axes or array.type == element:
        return array
    assert array.shape[-len(axes) :] == axes
    return View(
        element,
        array.shape[: -len(axes)],
        lambda at: element.zero.refill(array.slice(at).elements()),
        array.name,
        array.shared,
    )


def partition(array, order, thread, sizes, padding=None, offset=0):
    """`order` has a name and a direction for each digit. `sizes` has the locals and the threads."""
    flat = reshape(array, [math.prod(array.shape)])
    # The slowest coordinate takes what is left, even for a thread that has no place.
    coordinates = unravel(thread, [max(thread, 0) + 1, *sizes["t"][-2::-1]])[::-1]

    def locate(at):
        position, weight = offset, 1
        for (name, forwards), spare in zip(order, padding or [0] * len(order), strict=True):
            kind, number = name[0], int(name[1:])
            size, digit = sizes[kind][number], (at if kind == "i" else coordinates)[number]
            position += weight * (digit if forwards else size - 1 - digit)
            weight *= size + spare
        outside, count = flat.outside([position]), math.prod(sizes["t"])
        if not 0 <= thread < count:
            outside.append((f"the threads of the partition of {array.name}", thread, count))
        if outside:
            raise Outside(*outside)
        return flat.element([position])

    return array.view(sizes["i"], locate)
