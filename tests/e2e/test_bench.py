"""kiln-bench runs, and passes its own checks of the results."""

import json
import subprocess

import pytest
from harness import BIN, PATIENCE, ROOT


def bench(*flags):
    command = [BIN / "kiln-bench", "--log2-elements", "12", *flags]
    return subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE, check=False)


def test_reports_each_row_of_a_running_daemon(daemon):
    run = bench("--server", daemon.address, "--json")
    assert run.returncode == 0, run.stderr
    rows = json.loads(run.stdout)["rows"]
    assert [(row["entry"], row["bytes"]) for row in rows] == [("saxpy", 49152), ("total", 16384)]
    assert all(row["seconds"] > 0 for row in rows)


def test_starts_a_daemon_of_its_own():
    run = bench()
    assert run.returncode == 0, run.stderr
    assert [line.split()[0] for line in run.stdout.splitlines()[-2:]] == ["saxpy", "total"]


def test_names_an_unknown_device(daemon):
    run = bench("--server", daemon.address, "--device", "vulkan:99")
    assert run.returncode == 1
    assert "vulkan:99" in run.stderr


def test_times_compiling(daemon):
    run = bench("--server", daemon.address, "--compiling", "8")
    assert run.returncode == 0, run.stderr
    assert [line.split()[0] for line in run.stdout.splitlines()[1:]] == ["8", "80"]


@pytest.mark.slow
def test_times_stopping(daemon):
    run = bench("--server", daemon.address, "--stopping")
    assert run.returncode == 0, run.stderr
    assert len(run.stdout.splitlines()) == 5


def test_the_loops_run(daemon):
    source = (ROOT / "bench/loops.kiln").read_text()
    done = daemon.run(source, "loops", n=8, trips=10, repeats=2).done
    assert {kernel.name: kernel.launches for kernel in done.kernels}["tiled_matmul"] == 2
