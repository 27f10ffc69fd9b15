"""The tarball of `make dist` works away from the checkout and the toolchain."""

import os
import re
import subprocess
import tarfile
from pathlib import Path

import pytest
from harness import BIN, PATIENCE, ROOT
from packing import pack

pytestmark = pytest.mark.slow

GLIBC = re.compile(r"(ld-linux.*|lib(c|dl|m|pthread|resolv|rt|util))\.so")
LAVAPIPE = ROOT / ".toolchain/lavapipe/share/vulkan/icd.d/lvp_icd.x86_64.json"


@pytest.fixture(scope="module")
def tree(tmp_path_factory):
    unpacked = tmp_path_factory.mktemp("unpacked")
    with tarfile.open(pack("TXZ", tmp_path_factory)) as archive:
        archive.extractall(unpacked, filter="data")
    (top,) = unpacked.iterdir()
    return top.rename(unpacked / "moved here")


def output(*command):
    return subprocess.check_output(command, text=True, env={"PATH": os.environ["PATH"]})


def saxpy(tree, driver, **variables):
    command = [tree / "bin/kiln", "run", tree / "share/kiln/examples/saxpy.kiln", "saxpy"]
    return subprocess.run(
        [*command, "a=2", "x=[1,2,3]", "y=[10,20,30]", "--local"],
        env={"VK_DRIVER_FILES": str(driver), "HOME": str(tree.parent)} | variables,
        cwd=tree.parent,
        capture_output=True,
        text=True,
        timeout=PATIENCE,
        check=False,
    )


def test_holds_the_product_and_no_driver_or_glibc(tree):
    for name in "include/kiln/kiln.h", "lib/kiln/libvulkan.so.1", "share/doc/kiln/docs/devices.md":
        assert (tree / name).is_file()
    for file in tree.rglob("*"):
        assert not GLIBC.match(file.name)
        assert not re.search("lvp|LLVM|VkLayer", file.name)


def test_finds_all_but_glibc_in_its_own_tree(tree):
    for file in tree / "bin/kilnd", tree / "bin/kiln", tree / "lib/libkiln.so":
        libraries = re.findall(r"(\S+) => (.+?)(?: \(0x\w+\))?$", output("ldd", file), re.MULTILINE)
        assert libraries
        for name, path in libraries:
            assert Path(path).resolve().is_relative_to(tree) != bool(GLIBC.match(name)), path


def test_no_rpath_leads_out_of_the_tree(tree):
    for file in [*tree.glob("bin/*"), *tree.glob("lib/**/*.so*")]:
        for folder in filter(None, output("patchelf", "--print-rpath", file).strip().split(":")):
            assert folder.startswith("$ORIGIN"), file


def test_no_library_looks_for_drivers_or_settings_in_the_toolchain(tree):
    toolchain = bytes((ROOT / ".toolchain/build").resolve())
    for file in tree.glob("lib/kiln/*.so*"):
        for folder in b"/etc", b"/ssl", b"/lib/ossl-modules":
            assert toolchain + folder not in file.read_bytes(), file


@pytest.mark.parametrize("device", ["vulkan:0", "webgpu:0"])
def test_runs_a_job_given_a_driver(tree, device):
    run = saxpy(tree, LAVAPIPE, KILN_DEVICES=device)
    assert run.returncode == 0, run.stderr
    assert re.search(r"12\D+24\D+36", run.stdout)


def test_runs_webgpu_on_a_driver_that_is_linked_into_it(tree):
    assert (tree / "share/doc/kiln/licenses/wgpu-native/LICENSE.MIT").is_file()
    link = tree / "lib/kiln/libvulkan_lvp.so"
    link.symlink_to((BIN.parent / "lib/kiln" / link.name).resolve())
    try:
        report = output(tree / "bin/kilnd", "--doctor", "--devices", "webgpu:0")
    finally:
        link.unlink()
    assert "wgpu-native" in report and "a kernel gave the right result" in report


def test_runs_a_job_on_cpu_with_no_driver(tree):
    run = saxpy(tree, "/nonexistent.json")
    assert run.returncode == 0, run.stderr
    assert re.search(r"12\D+24\D+36", run.stdout)
    assert "note: cpu, " in run.stderr
