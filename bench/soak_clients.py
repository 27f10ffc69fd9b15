"""The kinds of client in the soak. Each does one piece of work, and checks what comes back."""

import multiprocessing
import random
import time
from collections.abc import Callable
from typing import Any

import grpc
import numpy as np
from resident import harness, pb
from sharing import SOURCE

# What a killed client leaves is freed after this long.
LEASE = {"seconds": 2}


def numbers(most: int) -> Any:
    return np.random.default_rng().integers(0, 1000, random.randint(1, most), np.int32)


def expect(code: str, call: Callable[[], object]) -> None:
    """The call must fail. Any other failure than this one is the caller's to judge."""
    try:
        call()
    except grpc.RpcError as error:
        if error.code().name != code:
            raise
    else:
        raise AssertionError(f"a call that should have been {code} succeeded")


def self_contained(tenant: Any) -> None:
    x, launches = numbers(100_000), random.randint(1, 50)
    result = tenant.run(SOURCE, "chain", launches=launches, rounds=4, x=x)
    assert np.array_equal(result["x"], x + launches)


def resident(tenant: Any, most: int = 2_000_000) -> None:
    x = numbers(most)
    with tenant.workspace() as workspace:
        workspace.upload("x", x)
        for _ in range(3):
            workspace.run(SOURCE, "work", rounds=1, x="@x")
        assert np.array_equal(workspace.download("x"), x + 3)


def pipelined(tenant: Any) -> None:
    x, launches = numbers(1000), random.randint(1, 300)
    operations = [
        pb.Operation(upload={"name": "x", "array": harness.to_operand(x).array}),
        *(
            pb.Operation(run=harness.run_request(SOURCE, "work", rounds=1, x="@x"))
            for _ in range(launches)
        ),
        pb.Operation(download={"name": "x", "raw": True}),
    ]
    for number, operation in enumerate(operations, 1):
        operation.id = number
    with tenant.workspace() as workspace:
        responses = workspace.call("Execute", iter([pb.ExecuteRequest(operations=operations)]))
        replies = [reply for response in responses for reply in response.replies]
    failures = [reply.failed for reply in replies if reply.HasField("failed")]
    chunks = [reply.event.array for reply in replies if reply.HasField("event")]
    if failures:
        assert not chunks and all("injected" in each.message for each in failures), failures[0]
    else:
        assert np.array_equal(harness.join_chunks(chunks), x + launches)


def hurried(tenant: Any) -> None:
    """Its deadline lands before, during or just after the run."""
    x, launches = numbers(20_000), random.randint(1, 30)
    with tenant.workspace() as workspace:
        workspace.upload("x", x)
        try:
            timeout = random.uniform(0, 0.03)
            workspace.run(SOURCE, "chain", launches=launches, rounds=4, x="@x", timeout=timeout)
        except grpc.RpcError as error:
            if error.code().name != "DEADLINE_EXCEEDED":
                raise
        try:
            got = workspace.download("x")
        except grpc.RpcError as error:
            if error.code().name != "FAILED_PRECONDITION":
                raise
        else:
            # An array that is not marked has had all of the run or none.
            assert np.array_equal(got, x) or np.array_equal(got, x + launches)


def mistaken(tenant: Any) -> None:
    cut = random.randrange(len(SOURCE))
    expect("INVALID_ARGUMENT", lambda: tenant.run(SOURCE[:cut] + "\n} @"))
    beyond = "kernel k(at: index, x: mut [n]i32) { parallel i in 0..n { x[i + at] += 1; } }"
    expect("OUT_OF_RANGE", lambda: tenant.run(beyond, at=1, x=numbers(1000)))
    greedy = "graph g(n: index) { var t: [n]u8; return last = t[n - 1]; }"
    expect("RESOURCE_EXHAUSTED", lambda: tenant.run(greedy, n=1 << 40))
    run = tenant.channel.unary_stream("/kiln.v1.ComputeService/Run")
    noise = b"\xff" + random.randbytes(100)
    expect("INVALID_ARGUMENT", lambda: next(run(noise, metadata=tenant.headers)))


def novel(tenant: Any) -> None:
    """A kernel that is not likely to be loaded."""
    step, x = random.randrange(1000), numbers(1000)
    source = f"kernel k(x: mut [n]i32) {{ parallel i in 0..n {{ x[i] += {step}; }} }}"
    assert np.array_equal(tenant.run(source, x=x)["x"], x + step)


def _work_until_killed(address: str, headers: list[tuple[str, str]], started: Any) -> None:
    channel = grpc.insecure_channel(address, [("grpc.enable_http_proxy", 0)])
    stub = harness.ComputeServiceStub(channel, headers)
    metadata = [("kiln-workspace", f"victim-{random.getrandbits(64)}")]
    piece = bytes(1 << 20)
    run = harness.run_request(SOURCE, "chain", launches=20, rounds=1, x="@x")
    started.set()
    while True:
        try:
            stub.OpenWorkspace(pb.OpenWorkspaceRequest(lease=LEASE), metadata=metadata)
            first = pb.UploadRequest(name="x", dtype="DTYPE_I32", shape=[1 << 20])
            stub.Upload(iter([first, *[pb.UploadRequest(data=piece)] * 4]), metadata=metadata)
            list(stub.Run(run, metadata=metadata))
            list(stub.Download(pb.DownloadRequest(name="x", raw=True), metadata=metadata))
        except grpc.RpcError:
            time.sleep(0.01)


def killed(tenant: Any) -> None:
    """A process that gets SIGKILL in mid-upload, mid-run or mid-download."""
    context = multiprocessing.get_context("spawn")
    started = context.Event()
    victim = context.Process(
        target=_work_until_killed, args=(tenant.address, tenant.headers, started), daemon=True
    )
    victim.start()
    assert started.wait(harness.PATIENCE)
    time.sleep(random.uniform(0, 0.5))
    victim.kill()
    victim.join()


KINDS: list[Callable[[Any], None]] = [
    self_contained,
    resident,
    pipelined,
    hurried,
    mistaken,
    novel,
    killed,
]
