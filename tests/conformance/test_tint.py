"""Tint is WGSL's strictest reader, and `webgpu` does not use it. KILN_SEEDS chooses the programs."""

import random

import pytest
from browser import Browser
from harness import Daemon, pb
from programs import Program
from test_random_programs import SEEDS


@pytest.fixture(scope="module")
def tools(tmp_path_factory):
    folder = tmp_path_factory.mktemp
    with Daemon(folder("kilnd")) as daemon, Browser(folder("chromium")) as browser:
        yield daemon, browser


@pytest.mark.slow
@pytest.mark.parametrize("seed", SEEDS)
def test_tint_takes_a_random_program(tools, seed):
    daemon, browser = tools
    source = Program(random.Random(f"tint {seed}"), 1, [], {"f64", "atomic_i64"}).source
    print(source)
    request = pb.CompileRequest(source=source, entry="main", emit=pb.EMIT_WGSL)
    artifacts = daemon.stub.Compile(request).artifacts
    assert artifacts
    for artifact in artifacts:
        browser.compile(artifact.text)
