"""The Dockerfile, built by buildah on a base image from debootstrap.

Its build stage is given this machine's toolchain and ccache. Containers run with only loopback for a
network, so that they can keep the image's own addresses.
"""

import contextlib
import json
import os
import shutil
import signal
import subprocess
from pathlib import Path

import pytest
from certificates import Authority
from debian import SYSTEM, call, need, stock
from harness import BIN, PATIENCE, ROOT, to_toml

pytestmark = pytest.mark.slow

ONLY_LOOPBACK = ["unshare", "--net", "sh", "-ec", 'ip link set lo up; exec "$@"', "sh"]


class Image:
    def __init__(self, folder):
        self.buildah = ["buildah", "--storage-driver=vfs", f"--root={folder}/storage"]
        self.buildah += [f"--runroot={folder}/run"]
        self.variables = SYSTEM | {"BUILDAH_ISOLATION": "chroot", "TMPDIR": str(folder)}
        base = self("from", "scratch").strip()
        self("add", base, stock(), "/")
        self("config", "--env", f"PATH={SYSTEM['PATH']}", base)
        self("commit", "--rm", base, "base")

        toolchain = (ROOT / ".toolchain").resolve()
        ccache = call("ccache", "--get-config", "cache_dir", env=None).strip()
        given = {"BASE": "localhost/base", "SOURCE": ROOT, "TOOLCHAIN": toolchain}
        options = [f"--build-arg={k}={v}" for k, v in (given | {"CCACHE_DIR": ccache}).items()]
        options += [f"--volume={toolchain}:{toolchain}:ro", f"--volume={ccache}:{ccache}"]
        # The other format has no health check.
        self("build", "--format=docker", "--pull-never", "--tag=kiln", *options, ROOT)
        self.config = json.loads(self("inspect", "--type=image", "kiln"))["Docker"]["config"]
        self.container = self("from", "--pull-never", "kiln").strip()

    def __call__(self, *words, **options):
        return call(*self.buildah, *words, env=self.variables, **options)

    def command(self, *words, options=()):
        return [*self.buildah, "run", *options, self.container, "--", *words]

    def run(self, *words, network=ONLY_LOOPBACK, **options):
        return call(*network, *self.command(*words), env=self.variables, **options)

    @contextlib.contextmanager
    def start(self, *flags, options=()):
        """Gives the words that run a command in the container's network."""
        # The shell says which process kilnd will be.
        words = ["sh", "-c", 'echo $$; exec "$@"', "sh", *self.config["Entrypoint"], *flags]
        command = [*ONLY_LOOPBACK, *self.command(*words, options=options)]
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "text": True}
        with subprocess.Popen(command, env=self.variables, **pipes) as process:
            kilnd = int(process.stdout.readline())
            try:
                assert process.stdout.readline().startswith("kilnd ready listen=0.0.0.0:7450 ")
                assert "Uid:\t10001\t" in Path(f"/proc/{kilnd}/status").read_text()
                yield ["nsenter", "--net", f"--target={kilnd}"]
            finally:
                if process.poll() is None:
                    os.kill(kilnd, signal.SIGTERM)
            assert process.wait(PATIENCE) == 0

    def check_health(self, **options):
        kind, *words = self.config["Healthcheck"]["Test"]
        assert kind == "CMD"
        return self.run(*words, **options)


@pytest.fixture(scope="module")
def image(tmp_path_factory):
    need("buildah", "buildah")
    need("ip", "iproute2")
    folder = tmp_path_factory.mktemp("image")
    try:
        yield Image(folder)
    finally:
        shutil.rmtree(folder)


def job_from_outside(network, *options, status=0):
    words = ["run", ROOT / "examples/saxpy.kiln", "a=2", "x=[1,2,3]", "y=[10,20,30]", *options]
    return call(*network, BIN / "kiln", *words, status=status)


def test_with_no_credentials_it_refuses_and_says_what_to_do(image):
    said = image.run(*image.config["Entrypoint"], status=2)
    assert "gives no credentials; add some, or pass --insecure" in said
    assert "no Kiln daemon" in image.check_health(status=1)


def test_it_serves_with_no_gpu(image):
    with image.start("--insecure") as network:
        assert image.check_health(network=network) == "serving\n"
        assert "[12, 24, 36]" in job_from_outside(network)
    assert ".kiln-cache" in image.run("find", "/var/cache/kiln")


def test_with_tls_and_a_token(image, tmp_path):
    authority = Authority(tmp_path, "ca")
    authority.server()
    token = tmp_path / "ann.token"
    tls = to_toml({"tls": {"certificate": "server.pem", "key": "server.key"}})
    (tmp_path / "kilnd.toml").write_text(
        tls + call(BIN / "kiln", "token", "new", "ann", "--out", token)
    )
    call("chown", "--recursive", "10001", tmp_path)
    with image.start(options=[f"--volume={tmp_path}:/etc/kiln:ro"]) as network:
        assert image.check_health(network=network) == "serving\n"
        assert "refuses this client" in job_from_outside(network, "--ca", authority.pem, status=1)
        assert "[12, 24, 36]" in job_from_outside(
            network, "--ca", authority.pem, "--token-file", token
        )


def test_it_has_what_the_drivers_need_and_nothing_of_the_build(image):
    libraries = image.run("ldconfig", "--print-cache")
    for name in "libEGL.so.1", "libXext.so.6", "libvulkan_radeon.so", "libvulkan_intel.so":
        assert name in libraries
    for manifest, library in {
        "/etc/vulkan/icd.d/nvidia_icd.json": "libGLX_nvidia.so.0",
        "/usr/share/glvnd/egl_vendor.d/10_nvidia.json": "libEGL_nvidia.so.0",
    }.items():
        assert json.loads(image.run("cat", manifest))["ICD"]["library_path"] == library
    # Only a driver that has loaded beside Kiln's own libraries can be named.
    report = image.run("kilnd", "--doctor")
    assert "llvmpipe" in report
    assert "nvidia" not in report
    assert "graphics" in image.run("printenv", "NVIDIA_DRIVER_CAPABILITIES")
    assert "require_gpu" not in image.run("grep", "-v", "^#", "/etc/kiln/kilnd.toml")
    image.run("sh", "-c", f"! command -v make && ! test -e '{ROOT}/Makefile'")
