"""Seeded random graphs against the interpreter, which fuses nothing.

KILN_SEEDS=100..400 chooses other seeds.
"""

import copy
import os
import random

import pytest
from device import numbered, parse
from graphs import Graph
from reference.interpreter import Interpreter

SEEDS = range(*map(int, os.environ.get("KILN_SEEDS", "0..16").split("..")))


class FirstFaults(Interpreter):
    """A run may report only a fault of the first launch that has one."""

    def call(self, call, node, scope):
        if call.callee != "swap":
            return (yield from super().call(call, node, scope))
        # These graphs keep no view of a temporary, so exchanging the elements will do.
        a, b = (scope[self.name_of(argument.value)].buffer for argument in call.arguments)
        a[:], b[:] = b[:], a[:]
        return None

    def parallel(self, loop, scope):
        if not self.faults:
            yield from super().parallel(loop, scope)


@pytest.mark.parametrize("seed", SEEDS)
def test_random_graph(device, seed):
    graph = Graph(random.Random(seed))
    # pytest shows the output only if the test fails.
    print(f"KILN_SEEDS={seed}..{seed + 1}\n{numbered(graph.source)}")
    wanted = copy.deepcopy(graph.arguments)
    faults = FirstFaults(parse(graph.source), device.subgroup_size).run("main", wanted)
    device.check(graph.source, graph.arguments, (wanted, faults))
