"""Arrays: strided views of Python lists, and views of those."""

import dataclasses
import itertools
import math
from collections.abc import Callable

from .compounds import Compound
from .scalars import Scalar, make, typed


class Outside(Exception):
    """Elements that do not exist: for each, the array's name, the index and the extent."""


class Indexable:
    """What follows from a type, a shape and a way to find an element."""

    def but(self, **changes):
        return dataclasses.replace(self, **changes)

    def view(self, shape, locate):
        return View(self.type, tuple(shape), locate, self.name, self.shared)

    def elements(self):
        return [self.element(at) for at in itertools.product(*map(range, self.shape))]

    def values(self):
        return [place.load().value for place in self.elements()]

    def outside(self, subscripts):
        """As `Outside` holds them. Of a range, only the ends count."""
        return [
            (self.name, index, extent)
            for s, extent in zip(subscripts, self.shape, strict=False)
            for index in ([*s[:1], *s[-1:]] if isinstance(s, range) else [s])
            if not 0 <= index < extent
        ]

    def slice(self, subscripts):
        """Each subscript is an index or a range, and lies inside its axis."""
        subscripts = [*subscripts, *map(range, self.shape[len(subscripts) :])]

        def locate(at):
            rest = iter(at)
            return self.element([s[next(rest)] if isinstance(s, range) else s for s in subscripts])

        return self.view([len(s) for s in subscripts if isinstance(s, range)], locate)

    def transpose(self, order=None):
        order = order or range(len(self.shape))[::-1]
        return self.view(
            [self.shape[axis] for axis in order],
            lambda at: self.element([at[order.index(axis)] for axis in range(len(order))]),
        )


@dataclasses.dataclass(frozen=True)
class View(Indexable):
    type: object
    shape: tuple
    element: Callable
    name: str = ""
    shared: bool = False
    # If it has packs: the same elements with all their axes.
    unpacked: Indexable | None = None


@dataclasses.dataclass(frozen=True)
class Array(Indexable):
    type: str
    buffer: list = dataclasses.field(repr=False)
    shape: tuple
    strides: tuple
    offset: int = 0
    # What faults call it.
    name: str = ""
    shared: bool = False
    unpacked = None

    @staticmethod
    def of(dtype, values, shape=None):
        """A row-major array of these numbers, each cast to the type."""
        buffer = [make(dtype, value).value for value in values]
        shape = (len(buffer),) if shape is None else tuple(shape)
        strides = tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))
        return Array(dtype, buffer, shape, strides)

    @staticmethod
    def zeros(dtype, *shape):
        return Array.of(dtype, [0] * math.prod(shape), shape)

    def element(self, subscripts):
        steps = zip(subscripts, self.strides, strict=True)
        return Place(self.type, self.buffer, self.offset + sum(i * stride for i, stride in steps))


@dataclasses.dataclass
class Place:
    """A variable, or an element of an array."""

    type: str
    buffer: list
    offset: int = 0

    @staticmethod
    def holding(value):
        if isinstance(value, Compound):
            return value.map(Place.holding)
        return Place(value.type, [value.value])

    def load(self):
        return Scalar(self.type, self.buffer[self.offset])

    def store(self, scalar):
        self.buffer[self.offset] = typed(scalar, self.type).value
