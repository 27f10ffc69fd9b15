"""What cpu.py measures, and how each result is checked."""

import dataclasses
import math
from collections.abc import Callable
from typing import Any

import numpy as np
from resident import KERNELS, ROOT
from rows import close, power, softmax

Array = np.typing.NDArray[Any]
Arrays = dict[str, Array]
# Takes the arrays as they were made, the result, and how often the work has run.
Check = Callable[[Arrays, Array, int], None]


@dataclasses.dataclass(frozen=True)
class Row:
    name: str
    title: str
    # Kiln's side: a kernel of `source` or of the library, and its parameters.
    kernel: str
    parameters: str
    # Makes the arrays, of which the last holds the result.
    make: Callable[[], Arrays]
    check: Check
    source: str = ""
    scalars: dict[str, float] = dataclasses.field(default_factory=dict)
    # A peer's loop takes the scalars, the arrays, and then these.
    extents: tuple[int, ...] = ()
    # For a row of the library, the peer. It takes the inputs.
    numpy: Callable[..., Array] | None = None
    # The least ratio of speeds that is wanted.
    target: float | None = None


def uniform(seed: int, *shape: int) -> Array:
    """In [-1, 1)."""
    array = np.random.default_rng(seed).random(shape, np.float32)
    array *= 2
    array -= 1
    return array


def saxpy(n: int) -> Row:
    def check(given: Arrays, y: Array, runs: int) -> None:
        close(y, given["y"] + 1.5 * runs * given["x"], 1e-3)

    def make() -> Arrays:
        return {"x": uniform(0, n), "y": uniform(1, n)}

    title, parameters = f"saxpy, {power(n)}", "a: f32, x: [n]f32, y: mut [n]f32"
    return Row("saxpy", title, "saxpy", parameters, make, check, KERNELS, {"a": 1.5}, (n,))


def total(n: int) -> Row:
    def check(given: Arrays, y: Array, _: int) -> None:
        # The total itself may be near zero, so rounding is judged against its usual size.
        usual = math.sqrt(n)
        close(y - given["x"].sum(dtype=np.float64) + usual, np.array(usual), 1e-3)

    def make() -> Arrays:
        return {"x": uniform(0, n), "y": np.zeros((), np.float32)}

    parameters = "x: [n]f32, y: mut []f32"
    return Row("sum", f"sum, {power(n)}", "total", parameters, make, check, KERNELS, {}, (n,))


def stencil(side: int) -> Row:
    def check(given: Arrays, y: Array, _: int) -> None:
        x = given["x"]
        around = x[:-2, 1:-1] + x[2:, 1:-1] + x[1:-1, :-2] + x[1:-1, 2:]
        close(y, np.pad(0.2 * (x[1:-1, 1:-1] + around), 1))

    def make() -> Arrays:
        return {"x": uniform(0, side, side), "y": np.zeros((side, side), np.float32)}

    title, parameters = f"5-point stencil, {side}^2", "x: [h, w]f32, y: mut [h, w]f32"
    return Row("stencil", title, "stencil", parameters, make, check, KERNELS, {}, (side, side))


