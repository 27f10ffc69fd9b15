"""The .deb's units, in a real systemd."""

import contextlib
import re

import pytest
from debian import clean_root, saxpy
from harness import ROOT, wait_until
from nspawn import boot
from packing import pack

pytestmark = pytest.mark.slow

CONFIG = "/etc/kiln/kilnd.toml"


class Host:
    """A booted machine that has the package."""

    def __init__(self, root, machine, deb):
        self.root, self.run, self.deb = root, machine, root.take(deb)

    def systemctl(self, verb, *words, **options):
        return self.run("systemctl", verb, "kilnd", *words, **options)

    def show(self, name):
        return self.systemctl("show", "--value", f"--property={name}").strip()

    def journal(self):
        self.run("journalctl", "--sync")
        return self.run("journalctl", "--unit=kilnd")

    def wait_for_a_successor(self, pid):
        wait_until(
            lambda: self.show("MainPID") not in (pid, "0") and self.show("SubState") == "running"
        )
        self.run("kiln", "health")

    @contextlib.contextmanager
    def changed(self, path, lines):
        """Adds the lines to a file, which need not exist. Afterwards all is as it was shipped."""
        file = self.root / path
        before = file.read_text() if file.exists() else None
        file.parent.mkdir(exist_ok=True)
        file.write_text((before or "") + lines)
        try:
            yield file
        finally:
            file.unlink() if before is None else file.write_text(before)
            self.restart()

    def restart(self, **options):
        self.run("systemctl", "daemon-reload")
        self.systemctl("reset-failed")
        self.systemctl("restart", **options)


@pytest.fixture(scope="module")
def host(tmp_path_factory):
    deb = pack("DEB", tmp_path_factory)
    folder = tmp_path_factory.mktemp("booted")
    # Debian's own is too old for Kiln.
    lavapipe = f"--bind-ro={(ROOT / '.toolchain/lavapipe').resolve()}:/opt/lavapipe"
    with clean_root(folder, "systemd", "xz-utils") as root, boot(root, lavapipe) as machine:
        booted = Host(root, machine, deb)
        booted.run("dpkg", "--install", booted.deb)
        assert booted.show("SubState") == "running", booted.journal()
        booted.run("ln", "-s", "/opt/lavapipe/lib/libvulkan_lvp.so", "/usr/lib/kiln")
        booted.restart()
        yield booted


def test_it_serves_in_its_sandbox(host):
    assert host.show("StatusText") == "serving on cpu, vulkan:0"
    assert host.run("kiln", "health") == "serving\n"
    status = host.run("cat", f"/proc/{host.show('MainPID')}/status")
    user = host.run("id", "-u", "kiln").strip()
    for line in f"Uid:\t{user}\t", "CapBnd:\t0000000000000000", "NoNewPrivs:\t1", "Seccomp:\t2":
        assert line in status
    render = host.run("getent", "group", "render").split(":")[2]
    assert render in re.search(r"Groups:(.*)", status)[1].split()


def test_systemd_finds_no_fault_and_little_exposure(host):
    assert host.run("systemd-analyze", "verify", "kilnd.service", "kilnd-nvidia.service") == ""
    report = host.run("systemd-analyze", "security", "kilnd.service")
    exposure = re.search(r"exposure level for kilnd.service: ([\d.]+)", report)
    assert float(exposure[1]) <= 2.5


@pytest.mark.parametrize("device", ["cpu", "vulkan:0"])
def test_it_compiles_runs_and_caches_a_kernel(host, device):
    def cached():
        return len(list((host.root / "var/cache/kiln").rglob("*.kiln-cache")))

    before = cached()
    saxpy(host.run, "/usr", "--device", device)
    wait_until(lambda: cached() > before)
    wait_until(lambda: f'device="{device}" status=OK' in host.journal())


def test_reload_takes_a_new_tenant_and_refuses_a_mistake(host):
    pid = host.show("MainPID")
    lines = host.run("kiln", "token", "new", "vision", "--out", "/root/vision.token")
    with host.changed(CONFIG, lines) as config:
        host.systemctl("reload")
        wait_until(lambda: "refuses this client" in host.run("kiln", "devices", status=None))
        config.write_text(config.read_text() + "wieght = 2\n")
        host.systemctl("reload", status=1)
        wait_until(lambda: 'unknown key "wieght"' in host.journal())
        saxpy(host.run, "/usr", "--token-file", "/root/vision.token")
        assert (host.show("MainPID"), host.show("SubState")) == (pid, "running")

        host.restart(status=1)
        assert (host.show("ActiveState"), host.show("ExecMainStatus")) == ("failed", "2")


def test_it_comes_back_after_a_kill(host):
    pid = host.show("MainPID")
    host.systemctl("kill", "--signal=KILL")
    host.wait_for_a_successor(pid)


def test_the_watchdog_is_fed_and_replaces_a_frozen_daemon(host):
    with host.changed("/etc/systemd/system/kilnd.service.d/test.conf", "[Service]\nWatchdogSec=4"):
        host.restart()
        pid, started = host.show("MainPID"), int(host.show("WatchdogTimestampMonotonic"))
        wait_until(lambda: int(host.show("WatchdogTimestampMonotonic")) > started + 4_000_000)
        assert host.show("MainPID") == pid
        host.systemctl("kill", "--signal=STOP")
        host.wait_for_a_successor(pid)
        assert "Watchdog timeout" in host.journal()


def test_the_group_can_use_a_unix_socket(host):
    address = "unix:/run/kiln/kilnd.sock"
    with host.changed(CONFIG, f'listen = "{address}"\n'):
        host.restart()
        nobody = ["setpriv", "--reuid=65534", "--regid=65534"]
        host.run(*nobody, "--groups=kiln", "kiln", "health", "--server", address)
        host.run(*nobody, "--clear-groups", "kiln", "health", "--server", address, status=1)


def test_nvidias_nodes_come_first_and_a_card_that_is_unusable_is_refused(host):
    # A plain file, in the machine's own /dev, stands for the node.
    with host.changed("/usr/bin/nvidia-smi", "#!/bin/sh\ntouch /dev/nvidiactl\n") as program:
        program.chmod(0o755)
        try:
            host.restart(status=1)
            wait_until(lambda: re.search("kilnd: error: .*NVIDIA", host.journal()))
        finally:
            program.chmod(0o644)
            host.systemctl("stop")
            host.run("rm", "-f", "/dev/nvidiactl")


def test_an_upgrade_restarts_it_and_removal_stops_it(host):
    pid = host.show("MainPID")
    host.run("dpkg", "--install", host.deb)
    host.wait_for_a_successor(pid)
    host.systemctl("stop")
    assert (host.show("Result"), host.show("ExecMainStatus")) == ("success", "0")
    host.systemctl("start")
    host.run("dpkg", "--remove", "kiln")
    assert host.show("MainPID") == "0"
    host.run("dpkg", "--install", host.deb)
    host.wait_for_a_successor("0")


def test_the_tarball_becomes_the_same_service_as_the_manual_says(tmp_path, tmp_path_factory):
    manual = (ROOT / "docs/deploy.md").read_text()
    steps = re.search(r"^sudo tar .*?(?=```)", manual, re.MULTILINE | re.DOTALL)[0]
    with clean_root(tmp_path, "systemd", "xz-utils") as root, boot(root) as machine:
        root.take(pack("TXZ", tmp_path_factory))
        machine("sh", "-ec", "cd /srv\n" + steps.replace("sudo ", ""))
        saxpy(machine, "/usr/local")
        machine("systemctl", "reload", "kilnd")
