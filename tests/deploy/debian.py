"""Debian systems in folders, which have never seen the checkout.

Each kind is made once, from the mirror that this machine's apt uses, and kept in .toolchain/debian.
Tests get copies. What they mount or start is in namespaces of their own, and ends with them.
"""

import contextlib
import fcntl
import os
import re
import shutil
import subprocess

import pytest
from harness import ROOT

SUITE = re.search(r"^ARG BASE=debian:([a-z]+)", (ROOT / "Dockerfile").read_text(), re.MULTILINE)[1]
STOCK = ROOT / ".toolchain/debian" / SUITE
SYSTEM = {
    "PATH": "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin",
    "DEBIAN_FRONTEND": "noninteractive",
    "LANG": "C.UTF-8",
}
APT_INSTALL = ["apt-get", "install", "--yes", "--no-install-recommends"]
# For an installation on a loaded machine.
LONG = 1800


def need(program, package):
    if os.geteuid() != 0:
        pytest.fail("this test needs root", pytrace=False)
    if not shutil.which(program, path=SYSTEM["PATH"]):
        pytest.fail(f"this test needs {program}: apt-get install {package}", pytrace=False)


def call(*command, status=0, **options):
    """All that the command prints. A `status` of None allows any."""
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    options = {"env": SYSTEM, "timeout": LONG, "text": True} | pipes | options
    done = subprocess.run(command, check=False, **options)
    assert status in (None, done.returncode), done.stdout
    return done.stdout


def saxpy(run, prefix, *options):
    """Requires the right result from the installed example, and gives all that was printed."""
    example = f"{prefix}/share/kiln/examples/saxpy.kiln"
    said = run(f"{prefix}/bin/kiln", "run", example, "a=2", "x=[1,2,3]", "y=[10,20,30]", *options)
    assert re.search(r"12\D+24\D+36", said), said
    return said


class Root:
    """`root(*command)` runs the command in it, as `call` does, and `root / path` is a file of it."""

    def __init__(self, folder):
        self.folder = folder
        for name in "etc/hosts", "etc/resolv.conf":
            shutil.copyfile(f"/{name}", self / name)

    def __truediv__(self, path):
        return self.folder / str(path).lstrip("/")

    def __call__(self, *command, **options):
        apart = ["unshare", "--mount", "--pid", "--kill-child", "--mount-proc"]
        return call(*apart, f"--root={self.folder}", "--wd=/", *command, **options)

    def take(self, file):
        """Copies a file in, and gives its path there."""
        shutil.copy(file, self / "srv")
        return f"/srv/{file.name}"


def _mirror():
    sources = call("apt-get", "indextargets", "--format", "$(REPO_URI)", "Label: Debian").split()
    if not sources:
        pytest.fail("this test needs apt to know a Debian mirror: apt-get update", pytrace=False)
    return sources[0]


def stock(*packages):
    """The folder of a minimal system that has these packages too. It must not be changed."""
    need("debootstrap", "debootstrap")
    folder = STOCK / "_".join(["minimal", *packages])
    STOCK.mkdir(parents=True, exist_ok=True)
    with open(f"{folder}.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if folder.exists():
            return folder
        partial = STOCK / f"{folder.name}.partial"
        shutil.rmtree(partial, ignore_errors=True)
        if packages:
            call("cp", "--archive", stock(), partial)
            Root(partial)("apt-get", "update")
            Root(partial)(*APT_INSTALL, *packages)
        else:
            command = ["debootstrap", "--variant=minbase", SUITE, partial, _mirror()]
            call("unshare", "--mount", *command, env=os.environ | SYSTEM)
            (partial / "etc/dpkg/dpkg.cfg.d/quickly").write_text("force-unsafe-io\n")
        Root(partial)("apt-get", "clean")
        return partial.rename(folder)


@contextlib.contextmanager
def clean_root(folder, *packages):
    call("cp", "--archive", stock(*packages), folder / "root")
    try:
        yield Root(folder / "root")
    finally:
        shutil.rmtree(folder / "root")
