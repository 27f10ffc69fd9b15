"""What is hard where threads are the lanes of vectors: masks, tails, strides, and barriers."""

import os
import random

import each_device
import pytest
from device import Device, numbered, slow_but
from reference.arrays import Array
from reference.scalars import make

SEEDS = range(*map(int, os.environ.get("KILN_SEEDS", "0..8").split("..")))


class Choreography:
    """A random workgroup kernel that is nearly all control flow, with barriers at every depth.

    `u` is the same in all threads, `p` counts up with them, and `a` is each one's own.
    """

    def __init__(self, rng):
        self.rng = rng
        self.shape = rng.choice([(1, 1), (5, 1), (16, 1), (20, 1), (32, 1), (3, 7), (16, 3)])
        self.threads = self.shape[0] * self.shape[1]
        self.names = 0
        self.functions = []
        body = self.block(3, ["return"], together=True) + self.farewell()
        self.source = f"""const T = {self.threads};
{" ".join(self.functions)}
kernel main(k: index, x: [T]index, r: mut [2, T, 4]index) groups(2) threads{self.shape} {{
shared ring: [T]index;
let t = thread_id.x + group_size.x * thread_id.y;
var u = k + group_id.x; var p = t; var a = x[t]; var own: [3]index;
let log = r[group_id.x];
{body}
}}"""

    def name(self):
        self.names += 1
        return f"n{self.names}"

    def condition(self, together):
        number = self.rng.randrange(1, 4)
        same = [f"u % 4 == {number}", f"u % 5 > {number}"]
        apart = [f"a % 4 == {number}", f"t < {8 * number}", f"p % 8 > {number}", "a > 1 && t != 2"]
        return self.rng.choice(same if together else same + 2 * apart)

    def step(self, together):
        choices = ["a = (a * 3 + u + p) % 1009;", "own[a % 3] += t;", "a += own[u % 3];"]
        choices += ["own[u % 3] = a % 7;", "log[t, 0] += a;", "a += p / 16 + p % 16;"]
        return self.rng.choice(choices + together * ["u = u * 5 % 23 + 1;", "p += u;", "p += 16;"])

    def exchange(self):
        kept = self.name()
        return f"""let {kept} = {self.rng.choice(["a + 1", "p + u", "u * 2", "t % 3", "x[t]"])};
ring[t] = a; barrier(); a = ring[(t + u) % T]; barrier(); a += {kept};"""

    def farewell(self):
        """Past the last barrier, threads may leave one by one."""
        return f"""log[t, 1] += a; if {self.condition(False)} {{ return; }}
log[t, 2] += p + u; log[t, 3] += own[0] + own[1] * 3 + own[2] * 7;"""

    def call(self, depth):
        name = self.name()
        inner = self.block(depth, ["return"], together=True)
        self.functions.append(f"""fn {name}(t: index, u: mut index, p: mut index, a: mut index,
own: mut [3]index, ring: mut [T]index, x: [T]index, log: mut [T, 4]index) {{ {inner}
if {self.condition(True)} {{ {self.exchange()} if {self.condition(False)} {{ return; }} a += 1; }}
{self.farewell()} }}""")
        return f"{name}(t, u, p, a, own, ring, x, log);"

    def loop(self, depth, exits, together):
        name = self.name()
        ranges = ["0..u % 4", "0..2"] + (not together) * ["t..T step 16", "0..a % 4", "t % 5..3"]
        body = self.block(depth, [*exits, "break", "continue"], together)
        if together and self.rng.random() < 0.5:
            body += f"if {self.condition(False)} {{ continue; }} a += 2;"
        if self.rng.random() < 0.3:
            return f"var {name} = 0; while {name} < 3 {{ {name} += 1; {body} a += index({name}); }}"
        return f"for {name} in {self.rng.choice(ranges)} {{ a += {name}; {body} }}"

    def statement(self, depth, exits, together):
        kind = self.rng.choice(["step", "exit", "exchange"] + depth * ["if", "loop", "call"])
        if kind == "exit" and exits:
            return f"if {self.condition(together)} {{ log[t, 0] += a; {self.rng.choice(exits)}; }}"
        if kind in ("exchange", "call") and together:
            return self.exchange() if kind == "exchange" else self.call(depth - 1)
        if kind not in ("if", "loop"):
            return self.step(together)
        if together and self.rng.random() < 0.4:
            together, exits = False, []
        if kind == "loop":
            return self.loop(depth - 1, exits, together)
        arms = [self.block(depth - 1, exits, together) for _ in range(2)]
        return f"if {self.condition(together)} {{ {arms[0]} }} else {{ {arms[1]} }}"

    def block(self, depth, exits, together):
        count = self.rng.randrange(2, 4)
        return "\n".join(self.statement(depth, exits, together) for _ in range(count)) + "\n"


@pytest.mark.parametrize("seed", SEEDS)
def test_random_control_flow_around_barriers(device, seed):
    rng = random.Random(seed)
    program = Choreography(rng)
    print(numbered(program.source))
    x = Array.of("index", [rng.randrange(100) for _ in range(program.threads)])
    r = Array.zeros("index", 2, program.threads, 4)
    assert device.check(program.source, {"k": make("index", rng.randrange(20)), "x": x, "r": r})


