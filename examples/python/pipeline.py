"""Runs a job on kilnd with nothing but grpcio and the modules that protoc makes of Kiln's protos.

    protoc -I proto --python_out=. --grpc_python_out=. \\
      --plugin=protoc-gen-grpc_python="$(command -v grpc_python_plugin)" proto/kiln/v1/*.proto
    PYTHONPATH=. python examples/python/pipeline.py localhost:7450

It finds square roots by Newton's method: an upload, twenty launches and a download, all sent
before any reply is read. KILN_TOKEN is sent if it is set.
"""

import array
import os
import sys
import uuid
from collections.abc import Iterator

import grpc
from kiln.v1 import array_pb2, compute_pb2, compute_pb2_grpc

SOURCE = """
kernel improve(x: [n]f32, root: mut [n]f32) {
  parallel i in 0..n { root[i] = 0.5 * (root[i] + x[i] / root[i]); }
}
"""
NUMBERS = [1.0, 2.0, 9.0, 144.0]


def operations(module_id: str) -> Iterator[compute_pb2.Operation]:
    data = array.array("f", NUMBERS).tobytes()
    numbers = array_pb2.Array(dtype=array_pb2.DTYPE_F32, shape=[len(NUMBERS)], data=data)
    for name in ("x", "root"):
        yield compute_pb2.Operation(upload={"name": name, "array": numbers})
    arguments = {name: {"ref": {"name": name}} for name in ("x", "root")}
    for _ in range(20):
        yield compute_pb2.Operation(run={"module_id": module_id, "args": arguments})
    yield compute_pb2.Operation(download={"name": "root", "raw": True})


def find_roots(
    kiln: compute_pb2_grpc.ComputeServiceStub, metadata: list[tuple[str, str]]
) -> list[float]:
    compiled = kiln.Compile(compute_pb2.CompileRequest(source=SOURCE), metadata=metadata)
    if not compiled.module_id:
        sys.exit("\n".join(diagnostic.rendered for diagnostic in compiled.diagnostics))
    request = compute_pb2.ExecuteRequest(operations=operations(compiled.module_id))
    for number, operation in enumerate(request.operations, start=1):
        operation.id = number

    roots = array.array("f")
    for response in kiln.Execute(iter([request]), metadata=metadata):
        for reply in response.replies:
            if reply.HasField("failed"):
                sys.exit(f"operation {reply.id}: {reply.failed.message}")
            roots.frombytes(reply.event.array.data)
    return list(roots)


def main() -> None:
    address = sys.argv[1] if len(sys.argv) > 1 else "localhost:7450"
    metadata = [("kiln-workspace", f"python-{uuid.uuid4().hex}")]
    if token := os.environ.get("KILN_TOKEN"):
        metadata.append(("authorization", f"Bearer {token}"))
    with grpc.insecure_channel(address, [("grpc.enable_http_proxy", 0)]) as channel:
        kiln = compute_pb2_grpc.ComputeServiceStub(channel)
        kiln.OpenWorkspace(compute_pb2.OpenWorkspaceRequest(), metadata=metadata)
        try:
            roots = find_roots(kiln, metadata)
        finally:
            kiln.CloseWorkspace(compute_pb2.CloseWorkspaceRequest(), metadata=metadata)
    for number, root in zip(NUMBERS, roots, strict=True):
        print(f"sqrt({number:g}) = {root:.4f}")


if __name__ == "__main__":
    main()
