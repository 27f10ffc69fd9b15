"""Random graphs of small loops, most of which fuse and some of which must not.

All values are i32, so results are exact. No loop races with itself.
"""

from reference.arrays import Array
from reference.scalars import Scalar

# Each reads `a` and writes `b`. Those of the first group may be given one array for both.
IN_PLACE = {
    "shift": "b: mut [n]i32) { parallel i in 0..n { b[i] = a[i] + k; } }",
    "blend": "b: mut [n]i32) { parallel i in 0..n { b[i] = b[i] * 3 + a[i] - k; } }",
    "add": "b: mut [n]i32) { parallel i in 0..n { b[i] += a[i] ^ k; } }",
    "skip": "b: mut [n]i32) { parallel i in 0..n { if a[i] % 3 == 0 { continue; } b[i] -= k; } }",
    "inner": "b: mut [n]i32) { parallel i in 1..n - 1 { b[i] = a[i] * k; } }",
    "evens": "b: mut [n]i32) { parallel i in 0..n step 2 { b[i] += a[i]; } }",
    "spin": "b: mut [n]i32) { parallel i in 0..n { for j in 0..a[i] & 3 { b[i] += k; } } }",
    "twice": "b: mut [n]i32) { parallel i in 0..n { b[i] += k; } parallel i in 0..n { b[i] ^= a[i]; } }",
    "ticket": "b: mut [n]i32) { parallel i in 0..n { let old = atomic_add(b[i], a[i]); } }",
    "picky": "b: mut [n]i32) { parallel i in 0..n { assert(a[i] % 97 != 50); b[i] += 1; } }",
}
APART = {
    "scale": "b: out [n]i32) { parallel i in 0..n { b[i] = a[i] * k + i32(i); } }",
    "some": "b: out [n]i32) { parallel i in 0..n { if a[i] & 1 == 0 { b[i] = a[i] + k; } } }",
    "stencil": "b: out [n]i32) { parallel i in 1..n - 1 { b[i] = a[i - 1] - a[i + 1]; } }",
    "reverse": "b: mut [n]i32) { parallel i in 0..n { b[i] = a[n - 1 - i]; } }",
    "mirror": "b: mut [n]i32) { parallel i in 0..n { b[n - 1 - i] += a[i]; } }",
    "gather": "b: out [n]i32) { parallel i in 0..n { b[i] = a[floor_mod(index(a[i]), n)]; } }",
    "scatter": "b: mut [n]i32) { parallel i in 0..n { b[floor_mod(index(a[i]), n)] += k; } }",
    "risky": "b: out [n]i32) { parallel i in 0..n { b[i] = a[i + index(k / 9)]; } }",
}
PLANES = {
    "tilt": "b: out [h, w]i32) { parallel r in 0..h, c in 0..w { b[r, c] = a[r, c] + i32(r); } }",
    "pile": "b: mut [h, w]i32) { parallel r in 0..h, c in 0..w { b[r, c] += a[r, c] * 3; } }",
    "turn": "b: mut [h, w]i32) { parallel r in 0..h, c in 0..w { b[r, c] = a[h - 1 - r, c]; } }",
    "fold": "b: mut [h, w]i32) { parallel r in 0..h, c in 0..w { b[0, c] += a[r, c]; } }",
    "both": "b: mut [h, w]i32) { parallel c in 0..w { b[0, c] += a[1, c]; b[1, c] = a[0, c]; } }",
}
KERNELS = "\n".join(
    [f"kernel {name}(k: i32, a: [n]i32, {rest}" for name, rest in (IN_PLACE | APART).items()]
    + [f"kernel {name}(a: [h, w]i32, {rest}" for name, rest in PLANES.items()]
    + ["kernel total(a: [n]i32, s: out []i32) { parallel i in 0..n { s[] += a[i]; } }"]
)


class Graph:
    """`source` has the entry `main`, for `arguments`."""

    def __init__(self, random):
        self.random = random
        self.count = 0
        n = random.choice([0, 1, 5, 8, 13, 13, 21])
        self.arguments = {name: self.array(n) for name in "xyz"}
        self.arguments |= {"m": self.array(2, n), "s": self.array(), "k": Scalar("i32", 3)}
        if random.random() < 0.3:
            self.arguments["x"] = self.arguments["x"].but(offset=max(n - 1, 0), strides=(-1,))
        body = self.block(["y", "z"], 0)
        self.source = (
            f"{KERNELS}\ngraph main(x: [n]i32, y: mut [n]i32, z: mut [n]i32, m: mut [2, n]i32,"
            f" s: mut []i32, k: i32) {{\n{body}\n}}"
        )

    def array(self, *shape):
        array = Array.zeros("i32", *shape)
        array.buffer[:] = [self.random.randrange(-40, 40) for _ in array.buffer]
        return array

    def block(self, arrays, depth):
        arrays = list(arrays)
        self.last = self.random.choice(["x", *arrays])
        count = self.random.randint(2, 4 if depth else 9)
        lines = [self.statement(arrays, depth) for _ in range(count)]
        return "\n".join([*lines, self.call(["y", "z"], ["add"])])

    def statement(self, arrays, depth):
        choice, roll = self.random.choice, self.random.random()
        if roll < 0.25:
            self.count += 1
            arrays.append(f"t{self.count}")
            return f"var {arrays[-1]}: [n]i32;\n{choice([self.call(arrays[-1:]), ''])}"
        if roll < 0.35 and depth < 2:
            head = choice(["for trip in 0..2", "for trip in 0..3", "if k > 2", "if s[] > 0"])
            return f"{head} {{\n{self.block(arrays, depth + 1)}\n}}"
        if roll < 0.41:
            return choice([f"total({self.last}, s);", "s[] = 7;", "fill(m[0], k);", "fill(s, 1);"])
        if roll < 0.47:
            target = choice(arrays)
            return f"fill({target}, 2);" if target == self.last else f"copy({self.last}, {target});"
        if roll < 0.52:
            return self.call(["m[0]", "m[1]"])
        if roll < 0.56:
            target = choice(arrays)
            return f"blend(k, {target}[0..n / 2], {target}[n - n / 2..n]);"
        if roll < 0.60:
            return f"shift(k, x, {choice(arrays)}[.. step -1]);"
        if roll < 0.66:
            return self.planes()
        if roll < 0.70 and len(arrays) > 3:
            return "swap({}, {});".format(*self.random.sample(arrays[2:], 2))
        if roll < 0.73:
            self.last = choice(["x", *arrays])
        return self.call(arrays)

    def planes(self):
        """From `m` through a temporary of two axes, and back."""
        self.count += 1
        plane = f"u{self.count}"
        there, back = self.random.choices(["copy", "copy", *PLANES], k=2)
        first = self.random.choice(["", f"fill({plane}, k);", f"tilt(m, {plane});"])
        return f"var {plane}: [2, n]i32; {first} {there}(m, {plane}); {back}({plane}, m);"

    def call(self, targets, names=None):
        """Mostly on the latest result, as a chain would."""
        source, target = self.last, self.random.choice(targets)
        plain = ["shift", "blend"] if source == target else ["scale", "scale", "shift"]
        names = names or [*plain * 4, *IN_PLACE, *(APART if source != target else [])]
        self.last = target
        k = self.random.choice(["k", "2", "5", "9"])
        return f"{self.random.choice(names)}({k}, {source}, {target});"
