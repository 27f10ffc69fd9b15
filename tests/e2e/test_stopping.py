"""Work that never ends by itself is stopped, and the device goes on serving."""

import numpy as np
import pytest
from harness import Daemon, fails

STEP = "x = x * 1664525 + 1013904223;"
ENDLESS = {
    "while": f"""kernel f(y: mut [n]u32) {{ parallel i in 0..n {{
        var x = y[i]; while (x | 1) != y[i] {{ {STEP} }} y[i] = x; }} }}""",
    "nested counted loops": f"""kernel f(y: mut [n]u32) {{ parallel i in 0..n {{
        var x = y[i];
        for a in 0..100000 {{ for b in 0..100000 {{ for c in 0..1000 {{ for d in 0..n {{
          {STEP} }} }} }} }}
        y[i] = x; }} }}""",
    "barriers": f"""kernel f(y: mut [n]u32) groups(2) threads(32) {{
        shared ring: [32]u32;
        var x = y[global_id.x];
        for trip in 0..1000000000000 {{
          ring[thread_id.x] = x; barrier();
          x += ring[(thread_id.x + 1) % 32]; barrier();
          for k in 0..index(x % 5) {{ {STEP} }}
        }}
        y[global_id.x] = x; }}""",
    "one thread holds the barrier": f"""kernel f(y: mut [n]u32) groups(1) threads(64) {{
        var x = y[thread_id.x];
        while thread_id.x == 3 {{ {STEP} }}
        barrier();
        y[thread_id.x] = x; }}""",
    "a huge histogram": """kernel f(y: mut [n]u32) {
        parallel a in 0..30000000, b in 0..30000000 { if a * b == 99991 { y[b % n] += 1; } } }""",
    "a huge reduction": """kernel f(y: mut [n]u32) {
        parallel a in 0..1000000000000000 { y[0] += u32(a * a); } }""",
    "a huge grid": """kernel f(y: mut [n]u32) {
        parallel a in 0..1000000, b in 0..1000000 { if a * b == 99991 { atomic_add(y[0], 1); } } }""",
    "a huge grid of groups": """kernel f(y: mut [n]u32) groups(1000000, 1000000) threads(1) {
        if group_id.x * group_id.y == 999999937 { y[0] += 1; } }""",
    "a graph that launches nothing": f"""graph f(y: mut [n]u32) {{
        var x: u32 = 1; while (x | 1) != 0 {{ {STEP} }} }}""",
}
# The others end between dispatches.
LONG_THREADS = list(ENDLESS)[:6]


@pytest.fixture(scope="module")
def daemon(tmp_path_factory, device):
    with Daemon(tmp_path_factory.mktemp("kilnd"), "--webgpu-loop-budget", "3e7") as running:
        yield running


@pytest.mark.each_device
@pytest.mark.parametrize("name", ENDLESS)
def test_a_deadline_or_the_loop_budget_stops(daemon, name):
    info = daemon.default_device()
    if info.gpu:
        pytest.skip("if stopping were broken, these would hang a real card")
    with daemon.workspace() as workspace:
        if name in LONG_THREADS and info.name.startswith("webgpu"):
            with fails("RESOURCE_EXHAUSTED", "loop budget", reason="LOOP_BUDGET"):
                workspace.run(ENDLESS[name], y=np.zeros(64, np.uint32))
        else:
            with fails("DEADLINE_EXCEEDED"):
                workspace.run(ENDLESS[name], y=np.zeros(64, np.uint32), timeout=1.5)
        after = workspace.run("kernel f(y: out [1]i32) { parallel i in 0..1 { y[i] = 5; } }")
        assert after["y"] == [5]


@pytest.mark.each_device
def test_a_fault_ends_the_loop_that_it_made_endless(daemon):
    source = """kernel find(x: [n]i32, at: out [1]index) { parallel i in 0..1 {
        var k: index = 0; while x[k] != 42 && k < 100000000 { k += 1; } at[i] = k; } }"""
    with fails("OUT_OF_RANGE", "index 8"):
        daemon.run(source, x=np.zeros(8, np.int32))
