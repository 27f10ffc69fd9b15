"""Built-in functions that need no other thread."""

import math

from . import scalars
from .scalars import Scalar, apply, typed

ATOMICS = {"add": "+", "min": "min", "max": "max", "and": "&", "or": "|", "xor": "^"}


def after_atomic(name, old, *operands):
    """What `atomic_NAME` leaves in an element."""
    operands = [typed(operand, old.type) for operand in operands]
    if name == "exchange":
        return operands[0]
    if name == "compare_exchange":
        before, expected = (scalars.to_bytes(old.type, [s.value]) for s in (old, operands[0]))
        return operands[1] if before == expected else old
    return apply(ATOMICS[name], old, *operands)


def call(name, generics, arguments):
    if name.startswith("atomic_"):
        place, *operands = arguments
        old = place.load()
        place.store(after_atomic(name.removeprefix("atomic_"), old, *operands))
        return old
    match name, *generics, *arguments:
        case "bitcast", dtype, value:
            return scalars.bitcast(dtype, value)
        case "lowest" | "highest", dtype:
            return Scalar(dtype, getattr(scalars, name)(dtype))
        case "len", array:
            return Scalar("index", math.prod(array.shape))
        case "shape", array, axis:
            return Scalar("index", array.shape[axis.value])
        case "transpose", array:
            return array.transpose()
        case "fill", array, value:
            for place in array.elements():
                place.store(value)
        case "copy", source, target:
            for origin, place in zip(source.elements(), target.elements(), strict=True):
                place.store(origin.load())
        case _:
            return apply(name, *arguments)
    return None
