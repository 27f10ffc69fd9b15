"""The benchmarks run, and pass their own checks of the results."""

import os
import shutil
import subprocess
import sys

import pytest
from harness import BIN, PATIENCE, ROOT


def execute(*command, **options):
    return subprocess.run(
        command, capture_output=True, text=True, timeout=5 * PATIENCE, check=False, **options
    )


def bench(*flags):
    return execute(BIN / "kiln-bench", *flags)


def table(*names):
    return execute(sys.executable, ROOT / "bench/table.py", "--shrink", "8", *names)


def rows_of(run):
    lines = [line.split("|")[1:-1] for line in run.stdout.splitlines() if line.startswith("| ")]
    return [[cell.strip() for cell in line] for line in lines[1:]]


@pytest.mark.slow
def test_the_whole_table_needs_no_gpu_and_no_pytorch():
    run = table()
    assert run.returncode == 0, run.stderr
    assert len(rows_of(run)) == 18
    assert all(float(row[1].replace(",", "")) > 0 for row in rows_of(run))
    assert run.stdout.count("\n- ") == 7


def test_rows_are_chosen_by_name():
    (copy, chain) = rows_of(table("chain", "copy"))
    assert (copy[3], chain[0], chain[7]) == ("100%", "five elementwise kernels, 2^10 f32", "3")
    assert "there is no row saxby" in table("saxby").stderr


def test_a_wrong_result_fails_its_row_and_no_other(tmp_path):
    shutil.copytree(ROOT / "bench", tmp_path / "bench")
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    kernels = tmp_path / "bench/kernels.kiln"
    kernels.write_text(kernels.read_text().replace("y[i] += a * x[i]", "y[i] -= a * x[i]"))
    command = [sys.executable, tmp_path / "bench/table.py", "--shrink", "8", "saxpy", "stencil"]
    run = execute(*command, env=os.environ | {"PYTHONPATH": str(ROOT / "tests/e2e")})
    assert run.returncode == 1 and "saxpy failed" in run.stderr and "wrong result" in run.stderr
    assert [row[1] == "failed" for row in rows_of(run)] == [True, False]


@pytest.mark.slow
def test_every_side_of_the_cpu_s_tables_gives_the_right_result():
    python = ROOT / ".toolchain/bench/bin/python"
    assert python.exists(), "the peers are missing: run `make bench-toolchain`"
    command = [python, ROOT / "bench/cpu.py", "--shrink", "5", "--rounds", "1"]
    environment = os.environ | {"CXX": "x86_64-conda-linux-gnu-g++"}
    run = execute(*command, env=environment)
    assert run.returncode == 0, run.stderr
    assert [len(row) for row in rows_of(run)] == [9] * 6 + [5] * 3
    assert run.stdout.count("\n- ") == 2
    run = execute(*command, "library", "--sides", "kiln", "numpy", env=environment)
    assert (run.returncode, len(rows_of(run))) == (0, 11), run.stderr


def test_names_an_unknown_device(daemon):
    run = bench("--server", daemon.address, "--device", "vulkan:99", "--stopping")
    assert run.returncode == 1
    assert "vulkan:99" in run.stderr


def test_times_compiling(daemon):
    run = bench("--server", daemon.address, "--compiling", "8")
    assert run.returncode == 0, run.stderr
    assert [line.split()[0] for line in run.stdout.splitlines()[1:]] == ["8", "80"]


def test_times_pipelining_beside_its_baselines(daemon):
    run = bench("--server", daemon.address, "--pipelining", "20")
    assert run.returncode == 0, run.stderr
    assert (run.stdout.count("(baseline)"), run.stdout.count("\nLaunch")) == (2, 6)


@pytest.mark.slow
def test_times_stopping(daemon):
    run = bench("--server", daemon.address, "--stopping")
    assert run.returncode == 0, run.stderr
    assert len(run.stdout.splitlines()) == 5


def test_the_loops_run(daemon):
    source = (ROOT / "bench/loops.kiln").read_text()
    done = daemon.run(source, "loops", n=8, trips=10, taps=3, repeats=2).done
    assert {kernel.name: kernel.launches for kernel in done.kernels}["tiled_matmul"] == 2


def test_times_transfers():
    run = bench("--transfers", "8")
    assert run.returncode == 0, run.stderr
    rows = [line.split()[0] for line in run.stdout.splitlines()[1:]]
    assert rows == ["one", "upload", "download", "upload", "download", "extra"]
