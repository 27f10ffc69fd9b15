"""Run: arguments, plans, events and faults."""

from concurrent.futures import ThreadPoolExecutor

import grpc
import numpy as np
import pytest
from google.protobuf import json_format
from harness import PATIENCE, Result, error_info, fails, ir_pb2, pb, run_request
from sources import BUMP, GATHER, REPEAT, SAME, SAXPY

pytestmark = pytest.mark.each_device

TYPES = ["?", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f4"]


def values_of(daemon, source, **arguments):
    request = run_request(source, **arguments)
    request.raw = False
    events = list(daemon.stub.Run(request, timeout=PATIENCE))
    assert all(event.ByteSize() <= 1 << 20 for event in events)
    return [json_format.MessageToDict(value) for event in events for value in event.array.values]


def test_done_accounts_for_the_run(daemon):
    x = np.arange(1000, dtype=np.float32)
    daemon.run(SAXPY, a=2, x=x, y=x)
    result = daemon.run(SAXPY, a=2, x=x, y=x)
    assert np.array_equal(result["y"], 3 * x)
    (kernel,) = result.done.kernels
    assert (kernel.name, kernel.launches, result.done.launches) == ("saxpy", 1, 1)
    assert 0 < kernel.device_seconds == result.done.device_seconds
    assert result.done.transfer_seconds > 0


def test_zeroing_an_output_is_no_launch(daemon):
    source = "kernel total(x: [n]i32, sum: out []i32) { parallel i in 0..n { sum[] += x[i]; } }"
    result = daemon.run(source, x=[1, 2, 3])
    assert result["sum"] == 6 and result["sum"].shape == ()
    assert result.done.launches == 1
    assert result.done.device_seconds > result.done.kernels[0].device_seconds


@pytest.mark.parametrize("dtype", TYPES)
def test_a_typed_argument_settles_an_open_type(daemon, dtype):
    x = np.arange(15).reshape(3, 5).astype(dtype)
    y = daemon.run(SAME, x=x)["y"]
    assert y.dtype == x.dtype and np.array_equal(y, x)


def test_open_types_of_plain_values(daemon):
    assert daemon.run(SAME, x=[1])["y"].dtype == np.float32
    assert daemon.run(SAME, x=[1], generics={"T": "u8"})["y"].dtype == np.uint8
    add = "kernel add<T: int>(k: T, x: mut [n]T) { parallel i in 0..n { x[i] += k; } }"
    assert daemon.run(add, k=1, x=[1])["x"].dtype == np.int32
    assert daemon.run(add, k=1, x=np.int16([1]))["x"].dtype == np.int16


def test_constants_and_defaults(daemon):
    source = """kernel f<const K = 3>(y: out [K]i32, first: i32 = 10) {
      parallel i in 0..K { y[i] = first + i32(i); }
    }"""
    assert daemon.run(source)["y"].tolist() == [10, 11, 12]
    assert daemon.run(source, first=1, generics={"K": 2})["y"].tolist() == [1, 2]


def test_index_and_i64_are_interchangeable(daemon):
    source = "kernel f(x: mut [n]index) { parallel i in 0..n { x[i] += i; } }"
    assert daemon.run(source, x=np.int64([5, 5]))["x"].tolist() == [5, 6]


def test_a_bare_number_suits_rank_zero(daemon):
    source = "kernel f(s: mut []i32) { s[] += 1; }"
    assert daemon.run(source, s=4)["s"] == daemon.run(source, s="4")["s"] == 5


@pytest.mark.parametrize(
    ("dtype", "values"),
    [
        ("i64", [str(-(2**63)), -(2**53) + 1, 2**53 - 1, str(2**53), str(2**63 - 1)]),
        ("u64", [0, str(2**64 - 1)]),
        ("i8", [-128, 127]),
        ("bool", [True, False]),
        ("f32", [0.1, 1e30, "NaN", "-Infinity"]),
    ],
)
def test_values_come_back_as_sent(daemon, dtype, values):
    assert values_of(daemon, SAME, x=values, generics={"T": dtype}) == values


def test_the_longest_values_keep_messages_small(daemon):
    x = np.full(100_000, -(2**63), np.int64)
    assert values_of(daemon, SAME, x=x) == [str(-(2**63))] * len(x)


@pytest.mark.parametrize("shape", [(0,), (3, 0)])
def test_empty_arrays(daemon, shape):
    x = np.zeros(shape, np.float32)
    assert daemon.run(SAME, x=x)["y"].shape == daemon.run(SAME, x=x.tolist())["y"].shape == shape


def test_a_request_near_the_limit(daemon):
    x = np.random.default_rng(0).integers(0, 2**31, 63 << 18, dtype=np.int32)
    assert np.array_equal(daemon.run(BUMP, x=x)["x"], x + 1)


def test_a_grid_past_one_dispatch_is_one_launch(daemon):
    source = "kernel f(y: out [70000]i32) groups(1, 70000) threads(1) { y[group_id.y] += 1; }"
    result = daemon.run(source)
    assert (result["y"] == 1).all() and result.done.launches == 1


def saxpy_ir():
    module = ir_pb2.Module(name="test.kiln")

    def add(nodes, **fields):
        nodes.add(**fields)
        return len(nodes)

    def node(**fields):
        return add(module.expressions, **fields)

    def name(text):
        return node(name={"name": text})

    def element(array):
        return node(index={"base": name(array), "subscripts": [name("i")]})

    def vector():
        return {"element": name("f32"), "shape": {"dimensions": [{"extent": name("n")}]}}

    product = node(binary={"op": "OPERATOR_MULTIPLY", "left": name("a"), "right": element("x")})
    update = {"target": element("y"), "op": "OPERATOR_ADD", "value": product}
    loop = {
        "counters": [{"name": "i", "range": {"start": node(integer=0), "end": name("n")}}],
        "body": {"statements": [add(module.statements, assign=update)]},
    }
    parameters = [
        {"name": "a", "type": {"element": name("f32")}},
        {"name": "x", "type": vector()},
        {"name": "y", "type": vector(), "access": "ACCESS_MUT"},
    ]
    body = {"statements": [add(module.statements, parallel=loop)]}
    module.functions.add(kind="KIND_KERNEL", name="saxpy", parameters=parameters, body=body)
    return module


def test_ir_runs_like_its_text(daemon):
    x = np.random.default_rng(1).random(1001, np.float32)
    text, ir = (daemon.run(module, a=0.3, x=x, y=x)["y"] for module in (SAXPY, saxpy_ir()))
    assert text.tobytes() == ir.tobytes()
    text, ir = (
        daemon.stub.Compile(pb.CompileRequest(emit="EMIT_SPIRV", **module))
        for module in ({"source": SAXPY}, {"ir": saxpy_ir()})
    )
    assert text.signatures == ir.signatures and text.artifacts == ir.artifacts


def test_events_come_in_order(daemon):
    source = """graph g(b: mut [n]i32, skip: [n]i32, a: out [2]i32) {
      print("start", n);
      for t in 0..2 {
        parallel i in 0..n { b[i] += 1; }
        emit b;
        emit turn = t;
      }
      a[1] = b[0] * 10;
      return tail = b[1..n], count = n;
    }"""
    events = list(daemon.stub.Run(run_request(source, b=[1, 2, 3], skip=[0, 0, 0])))
    names = [e.array.name or e.snapshot.array.name or e.WhichOneof("event") for e in events]
    assert names == ["print", "b", "turn", "b", "turn", "b", "a", "tail", "count", "done"]
    result = Result().read(events)
    assert result.prints == ["start 3"]
    assert np.array_equal(result.snapshots["b"], [[2, 3, 4], [3, 4, 5]])
    assert result.snapshots["turn"] == [0, 1]
    assert (result["a"].tolist(), result["tail"].tolist(), result["count"]) == ([0, 30], [4, 5], 3)


def test_control_flow_on_the_daemon(daemon):
    source = """graph g(top: index) {
      var seen: [4]i32;
      var sum = 0;
      for i in top..0 step -3 {
        if i % 2 == 0 { continue; } else if i < 5 { break; }
        var j = 0;
        while true {
          j += 1;
          if j > 2 { break; }
          sum += i32(i) * j;
        }
        seen[i % 4] += 1;
      }
      var trips = 0;
      for i in 9223372036854775800..9223372036854775807 step 5 { trips += 1; }
      return sum = sum, seen = seen, trips = trips;
    }"""
    result = daemon.run(source, top=21)
    assert result["sum"] == 3 * (21 + 15 + 9)
    assert (result["seen"].tolist(), result["trips"]) == ([0, 2, 0, 1], 2)


def test_ten_thousand_launches_go_in_batches(daemon):
    before = daemon.memory_used()
    result = daemon.run(REPEAT, "repeat", x=[0, 1], times=10_000)
    assert result["x"].tolist() == [10_000, 10_001]
    assert result.done.launches == 10_000
    assert 1 < result.done.batches < 5_000
    assert daemon.memory_used() == before


def test_runs_at_once_compile_once(daemon):
    source = "kernel once(x: mut [n]i32) { parallel i in 0..n { x[i] *= 1234567; } }"
    before = daemon.metric("kiln_cache_lookups_total", result="miss")
    with ThreadPoolExecutor(32) as pool:
        results = list(pool.map(lambda k: daemon.run(source, x=[k] * 8)["x"][0], range(64)))
    assert results == [k * 1234567 for k in range(64)]
    daemon.run(source, x=[1] * 4096)
    # A module, a plan and a program.
    assert daemon.metric("kiln_cache_lookups_total", result="miss") == before + 3


def test_a_fault_names_its_place(daemon):
    with pytest.raises(grpc.RpcError) as failure:
        daemon.run(GATHER, x=[1, 2, 3], at=[0, -7])
    assert failure.value.code().name == "OUT_OF_RANGE"
    assert failure.value.details().startswith("test.kiln:2:")
    assert failure.value.details().endswith(
        "in gather: index -7 is out of range for x, which has extent 3"
    )
    info = error_info(failure.value)
    assert (info.reason, info.domain) == ("INDEX_OUT_OF_RANGE", "kiln")
    assert info.metadata == {
        "kernel": "gather",
        "line": "2",
        "array": "x",
        "index": "-7",
        "extent": "3",
    }


def test_a_fault_on_the_daemon_names_the_axis(daemon):
    with fails("OUT_OF_RANGE", "test.kiln:1:", "index 2", "axis 1 of x", "extent 2"):
        daemon.run("graph g(x: [h, w]f32, c: index) { emit v = x[0, c]; }", x=[[1, 2]], c=2)


@pytest.mark.parametrize(
    "body", ['parallel i in 0..n { assert(x[i] > 0, "é 100%"); }', 'assert(x[0] > 0, "é 100%");']
)
def test_a_failed_assert(daemon, body):
    with fails("FAILED_PRECONDITION", "in g", "é 100%", reason="ASSERTION_FAILED"):
        daemon.run(f"graph g(x: [n]i32) {{ {body} }}", x=[0])


@pytest.mark.parametrize("after", ["emit y;", "emit k = 1;", 'print("after");', "assert(m < 0);"])
def test_nothing_follows_a_fault(daemon, after):
    source = f"""{GATHER} graph g(x: [n]f32, at: [m]i32, y: out [m]f32) {{
      emit x; gather(x, at, y); {after}
    }}"""
    events = []
    with fails("OUT_OF_RANGE", "in gather"):
        events.extend(daemon.stub.Run(run_request(source, "g", x=[1], at=[1])))
    assert [event.snapshot.array.name for event in events] == ["x"]


def test_a_snapshot_survives_a_later_refusal(daemon):
    source = "graph g(x: [n]f32, k: index) { emit x; var bad: [k]f32; emit bad; }"
    events = []
    with fails("INVALID_ARGUMENT", "bad", "negative"):
        events.extend(daemon.stub.Run(run_request(source, x=[1], k=-1)))
    assert [event.snapshot.array.name for event in events] == ["x"]


def test_a_long_launch_is_split_and_counted_once(daemon):
    source = """kernel f(y: out [200000]i32) groups(200000) threads(256) {
      if thread_id.x == 0 { y[group_id.x] += 1; }
    }"""
    result = daemon.run(source)
    assert (result["y"] == 1).all()
    assert result.done.launches == 1 and result.done.batches > 1


def test_kernels_print(daemon):
    source = 'kernel f(x: [n]f32) { parallel i in 0..n { print("x at", i, "is", x[i]); } }'
    assert sorted(daemon.run(source, x=[0.1, -2]).prints) == ["x at 0 is 0.1", "x at 1 is -2"]


@pytest.mark.parametrize("loop", ["parallel", "for"])
def test_prints_are_capped(daemon, loop):
    lines = daemon.run(f"graph g(n: index) {{ {loop} i in 0..n {{ print(i); }} }}", n=30_000).prints
    assert 1000 < len(lines) <= 10_001
    assert sum("dropped" in line for line in lines) == 1


def test_compile_gives_an_id_that_runs(daemon):
    response = daemon.stub.Compile(pb.CompileRequest(source=REPEAT))
    assert [signature.name for signature in response.signatures] == ["bump", "repeat"]
    request = run_request("", "bump", x=[1])
    request.module_id = response.module_id
    assert daemon.send(request)["x"] == 2
    request.module_id = "0" * 64
    with fails("NOT_FOUND", "send it again", reason="MODULE_NOT_FOUND"):
        daemon.send(request)


def test_compile_emits_each_form(daemon, device):
    def emit(form, **request):
        return daemon.stub.Compile(pb.CompileRequest(source=SAXPY, emit=form, **request)).artifacts

    plan, kernel = emit("EMIT_IR")
    assert plan.text.startswith("plan saxpy") and "kernel saxpy" in kernel.text
    assert emit("EMIT_GLSL")[0].text.startswith("#version")
    assert emit("EMIT_SPIRV")[0].binary.startswith(bytes.fromhex("03022307"))
    assert "define void @main(" in emit("EMIT_LLVM")[0].text
    with fails("NOT_FOUND", device, reason="DEVICE_NOT_FOUND"):
        emit("EMIT_IR", device="vulkan:99")


def test_devices_are_chosen_by_name_or_uuid(daemon, device):
    listing = daemon.stub.ListDevices(pb.ListDevicesRequest())
    first = listing.devices[0]
    assert listing.default_device == first.name == device
    assert first.gpu == (listing.note == "")
    assert first.memory_capacity_bytes >= first.limits["max_array_bytes"] > 0
    for name in (first.name, first.uuid):
        request = run_request(BUMP, x=[1])
        request.device = name
        assert daemon.send(request).done.device == first.name
