"""A shell is enough: the daemon through the real grpcurl, with its default settings."""

import base64
import json
import subprocess

import numpy as np
import pytest
from harness import PATIENCE
from sources import GATHER, SAME

AS_DOCUMENTED = """grpcurl -plaintext -d '{
  "source": "kernel saxpy(a: f32, x: [n]f32, y: mut [n]f32) { parallel i in 0..n { y[i] += a * x[i]; } }",
  "entry": "saxpy",
  "values": {"a": 2, "x": [1, 2, 3], "y": [10, 20, 30]}
}' localhost:7450 kiln.v1.ComputeService/Run"""

COUNT = "kernel count(n: index, y: out [n]i32) { parallel i in 0..n { y[i] = i32(i); } }"


def messages(text):
    return [json.loads(part + "}") for part in text.split("\n}\n")[:-1]]


def grpcurl(daemon, method, request=None, *flags):
    body = [] if request is None else ["-d", json.dumps(request)]
    command = ["grpcurl", "-plaintext", *flags, *body, daemon.address, method]
    return subprocess.run(
        command, capture_output=True, text=True, timeout=5 * PATIENCE, check=False
    )


def call(daemon, method, request, *flags):
    done = grpcurl(daemon, f"kiln.v1.ComputeService/{method}", request, *flags)
    assert done.returncode == 0, done.stderr
    return messages(done.stdout)


def test_the_library_needs_no_source(daemon):
    first, _ = call(daemon, "Run", {"entry": "std.softmax", "values": {"x": [3, 3]}})
    assert first["array"]["values"] == [0.5, 0.5]


def test_the_documented_command(daemon):
    command = AS_DOCUMENTED.replace("7450", daemon.address.split(":")[1])
    first, last = messages(subprocess.check_output(command, shell=True, text=True))
    array = {
        "name": "y",
        "dtype": "DTYPE_F32",
        "shape": ["3"],
        "values": [12, 24, 36],
        "last": True,
    }
    assert first == {"array": array}
    assert (last["done"]["device"], last["done"]["launches"]) == (daemon.default_device().name, "1")
    assert [kernel["name"] for kernel in last["done"]["kernels"]] == ["saxpy"]


def test_reflection_and_health(daemon):
    assert "kiln.v1.ComputeService" in grpcurl(daemon, "list").stdout.split()
    for service in ["", "kiln.v1.ComputeService"]:
        health = grpcurl(daemon, "grpc.health.v1.Health/Check", {"service": service})
        assert json.loads(health.stdout) == {"status": "SERVING"}


def test_floats_print_as_they_were_typed(daemon):
    values = [0.1, 16777216, 1e-7, 3.4028235e38, "NaN", "Infinity", "-Infinity"]
    first, _ = call(daemon, "Run", {"source": SAME, "values": {"x": values}})
    assert first["array"]["values"] == values


def test_a_workspace_from_the_shell(daemon):
    header = ("-H", "kiln-workspace: shell")
    call(daemon, "OpenWorkspace", {"lease": "60s"}, *header)
    (only,) = call(daemon, "Run", {"source": COUNT, "values": {"n": 3, "y": "@kept"}}, *header)
    assert "done" in only
    (chunk,) = call(daemon, "Download", {"name": "kept"}, *header)
    assert chunk["array"]["values"] == [0, 1, 2]
    call(daemon, "CloseWorkspace", {}, *header)


def test_a_fault_is_readable(daemon):
    request = {"source": GATHER, "values": {"x": [1, 2], "at": [5]}}
    failed = grpcurl(daemon, "kiln.v1.ComputeService/Run", request)
    assert "Code: OutOfRange" in failed.stderr
    assert "index 5 is out of range for x, which has extent 2" in failed.stderr


def test_forty_megabytes_arrive_whole(daemon):
    *chunks, _ = call(daemon, "Run", {"source": COUNT, "values": {"n": 10**7}, "raw": True})
    data = b"".join(base64.b64decode(chunk["array"]["data"]) for chunk in chunks)
    assert np.array_equal(np.frombuffer(data, np.int32), np.arange(10**7))


@pytest.mark.slow
def test_forty_megabytes_of_values_arrive_whole(daemon):
    # A value takes 11 bytes on the wire.
    n = 3_700_000
    *chunks, _ = call(daemon, "Run", {"source": COUNT, "values": {"n": n}})
    assert [value for chunk in chunks for value in chunk["array"]["values"]] == list(range(n))
