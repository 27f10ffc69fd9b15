"""Starts a real kilnd and talks to it with grpcio and NumPy.

Importing this module builds the Python stubs from the protos. Typical use, with the `daemon`
fixture of conftest.py:

    result = daemon.run(source, "saxpy", a=2.0, x=x, y=y)
    result["y"], result.snapshots["u"], result.prints, result.done.launches

    with fails("OUT_OF_RANGE", "index 7"):
        daemon.run(...)

With tenants, each of which is given a token:

    with Daemon(folder, tenants={"a": {"weight": 3}, "b": {}}) as daemon:
        daemon.tenant("b").run(...)
"""

import contextlib
import copy
import dataclasses
import hashlib
import importlib
import json
import os
import re
import secrets
import signal
import subprocess
import time
import types
import urllib.request
import uuid
from pathlib import Path

import grpc
import numpy as np
from google.protobuf import (
    descriptor_pb2,
    descriptor_pool,
    json_format,
    message_factory,
    struct_pb2,
)
from google.protobuf.internal import builder

ROOT = Path(__file__).resolve().parents[2]
BIN = (ROOT / os.environ.get("KILN_BUILD", "build")).resolve() / "bin"
# Long enough for a loaded machine: it only keeps a broken daemon from hanging the suite.
PATIENCE = 120
# KILN_TEST_VALIDATE=0 is for machines that have no validation layers.
VALIDATE = [] if os.environ.get("KILN_TEST_VALIDATE") == "0" else ["--validate"]


def _descriptors():
    """A machine with no protoc is given them, as kiln.binpb in the build folder."""
    given = BIN.parent / "kiln.binpb"
    if given.exists():
        return given.read_bytes()
    command = ["protoc", f"--proto_path={ROOT / 'proto'}", "--descriptor_set_out=/dev/stdout"]
    return subprocess.check_output([*command, *(ROOT / "proto/kiln/v1").glob("*.proto")])


def _load_protos():
    """What protoc's Python modules would hold. Those run on only some versions of protobuf."""
    modules = {}
    for file in descriptor_pb2.FileDescriptorSet.FromString(_descriptors()).file:
        for dependency in file.dependency:
            if dependency.startswith("google/"):
                importlib.import_module(f"google.protobuf.{Path(dependency).stem}_pb2")
        module = modules[Path(file.name).stem] = types.ModuleType(Path(file.name).stem)
        module.DESCRIPTOR = descriptor_pool.Default().AddSerializedFile(file.SerializeToString())
        builder.BuildTopDescriptorsAndMessages(module.DESCRIPTOR, module.__name__, vars(module))
    return modules


_PROTOS = _load_protos()
array_pb2, pb, error_pb2, ir_pb2 = (_PROTOS[name] for name in ["array", "compute", "error", "ir"])
admin_pb2 = _PROTOS["admin"]
SERVICES = [each for file in _PROTOS.values() for each in file.DESCRIPTOR.services_by_name.values()]


class Stub:
    """The calls of a service. Each adds `headers` to its metadata."""

    def __init__(self, channel, service, headers=()):
        for method in service.methods:
            sides = [method.client_streaming, method.server_streaming]
            connect = getattr(channel, "_".join("stream" if side else "unary" for side in sides))
            request = message_factory.GetMessageClass(method.input_type)
            response = message_factory.GetMessageClass(method.output_type)
            path = f"/{service.full_name}/{method.name}"
            call = connect(path, request.SerializeToString, response.FromString)
            setattr(self, method.name, _with_headers(call, headers) if headers else call)


def _with_headers(call, headers):
    def marked(start):
        return lambda *given, metadata=(), **options: start(
            *given, metadata=[*headers, *metadata], **options
        )

    result = marked(call)
    if hasattr(call, "future"):
        result.future = marked(call.future)
    return result


class ComputeServiceStub(Stub):
    def __init__(self, channel, headers=()):
        super().__init__(channel, pb.DESCRIPTOR.services_by_name["ComputeService"], headers)