def nbody(n: int) -> Row:
    def check(given: Arrays, velocity: Array, runs: int) -> None:
        some = slice(n - 1, None, -(n // 64 | 1))
        d = given["position"].astype(np.float64) - given["position"][some, None]
        pull = given["mass"] * ((d * d).sum(2) + 0.05**2) ** -1.5
        change = runs * 0.005 * (pull[..., None] * d).sum(1)
        close(velocity[some] - given["velocity"][some], change, 1e-3)

    def make() -> Arrays:
        mass = np.abs(uniform(0, n))
        return {"mass": mass, "position": uniform(1, n, 3), "velocity": uniform(2, n, 3)}

    source = (ROOT / "examples/nbody.kiln").read_text()
    parameters = "dt: f32, mass: [n]f32, position: [n]Vec, velocity: mut [n]Vec"
    return Row(
        "nbody", f"N-body, {n:,}", "kick", parameters, make, check, source, {"dt": 0.005}, (n,)
    )


def julia_pixels(rows: Array, h: int, w: int, c: complex, limit: int) -> Array:
    sample = np.array([0.25 - 0.25j, 0.75 - 0.25j, 0.25 - 0.75j, 0.75 - 0.75j])
    corner = np.arange(w) - w / 2 + 1j * (h / 2 - rows[:, None])
    z = (corner[..., None] + sample) * 3.4 / w
    count = np.zeros(z.shape)
    for _ in range(limit):
        inside = np.abs(z) < 16
        z = np.where(inside, z * z + c, z)
        count += inside
    time = np.maximum(count + 3 - np.log2(np.log2(np.maximum(np.abs(z), 16) ** 2)), 0)
    time = np.where(count == limit, 0, time)[..., None]
    colour = 0.5 + 0.5 * np.cos(0.45 * np.sqrt(time) + 2.6 + np.array([0, 0.6, 1.2]))
    return np.asarray(63.75 * ((1 - np.exp(-0.08 * time)) * colour).sum(2))


def julia(h: int, w: int) -> Row:
    """The example's first frame."""
    cx, cy, limit = -0.0386, 0.673, 400

    def check(_: Arrays, frame: Array, __: int) -> None:
        rows = np.arange(h - 1, -1, -(h // 8 | 1))
        error = np.abs(frame[rows] - julia_pixels(rows, h, w, complex(cx, cy), limit))
        # Long orbits are chaotic, so a few pixels depend on every rounding.
        if (share := (error > 1).mean()) > 0.02:
            raise ValueError(f"wrong result: {share:.0%} of the pixels differ")

    def make() -> Arrays:
        return {"frame": np.zeros((h, w, 3), np.uint8)}

    source = (ROOT / "examples/julia.kiln").read_text()
    parameters = "cx: f32, cy: f32, limit: i32, frame: mut [h, w, 3]u8"
    scalars = {"cx": cx, "cy": cy, "limit": limit}
    return Row(
        "julia", f"Julia, {w} x {h}", "draw", parameters, make, check, source, scalars, (h, w)
    )


def loops(shrink: int) -> list[Row]:
    """Each step of `shrink` halves the sides of matrices, and quarters the length of vectors."""
    side = 4096 >> shrink
    n = 2 * side * side
    frame = julia(640 >> shrink, 960 >> shrink)
    return [saxpy(n), total(n), stencil(side), nbody(side), frame]


def library_row(
    name: str,
    title: str,
    numpy: Callable[..., Array],
    *shapes: tuple[int, ...],
    target: float | None = None,
) -> Row:
    """The shapes are those of the inputs, and then that of the result."""
    names = [f"x{i}" for i in range(len(shapes) - 1)]

    def make() -> Arrays:
        inputs = {each: uniform(i, *shapes[i]) for i, each in enumerate(names)}
        return {**inputs, "y": np.zeros(shapes[-1], np.float32)}

    def check(given: Arrays, y: Array, _: int) -> None:
        close(y, numpy(*(given[each].astype(np.float64) for each in names)), 2e-4)

    parameters = ", ".join(
        f"{each}: {'mut ' * (each == 'y')}[{', '.join(f'{each}_{i}' for i in range(len(shape)))}]f32"
        for each, shape in zip([*names, "y"], shapes, strict=True)
    )
    kernel = f"std.{name.split('-')[0]}"
    return Row(name, title, kernel, parameters, make, check, numpy=numpy, target=target)


def products(shrink: int) -> list[Row]:
    def product(side: int) -> Row:
        n = side >> shrink
        shapes = [(n, n)] * 3
        return library_row(f"matmul-{side}", f"matmul, {n}^3", np.matmul, *shapes, target=0.5)

    return [product(512), product(2048)]


def layer_norm(x: Array, weight: Array, bias: Array) -> Array:
    centred = x - x.mean(1, keepdims=True)
    return np.asarray(centred / np.sqrt(x.var(1, keepdims=True) + 1e-5) * weight + bias)


def conv2d(x: Array, weight: Array) -> Array:
    patches = np.lib.stride_tricks.sliding_window_view(x, weight.shape[2:], (2, 3))
    return np.moveaxis(np.tensordot(patches, weight, ((1, 4, 5), (1, 2, 3))), 3, 1)


def library(shrink: int) -> list[Row]:
    side = 4096 >> shrink
    n, square, rows, image = side * side, (side, side), (4 * side, side // 4), (side >> 5) + 3
    images = (4, 64, image, image), (64, 64, 3, 3), (4, 64, image - 2, image - 2)
    in_rows = f"{rows[0]} x {rows[1]}"
    # fmt: off
    return [
        library_row("matvec", f"matrix x vector, {side}^2", np.matmul, square, (side,), (side,)),
        library_row("matmul-row", f"row x matrix, {side}^2", np.matmul, (1, side), square, (1, side)),
        library_row("sum_along", f"sums of rows, {in_rows}", lambda x: x.sum(1), rows, rows[:1]),
        library_row("max", f"max, {power(n)}", np.max, (n,), ()),
        library_row("softmax", f"softmax, {in_rows}", softmax, rows, rows),
        library_row("layer_norm", f"layer norm, {in_rows}", layer_norm, rows, rows[1:], rows[1:], rows),
        library_row("transpose", f"transpose, {side}^2", lambda x: x.T.copy(), square, square),
        library_row("cumsum", f"cumsum, {power(n)}", np.cumsum, (n,), (n,)),
        library_row("sort", f"sort, {power(n // 4)}", np.sort, (n // 4,), (n // 4,)),
        library_row("sort-rows", f"sort, {side} x {side // 4}", np.sort, *[(side, side // 4)] * 2),
        library_row("conv2d", f"3 x 3 convolution, 4 x 64 x {image}^2, 64 filters", conv2d, *images),
    ]
    # fmt: on
