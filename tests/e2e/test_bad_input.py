"""Bad input gets a message that names the cause, and the daemon goes on serving."""

import base64
import urllib.parse

import grpc
import numpy as np
import pytest
from harness import array_pb2, error_info, fails, ir_pb2, pb, run_request, to_value, wait_until
from sources import BUMP, REPEAT, SAME, SAXPY

GOOD = {"a": 2, "x": [1, 2, 3], "y": [10, 20, 30]}
SIZED = "kernel sized(h: index, w: index, y: out [h, w]f32) { y[0, 0] = 1.0; }"


@pytest.fixture(autouse=True)
def still_serving(daemon):
    before = daemon.memory_used()
    yield
    assert daemon.run(SAXPY, **GOOD)["y"].tolist() == [12, 24, 36]
    wait_until(lambda: daemon.memory_used() == before)


def raw(shape, size, dtype="DTYPE_F32"):
    return array_pb2.Array(dtype=dtype, shape=shape, data=bytes(size))


@pytest.mark.parametrize(
    ("change", "reason", "message"),
    [
        ({"y": None}, "MISSING_ARGUMENT", "the argument y is missing"),
        ({"z\n": 1}, "UNKNOWN_ARGUMENT", r'no parameter "z\n" in kernel saxpy(a: f32'),
        ({"y": [1, 2, 3, 4]}, "BAD_SHAPE", "saxpy: y has shape [4], but n is 3 from x"),
        ({"y": [[1, 2, 3]]}, "BAD_ARGUMENT", "y"),
        ({"y": 1}, "BAD_ARGUMENT", "y"),
        ({"a": [1]}, "BAD_VALUE", "a: a list does not fit f32"),
        ({"a": np.float32([1])}, "BAD_ARGUMENT", "a: it takes a scalar"),
        ({"a": True}, "BAD_VALUE", "a: true does not fit f32"),
        ({"a": 1e39}, "BAD_VALUE", "a: 1e+39 does not fit f32"),
        ({"x": [1, [2], 3]}, "BAD_SHAPE", "x: at [1]: the list is ragged"),
        ({"x": [[1, 2], [3]]}, "BAD_SHAPE", "x: at [1]: the list is ragged"),
        ({"x": [1, None, 3]}, "BAD_VALUE", "x: at [1]: null does not fit f32"),
        ({"x": [1, 2, "three"]}, "BAD_VALUE", 'x: at [2]: "three" is not a number'),
        ({"x": [[[[[[[[[1]]]]]]]]]}, "BAD_SHAPE", "9 axes"),
        ({"x": np.float64([1, 2, 3])}, "BAD_DTYPE", "x: the array is of f64, but the parameter"),
        ({"x": raw([3], 11)}, "BAD_LENGTH", "x: the data has 11 bytes, but [3]f32 takes 12"),
        ({"x": raw([-3], 12)}, "BAD_SHAPE", "negative"),
        ({"x": raw([2**32, 2**32], 0)}, "BAD_SHAPE", "overflows"),
        ({"x": raw([0, 2**62], 0)}, "BAD_SHAPE", "overflows"),
        ({"x": raw([3], 12, 0)}, "BAD_DTYPE", "the dtype is missing"),
        ({"x": raw([3], 12, 99)}, "BAD_DTYPE", "there is no dtype 99"),
        ({"x": "@x"}, "NO_WORKSPACE", "kiln-workspace"),
        ({"generics": {"T": "f32"}}, "UNKNOWN_ARGUMENT", 'no generic "T"'),
    ],
)
def test_bad_arguments(daemon, change, reason, message):
    arguments = {name: value for name, value in (GOOD | change).items() if value is not None}
    with fails("INVALID_ARGUMENT", message, reason=reason):
        daemon.run(SAXPY, **arguments)


@pytest.mark.parametrize(
    ("dtype", "value", "message"),
    [
        ("u8", 256, "256 does not fit u8"),
        ("u64", -1, "-1 does not fit u64"),
        ("i32", 1.5, "1.5 does not fit i32"),
        ("i32", "NaN", "does not fit i32"),
        ("i64", str(2**63), "does not fit i64"),
        ("u64", str(2**64), "does not fit u64"),
        ("i64", 2**53 + 2, "as strings"),
        ("bool", 2, "2 does not fit bool"),
        ("f99", 1, "the generic T must be"),
    ],
)
def test_values_that_do_not_fit(daemon, dtype, value, message):
    with fails("INVALID_ARGUMENT", message, reason="BAD_VALUE"):
        daemon.run(SAME, x=[value], generics={"T": dtype})


def test_an_argument_given_twice(daemon):
    request = run_request(SAXPY, **GOOD)
    request.values["a"].CopyFrom(to_value(1))
    with fails("INVALID_ARGUMENT", "a is in both"):
        daemon.send(request)


