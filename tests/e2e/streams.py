"""An Execute stream, and operations to send on it."""

import contextlib
import queue

import numpy as np
from harness import join_chunks, pb, run_request, to_operand, wait_until

SOURCE = """
kernel add(a: i32, y: mut [n]i32) { parallel i in 0..n { y[i] += a; } }
kernel add_to(x: [n]i32, y: mut [n]i32) { parallel i in 0..n { y[i] += x[i]; } }
kernel next(x: [n]i32, y: out [n]i32) { parallel i in 0..n { y[i] = x[i] + 1; } }
kernel pick(x: [n]i32, at: [1]i32, y: mut [n]i32) {
  parallel i in 0..n { y[i] += x[index(at[0])]; }
}
kernel churn(k: index, y: mut [n]i32) {
  parallel i in 0..n { var v = 0; for j in 0..k { v = (v + 1) % 1000003; } y[i] += v; }
}
kernel tell(y: [n]i32) { parallel i in 0..1 { print("first", y[0]); } }
graph spin(y: mut [n]i32) { add(1, y); var k = 0; while k >= 0 { k = (k + 1) % 7; } }
graph flood(y: [n]i32) { while true { emit y; } }
"""


def run(entry, timeout=None, **arguments):
    operation = pb.Operation(run=run_request(SOURCE, entry, **arguments))
    if timeout is not None:
        operation.timeout.FromMilliseconds(timeout)
    return operation


def put(name, values):
    return pb.Operation(upload={"name": name, "array": to_operand(np.int32(values)).array})


def zeros(name, size=4):
    return pb.Operation(create={"name": name, "dtype": "DTYPE_I32", "shape": [size]})


def get(name, **fields):
    return pb.Operation(download={"name": name, "raw": True, **fields})


def delete(name):
    return pb.Operation(delete={"name": name})


def by_id(daemon, entry, **arguments):
    operation = run(entry, **arguments)
    operation.run.module_id = daemon.stub.Compile(pb.CompileRequest(source=SOURCE)).module_id
    return operation


def copies(operation, count):
    return [pb.Operation.FromString(operation.SerializeToString()) for _ in range(count)]


class Stream:
    def __init__(self, workspace):
        self.requests = queue.Queue()
        self.responses = workspace.call("Execute", iter(self.requests.get, None))
        self.last_id = 0
        self.events = {}
        self.ends = {}

    def send(self, *operations):
        """In one message. Those that have no id get the next, and all the ids are returned."""
        for operation in operations:
            if not operation.id:
                operation.id = self.last_id = self.last_id + 1
        self.requests.put(pb.ExecuteRequest(operations=operations))
        return [operation.id for operation in operations]

    def read(self):
        for reply in next(self.responses).replies:
            assert reply.id not in self.ends
            if reply.WhichOneof("kind") in ("finished", "failed"):
                self.ends[reply.id] = reply
            else:
                self.events.setdefault(reply.id, []).append(reply)

    def end(self, number):
        while number not in self.ends:
            self.read()
        return self.ends[number]

    def finished(self, number):
        assert self.end(number).HasField("finished"), self.end(number)
        return self.end(number).finished

    def failed(self, number):
        assert self.end(number).HasField("failed"), self.end(number)
        return self.end(number).failed

    def values(self, number):
        self.finished(number)
        return join_chunks([reply.event.array for reply in self.events[number]]).tolist()

    def do(self, *operations):
        return [self.finished(number) for number in self.send(*operations)]

    def fetch(self, name, **fields):
        return self.values(*self.send(get(name, **fields)))

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.responses.cancel()
        self.requests.put(None)


@contextlib.contextmanager
def occupied(daemon, turns):
    """Long kernels have that many of the device's two turns, until the block ends."""
    with daemon.workspace() as workspace, Stream(workspace) as stream:
        churns = copies(run("churn", k=2**29, y="@y"), turns)
        stream.do(zeros("y"))
        stream.send(*churns, delete("y"))
        wait_until(lambda: not workspace.arrays())
        yield