_DTYPES = {
    np.dtype(code): array_pb2.Dtype.Value(f"DTYPE_{name}")
    for name, code in {
        "BOOL": "?",
        **{f"I{8 * size}": f"i{size}" for size in (1, 2, 4, 8)},
        **{f"U{8 * size}": f"u{size}" for size in (1, 2, 4, 8)},
        **{f"F{8 * size}": f"f{size}" for size in (2, 4, 8)},
    }.items()
}
_NUMPY = {wire: dtype for dtype, wire in _DTYPES.items()} | {array_pb2.DTYPE_INDEX: np.dtype("i8")}


def to_value(value):
    return json_format.ParseDict(value, struct_pb2.Value())


def to_operand(value):
    """An Operand from a NumPy array, a number, an ArrayRef or an Array."""
    if isinstance(value, array_pb2.ArrayRef):
        return pb.Operand(ref=value)
    if isinstance(value, array_pb2.Array):
        return pb.Operand(array=value)
    if isinstance(value, np.ndarray):
        array = {"dtype": _DTYPES[value.dtype], "shape": value.shape, "data": value.tobytes()}
        return pb.Operand(array=array)
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, bool):
        return pb.Operand(scalar={"boolean": value})
    if isinstance(value, int):
        return pb.Operand(scalar={"integer" if value < 2**63 else "unsigned_integer": value})
    return pb.Operand(scalar={"real": value})


def run_request(module, entry="", /, *, generics=None, file_name="test.kiln", **arguments):
    """`module` is source or wire IR. Lists and strings go as `values`, the rest as `args`."""
    request = pb.RunRequest(entry=entry, file_name=file_name, raw=True)
    if isinstance(module, str):
        request.source = module
    else:
        request.ir.CopyFrom(module)
    for name, value in arguments.items():
        if isinstance(value, list | str):
            request.values[name].CopyFrom(to_value(value))
        else:
            request.args[name].CopyFrom(to_operand(value))
    for name, value in (generics or {}).items():
        request.generics[name].CopyFrom(to_value(value))
    return request


def join_chunks(chunks):
    """The array that these raw chunks make up."""
    dtype = _NUMPY[chunks[0].dtype]
    offset = 0
    for chunk in chunks:
        assert (chunk.offset, chunk.last) == (offset, chunk is chunks[-1])
        offset += len(chunk.data) // dtype.itemsize
    data = b"".join(chunk.data for chunk in chunks)
    return np.frombuffer(data, dtype).reshape(tuple(chunks[0].shape))


@dataclasses.dataclass
class Result:
    """The events of a run. `result[name]` is an array that came back."""

    arrays: dict = dataclasses.field(default_factory=dict)
    snapshots: dict = dataclasses.field(default_factory=dict)
    prints: list = dataclasses.field(default_factory=list)
    done: object = None

    def __getitem__(self, name):
        return self.arrays[name]

    def read(self, events):
        chunks = []
        for event in events:
            assert self.done is None
            kind = event.WhichOneof("event")
            if kind == "done":
                self.done = event.done
            elif kind == "print":
                self.prints.append(event.print)
            else:
                chunk = event.array if kind == "array" else event.snapshot.array
                chunks.append(chunk)
                if not chunk.last:
                    continue
                array, chunks = join_chunks(chunks), []
                if kind == "array":
                    self.arrays[chunk.name] = array
                else:
                    earlier = self.snapshots.setdefault(chunk.name, [])
                    assert event.snapshot.sequence == len(earlier)
                    earlier.append(array)
        assert self.done is not None
        return self


def error_info(error):
    """The one ErrorInfo of a failed call."""
    status = error_pb2.ErrorStatus.FromString(
        dict(error.trailing_metadata())["grpc-status-details-bin"]
    )
    assert (status.code, status.message) == (error.code().value[0], error.details())
    (detail,) = status.details
    assert detail.type_url == "type.googleapis.com/google.rpc.ErrorInfo"
    return error_pb2.ErrorInfo.FromString(detail.value)


