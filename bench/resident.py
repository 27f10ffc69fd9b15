"""Arrays on a daemon's device, made there and read back in samples."""

import dataclasses
import math
import os
import sys
from pathlib import Path
from typing import Any

import numpy as np

ROOT = Path(__file__).resolve().parent.parent
KERNELS = (ROOT / "bench/kernels.kiln").read_text()

# The tests' client serves here too. It needs the toolchain's protoc, and no validation layers.
sys.path.append(str(ROOT / "tests/e2e"))
os.environ["PATH"] += f"{os.pathsep}{ROOT / '.toolchain/build/bin'}"
os.environ["KILN_TEST_VALIDATE"] = "0"
import gpt2_reference
import harness as harness  # noqa: PLC0414

BIN = harness.BIN
Daemon = harness.Daemon
pb = harness.pb
Gpt2 = gpt2_reference.Model
random_gpt2 = gpt2_reference.random_tensors
Floats = np.typing.NDArray[np.float64]


@dataclasses.dataclass(frozen=True)
class Shape:
    extents: tuple[int, ...]
    dtype: str = "f32"
    # Uniform in [-1, 1). Otherwise zeros.
    random: bool = True


@dataclasses.dataclass(frozen=True)
class Resident:
    workspace: Any
    name: str
    shape: tuple[int, ...]

    @staticmethod
    def make(workspace: Any, name: str, shape: Shape, seed: int) -> "Resident":
        dtype = f"DTYPE_{shape.dtype.upper()}"
        request = pb.CreateArrayRequest(name=name, dtype=dtype, shape=shape.extents)
        workspace.call("CreateArray", request)
        array = Resident(workspace, name, shape.extents)
        if shape.random:
            workspace.run(KERNELS, "randomize", seed=seed, x=array.view())
        return array

    def reshape(self, *shape: int) -> "Resident":
        return dataclasses.replace(self, shape=shape)

    def view(self, *slices: slice) -> Any:
        """An argument for a run."""
        offset, shape, strides = 0, [], []
        for axis, extent in enumerate(self.shape):
            taken = range(extent)[slices[axis]] if axis < len(slices) else range(extent)
            stride = math.prod(self.shape[axis + 1 :])
            offset += taken.start * stride
            shape.append(len(taken))
            strides.append(taken.step * stride)
        view = {"offset": offset, "shape": shape, "strides": strides}
        return harness.array_pb2.ArrayRef(name=self.name, view=view)

    def __getitem__(self, slices: slice | tuple[slice, ...]) -> Floats:
        view = self.view(*(slices if isinstance(slices, tuple) else [slices]))
        result = self.workspace.run("graph get<T>(x: [..s]T) { return part = x; }", x=view)
        return np.array(result["part"], np.float64)

    def sample(self, count: int, axis: int = 0) -> slice:
        """About that many positions, an odd distance apart, up to the very last."""
        step = self.shape[axis] // count | 1
        return slice((self.shape[axis] - 1) % step, None, step)
