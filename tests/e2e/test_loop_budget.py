"""On WebGPU no shape of endless work holds the device."""

import numpy as np
import pytest
from harness import Daemon, fails

pytestmark = pytest.mark.each_device("webgpu")

PARALLEL = "kernel spin(k: index, y: mut [n]u32) {{ parallel i in 0..{} {{\n{} }} }}"
GRID = "kernel spin(k: index, y: mut [n]u32) {{\nparallel i in 0..k * k * k {{ {} }} }}"
GROUPS = """kernel spin(k: index, y: mut [n]u32) groups(50000) threads(32) {{ let i = global_id.x % n;
{} }}"""
ENDLESS = {
    "while": PARALLEL.format(1, "while k > 0 { y[0] += 1; }"),
    "nested": PARALLEL.format(
        1, "for a in 0..k {\nfor b in 0..k { for c in 0..k { y[0] += 1; } } }"
    ),
    "division": PARALLEL.format(
        1, "var x = u64(k); while x != 1 { x = ~x / u64(k) | 2; } y[0] = 1;"
    ),
    "barriers": GROUPS.format("while k > 0 { barrier(); y[i] += 1; }"),
    "own loops": GROUPS.format("while k > 0 {\nbarrier(); for a in i..k { y[i] += 1; } }"),
    # Their only loops are those that the compiler makes of the grid.
    "sum": GRID.format("y[0] += u32(i * i);"),
    "histogram": GRID.format("y[i % n] += u32(i * i);"),
    # No one thread uses up its own budget.
    "grid": PARALLEL.format("1 << 22", "var x = y[0]; for a in 0..k { x = x * x + 1; } y[1] ^= x;"),
}


@pytest.fixture(scope="module")
def frugal(device, tmp_path_factory):
    with Daemon(tmp_path_factory.mktemp("kilnd"), "--webgpu-loop-budget", "4e6") as daemon:
        yield daemon


@pytest.mark.parametrize("shape", ENDLESS)
def test_the_run_fails_and_the_next_one_works(frugal, shape):
    y = np.zeros(2, "u4")
    before = frugal.metric("kiln_faults_total", kind="loop_budget")
    with fails(
        "RESOURCE_EXHAUSTED", ":2:", "in spin", "--webgpu-loop-budget", reason="LOOP_BUDGET"
    ):
        frugal.run(ENDLESS[shape], k=200_000, y=y)
    assert frugal.metric("kiln_faults_total", kind="loop_budget") == before + 1
    assert frugal.run(ENDLESS["nested"], k=30, y=y)["y"][0] == 30**3