@contextlib.contextmanager
def fails(code, *fragments, reason=None):
    """Requires a call in the block to fail with this code, and each fragment in its message."""
    try:
        yield
    except grpc.RpcError as error:
        assert error.code().name == code, error.details()
        for fragment in fragments:
            assert fragment in error.details(), error.details()
        if reason is not None:
            assert error_info(error).reason == reason
    else:
        raise AssertionError(f"expected {code}, but the call succeeded")


def wait_until(condition):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline, "the condition never came to hold"
        time.sleep(0.02)


def hash_of(token):
    return "sha256:" + hashlib.sha256(token.encode()).hexdigest()


def to_toml(table, name=""):
    tables = {key: value for key, value in table.items() if isinstance(value, dict)}
    lines = [f"{key} = {json.dumps(table[key])}\n" for key in table if key not in tables]
    for key, value in tables.items():
        lines += [f'[{name}"{key}"]\n', to_toml(value, f'{name}"{key}".')]
    return "".join(lines)


class Daemon:
    """A kilnd under the validation layers. Leaving its `with` block requires a clean exit.

    `config` is its config file, and `tenants` the tables in it. It calls as the first of them.
    """

    def __init__(
        self,
        folder,
        *flags,
        listen="127.0.0.1:0",
        stdin=None,
        config=None,
        tenants=None,
        program="kilnd",
        variables=None,
    ):
        self.tokens = {}
        if config or tenants:
            self.config_file = Path(folder) / f"kilnd-{uuid.uuid4().hex}.toml"
            self._config, self._tenants = config or {}, tenants or {}
            self._write_config()
            flags = ["--config", self.config_file, *flags]
        self._log = Path(folder) / f"kilnd-{uuid.uuid4().hex}.log"
        command = [BIN / program, *VALIDATE, "--listen", listen]
        command += ["--metrics-listen", "127.0.0.1:0", *flags]
        environment = os.environ | {"XDG_CACHE_HOME": str(folder)} | (variables or {})
        with self._log.open("w") as log:
            self.process = subprocess.Popen(
                command, stdin=stdin, stdout=subprocess.PIPE, stderr=log, text=True, env=environment
            )
        line = self.process.stdout.readline()
        ready = re.fullmatch(r"kilnd ready listen=(.+) metrics=(\S+)\n", line)
        if not ready:
            self.process.kill()
            raise AssertionError(f"kilnd did not start: {line}\n{self.log()}")
        self.address, self.metrics_address = ready.groups()
        self.channel = grpc.insecure_channel(self.address, [("grpc.enable_http_proxy", 0)])
        self._use(next(iter(self.tokens.values()), None))

    def _write_config(self):
        tenants = {}
        for name, settings in self._tenants.items():
            token = self.tokens.setdefault(name, "kiln_" + secrets.token_hex(32))
            tenants[name] = {"tokens": [hash_of(token)]} | settings
        self.config_file.write_text(to_toml(self._config | {"tenants": tenants}))

    def _use(self, token):
        self.token = token
        self.headers = [] if token is None else [("authorization", f"Bearer {token}")]
        self.stub = ComputeServiceStub(self.channel, self.headers)
        service = admin_pb2.DESCRIPTOR.services_by_name["AdminService"]
        self.admin = Stub(self.channel, service, self.headers)

    def with_token(self, token, channel=None):
        """The same daemon, called with this token or with None."""
        view = copy.copy(self)
        view.channel = channel or self.channel
        view._use(token)
        return view

    def apart(self):
        """The same daemon, on a connection of its own, whose window for unread data stays small."""
        given = {"use_local_subchannel_pool": 1, "enable_http_proxy": 0, "http2.bdp_probe": 0}
        options = [(f"grpc.{key}", value) for key, value in given.items()]
        return self.with_token(self.token, grpc.insecure_channel(self.address, options))

    def tenant(self, name):
        """The same daemon, called as that tenant."""
        return self.with_token(self.tokens[name])

    def hang_up(self):
        """Sends SIGHUP, and gives the line in which the log says how the reload went."""
        before = len(self.log())

        def outcome():
            return re.search(r"(not )?reloaded\b.*\n", self.log()[before:])

        self.process.send_signal(signal.SIGHUP)
        wait_until(outcome)
        return outcome().group()

    def reload(self, *, config=None, tenants=None):
        """Replaces what is given. A tenant keeps its token."""
        self._config = self._config if config is None else config
        self._tenants = self._tenants if tenants is None else tenants
        self._write_config()
        outcome = self.hang_up()
        assert outcome.startswith("reloaded"), outcome

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.channel.close()
        self.process.send_signal(signal.SIGTERM)
        try:
            status = self.process.wait(PATIENCE)
        finally:
            self.process.kill()
        log = self.log()
        assert status == 0, log[-4000:]
        assert not re.search(r"VUID-|SYNC-HAZARD|Validation (Error|Warning)", log), log[-4000:]
        with self.process.stdout as rest:
            assert rest.read() == ""

    def log(self):
        return self._log.read_text()

    def send(self, request, timeout=PATIENCE, metadata=()):
        return Result().read(self.stub.Run(request, timeout=timeout, metadata=metadata))

    def run(self, module, entry="", /, *, timeout=PATIENCE, **arguments):
        """Runs an entry; see `run_request` for the arguments."""
        return self.send(run_request(module, entry, **arguments), timeout)

    def workspace(self, name=None, **request):
        return Workspace(self, name or uuid.uuid4().hex, **request)

    def default_device(self):
        return self.stub.ListDevices(pb.ListDevicesRequest(), timeout=PATIENCE).devices[0]

    def memory_used(self):
        devices = self.stub.ListDevices(pb.ListDevicesRequest(), timeout=PATIENCE).devices
        return sum(device.memory_used_bytes for device in devices)

    def process_bytes(self, name):
        """A size that Linux reports for the process, such as VmHWM."""
        status = Path(f"/proc/{self.process.pid}/status").read_text()
        return int(status.split(f"{name}:")[1].split()[0]) * 1024

    def resident_bytes(self):
        return self.process_bytes("VmRSS")

    def scrape(self):
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with opener.open(f"http://{self.metrics_address}/metrics", timeout=PATIENCE) as page:
            return page.read().decode()

    def metric(self, name, **labels):
        """The sum of the series of that name that have these labels."""
        series = re.findall(rf"^{name}(\{{.*\}})? (\S+)$", self.scrape(), re.MULTILINE)
        wanted = [f'{key}="{value}"' for key, value in labels.items()]
        return sum(float(value) for text, value in series if all(w in text for w in wanted))


