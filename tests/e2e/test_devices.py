"""Which devices a daemon offers, and what is particular to `cpu`."""

import os
import re
import resource
import subprocess
from pathlib import Path

import numpy as np
import pytest
from command import EXAMPLES
from harness import BIN, PATIENCE, Daemon, fails, pb, run_request, wait_until
from PIL import Image
from sources import BUMP

LANES = """kernel lanes(y: out [2]index) groups(1) threads(32) {
  let all = subgroup_add(index(1));
  if thread_id.x == 0 { y[0] = subgroup_size; y[1] = all; }
}"""


def listing(daemon):
    return daemon.stub.ListDevices(pb.ListDevicesRequest())


def names(daemon):
    return [device.name for device in listing(daemon).devices]


def mappings(daemon):
    return Path(f"/proc/{daemon.process.pid}/maps").read_text()


def refusal(*flags):
    command = [BIN / "kilnd", "--listen", "127.0.0.1:0", "--metrics-listen", "off"]
    command += ["--cache-dir", "", "--exit-with-stdin", *flags]
    return subprocess.run(
        command, input="", capture_output=True, text=True, timeout=PATIENCE, check=False
    )


def test_gpus_come_first_then_cpu_then_software_drivers(daemon):
    devices = listing(daemon).devices
    ranks = [0 if device.gpu else 1 if device.name == "cpu" else 2 for device in devices]
    assert ranks == sorted(ranks) and 1 in ranks
    assert "vulkan:0" in names(daemon)
    assert devices[0].gpu or listing(daemon).note.startswith("no usable GPU: ")


def test_it_serves_with_no_vulkan_driver(tmp_path, monkeypatch):
    # A copy of the program has no lavapipe beside it.
    (tmp_path / "bin").mkdir()
    (tmp_path / "lib/kiln").mkdir(parents=True)
    (tmp_path / "lib/kiln/libkiln-jit.so").symlink_to(BIN.parent / "lib/kiln/libkiln-jit.so")
    (tmp_path / "bin/kilnd").write_bytes((BIN / "kilnd").read_bytes())
    (tmp_path / "bin/kilnd").chmod(0o700)
    monkeypatch.setattr("harness.VALIDATE", [])
    variables = {"VK_DRIVER_FILES": str(tmp_path / "absent.json")}
    with Daemon(tmp_path, program=tmp_path / "bin/kilnd", variables=variables) as daemon:
        assert names(daemon) == ["cpu"]
        assert "the default device is cpu, not a GPU: no usable GPU" in daemon.log()
        assert daemon.run(BUMP, x=[1])["x"] == 2


@pytest.mark.parametrize("given", ["vulkan:0,cpu", ["vulkan:0", "cpu"], "vulkan:0, cpu, cpu"])
def test_the_first_that_is_named_is_the_default(tmp_path, given):
    with Daemon(tmp_path, config={"devices": given}) as daemon:
        assert names(daemon) == ["vulkan:0", "cpu"]
        assert daemon.run(BUMP, x=[1]).done.device == "vulkan:0"


def test_what_is_not_named_is_not_loaded(tmp_path, daemon):
    (uuid,) = [device.uuid for device in listing(daemon).devices if device.name == "cpu"]
    for name in "cpu", uuid.upper():
        with Daemon(tmp_path, "--devices", name) as alone:
            assert names(alone) == ["cpu"] and "--devices" in listing(alone).note
            assert name != "cpu" or "libvulkan_" not in mappings(alone)
            with fails("NOT_FOUND", "this daemon has cpu"):
                alone.workspace(device="vulkan:0")


@pytest.mark.parametrize(
    ("flags", "status", "message"),
    [
        (["--devices", "cpu,vulkan:9"], 1, 'there is no usable device "vulkan:9"'),
        (["--devices", "gpu"], 1, 'there is no usable device "gpu"'),
        (["--cpu-lanes", "5"], 2, "expected 4, 8, 16 or auto"),
    ],
)
def test_a_wrong_choice_is_refused(flags, status, message):
    done = refusal(*flags)
    assert done.returncode == status and message in done.stderr


