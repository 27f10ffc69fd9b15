"""The .deb and the tarball, each in a Debian system that has never seen the checkout."""

import pytest
from debian import APT_INSTALL, call, clean_root, saxpy
from packing import pack

pytestmark = pytest.mark.slow

CONFIG = "/etc/kiln/kilnd.toml"
ENABLED = "/etc/systemd/system/multi-user.target.wants/kilnd.service"


@pytest.fixture
def deb(tmp_path_factory):
    return pack("DEB", tmp_path_factory)


@pytest.fixture
def root(tmp_path):
    with clean_root(tmp_path) as minimal:
        yield minimal


def test_the_tarball_runs_a_job_with_nothing_else_installed(root, tmp_path_factory):
    (root / "opt/kiln").mkdir()
    tarball = pack("TXZ", tmp_path_factory)
    call("tar", "-xf", tarball, "-C", root / "opt/kiln", "--strip-components=1")

    def as_nobody(*command):
        return root("setpriv", "--reuid=65534", "--regid=65534", "--clear-groups", *command)

    assert "cpu, " in saxpy(as_nobody, "/opt/kiln", "--local")


def test_the_deb_from_installation_to_purge(root, deb):
    package = root.take(deb)
    root("apt-get", "update")
    root(*APT_INSTALL, package)
    assert root("dpkg", "--verify", "kiln") == ""
    assert set(root("id", "--name", "--groups", "kiln").split()) == {"kiln", "render", "video"}
    assert (root / ENABLED).is_symlink()
    saxpy(lambda *command: root("runuser", "-u", "kiln", "--", *command), "/usr", "--local")

    # To dpkg and the scripts, installing it again is an upgrade.
    root("sh", "-c", f"kiln token new vision --out /root/vision.token >> {CONFIG}")
    edited = (root / CONFIG).read_text()
    root("systemctl", "disable", "kilnd")
    root("dpkg", "--install", package)
    assert (root / CONFIG).read_text() == edited
    assert not (root / ENABLED).is_symlink()
    root("kilnd", "--config", CONFIG, "--check-config")

    root("systemctl", "enable", "kilnd")
    (root / "var/cache/kiln/kiln").mkdir(parents=True)
    root("dpkg", "--remove", "kiln")
    assert not (root / "usr/bin/kilnd").exists()
    assert (root / CONFIG).read_text() == edited

    root("dpkg", "--purge", "kiln")
    assert root("find", "/etc", "/usr", "/var", "-name", "*kiln*") == ""


def test_a_program_builds_against_the_deb_and_runs(tmp_path, deb):
    with clean_root(tmp_path, "cmake", "g++", "make", "systemd-standalone-sysusers") as root:
        root("dpkg", "--install", root.take(deb))
        root("cmake", "-S", "/usr/share/kiln/examples/cpp", "-B", "/srv/build")
        root("cmake", "--build", "/srv/build", "--target", "typed_blur")
        # The daemon ends with the shell's namespace.
        script = "(kilnd --listen $0 --metrics-listen off &) | { read -r ready; $1 $0; }"
        assert "total 100.00" in root("sh", "-c", script, "unix:/run/s", "/srv/build/typed_blur")