class Workspace:
    """An open workspace. Leaving its `with` block closes it."""

    def __init__(self, daemon, name, **request):
        self.daemon = daemon
        self.name = name
        self.metadata = [("kiln-workspace", name)]
        self.opened = self.call("OpenWorkspace", pb.OpenWorkspaceRequest(**request))

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.call("CloseWorkspace", pb.CloseWorkspaceRequest())

    def call(self, method, request, timeout=PATIENCE):
        return getattr(self.daemon.stub, method)(request, metadata=self.metadata, timeout=timeout)

    def run(self, module, entry="", /, *, timeout=PATIENCE, **arguments):
        return self.daemon.send(run_request(module, entry, **arguments), timeout, self.metadata)

    def upload(self, name, array):
        data, step = array.tobytes(), 1 << 20
        messages = [pb.UploadRequest(name=name, dtype=_DTYPES[array.dtype], shape=array.shape)]
        messages += [pb.UploadRequest(data=data[i : i + step]) for i in range(0, len(data), step)]
        return self.call("Upload", iter(messages)).array

    def download(self, name, **request):
        responses = self.call("Download", pb.DownloadRequest(name=name, raw=True, **request))
        return join_chunks([response.array for response in responses])

    def arrays(self):
        return {a.name: a for a in self.call("ListArrays", pb.ListArraysRequest()).arrays}
