"""Runs one program on a device and in the reference interpreter, and compares what they did."""

import contextlib
import copy
import functools
import math
import re
import subprocess

import grpc
import pytest
from harness import BIN, array_pb2, error_info, fails, ir_pb2, pb
from reference import scalars
from reference.arrays import Array
from reference.interpreter import Fault, Interpreter

CHUNK = 1 << 20
# The features that a device may lack, and what its refusal calls them.
OPTIONAL = {"f64": "f64", "atomic_i64": "an atomic operation on 64 bits"}


def list_devices(daemon):
    return daemon.stub.ListDevices(pb.ListDevicesRequest()).devices


@functools.lru_cache(maxsize=4)
def parse(source):
    module = subprocess.check_output([BIN / "parse_tool"], input=source.encode())
    return ir_pb2.Module.FromString(module)


def slow_but(cases, *quick):
    """The cases for `parametrize`, of which the default run takes only some."""
    return [pytest.param(case, marks=() if case in quick else pytest.mark.slow) for case in cases]


def numbered(source):
    return "\n".join(f"{i:4} {line}" for i, line in enumerate(source.split("\n"), 1))


def equal(a, b):
    """As ==, but NaN equals NaN."""
    return a == b or (math.isnan(a) and math.isnan(b))


class Device:
    """Each method runs the entry `main`, and leaves the caller's arguments as they are.

    An argument is a Scalar or an Array. Every buffer is uploaded and downloaded whole, so that a
    stray write beside a view, or to an array that is only read, shows too.
    """

    def __init__(self, daemon, name):
        self.daemon = daemon
        (self.info,) = (info for info in list_devices(daemon) if info.name == name)
        self.subgroup_size = self.info.limits["subgroup_size"]
        # Each has M, N and K, the type of the factors and the type of the sum.
        found = (re.fullmatch(r"tile_(\d+)x(\d+)x(\d+)_(\w+)_(\w+)", f) for f in self.info.features)
        self.tiles = [(*map(int, m.groups()[:3]), *m.groups()[3:]) for m in found if m]
        self.lacks = set(OPTIONAL) - set(self.info.features)
        self.types = [dtype for dtype in scalars.TYPES if dtype not in self.lacks]

    def refusing_unless(self, feature):
        """If the device lacks the feature, requires the block to end in the refusal."""
        if feature not in self.lacks:
            return contextlib.nullcontext()
        refusal = f" uses {OPTIONAL[feature]}, which {self.info.name} "
        return fails("UNIMPLEMENTED", ": line ", refusal, " does not support")

    def workspace(self):
        return self.daemon.workspace(device=self.info.name)

    def interpret(self, source, arguments, steps=math.inf):
        """The arguments as the program should leave them, and the faults that it may report."""
        arguments = copy.deepcopy(arguments)
        interpreter = Interpreter(parse(source), self.subgroup_size, steps)
        return arguments, interpreter.run("main", arguments)

    def run(self, source, arguments):
        """The arguments as the program left them."""
        arguments = copy.deepcopy(arguments)
        arrays = {id(a.buffer): a for a in arguments.values() if isinstance(a, Array)}
        with self.workspace() as workspace:
            for key, array in arrays.items():
                data = scalars.to_bytes(array.type, array.buffer)
                upload(workspace, f"b{key}", array.type, [len(array.buffer)], data)
            operands = {name: to_operand(value) for name, value in arguments.items()}
            workspace.run(source, "main", **operands)
            for key, array in arrays.items():
                array.buffer[:] = scalars.from_bytes(array.type, download(workspace, f"b{key}"))
        return arguments

    def check(self, source, arguments, expected=None):
        """Requires the interpreter's results, or one of its faults. Gives the results."""
        wanted, faults = expected or self.interpret(source, arguments)
        try:
            found = self.run(source, arguments)
        except grpc.RpcError as error:
            if error.code().name == "UNIMPLEMENTED":
                raise
            assert to_fault(error) in faults, error.details()
            return None
        assert not faults, "the run should have failed"
        for name, array in found.items():
            if isinstance(array, Array):
                pairs = enumerate(zip(array.buffer, wanted[name].buffer, strict=True))
                wrong = [f"[{i}] is {a}, not {b}" for i, (a, b) in pairs if not equal(a, b)]
                assert not wrong, f"{len(wrong)} wrong in the buffer of {name}: {wrong[:8]}"
        return found


def upload(workspace, name, dtype, shape, data):
    messages = [pb.UploadRequest(name=name, dtype=f"DTYPE_{dtype.upper()}", shape=shape)]
    messages += [pb.UploadRequest(data=data[i : i + CHUNK]) for i in range(0, len(data), CHUNK)]
    workspace.call("Upload", iter(messages))


def download(workspace, name, **request):
    responses = workspace.call("Download", pb.DownloadRequest(name=name, raw=True, **request))
    return b"".join(response.array.data for response in responses)


def to_operand(argument):
    if not isinstance(argument, Array):
        return argument.value
    view = {"offset": argument.offset, "shape": argument.shape, "strides": argument.strides}
    return array_pb2.ArrayRef(name=f"b{id(argument.buffer)}", view=view)


def to_fault(error):
    if error.code().name not in ("OUT_OF_RANGE", "FAILED_PRECONDITION"):
        raise AssertionError(f"{error.code().name}: {error.details()}") from None
    facts = error_info(error).metadata
    if error.code().name == "FAILED_PRECONDITION":
        return Fault(int(facts["line"]))
    return Fault(int(facts["line"]), facts["array"], int(facts["index"]), int(facts["extent"]))
