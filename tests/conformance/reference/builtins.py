"""Built-in functions that need no other thread."""

import math

from . import compounds, scalars, views
from .arrays import Outside
from .compounds import Compound, apply
from .scalars import Scalar, typed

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


def _sizes(tile):
    return len(tile.items), len(tile.items[0].items)


def _block(array, corner, sizes):
    """The places of a wide access or of a tile, which cover the last axes from the corner on."""
    starts = [at.value for at in corner]
    runs = [range(a, a + n) for a, n in zip(starts[-len(sizes) :], sizes, strict=True)]
    subscripts = starts[: -len(sizes)] + runs
    if outside := array.outside(subscripts):
        raise Outside(*outside)
    return array.slice(subscripts).elements()


def call(name, generics, arguments):
    if name.startswith("atomic_"):
        place, *operands = arguments
        old = place.load()
        place.store(after_atomic(name.removeprefix("atomic_"), old, *operands))
        return old
    if name in compounds.FUNCTIONS:
        return compounds.FUNCTIONS[name](*generics, *arguments)
    match name, *generics, *arguments:
        case "bitcast", dtype, Compound() as value:
            return value.map(lambda leaf: scalars.bitcast(dtype, leaf))
        case "bitcast", dtype, value:
            return scalars.bitcast(dtype, value)
        case "lowest" | "highest", dtype:
            return Scalar(dtype, getattr(scalars, name)(dtype))
        case "len", Compound() as value:
            return Scalar("index", len(value.items))
        case "len", array:
            return Scalar("index", math.prod(array.shape))
        case "rank", array:
            return Scalar("index", len((array.unpacked or array).shape))
        case "shape", array, axis:
            return Scalar("index", (array.unpacked or array).shape[axis.value])
        case "transpose", Compound() as value:
            return compounds.transpose(value)
        case "transpose", array, *order:
            return array.transpose([axis.value for axis in order])
        case "reshape", array, *shape:
            return views.reshape(array, [extent.value for extent in shape])
        case "load", size, array, *corner:
            return compounds.vector(_block(array, corner, [size.value])).load()
        case "store", array, *corner, value:
            compounds.vector(_block(array, corner, [len(value.items)])).store(value)
        case "tile_load", tile, array, *corner:
            return tile.zero.refill(_block(array, corner, _sizes(tile.zero))).load()
        case "tile_store", array, *corner, tile:
            tile.refill(_block(array, corner, _sizes(tile))).store(tile)
        case "fill", array, value:
            for place in array.elements():
                place.store(value)
        case "copy", source, target:
            for origin, place in zip(source.elements(), target.elements(), strict=True):
                place.store(origin.load())
        case _:
            return apply(name, *arguments)
    return None
