"""Projects outside the checkout, built with the system's compiler against an installed Kiln."""

import contextlib
import os
import re
import select
import shutil
import socket
import socketserver
import subprocess
import threading
from pathlib import Path

import numpy as np
import pytest
from harness import BIN, PATIENCE, ROOT, Daemon
from scipy import ndimage

# Nothing of the toolchain, and no flags.
SYSTEM = {"PATH": "/usr/local/bin:/usr/bin:/bin"}
# A machine with a compiler may still have no CMake.
CMAKE = shutil.which("cmake", path=SYSTEM["PATH"]) or shutil.which("cmake")
GLIBC = re.compile(r"(ld-linux.*|lib(c|dl|m|pthread|resolv|rt|util))\.so")


def call(*command, fails=False, env=SYSTEM, **options):
    """All that the command prints."""
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "stdin": subprocess.DEVNULL}
    done = subprocess.run(command, env=env, text=True, check=False, **pipes, **options)
    assert (done.returncode != 0) == fails, done.stdout
    return done.stdout


def configure(source, folder, prefix, **options):
    """Copies the project into `folder`, and gives its build folder."""
    project = shutil.copytree(source, folder / "my project")
    flags = [f"-DCMAKE_PREFIX_PATH={prefix}", "-DCMAKE_CXX_COMPILER=g++"]
    call(CMAKE, "-S", project, "-B", project / "build", *flags, **options)
    return project / "build"


def make(build, target, **options):
    return call(CMAKE, "--build", build, "--target", target, **options)


def libraries_of(file):
    found = re.findall(r"(\S+) => (.+?)(?: \(0x\w+\))?$", call("ldd", file), re.MULTILINE)
    return {name: Path(path).resolve() for name, path in found if not GLIBC.match(name)}


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    if "sanitize" in BIN.parent.name:
        pytest.skip("a program with no sanitizer cannot load a library with one")
    folder = tmp_path_factory.mktemp("installed")
    call("cmake", "--install", BIN.parent, "--strip", "--prefix", folder / "first", env=None)
    return (folder / "first").rename(folder / "moved here")


@pytest.fixture(scope="module")
def consumer(prefix, tmp_path_factory):
    build = configure(ROOT / "tests/consumer", tmp_path_factory.mktemp("consumer"), prefix)
    make(build, "consumer")
    return build


class Recorder(socketserver.BaseRequestHandler):
    """Relays a connection to `server.target`, and keeps what the client sends in `server.sent`."""

    def handle(self):
        with socket.create_connection(self.server.target) as daemon:
            other = {self.request: daemon, daemon: self.request}
            with contextlib.suppress(ConnectionError):
                while data := (end := select.select(list(other), [], [])[0][0]).recv(1 << 16):
                    self.server.sent += data if end is self.request else b""
                    other[end].sendall(data)


def test_typed_calls_send_a_module_once_and_again_if_it_is_forgotten(consumer, tmp_path):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "bufsize": 1}
    with (
        Daemon(tmp_path, config={"defaults": {"modules": 8}}) as daemon,
        socketserver.ThreadingTCPServer(("127.0.0.1", 0), Recorder) as relay,
    ):
        relay.target, relay.sent = daemon.address.split(":"), b""
        threading.Thread(target=relay.serve_forever, daemon=True).start()
        command = [consumer / "consumer", f"127.0.0.1:{relay.server_address[1]}"]
        with subprocess.Popen(command, env={}, **pipes) as program:
            assert program.stdout.readline() == "all hold\n"
            # Only the module itself has the name of this struct.
            once = relay.sent.count(b"Span")
            assert once == (consumer.parent / "calls.kiln").read_text().count("Span")
            for other in range(16):
                daemon.run(f"kernel other{other}() {{}}")
            program.stdin.write("again\n")
            assert program.stdout.readline() == "43\n"
            assert relay.sent.count(b"Span") == 2 * once
        relay.shutdown()
    assert program.returncode == 0


def test_a_wrong_dtype_rank_or_constness_does_not_compile(consumer):
    source = (ROOT / "tests/consumer/mistakes.cc").read_text()
    expected = re.findall(r"^  // error: (.*)", source, re.MULTILINE)
    errors = re.findall(r"error: (.*)", make(consumer, "mistakes", fails=True))
    assert sorted(errors) == sorted(f"static assertion failed: {text}" for text in expected)


def test_the_client_loads_only_its_own_tree_and_no_compiler_or_driver(consumer, prefix):
    libraries = libraries_of(prefix / "lib/libkiln.so")
    assert any("grpc" in name for name in libraries)
    for name, path in libraries.items():
        assert path.is_relative_to(prefix), path
        assert not re.search("vulkan|glslang|spirv|llvm", name, re.IGNORECASE)
    symbols = call("nm", "--dynamic", prefix / "lib/libkiln.so")
    assert not re.search(r" vk[A-Z]|glslang|llvm", symbols)