@pytest.mark.parametrize("dtype", slow_but(["u8", "f32", "bool", "i16", "i64"], "u8", "f32"))
@pytest.mark.parametrize("condition", ["true", "i != skip"])
def test_short_strides_in_whole_vectors_and_in_tails(device, dtype, condition):
    strides = [1, -1, 2, 3, -3, 4, 5]
    copies = []
    for row, stride in enumerate(strides):
        at = f"{stride} * i" if stride > 0 else f"{-stride} * (n - 1 - i)"
        copies.append(f"packed[{row}, i] = x[{at}]; spread[{row}, {at}] = x[i];")
    source = f"""kernel main(skip: index, x: [m]{dtype}, packed: mut [7, n]{dtype},
                             spread: mut [7, m]{dtype}) {{
      parallel i in 0..n {{ if {condition} {{ {" ".join(copies)} }} }}
    }}"""
    for n in (3, 37):
        x = Array.of(dtype, [i % 3 * i % 101 for i in range(5 * n - 4)])
        arguments = {"packed": Array.zeros(dtype, 7, n), "spread": Array.zeros(dtype, 7, 5 * n - 4)}
        assert device.check(source, arguments | {"skip": make("index", 18), "x": x})


@pytest.mark.parametrize("dtype", ["u8", "f32"])
def test_a_view_may_be_contiguous_along_any_axis_or_none(device, dtype):
    source = f"""kernel main(x: [h, w]{dtype}, y: mut [h, w]{dtype}) {{
      parallel c in 0..w, r in 1..h {{ if r != 20 {{ y[r, c] = x[r - 1, c] + x[h - r, c]; }} }}
    }}"""
    for offset, strides in [(3, (1, 40)), (0, (2, 80)), (39, (-1, 40))]:
        x, y = (
            Array.of(dtype, [i % 89 for i in range(240)]).but(
                shape=(37, 3), strides=strides, offset=offset
            )
            for _ in range(2)
        )
        assert device.check(source, {"x": x, "y": y})


def test_neighbouring_lanes_may_lie_either_side_of_a_wrap(device):
    source = """kernel main(k: index, x: [256]i32, r: out [7, 40]index) {
      parallel i in 0..40 {
        r[0, i] = index(x[index(u8(i + k))]);
        r[1, i] = index(i8(i + k + 128));
        r[2, i] = index(i32(k) + 2147483392 + i32(i));
        r[3, i] = index(u32(i) - u32(k % 7));
        r[4, i] = (i - 32) / 16 + 100 * ((i - 32) % 16);
        r[5, i] = ((i - 32) >> 4) + 100 * ((i - 32) & 15);
        for j in 9223372036854775760 + i..9223372036854775807 step 16 { r[6, i] += 1; }
      }
    }"""
    arguments = {"k": make("index", 251), "x": Array.of("i32", list(range(256)))}
    assert device.check(source, arguments | {"r": Array.zeros("index", 7, 40)})


def test_a_branch_that_no_lane_takes_does_nothing(device):
    source = """kernel main(far: index, zero: i32, x: [n]i32, r: mut [n]i32, seen: mut []i32) {
      parallel i in 0..n {
        if x[i] > 1000 { r[i] = x[far] / zero; trusted seen[] = 1; }
        if x[i] != 0 { r[i] += 840 / x[i]; }
        if i > 0 && i < n - 1 { r[i] += x[i - 1] * x[i + 1]; }
      }
    }"""
    arguments = {"far": make("index", 2**29), "zero": make("i32", 0), "seen": Array.zeros("i32")}
    arguments |= {"x": Array.of("i32", [i % 7 - 3 for i in range(21)]), "r": Array.zeros("i32", 21)}
    assert device.check(source, arguments)


@pytest.mark.parametrize("columns", ["w", "3", "sizes[0]"])
def test_every_iteration_runs_once_whatever_the_rows(device, columns):
    source = f"""kernel main(sizes: [1]index, r: mut [d, h, w]i32) {{
      parallel a in 0..d, b in 1..h, c in 1..{columns} {{ r[a, b, c] += i32(a * 1000 + b * 10 + c); }}
    }}"""
    for d, h, w in [(2, 3, 3), (3, 30, 19), (1, 3, 1100), (0, 4, 9)]:
        r = Array.zeros("i32", d, h, w)
        end = 3 if columns == "3" else w
        expected = [
            (a * 1000 + b * 10 + c) * (b > 0 and 0 < c < end)
            for a in range(d)
            for b in range(h)
            for c in range(w)
        ]
        found = device.run(source, {"sizes": Array.of("index", [w]), "r": r})
        assert found["r"].buffer == expected


@pytest.mark.parametrize("lanes", ["4", "16"])
def test_other_processors_vectors(tmp_path, lanes):
    if "cpu" not in each_device.names():
        pytest.skip("cpu is not among the devices under test")
    with each_device.daemon_with("cpu", tmp_path, "--cpu-lanes", lanes) as daemon:
        device = Device(daemon, "cpu")
        assert device.subgroup_size == int(lanes)
        for seed in range(3):
            test_random_control_flow_around_barriers(device, seed)
        test_short_strides_in_whole_vectors_and_in_tails(device, "f32", "i != skip")
        test_neighbouring_lanes_may_lie_either_side_of_a_wrap(device)
        test_every_iteration_runs_once_whatever_the_rows(device, "w")
