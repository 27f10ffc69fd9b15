"""Arrays: strided views of Python lists."""

import dataclasses
import itertools
import math

from .scalars import Scalar, make, typed


@dataclasses.dataclass(frozen=True)
class Array:
    type: str
    buffer: list = dataclasses.field(repr=False)
    shape: tuple
    strides: tuple
    offset: int = 0
    # What faults call it.
    name: str = ""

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

    def but(self, **changes):
        return dataclasses.replace(self, **changes)

    def element(self, subscripts):
        steps = zip(subscripts, self.strides, strict=True)
        return Place(self.type, self.buffer, self.offset + sum(i * stride for i, stride in steps))

    def elements(self):
        return [self.element(at) for at in itertools.product(*map(range, self.shape))]

    def values(self):
        return [place.load().value for place in self.elements()]

    def slice(self, subscripts):
        """Each subscript is an index or a range, and lies inside its axis."""
        subscripts = [*subscripts, *map(range, self.shape[len(subscripts) :])]
        offset, shape, strides = self.offset, [], []
        for subscript, stride in zip(subscripts, self.strides, strict=True):
            if isinstance(subscript, range):
                shape.append(len(subscript))
                strides.append(stride * subscript.step)
                subscript = subscript.start
            offset += subscript * stride
        return self.but(offset=offset, shape=tuple(shape), strides=tuple(strides))

    def transpose(self):
        return self.but(shape=self.shape[::-1], strides=self.strides[::-1])


@dataclasses.dataclass
class Place:
    """A variable, or an element of an array."""

    type: str
    buffer: list
    offset: int = 0

    @staticmethod
    def holding(scalar):
        return Place(scalar.type, [scalar.value])

    def load(self):
        return Scalar(self.type, self.buffer[self.offset])

    def store(self, scalar):
        self.buffer[self.offset] = typed(scalar, self.type).value
