"""Every example gives the same result on every device, to rounding."""

import contextlib

import each_device
import numpy as np
import pytest
from command import EXAMPLES
from test_examples import scene
from test_simulations import cluster, droplets

PLATE = np.pad(np.ones((1, 24), np.float32), [(0, 19), (0, 0)])
NOISE = np.random.default_rng(0).normal(size=(37, 53)).astype(np.float32)
# By file and entry.
ARGUMENTS = {
    ("saxpy.kiln", "saxpy"): {"a": 0.3, "x": NOISE.ravel(), "y": NOISE.T.ravel()},
    ("edges.kiln", "edges"): {"image": scene(67, 93, 3)},
    ("relax.kiln", "relax"): {"u": PLATE, "tolerance": 1e-4},
    # Near the set's edge each further step magnifies a rounding.
    ("julia.kiln", "julia"): {"width": 96, "height": 64, "frames": 2, "limit": 30},
    ("nbody.kiln", "orbit"): cluster(37) | {"frames": 2, "steps_per_frame": 4},
    ("nbody.kiln", "galaxy"): {"bodies": 200, "frames": 2, "steps_per_frame": 4},
    ("fluid.kiln", "advance"): {
        "particles": droplets(301, 0.14, 0.86),
        "cells": 16,
        "steps": 6,
        "dt": 1e-3,
    },
    ("fluid.kiln", "splash"): {"cells": 16, "size": 32, "frames": 1},
    ("cpp/blur.kiln", "blur"): {"image": NOISE, "sigma": 2.0},
    ("cpp/blur.kiln", "measure"): {"x": NOISE},
}


@pytest.fixture(scope="module")
def workspaces(tmp_path_factory):
    """One on each device of one daemon."""
    names = each_device.names()
    if len(names) < 2:
        pytest.skip("there is no other device to compare with")
    with contextlib.ExitStack() as stack:
        folder = tmp_path_factory.mktemp("kilnd")
        daemon = stack.enter_context(each_device.daemon_with(",".join(names), folder))
        yield {name: stack.enter_context(daemon.workspace(device=name)) for name in names}


def test_no_example_is_left_out():
    files = {str(path.relative_to(EXAMPLES)) for path in EXAMPLES.rglob("*.kiln")}
    # On each device, test_gpt2.py requires the very tokens that NumPy gives.
    assert files - {file for file, _ in ARGUMENTS} == {"gpt2/gpt2.kiln"}


@pytest.mark.parametrize(("file", "entry"), ARGUMENTS)
def test_the_devices_agree(workspaces, file, entry):
    outputs = {}
    for device, workspace in workspaces.items():
        result = workspace.run((EXAMPLES / file).read_text(), entry, **ARGUMENTS[file, entry])
        assert result.done.device == device
        emitted = {f"emitted {name}": np.stack(all_) for name, all_ in result.snapshots.items()}
        outputs[device] = result.arrays | emitted
    first, *others = outputs
    assert any(array.any() for array in outputs[first].values())
    for device in others:
        assert outputs[device].keys() == outputs[first].keys()
        for name, expected in outputs[first].items():
            # A pixel may round the other way.
            bound = 1 if expected.dtype == np.uint8 else 2e-5 * np.abs(expected).max()
            np.testing.assert_allclose(
                np.float64(outputs[device][name]),
                np.float64(expected),
                rtol=0,
                atol=bound,
                equal_nan=False,
                err_msg=f"{name} on {device} and {first}",
                strict=True,
            )