def test_the_headers_include_only_the_standard_library(prefix):
    headers = list((prefix / "include").rglob("*.h"))
    assert headers
    for header in headers:
        for name in re.findall(r"#\s*include\s*(\S+)", header.read_text()):
            assert re.fullmatch(r"<[a-z_]+>", name) or prefix / "include" / name[1:-1] in headers


def test_a_program_may_have_its_own_protobuf_and_grpc(consumer, prefix, daemon):
    """The same versions are the worst case, as every name is the same."""
    theirs = libraries_of(BIN.parent / "lib/libkiln.so")
    ours = libraries_of(prefix / "lib/libkiln.so")
    assert set(theirs) & set(ours) == {"libstdc++.so.6", "libgcc_s.so.1"}
    preload = " ".join(str(path) for name, path in theirs.items() if "grpc++" in name)
    environment = {"LD_PRELOAD": preload, "LD_BIND_NOW": "1", "LD_DEBUG": "bindings"}
    trace = call(consumer / "consumer", daemon.address, env=environment, timeout=PATIENCE)
    assert "all hold\n" in trace
    bindings = re.findall(r"binding file (.+) \[0\] to (.+) \[0\]: normal symbol `(.+?)'", trace)
    crossed = [
        name for user, owner, name in bindings if "libkiln" in user and ".toolchain" in owner
    ]
    assert [name for name in crossed if re.search("absl|google|grpc|upb|^[a-zA-Z]", name)] == []
    assert any("libkiln-protobuf" in owner for _, owner, _ in bindings)


def test_the_bundled_libraries_come_with_their_licences(prefix):
    for package in "libgrpc", "libprotobuf", "openssl", "libstdcxx", "glslang":
        assert any((prefix / "share/doc/kiln/licenses" / package).iterdir())


def test_the_build_reports_the_module_s_errors_and_follows_its_edits(prefix, tmp_path):
    build = configure(ROOT / "tests/consumer", tmp_path, prefix)
    module = build.parent / "other/calls.kiln"
    header = build / "other/kiln_modules/other/calls.kiln.h"
    (generator,) = re.findall(r"other_kiln_\w+", make(build, "help"))

    module.write_text("kernel answer(y: out []i32) {\n  y[] = missing;\n}\n")
    assert f"{module}:2:9: error: " in make(build, generator, fails=True)
    assert not header.exists()
    module.write_text(
        "kernel scatter(to: [n]i32, y: out [n]index) {\n  parallel i in 0..n { y[to[i]] = i; }\n}\n"
    )
    assert re.search(r"calls.kiln:2:\d+: warning: ", make(build, generator))
    assert " Scatter(" in header.read_text()
    assert "Generating" not in make(build, generator)
    module.write_text("kernel renamed() {}\n")
    make(build, generator)
    assert " Renamed(" in header.read_text()


def check_the_example(output):
    image = np.zeros((48, 64))
    image[24, 32] = 100
    peak = ndimage.gaussian_filter(image, 1.5, radius=5).max()
    assert output == f"total 100.00, peak {peak:.2f}\n"


def test_the_example(daemon):
    check_the_example(call(BIN / "typed_blur", daemon.address, env=None, timeout=PATIENCE))


def check_the_dsl_example(output):
    # The four rotations of the plate add up to one with every edge hot.
    assert output.endswith(" sweeps\nthe middle is at 25 degrees\n"), output


def test_the_dsl_example(daemon):
    check_the_dsl_example(call(BIN / "heat", daemon.address, env=None, timeout=PATIENCE))
    assert "\ngraph settle(u: mut [n, n2]f32, tolerance: f32) {\n" in call(BIN / "heat", "--print")


@pytest.mark.slow
def test_after_a_clone_and_make_install(daemon, tmp_path):
    """Builds the last commit afresh, with this checkout's toolchain and ccache."""
    clone, prefix = tmp_path / "kiln", tmp_path / "prefix"
    call("git", "clone", "--quiet", ROOT.as_uri(), clone)
    # `make` would replace the shared toolchain if the clone asked for another.
    for name, file in ("build", "environment.yml"), ("lavapipe", "tools/environment-lavapipe.yml"):
        made_from = (ROOT / ".toolchain" / name / ".created-from").read_text()
        assert made_from.partition("\n")[2] == (clone / file).read_text(), f"commit {file} first"
    (clone / ".toolchain").symlink_to((ROOT / ".toolchain").resolve())
    call("make", "-C", clone, "install", f"PREFIX={prefix}", env=os.environ)
    build = configure(clone / "tests/consumer", tmp_path / "consumer", prefix)
    shutil.rmtree(clone)

    make(build, "consumer")
    assert "all hold\n" in call(build / "consumer", daemon.address, timeout=PATIENCE)
    build = configure(prefix / "share/kiln/examples/cpp", tmp_path / "examples", prefix)
    make(build, "all")
    check_the_example(call(build / "typed_blur", daemon.address, timeout=PATIENCE))
    check_the_dsl_example(call(build / "heat", daemon.address, timeout=PATIENCE))
