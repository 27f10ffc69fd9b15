"""The loops of the CPU's benchmark in Taichi, with its default settings, fast math among them."""

# Taichi refuses `-> None`.
# mypy: allow-untyped-decorators, allow-untyped-defs, allow-incomplete-defs

import contextlib
import io
from typing import Any

import taichi as ti

with contextlib.redirect_stdout(io.StringIO()):
    ti.init(arch=ti.cpu, offline_cache=False)

# Loops go over ranges: `for i in x` is several times slower.
Scalar: Any = ti.types.ndarray(ti.f32, 0)
Line: Any = ti.types.ndarray(ti.f32, 1)
Grid: Any = ti.types.ndarray(ti.f32, 2)
Vectors: Any = ti.types.ndarray(ti.math.vec3, 1)
Image: Any = ti.types.ndarray(ti.u8, 3)


@ti.kernel
def saxpy(a: float, x: Line, y: Line):
    for i in range(x.shape[0]):
        # Taichi would make `+=` atomic.
        y[i] = y[i] + a * x[i]


@ti.kernel
def total(x: Line, y: Scalar):
    result = 0.0
    for i in range(x.shape[0]):
        result += x[i]
    y[None] = result


@ti.kernel
def stencil(x: Grid, y: Grid):
    # Only the outer loop is parallel, which lets LLVM vectorise the inner one.
    for r in range(1, x.shape[0] - 1):
        for c in range(1, x.shape[1] - 1):
            y[r, c] = 0.2 * (x[r, c] + x[r - 1, c] + x[r + 1, c] + x[r, c - 1] + x[r, c + 1])


@ti.kernel
def kick(dt: float, mass: Line, position: Vectors, velocity: Vectors):
    for i in range(mass.shape[0]):
        here = position[i]
        acceleration = ti.math.vec3(0)
        for j in range(mass.shape[0]):
            d = position[j] - here
            nearness = ti.rsqrt(d.dot(d) + 0.05 * 0.05)
            acceleration += mass[j] * nearness * nearness * nearness * d
        velocity[i] = velocity[i] + dt * acceleration


@ti.func
def escape_time(x: float, y: float, cx: float, cy: float, limit: int) -> float:
    count = 0
    while count < limit and x * x + y * y < 256.0:
        x, y = x * x - y * y + cx, 2.0 * x * y + cy
        count += 1
    time = -1.0
    if count < limit:
        time = ti.max(count + 3.0 - ti.math.log2(ti.math.log2(x * x + y * y)), 0.0)
    return time


@ti.kernel
def draw(cx: float, cy: float, limit: int, frame: Image):
    h, w = frame.shape[0], frame.shape[1]
    for row, column in ti.ndrange(h, w):
        pixel = 3.4 / w
        colour = ti.math.vec3(0)
        for sample in range(4):
            x = (column + 0.25 + 0.5 * (sample % 2) - 0.5 * w) * pixel
            y = (0.5 * h - row - 0.25 - 0.5 * (sample // 2)) * pixel
            time = escape_time(x, y, cx, cy, limit)
            if time >= 0.0:
                angles = 0.45 * ti.sqrt(time) + 2.6 + ti.math.vec3(0.0, 0.6, 1.2)
                colour += (1.0 - ti.exp(-0.08 * time)) * (0.5 + 0.5 * ti.cos(angles))
        for k in ti.static(range(3)):
            frame[row, column, k] = ti.round(colour[k] * 63.75, ti.u8)
