"""Calls the standard library as one would call NumPy with `out=`."""

import each_device
import numpy as np
from harness import array_pb2

rng = np.random.default_rng(4)


class Library:
    """`std.sum(x=x, y=y)` runs that entry, and updates the NumPy arrays that it writes.

    An array may be any view. Names in capitals are generics. Gives what the daemon allocated.
    """

    def __init__(self, workspace):
        self.workspace = workspace
        self.has_f64 = "f64" in workspace.daemon.default_device().features

    def needing_f64(self):
        return each_device.refused_unless(self.workspace.daemon, "f64")

    def __getattr__(self, name):
        return lambda **arguments: self.run("", f"std.{name}", **arguments)

    def run(self, source, entry, **arguments):
        generics = {name: arguments.pop(name) for name in list(arguments) if name.isupper()}
        bases = {}
        for name, array in arguments.items():
            if not isinstance(array, np.ndarray):
                continue
            base = array if array.base is None else array.base
            bases[name] = base.ravel("K")
            self.workspace.upload(name, bases[name])
            start = array.ctypes.data - base.ctypes.data if array.size else 0
            view = {
                "offset": start // array.itemsize,
                "shape": array.shape,
                "strides": [stride // array.itemsize for stride in array.strides],
            }
            arguments[name] = array_pb2.ArrayRef(name=name, view=view)
        result = self.workspace.run(source, entry, generics=generics, **arguments)
        for name, base in bases.items():
            base[:] = self.workspace.download(name)
        return result


def numbers(shape, dtype=np.float32):
    """Normal floats, or integers from all of their type's range."""
    if np.issubdtype(dtype, np.floating):
        return np.array(rng.standard_normal(shape), dtype)
    limits = np.iinfo(dtype)
    return np.array(rng.integers(limits.min, limits.max, shape, dtype, endpoint=True))


def blank(shape, dtype=np.float32):
    """An output, in which an element that is left unassigned shows."""
    return np.full(shape, 77, dtype)


def scattered(array):
    """The same elements in a view with gaps and reversed axes, no two of which merge."""
    room = blank([2 * size + 1 for size in array.shape], array.dtype)
    view = room[(slice(None, 0, -2),) * array.ndim]
    view[...] = array
    return view


def wide(array):
    return array.astype(np.float64)