@pytest.mark.parametrize("order", ["cpu,vulkan:0", "vulkan:0,cpu"])
def test_work_goes_to_another_kind_of_device_only_if_it_names_it(tmp_path, order):
    default, other = order.split(",")
    with Daemon(tmp_path, "--devices", order) as daemon:
        assert {daemon.workspace().opened.device for _ in range(4)} == {default}
        request = run_request(BUMP, x=[1])
        request.device = other
        assert daemon.send(request).done.device == other


def test_each_size_of_subgroup_has_programs_of_its_own(tmp_path):
    for lanes in 4, 8, 16:
        with Daemon(tmp_path, "--devices", "cpu", "--cpu-lanes", str(lanes)) as daemon:
            assert daemon.run(LANES)["y"].tolist() == [lanes, lanes]


def test_it_uses_the_cores_that_it_is_allowed(tmp_path):
    allowed = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {min(allowed)})
    try:
        daemon = Daemon(tmp_path, "--devices", "cpu")
    finally:
        os.sched_setaffinity(0, allowed)
    with daemon:
        assert daemon.default_device().driver.endswith(", 1 thread")
        assert (daemon.run(BUMP, x=np.zeros(1 << 20, np.int32))["x"] == 1).all()


def test_llvm_is_loaded_when_needed_and_leaves_no_code_writable(tmp_path):
    with Daemon(tmp_path, "--devices", "cpu") as daemon:
        assert "libkiln-jit" not in mappings(daemon)
        daemon.run(BUMP, x=[1])
        assert "libkiln-jit" in mappings(daemon)
        assert " rwx" not in mappings(daemon)


def test_the_most_local_memory_needs_no_stack(tmp_path):
    source = """kernel deep(k: index, y: out [n]i32, x: [n]i32) groups(2) threads(1024) {
      var own: [16384]i32;
      own[(k * global_id.x) % 16384] = x[global_id.x];
      barrier();
      y[global_id.x] = own[(k * global_id.x) % 16384] + own[(k * global_id.x + 1) % 16384];
    }"""
    limit = resource.getrlimit(resource.RLIMIT_STACK)
    resource.setrlimit(resource.RLIMIT_STACK, (1 << 20, limit[1]))
    try:
        daemon = Daemon(tmp_path, "--devices", "cpu")
    finally:
        resource.setrlimit(resource.RLIMIT_STACK, limit)
    with daemon:
        x = np.arange(2048, dtype=np.int32)
        assert (daemon.run(source, k=7, x=x)["y"] == x).all()
        wait_until(lambda: daemon.resident_bytes() < 128 << 20 or "ASAN_OPTIONS" in os.environ)


def test_with_no_gpu_the_demo_draws_on_lavapipe_too(lone_kiln):
    lone_kiln.environment |= {"KILN_BIN": str(BIN), "KILN_DEVICES": "cpu,vulkan:0"}
    out = lone_kiln(".", "width=90", "height=60", "frames=2", program=EXAMPLES / "demo.sh").stdout
    for device in "cpu", "vulkan:0":
        assert re.search(
            rf'^kiln_launches_total\{{device="{device}",kernel="draw".* 2$', out, re.MULTILINE
        )
    native, spirv = (Image.open(lone_kiln.folder / f / "julia-00001.png") for f in [".", "vulkan"])
    # Rounding decides the colour of a few points on the set's edge.
    assert np.mean(np.abs(np.int32(native) - np.int32(spirv)) > 2) < 0.05


@pytest.mark.each_device("cpu")
def test_a_huge_kernel_gets_plain_code_that_is_right(daemon):
    source = """kernel long(x: mut [n]u32) { parallel i in 0..n {
      var v = x[i];
      unroll for k in 0..2500 { v = (v * v + u32(k)) ^ (v >> 7); }
      x[i] = v;
    } }"""
    x = expected = np.arange(37, dtype=np.uint32)
    for k in range(2500):
        expected = (expected * expected + np.uint32(k)) ^ (expected >> 7)
    assert (daemon.run(source, x=x)["x"] == expected).all()
