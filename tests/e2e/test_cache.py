"""What a daemon keeps on disk, and how it compiles."""

import contextlib
import os
import re
import resource
import shutil
from concurrent.futures import ThreadPoolExecutor

import harness
import numpy as np
import pytest
from harness import Daemon, fails, pb, run_request, wait_until
from sources import GATHER, SAXPY, TUNED

# Its program needs a prologue on the host, a table and sites.
RICH = """const TAPS = [3, 5, 7];
kernel rich(k: index, x: [n]i32, y: out [n]i32) {
  parallel i in 0..n {
    y[i] = x[i] * TAPS[i % 3] + i32(k * k + 1);
    if i == 1 { print("second", y[i], 0.5); }
  }
}"""

# Quick to check, and minutes to compile.
SLOW = """kernel slow(x: mut [n]f64) {{
  parallel i in 0..n {{
    var v = x[i];
    unroll for k in 0..{} {{ v = pow(sin(v), erf(v)); }}
    x[i] = v;
  }}
}}"""


@contextlib.contextmanager
def doomed(folder):
    """A daemon that is killed, as it would wait for its compiles to end."""
    daemon = Daemon(folder)
    try:
        yield daemon
    finally:
        daemon.process.kill()
        daemon.process.communicate()
        daemon.channel.close()


def scaling(factor):
    return f"kernel k(x: mut [n]i32) {{ parallel i in 0..n {{ x[i] *= {factor}; }} }}"


def scale(daemon, *factors):
    for factor in factors:
        assert daemon.run(scaling(factor), x=[1, 2])["x"].tolist() == [factor, 2 * factor]


def compiled(daemon, stage="program"):
    return daemon.metric("kiln_compile_duration_seconds_count", stage=stage)


def disk_misses(daemon):
    return daemon.metric("kiln_disk_cache_lookups_total", result="miss")


def entries(folder):
    return sorted((folder / "kiln").glob("*.kiln-cache"))


@pytest.mark.each_device
def test_a_restart_compiles_and_tunes_nothing(tmp_path):
    def work(daemon):
        rich = daemon.run(RICH, k=4, x=[1, 2, 3, 4])
        assert rich["y"].tolist() == [20, 27, 38, 29] and rich.prints == ["second 27 0.5"]
        with fails("OUT_OF_RANGE", "test.kiln:2:", "in gather: index 5"):
            daemon.run(GATHER, x=[1], at=[5])
        tuned = daemon.run(TUNED, x=np.zeros(1 << 13, np.int32))
        assert np.all(tuned["x"] == 2)
        return tuned.done.tunings[0].basis

    with Daemon(tmp_path) as daemon:
        assert work(daemon) == pb.Tuning.BASIS_TIMED
        programs = compiled(daemon)
    with Daemon(tmp_path) as daemon:
        assert work(daemon) == pb.Tuning.BASIS_REMEMBERED
        # The two candidates that lost are not even loaded.
        assert (compiled(daemon), compiled(daemon, "load")) == (0, programs - 2)
        assert disk_misses(daemon) == 0


def test_another_build_gets_no_old_code(tmp_path, monkeypatch):
    with Daemon(tmp_path) as daemon:
        scale(daemon, 3)
    (tmp_path / "bin").mkdir()
    (tmp_path / "lib").symlink_to(harness.BIN.parent / "lib")
    other = shutil.copy(harness.BIN / "kilnd", tmp_path / "bin")
    with open(other, "r+b") as program:
        # The header of the note in which the linker puts its hash of the program.
        program.seek(re.search(rb"\x04\0\0\0.\0\0\0\x03\0\0\0GNU\0", program.read(4096)).end())
        program.write(b"another!")
    monkeypatch.setattr(harness, "BIN", tmp_path / "bin")
    with Daemon(tmp_path) as daemon:
        scale(daemon, 3)
        assert compiled(daemon) == 1


