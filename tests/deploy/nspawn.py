"""Boots a Debian root under systemd-nspawn, with only loopback for a network."""

import contextlib
import os
import re
import subprocess
import uuid
from pathlib import Path

from debian import SYSTEM, call, need
from harness import wait_until

# nspawn writes to /run and to its cgroup, and looks at that of process 1. It gets its own of each.
APART = """
echo $$ > "$0/cgroup.procs"
exec unshare --mount --cgroup --pid --fork --mount-proc sh -ec '
  mount -t tmpfs tmpfs /run
  mount -t cgroup2 cgroup2 /sys/fs/cgroup
  exec "$@"' sh "$@"
"""


class Machine:
    """`machine(*command)` runs the command in it, as `call` does."""

    def __init__(self, init):
        self.init = init

    def __call__(self, *command, **options):
        return call("nsenter", "--all", f"--target={self.init}", *command, **options)


@contextlib.contextmanager
def _own_cgroup():
    mount = call("findmnt", "--noheadings", "--types=cgroup2", "--output=TARGET").split()[0]
    current = re.search(r"^0::(.*)", Path("/proc/self/cgroup").read_text(), re.MULTILINE)[1]
    group = Path(mount + current) / f"kiln-test-{uuid.uuid4().hex}"
    group.mkdir()
    try:
        yield group
    finally:
        wait_until(lambda: "populated 0" in (group / "cgroup.events").read_text())
        for folder, _, _ in os.walk(group, topdown=False):
            os.rmdir(folder)


@contextlib.contextmanager
def boot(root, *options):
    need("systemd-nspawn", "systemd-container")
    command = [
        "systemd-nspawn",
        "--boot",
        f"--directory={root.folder}",
        "--private-network",
        *options,
    ]
    command += ["--register=no", "--keep-unit", "--link-journal=no", "--console=passive"]
    log = root.folder.parent / "nspawn.log"
    with _own_cgroup() as group, log.open("w") as output:
        pipes = {"stdin": subprocess.DEVNULL, "stdout": output, "stderr": output}
        nspawn = subprocess.Popen(["sh", "-ec", APART, group, *command], env=SYSTEM, **pipes)
        members = group / "payload/init.scope/cgroup.procs"

        def started():
            assert nspawn.poll() is None, log.read_text()
            return members.exists() and members.read_text()

        try:
            wait_until(started)
            machine = Machine(min(map(int, members.read_text().split())))
            state = ["systemctl", "is-system-running", "--wait"]
            wait_until(lambda: machine(*state, status=None).strip() in ("running", "degraded"))
            yield machine
        finally:
            (group / "cgroup.kill").write_text("1")
            nspawn.wait()
