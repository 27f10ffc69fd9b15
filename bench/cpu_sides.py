"""The sides of the CPU's benchmark. Each prepares a row on arrays of its own."""

import contextlib
import ctypes
import dataclasses
import importlib
import os
import subprocess
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, Protocol

import numpy as np
from cpu_rows import Array, Arrays, Row
from resident import ROOT

CXX_FLAGS = ["-O3", "-march=native", "-fopenmp"]
# Without the second flag, no loop that takes a root can be vectorised.
SIMD_FLAGS = ["-DSIMD=simd", "-fno-math-errno"]


@dataclasses.dataclass
class Job:
    # Does the work that many times, and returns when it is done.
    run: Callable[[int], object]
    result: Callable[[], Array]


class Side(Protocol):
    def describe(self) -> str: ...
    def prepare(self, row: Row, arrays: Arrays) -> contextlib.AbstractContextManager[Job]: ...


def repeated(work: Callable[[], object]) -> Callable[[int], None]:
    def run(count: int) -> None:
        for _ in range(count):
            work()

    return run


@dataclasses.dataclass
class Kiln:
    daemon: Any
    device: Any

    def describe(self) -> str:
        return f"{self.device.name} is {self.device.model}"

    @contextlib.contextmanager
    def prepare(self, row: Row, arrays: Arrays) -> Iterator[Job]:
        source = f"""{row.source}
        graph repeat(count: index, {row.parameters}) {{
          for pass in 0..count {{ {row.kernel}({", ".join([*row.scalars, *arrays])}); }}
        }}"""
        arguments = {**row.scalars, **{name: f"@{name}" for name in arrays}}
        with self.daemon.workspace(device=self.device.name) as workspace:
            for name, array in arrays.items():
                workspace.upload(name, array)
            yield Job(
                lambda count: workspace.run(source, "repeat", count=count, **arguments),
                lambda: workspace.download([*arrays][-1]),
            )


class Cxx:
    def __init__(self, *flags: str) -> None:
        self.compiler = os.environ.get("CXX", "c++")
        with tempfile.TemporaryDirectory() as folder:
            library = Path(folder) / "loops.so"
            command = [self.compiler, *CXX_FLAGS, *flags, "-shared", "-fPIC", "-o", str(library)]
            subprocess.run([*command, ROOT / "bench/cpu_loops.cc"], check=True)
            self.library = ctypes.CDLL(str(library))

    def describe(self) -> str:
        return subprocess.check_output([self.compiler, "--version"], text=True).splitlines()[0]

    @contextlib.contextmanager
    def prepare(self, row: Row, arrays: Arrays) -> Iterator[Job]:
        own = [array.copy() for array in arrays.values()]
        scalars = [ctypes.c_float(x) if isinstance(x, float) else x for x in row.scalars.values()]
        arguments = [*scalars, *(array.ctypes for array in own), *row.extents]
        loop = self.library[row.kernel.capitalize()]
        yield Job(repeated(lambda: loop(*arguments)), lambda: own[-1])


class Pocl:
    # How many work-items share out a sum.
    PARTS = 256

    def __init__(self) -> None:
        self.cl: Any = importlib.import_module("pyopencl")
        (self.platform,) = [p for p in self.cl.get_platforms() if "PoCL" in p.version]
        self.context = self.cl.Context(self.platform.get_devices(self.cl.device_type.CPU))
        self.queue = self.cl.CommandQueue(self.context)
        source = (ROOT / "bench/cpu_loops.cl").read_text()
        self.program = self.cl.Program(self.context, source).build(["-w"])

    def describe(self) -> str:
        return " ".join(self.platform.version.split()[2:4])

    def buffer(self, array: Array) -> Any:
        """On NumPy's memory, which has huge pages like that of the other sides."""
        return self.cl.Buffer(self.context, self.cl.mem_flags.USE_HOST_PTR, hostbuf=array.copy())

    @contextlib.contextmanager
    def prepare(self, row: Row, arrays: Arrays) -> Iterator[Job]:
        buffers = [self.buffer(array) for array in arrays.values()]
        scalars = [
            np.float32(x) if isinstance(x, float) else np.int32(x) for x in row.scalars.values()
        ]
        extents = [np.int32(extent) for extent in row.extents]
        kernel = self.cl.Kernel(self.program, row.kernel)
        parts = self.buffer(np.zeros(self.PARTS, np.float32))

        def launch() -> None:
            if row.name == "sum":
                kernel(self.queue, (self.PARTS,), (1,), buffers[0], parts, *extents)
                kernel(self.queue, (1,), (1,), parts, buffers[1], np.int32(self.PARTS))
            else:
                kernel(self.queue, row.extents[::-1], None, *scalars, *buffers, *extents)

        def run(count: int) -> None:
            repeated(launch)(count)
            self.queue.finish()

        def result() -> Array:
            array = np.empty_like([*arrays.values()][-1])
            self.cl.enqueue_copy(self.queue, array, buffers[-1])
            return array

        yield Job(run, result)


class Taichi:
    def __init__(self) -> None:
        os.environ["ENABLE_TAICHI_HEADER_PRINT"] = "0"
        self.loops = importlib.import_module("cpu_taichi")

    def describe(self) -> str:
        return f"Taichi {'.'.join(map(str, self.loops.ti.__version__))}"

    @contextlib.contextmanager
    def prepare(self, row: Row, arrays: Arrays) -> Iterator[Job]:
        own = [array.copy() for array in arrays.values()]
        loop = getattr(self.loops, row.kernel)
        yield Job(repeated(lambda: loop(*row.scalars.values(), *own)), lambda: own[-1])


class NumPy:
    def describe(self) -> str:
        return f"NumPy {np.__version__}"

    @contextlib.contextmanager
    def prepare(self, row: Row, arrays: Arrays) -> Iterator[Job]:
        *inputs, result = arrays.values()
        function = row.numpy
        assert function is not None
        # So that OpenBLAS is timed alone, it writes to memory that is there already.
        options = {"out": result.copy()} if function is np.matmul else {}

        def work() -> None:
            nonlocal result
            result = function(*inputs, **options)

        yield Job(repeated(work), lambda: result)
