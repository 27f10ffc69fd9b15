"""`kiln health`, as a probe runs it."""

import signal
import socket

import pytest
from certificates import EXPIRED, Authority
from command import Kiln
from faulty import FaultyDaemon
from harness import Daemon, fails, run_request, wait_until
from sources import SAXPY


def test_a_daemon_serves(kiln, daemon):
    assert kiln("health").stdout == "serving\n"
    assert "no device named 'abacus'" in kiln("health", "--device", "abacus", status=1).stderr


def test_no_daemon(lone_kiln):
    result = lone_kiln("health", status=1)
    assert result.stdout == ""
    assert result.stderr.startswith("kiln: error: no Kiln daemon at unix:absent.sock (No such file")


@pytest.mark.parametrize("words", [["--local"], ["--server", "http://x"], ["--timeout", "soon"]])
def test_a_wrong_call(lone_kiln, words):
    lone_kiln("health", *words, status=2)


def test_a_listener_that_never_answers(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        kiln = Kiln(tmp_path, f"127.0.0.1:{silent.getsockname()[1]}")
        assert "no answer in 0.2 s" in kiln("health", "--timeout", "0.2", status=1).stderr


@pytest.mark.parametrize("unix", [False, True])
@pytest.mark.parametrize("tls", [False, True])
def test_a_probe_needs_no_credentials_and_leaves_no_trace(tmp_path, tls, unix):
    authority = Authority(tmp_path, "ca")
    pem, key = authority.sign("server", "DNS:gpu-box.example.com")
    table = {"certificate": str(pem), "key": str(key), "client_ca": str(authority.pem)}
    listen = f"unix:{tmp_path}/s" if unix else "127.0.0.1:0"
    config = {"tls": table} if tls else {}
    with Daemon(tmp_path, listen=listen, config=config, tenants={"ann": {}}) as daemon:
        kiln, before = Kiln(tmp_path, daemon.address), daemon.log()
        kiln.environment["KILN_TOKEN_FILE"] = "a probe does not read this"
        result = kiln("health")
        assert (result.stdout, result.stderr) == ("serving\n", "")
        assert daemon.log() == before


def test_told_of_tls_it_checks_the_certificate(tmp_path):
    authority, other = Authority(tmp_path, "ca"), Authority(tmp_path, "other")
    with Daemon(tmp_path, config={"tls": authority.server()}) as daemon:
        kiln = Kiln(tmp_path, daemon.address)
        kiln("health", "--ca", authority.pem)
        assert "is not signed by" in kiln("health", "--ca", other.pem, status=1).stderr
        assert "if it uses TLS" in kiln("health", "--plaintext", status=1).stderr
    with Daemon(tmp_path, config={"tls": authority.server("old", *EXPIRED)}) as daemon:
        kiln = Kiln(tmp_path, daemon.address)
        kiln("health")
        assert "has expired" in kiln("health", "--ca", authority.pem, status=1).stderr


def test_not_while_its_device_is_lost(tmp_path):
    with FaultyDaemon(tmp_path) as daemon:
        kiln = Kiln(tmp_path, daemon.address)
        kiln("health", "--device", "vulkan:0")
        hang = daemon.order("hang-opening")
        daemon.order("lose")
        with fails("UNAVAILABLE"):
            daemon.run(SAXPY, a=2, x=[1], y=[1])
        wait_until(lambda: not daemon.serving())
        assert "is not serving" in kiln("health", status=1).stderr
        assert "has lost vulkan:0" in kiln("health", "--device", "vulkan:0", status=1).stderr
        hang.unlink()
        daemon.wait_until_reopened()
        kiln("health")


def test_not_while_it_shuts_down(tmp_path):
    with FaultyDaemon(tmp_path, "--shutdown-grace", "1m") as daemon:
        hang = daemon.order("hang-finishing")
        run = daemon.stub.Run(run_request(SAXPY, a=2, x=[1], y=[1]))
        wait_until(lambda: daemon.metric("kiln_active_calls") == 1)
        daemon.process.send_signal(signal.SIGTERM)
        wait_until(lambda: not daemon.serving())
        assert "is not serving" in Kiln(tmp_path, daemon.address)("health", status=1).stderr
        hang.unlink()
        assert list(run)
