"""Vectors, matrices, tiles and structs.

A scalar type is its name. Any other type is a `Type`, which holds the zero of that type.
"""

import dataclasses
import functools
from fractions import Fraction

from . import scalars
from .scalars import Scalar, make


@dataclasses.dataclass(frozen=True)
class Compound:
    """A value, or a place if its leaves are places. A matrix or tile holds its rows."""

    kind: str
    items: tuple
    # A struct's fields.
    names: tuple = ()

    def map(self, change):
        items = (i.map(change) if isinstance(i, Compound) else change(i) for i in self.items)
        return Compound(self.kind, tuple(items), self.names)

    def leaves(self):
        return [leaf for item in self.items for leaf in leaves(item)]

    def refill(self, new_leaves):
        rest = iter(new_leaves)
        return self.map(lambda _: next(rest))

    @property
    def type(self):
        return Type(self.map(lambda leaf: make(scalars.typed(leaf.load()).type, 0)))

    def load(self):
        return self.map(lambda leaf: leaf.load())

    def store(self, value):
        for place, leaf in zip(self.leaves(), typed(value, self.type).leaves(), strict=True):
            place.store(leaf)

    def member(self, name):
        if self.kind == "struct":
            return self.items[self.names.index(name)]
        picked = [self.items["xyzw".index(letter)] for letter in name]
        return picked[0] if len(picked) == 1 else vector(picked)


@dataclasses.dataclass(frozen=True)
class Type:
    zero: Compound


def vector(items):
    return Compound("vec", tuple(items))


def matrix(rows, kind="mat"):
    return Compound(kind, tuple(map(vector, rows)))


def leaves(value):
    return value.leaves() if isinstance(value, Compound) else [value]


def zero(of):
    return of.zero if isinstance(of, Type) else make(of, 0)


def built_in_type(name, dtype, *sizes):
    row = [make(dtype, 0)] * sizes[-1].value
    if name == "vec":
        return Type(vector(row))
    return Type(matrix([row] * sizes[0].value, "mat" if name == "mat" else "tile"))


def trailing(of):
    """The axes that an array of this type has after its own."""
    value = zero(of)
    if not isinstance(value, Compound):
        return ()
    size, rows = len(value.leaves()), len(value.items)
    return (rows, size // rows) if value.kind == "mat" else (size,)


def typed(value, to=None):
    """Gives literals the type that their place needs; one literal fills a vector or matrix."""
    if to is None and isinstance(value, Compound):
        return value.map(scalars.typed)
    if not isinstance(to, Type):
        return scalars.typed(value, to)
    zeros = to.zero.leaves()
    given = value.leaves() if isinstance(value, Compound) else [value] * len(zeros)
    return to.zero.refill(scalars.typed(a, b.type) for a, b in zip(given, zeros, strict=True))


def construct(of, arguments, named):
    """What a call of the type gives."""
    first = zero(of)
    if not arguments and not named:
        return first
    if isinstance(of, Type) and first.kind == "struct":
        fields = dict(zip(first.names, arguments, strict=False)) | named
        return typed(Compound("struct", tuple(fields[name] for name in first.names)), of)
    if len(arguments) > 1:
        return typed(vector(arguments), of)
    dtype, (value,) = leaves(first)[0].type, arguments
    if isinstance(value, Compound):
        return value.map(lambda leaf: make(dtype, leaf.value))
    return typed(make(dtype, value.value), of)


def join(*arguments):
    """`vec(...)`. One of only literals is still a literal."""
    parts = scalars.unify(*vector(arguments).leaves())
    real = any(isinstance(part.value, float) for part in parts)
    return vector(Scalar(p.type, float(p.value)) if real else p for p in parts)


def apply(name, *operands):
    """An operator or a function of scalars, part by part. A scalar goes with any shape."""
    shapes = [operand for operand in operands if isinstance(operand, Compound)]
    if not shapes:
        return scalars.apply(name, *operands)
    if name == "*" and len(shapes) == 2 and "mat" in (shapes[0].kind, shapes[1].kind):
        return _product(*shapes)
    count = len(shapes[-1].leaves())
    columns = [o.leaves() if isinstance(o, Compound) else [o] * count for o in operands]
    return shapes[-1].refill(scalars.apply(name, *parts) for parts in zip(*columns, strict=True))


def _sum(terms):
    return functools.reduce(functools.partial(apply, "+"), terms)


def dot(a, b):
    return _sum(apply("*", a, b).items)


def transpose(m):
    return matrix(zip(*(row.items for row in m.items), strict=True), m.kind)


def _product(a, b):
    if b.kind == "vec":
        return vector(dot(row, b) for row in a.items)
    if a.kind == "vec":
        return _product(transpose(b), a)
    return Compound("mat", tuple(_product(row, b) for row in a.items))


def _exact(m):
    return [[Fraction(leaf.value) for leaf in row.items] for row in m.items]


def _rounded(like, rows):
    dtype = like.leaves()[0].type
    return like.refill(
        make(dtype, x if dtype in scalars.FORMATS else int(x)) for r in rows for x in r
    )


def _cofactor(rows, r, c):
    minor = [row[:c] + row[c + 1 :] for row in rows[:r] + rows[r + 1 :]]
    return (-1) ** (r + c) * _determinant(minor)


def _determinant(rows):
    return sum(x * _cofactor(rows, 0, c) for c, x in enumerate(rows[0])) if rows else Fraction(1)


def _inverse(m):
    rows, span = _exact(m), range(len(m.items))
    whole = _determinant(rows)
    return _rounded(m, [[_cofactor(rows, c, r) / whole for c in span] for r in span])


def _mul_add(a, b, c):
    rows, columns = ([[leaf.value for leaf in v.items] for v in m.items] for m in (a, transpose(b)))
    sums = [[sum(x * y for x, y in zip(r, k, strict=True)) for k in columns] for r in rows]
    return apply("+", _rounded(c, sums), c)


def _part(m, n, tile, i, j):
    rows = tile.items[i.value * m.value :][: m.value]
    return matrix((row.items[j.value * n.value :][: n.value] for row in rows), "tile")


def _cross(a, b):
    def term(first, second):
        return apply("*", a.member(first), b.member(second))

    return apply("-", term("yzx", "zxy"), term("zxy", "yzx"))


def _length(v):
    return apply("sqrt", dot(v, v))


def _identity(dtype, size):
    span = range(size.value)
    return matrix([make(dtype, r == c) for c in span] for r in span)


# Each takes the call's generics, then its arguments.
FUNCTIONS = {
    "vec": join,
    "dot": dot,
    "cross": _cross,
    "length": _length,
    "distance": lambda a, b: _length(apply("-", a, b)),
    "normalize": lambda v: apply("/", v, _length(v)),
    "any": lambda flags: Scalar("bool", any(flag.value for flag in leaves(flags))),
    "all": lambda flags: Scalar("bool", all(flag.value for flag in leaves(flags))),
    "outer": lambda a, b: Compound("mat", tuple(apply("*", x, b) for x in a.items)),
    "trace": lambda m: _sum(row.items[i] for i, row in enumerate(m.items)),
    "determinant": lambda m: make(m.leaves()[0].type, _determinant(_exact(m))),
    "inverse": _inverse,
    "identity": _identity,
    "tile_mul_add": _mul_add,
    "tile_part": _part,
}