@pytest.mark.parametrize(
    "source",
    [SAXPY.replace("+=", "+= *"), SAXPY.replace("a * x[i]", "a * i"), SAXPY[:60]],
    ids=["syntax", "type", "cut off"],
)
def test_errors_in_the_source(daemon, source):
    with fails("INVALID_ARGUMENT", "test.kiln:1:", ": error: ", "^", reason="COMPILE_ERROR"):
        daemon.run(source, **GOOD)
    response = daemon.stub.Compile(pb.CompileRequest(source=source))
    assert response.module_id == ""
    assert response.diagnostics[0].position.line == 1
    assert response.diagnostics[0].rendered.startswith("<source>:1:")


def test_an_error_that_only_one_type_brings_out(daemon):
    source = "kernel f<T>(x: mut [n]T) { parallel i in 0..n { x[i] = sqrt(x[i]); } }"
    with fails("INVALID_ARGUMENT", "test.kiln:1:", "sqrt", reason="COMPILE_ERROR"):
        daemon.run(source, x=np.int32([4]))
    request = pb.CompileRequest(source=source, emit="EMIT_IR", generics={"T": to_value("i32")})
    assert "sqrt" in daemon.stub.Compile(request).diagnostics[0].message


def trailer_bytes(error):
    details = dict(error.trailing_metadata())["grpc-status-details-bin"]
    plain = "".join(map(chr, range(32, 127))).replace("%", "")
    return len(urllib.parse.quote(error.details(), safe=plain)) + len(base64.b64encode(details))


@pytest.mark.parametrize("comment", ["", " // " + "é%" * 2000], ids=["plain", "accents"])
def test_five_hundred_errors(daemon, comment):
    source = "\n".join(f"kernel k{i}() {{ let a = missing{i}; }}{comment}" for i in range(500))
    with pytest.raises(grpc.RpcError) as failure:
        daemon.run(source, "k0")
    assert failure.value.code().name == "INVALID_ARGUMENT"
    assert "missing0" in failure.value.details() and trailer_bytes(failure.value) < 3072
    assert error_info(failure.value).reason == "COMPILE_ERROR"
    if not comment:
        assert "missing1" in failure.value.details()
        assert failure.value.details().endswith("more; Compile returns them all")
        assert len(daemon.stub.Compile(pb.CompileRequest(source=source)).diagnostics) == 500


def test_a_huge_name_gives_a_small_error(daemon):
    with pytest.raises(grpc.RpcError) as failure:
        daemon.run(SAXPY, "😀" * 100_000)
    assert error_info(failure.value).reason == "UNKNOWN_ENTRY"
    assert trailer_bytes(failure.value) < 3072


def test_no_module_and_no_entry(daemon):
    with fails("INVALID_ARGUMENT", reason="NO_MODULE"):
        daemon.send(pb.RunRequest())
    with fails("INVALID_ARGUMENT", "bump", "repeat", reason="UNKNOWN_ENTRY"):
        daemon.run(REPEAT)


def test_malformed_ir(daemon):
    module = ir_pb2.Module(expressions=[{"unary": {"op": "OPERATOR_NEGATE", "operand": 1}}])
    with fails("INVALID_ARGUMENT", "expression", reason="MALFORMED_IR"):
        daemon.run(module)


def test_bytes_that_are_no_request(daemon):
    run = daemon.channel.unary_stream("/kiln.v1.ComputeService/Run")
    for data in [run_request(SAXPY).SerializeToString()[:20], b"\x0a\x02\xff\xfe"]:
        with fails("INVALID_ARGUMENT", "kiln.v1.RunRequest", reason="MALFORMED_REQUEST"):
            list(run(data))


def test_a_request_past_the_limit(daemon):
    with fails("RESOURCE_EXHAUSTED", str(64 << 20)):
        daemon.run(BUMP, x=np.zeros(16 << 20, np.int32))


def test_an_array_too_large_for_the_device(daemon):
    message = "cannot allocate y, a [1000000, 1000000]f32 array"
    with fails("RESOURCE_EXHAUSTED", message, reason="OUT_OF_DEVICE_MEMORY"):
        daemon.run(SIZED, h=10**6, w=10**6)


@pytest.mark.parametrize(("h", "w"), [(-1, 2), (2**40, 2**40)])
def test_a_shape_that_cannot_be(daemon, h, w):
    with fails("INVALID_ARGUMENT", "y", reason="BAD_SHAPE"):
        daemon.run(SIZED, h=h, w=w)


def test_a_name_cannot_forge_a_log_line(daemon):
    with fails("INVALID_ARGUMENT"):
        daemon.run(SAXPY, 'x"\nforged \x1b[31m')
    assert r'entry="x\"\nforged \033[31m"' in daemon.log()
    assert "\nforged" not in daemon.log() and "\x1b" not in daemon.log()
