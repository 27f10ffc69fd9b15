"""The N-body and fluid examples, against NumPy in f64 and against what physics conserves."""

import itertools

import numpy as np
import pytest
from command import EXAMPLES
from numpy.testing import assert_allclose
from PIL import Image

pytestmark = pytest.mark.each_device

NBODY = (EXAMPLES / "nbody.kiln").read_text()
FLUID = (EXAMPLES / "fluid.kiln").read_text()
SOFTENING = 0.05
SOUND_SPEED = 20
WALL = 3


def cluster(n):
    random = np.random.default_rng(0)
    return {
        "mass": np.float32(random.uniform(0.5, 1.5, n) / n),
        "position": np.float32(random.normal(0, 0.5, (n, 3))),
        "velocity": np.float32(random.normal(0.1, 0.4, (n, 3))),
    }


def separations(position):
    offsets = position[None] - position[:, None]
    return offsets, np.sqrt((offsets**2).sum(axis=2) + SOFTENING**2)


def leapfrog(mass, position, velocity, dt):
    position = position + dt / 2 * velocity
    offsets, distances = separations(position)
    velocity = velocity + dt * np.einsum("j,ij,ijk->ik", mass, distances**-3, offsets)
    return position + dt / 2 * velocity, velocity


def invariants(mass, position, velocity):
    """Energy, momentum and angular momentum."""
    mass, position, velocity = (np.float64(x) for x in (mass, position, velocity))
    potential = -np.triu(np.outer(mass, mass) / separations(position)[1], 1).sum()
    energy = potential + mass @ (velocity**2).sum(axis=1) / 2
    return energy, mass @ velocity, mass @ np.cross(position, velocity)


@pytest.mark.parametrize("n", [1, 37])
def test_orbits_agree_with_numpy(daemon, n):
    start = cluster(n)
    result = daemon.run(NBODY, "orbit", **start, frames=3, steps_per_frame=4, dt=0.01)
    mass, position, velocity = (np.float64(x) for x in start.values())
    assert len(result.snapshots["position"]) == 3
    for snapshot in result.snapshots["position"]:
        for _ in range(4):
            position, velocity = leapfrog(mass, position, velocity, 0.01)
        assert_allclose(snapshot, position, atol=2e-6, rtol=0)
    assert_allclose(result["velocity"], velocity, atol=2e-6, rtol=0)


def test_orbits_keep_energy_and_momenta(daemon):
    start = cluster(37)
    result = daemon.run(NBODY, "orbit", **start, frames=1, steps_per_frame=150)
    assert abs(result["velocity"] - start["velocity"]).mean() > 0.2
    before = invariants(**start)
    after = invariants(start["mass"], result["position"], result["velocity"])
    assert after[0] == pytest.approx(before[0], rel=1e-3)
    assert_allclose(after[1:], before[1:], atol=2e-6, rtol=0)


def test_the_galaxy_needs_no_files_and_spins(kiln):
    words = ["galaxy", "bodies=200", "frames=2", "steps_per_frame=10", "--out", "results"]
    kiln("run", EXAMPLES / "nbody.kiln", *words)
    first, second = (kiln.load(f"results/position-{k:05}.npy") for k in range(2))
    assert first.shape == (200, 3)
    before, after = (x[1:, 0] + 1j * x[1:, 1] for x in (first, second))
    assert_allclose(abs(after), abs(before), rtol=0.1)
    assert (np.angle(after / before) > 0).all()


def droplets(n, low, high):
    """Rows of position, velocity, velocity gradient and swelling."""
    random = np.random.default_rng(0)
    columns = [
        random.uniform(low, high, (n, 2)),
        random.normal([0.5, -0.3], 1, (n, 2)),
        random.normal(0, 3, (n, 4)),
        random.normal(0, 0.02, (n, 1)),
    ]
    return np.float32(np.hstack(columns))


def material_point_step(particles, cells, dt, gravity):
    position, velocity, gradient, swelling = np.split(particles, [2, 4, 8], axis=1)
    dx = 1 / cells
    # Every particle against every node, with the spline in its closed form.
    nodes = np.array(list(itertools.product(range(cells), repeat=2)))
    offsets = nodes * dx - position[:, None]
    r = abs(offsets) / dx
    weights = np.where(r < 0.5, 0.75 - r**2, np.maximum(1.5 - r, 0) ** 2 / 2).prod(axis=2)
    inertia = dx**2 / 4

    pressure = SOUND_SPEED**2 * np.maximum(-swelling, 0)
    affine = gradient.reshape(-1, 2, 2) + dt / inertia * pressure[..., None] * np.eye(2)
    carried = velocity[:, None] + np.einsum("pab,pnb->pna", affine, offsets)
    momentum = np.einsum("pn,pna->na", weights, carried)
    flow = momentum / np.maximum(weights.sum(axis=0), 1e-300)[:, None] - [0, gravity * dt]
    flow[(nodes < WALL) & (flow < 0) | (nodes > cells - WALL) & (flow > 0)] = 0

    velocity = weights @ flow
    gradient = np.einsum("pn,na,pnb->pab", weights, flow, offsets).reshape(-1, 4) / inertia
    swelling = (1 + swelling) * (1 + dt * (gradient[:, :1] + gradient[:, 3:])) - 1
    return np.hstack([position + dt * velocity, velocity, gradient, swelling])


def test_the_fluid_agrees_with_numpy_up_to_the_walls(daemon):
    particles = droplets(301, 0.14, 0.86)
    result = daemon.run(FLUID, "advance", particles=particles, cells=16, steps=6, dt=1e-3)
    expected = np.float64(particles)
    for _ in range(6):
        expected = material_point_step(expected, 16, 1e-3, 9.8)
    errors = abs(result["particles"] - expected).max(axis=0)
    assert (errors < 2e-5 * abs(expected).max(axis=0)).all(), errors


@pytest.mark.parametrize("gravity", [0.0, 9.8])
def test_only_gravity_changes_the_momentum_of_a_free_drop(daemon, gravity):
    particles = droplets(200, 0.4, 0.6)
    arguments = {"cells": 24, "steps": 20, "dt": 1e-3, "gravity": gravity}
    after = daemon.run(FLUID, "advance", particles=particles, **arguments)["particles"]
    change = np.float64(after - particles)[:, 2:4]
    assert abs(change).mean() > 0.3
    assert_allclose(change.mean(axis=0), [0, -gravity * 20e-3], atol=1e-5, rtol=0)


def test_the_splash_streams_pictures_of_a_falling_drop(kiln):
    words = ["splash", "cells=32", "size=64", "frames=2", "--save", "frame=splash.png"]
    kiln("run", EXAMPLES / "fluid.kiln", *words)
    tops = []
    for k in range(2):
        picture = np.asarray(Image.open(kiln.folder / f"splash-{k:05}.png"))
        assert picture.shape == (64, 64, 3)
        wet = picture[..., 2] > 150
        assert wet[50:57, 8:56].mean() > 0.95
        tops.append(wet.any(axis=1).argmax())
    times = np.array([1, 2]) / 30
    expected = 64 * (1 - (0.7 - 2.5 * times - 9.8 / 2 * times**2))
    assert_allclose(tops, expected, atol=2)
