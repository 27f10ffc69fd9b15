"""kilnd --doctor, and what kilnd does about a GPU that it cannot use."""

import os
import subprocess

import pytest
from harness import BIN, PATIENCE, VALIDATE, pb

RIGHT = "  ok    a kernel gave the right result\n"


def kilnd(folder, *flags, program="kilnd", variables=None, under=()):
    return subprocess.run(
        [*under, BIN / program, *VALIDATE, *flags],
        env=os.environ | {"XDG_CACHE_HOME": str(folder)} | (variables or {}),
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        timeout=PATIENCE,
        check=False,
    )


def test_it_tries_each_device_beside_a_running_daemon(daemon, tmp_path):
    listing = daemon.stub.ListDevices(pb.ListDevicesRequest())
    done = kilnd(tmp_path, "--doctor", "--listen", daemon.address)
    assert (done.returncode, done.stderr) == (0, "")
    for device in listing.devices:
        default = " (default)" if device.name == listing.default_device else ""
        assert f"{device.name}{default}: {device.model}, {device.driver}\n{RIGHT}" in done.stdout
    assert listing.note in done.stdout
    assert not (tmp_path / "kiln").exists()


@pytest.mark.each_device
def test_it_tries_the_device_that_is_named(tmp_path, device):
    done = kilnd(tmp_path, "--doctor")
    assert done.returncode == 0 and f"{device} (default): " in done.stdout and RIGHT in done.stdout


def test_it_needs_no_credentials_and_fails_as_the_daemon_would(tmp_path):
    flags = ["--doctor", "--devices", "cpu", "--listen", "192.0.2.1:7450"]
    assert kilnd(tmp_path, *flags).returncode == 0
    done = kilnd(tmp_path, *flags, "--require-gpu")
    assert done.returncode == 1 and RIGHT in done.stdout and "--require-gpu" in done.stderr


@pytest.mark.parametrize(
    ("order", "problem"), [("corrupt", "gave a wrong result"), ("lose", "injected fault")]
)
def test_it_names_a_device_that_does_not_work(tmp_path, order, problem):
    (tmp_path / f"{order}.vulkan:0").touch()
    variables = {"KILN_FAULTS": str(tmp_path), "KILN_FAULTS_DEVICES": "2"}
    done = kilnd(tmp_path, "--doctor", program="kilnd-faulty", variables=variables)
    first, second = done.stdout.split("\nvulkan:1: ")
    assert "FAIL" in first and problem in first and RIGHT in second
    assert done.returncode == 1 and "error: vulkan:0 does not work\n" in done.stderr


@pytest.mark.slow
def test_it_gives_up_on_a_device_that_hangs(tmp_path):
    (tmp_path / "hang-finishing.vulkan:0").touch()
    variables = {"KILN_FAULTS": str(tmp_path), "KILN_FAULTS_DEVICES": "1"}
    done = kilnd(tmp_path, "--doctor", program="kilnd-faulty", variables=variables)
    assert done.stdout.splitlines()[-1].startswith("vulkan:0 (default): ")
    assert done.returncode == 1 and "did not answer within a minute" in done.stderr


@pytest.fixture
def machine(tmp_path):
    """A mount namespace of its own, whose PCI bus has an NVIDIA card that no driver serves."""
    card = tmp_path / "pci/0000:01:00.0"
    card.mkdir(parents=True)
    (card / "vendor").write_text("0x10de\n")
    (card / "class").write_text("0x030200\n")
    script = 'mount --bind "$0" /sys/bus/pci/devices && exec "$@"'
    return {
        "under": ["unshare", "--map-root-user", "--mount", "sh", "-c", script, card.parent],
        "variables": {"VK_DRIVER_FILES": str(tmp_path / "absent.json")},
    }


@pytest.mark.slow
@pytest.mark.parametrize(("current", "pending"), [(1, 0), (0, 1)])
def test_mig_mode_with_no_instance(tmp_path, machine, current, pending):
    """With a stand-in for NVML, whose first card has no such mode."""
    source = f"""
    int nvmlInit_v2(void) {{ return 0; }}
    int nvmlShutdown(void) {{ return 0; }}
    int nvmlDeviceGetCount_v2(unsigned* count) {{ *count = 2; return 0; }}
    int nvmlDeviceGetHandleByIndex_v2(unsigned i, long* card) {{ *card = 7 + i; return 0; }}
    int nvmlDeviceGetMigMode(long card, unsigned* current, unsigned* pending) {{
      if (card != 8) return 3;
      *current = {current}; *pending = {pending}; return 0;
    }}"""
    build = [
        "x86_64-conda-linux-gnu-gcc",
        "-shared",
        "-fPIC",
        "-xc",
        "-o",
        "libnvidia-ml.so.1",
        "-",
    ]
    subprocess.run(build, input=source, text=True, cwd=tmp_path, check=True)
    machine["variables"]["LD_LIBRARY_PATH"] = str(tmp_path)
    line = "FAIL  it is in MIG mode" if current else "ok    MIG mode off"
    assert line in kilnd(tmp_path, "--doctor", **machine).stdout


@pytest.mark.slow
def test_a_card_that_is_present_but_unusable(tmp_path, machine):
    done = kilnd(tmp_path, "--doctor", **machine)
    assert done.returncode == 1 and "an NVIDIA card is not in use" in done.stderr
    assert f"FAIL  VK_DRIVER_FILES is {tmp_path}/absent.json" in done.stdout
    assert RIGHT in done.stdout

    serve = ["--listen", "127.0.0.1:0", "--metrics-listen", "off", "--exit-with-stdin"]
    done = kilnd(tmp_path, *serve, **machine)
    assert done.returncode == 0 and "NVIDIA card is present but unusable" in done.stderr
    done = kilnd(tmp_path, *serve, "--require-gpu-if-present", **machine)
    assert (done.returncode, done.stdout) == (1, "")
    assert "NVIDIA card is present but unusable, most likely because" in done.stderr
    done = kilnd(tmp_path, *serve, "--require-gpu-if-present", "--devices", "cpu", **machine)
    assert done.returncode == 0