@pytest.mark.each_device
def test_spoilt_entries_are_misses_and_are_replaced(tmp_path):
    factors = range(3, 10)
    with Daemon(tmp_path) as daemon:
        scale(daemon, *factors)
    whole, cut, flipped, swapped, empty, pipe, folder = entries(tmp_path)
    os.truncate(cut, cut.stat().st_size - 1)
    data = bytearray(flipped.read_bytes())
    data[len(data) // 2] ^= 1
    flipped.write_bytes(data)
    swapped.write_bytes(whole.read_bytes())
    empty.write_bytes(b"")
    for path, make in (pipe, os.mkfifo), (folder, os.mkdir):
        path.unlink()
        make(path)
    for misses in 6, 1:
        with Daemon(tmp_path) as daemon:
            scale(daemon, *factors)
            assert compiled(daemon) == misses


@pytest.mark.parametrize("mode", [0o620, 0o602])
def test_code_that_another_user_could_have_written_is_not_run(tmp_path, mode):
    with Daemon(tmp_path) as daemon:
        scale(daemon, 3)
    (entry,) = entries(tmp_path)
    entry.chmod(mode)
    for misses in 1, 0:
        with Daemon(tmp_path) as daemon:
            scale(daemon, 3)
            assert compiled(daemon) == misses


def test_a_full_disk_and_a_removed_folder_lose_only_entries(tmp_path):
    with Daemon(tmp_path) as daemon:
        pid, limit = daemon.process.pid, resource.RLIMIT_FSIZE
        before = resource.prlimit(pid, limit)
        scale(daemon, 2)
        (entry,) = entries(tmp_path)
        resource.prlimit(pid, limit, (entry.stat().st_size // 2, before[1]))
        scale(daemon, 3)
        assert list(entry.parent.iterdir()) == [entry]
        resource.prlimit(pid, limit, before)
        shutil.rmtree(entry.parent)
        scale(daemon, 5)
        assert len(entries(tmp_path)) == 1


def test_two_daemons_share_a_folder_and_its_cap(tmp_path):
    cap = 128 << 10
    flags = ["--cache-size", str(cap)]
    with Daemon(tmp_path, *flags) as a, Daemon(tmp_path, *flags) as b:
        scale(a, 3)
        scale(b, 3)
        assert compiled(b) == 0
        with ThreadPoolExecutor(2) as pool:
            list(pool.map(lambda d: scale(d, 4, 5), (a, b)))
            list(pool.map(lambda d, k: scale(d, *range(k, k + 10)), (a, b), (10, 20)))
    assert cap / 2 < sum(path.stat().st_blocks * 512 for path in entries(tmp_path)) <= cap * 9 / 8


def test_long_compiles_hold_up_no_other_run(tmp_path):
    with doomed(tmp_path) as daemon:
        daemon.run(SAXPY, a=2, x=[1], y=[1])
        # More than the cores that compiling ahead may use.
        count = min(os.cpu_count(), 16) + 2
        calls = [daemon.stub.Run(run_request(SLOW.format(400 + i), x=[1])) for i in range(count)]
        wait_until(lambda: disk_misses(daemon) == 1 + count)
        assert daemon.run(SAXPY, a=2, x=[1], y=[1])["y"] == 3
        scale(daemon, 7)
        assert compiled(daemon) == 2 and not any(call.done() for call in calls)


def test_a_graphs_later_kernels_are_compiled_while_it_waits_for_the_first(tmp_path):
    source = (
        SLOW.format(400)
        + """kernel later(x: [n]f64, y: mut [n]f64) { parallel i in 0..n { y[i] += x[n - 1 - i]; } }
        graph g(x: mut [n]f64, y: mut [n]f64) { slow(x); later(x, y); }"""
    )
    with doomed(tmp_path) as daemon:
        call = daemon.stub.Run(run_request(source, "g", x=[1], y=[1]))
        wait_until(lambda: compiled(daemon) == 1)
        assert disk_misses(daemon) == 2
        assert daemon.metric("kiln_launches_total") == 0 and not call.done()
