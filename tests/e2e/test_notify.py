"""What kilnd tells systemd, read from a socket as systemd reads it."""

import contextlib
import ctypes
import os
import socket
import subprocess
import time
import uuid

import pytest
from faulty import FaultyDaemon
from harness import PATIENCE, Daemon, fails
from sources import SAXPY

PULSE = {"WATCHDOG": "1"}
FAST_WATCHDOG = {"WATCHDOG_USEC": "200000"}


class Manager:
    def __init__(self, name):
        self.socket = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
        self.socket.bind(name.replace("@", "\0"))
        self.variables = {"NOTIFY_SOCKET": name}

    def next(self, patience=PATIENCE):
        """None if nothing comes."""
        self.socket.settimeout(patience)
        with contextlib.suppress(TimeoutError):
            return dict(line.split("=", 1) for line in self.socket.recv(4096).decode().split("\n"))


@pytest.fixture
def manager():
    listening = Manager(f"@kiln-test-{uuid.uuid4().hex}")
    with listening.socket:
        yield listening


@contextlib.contextmanager
def frozen_but_for_its_main_thread(pid):
    seize, interrupt, detach, any_thread = 0x4206, 0x4207, 17, 0x40000000
    ptrace = ctypes.CDLL(None).ptrace
    threads = {int(name) for name in os.listdir(f"/proc/{pid}/task")} - {pid}
    held = [thread for thread in threads if ptrace(seize, thread, None, None) == 0]
    try:
        for thread in held:
            ptrace(interrupt, thread, None, None)
            os.waitpid(thread, any_thread)
        yield
    finally:
        for thread in held:
            ptrace(detach, thread, None, None)


def test_from_start_to_stop(tmp_path):
    manager = Manager(str(tmp_path / "notify"))
    with Daemon(tmp_path, tenants={"ann": {}}, variables=manager.variables) as daemon:
        ready = manager.next()
        assert ready["READY"] == "1"
        assert ready["STATUS"].startswith("serving on ")

        before = time.monotonic_ns() // 1000
        daemon.reload()
        reloading = manager.next()
        assert reloading["RELOADING"] == "1"
        assert before <= int(reloading["MONOTONIC_USEC"]) <= time.monotonic_ns() // 1000
        assert manager.next() == ready

        daemon.config_file.write_text(f'[tenants."a\\nSTOPPING=1{"é" * 3000}"]\n')
        daemon.hang_up()
        assert "RELOADING" in manager.next()
        failed = manager.next()
        assert failed.keys() == ready.keys()
        assert failed["STATUS"].startswith(ready["STATUS"] + "; not reloaded")
    assert manager.next()["STOPPING"] == "1"


def test_the_status_follows_a_lost_device(tmp_path, manager, monkeypatch):
    monkeypatch.setenv("NOTIFY_SOCKET", manager.variables["NOTIFY_SOCKET"])
    with FaultyDaemon(tmp_path) as daemon:
        assert manager.next()["STATUS"] == "serving on vulkan:0"
        daemon.order("lose")
        with fails("UNAVAILABLE"):
            daemon.run(SAXPY, a=2, x=[1], y=[1])
        assert manager.next() == {"STATUS": "not serving on vulkan:0 (lost)"}
        assert manager.next() == {"STATUS": "serving on vulkan:0"}


def test_the_pulse_stops_while_no_call_could_be_served(tmp_path, manager):
    with Daemon(tmp_path, variables=manager.variables | FAST_WATCHDOG) as daemon:
        assert "READY" in manager.next()
        assert [manager.next() for _ in range(3)] == [PULSE] * 3
        with frozen_but_for_its_main_thread(daemon.process.pid):
            # Some may have been sent before.
            assert any(manager.next(0.5) is None for _ in range(100))
        assert manager.next() == PULSE
        manager.socket.close()


def test_no_pulse_for_another_process(tmp_path, manager):
    variables = manager.variables | FAST_WATCHDOG | {"WATCHDOG_PID": str(os.getpid())}
    with Daemon(tmp_path, variables=variables):
        assert "READY" in manager.next()
        assert manager.next(0.3) is None


def test_a_private_daemon_does_not_speak_for_its_parent(tmp_path, manager):
    with Daemon(tmp_path, "--exit-with-stdin", stdin=subprocess.PIPE, variables=manager.variables):
        pass
    assert manager.next(0.01) is None


def test_it_serves_though_nobody_listens(tmp_path):
    with Daemon(tmp_path, variables={"NOTIFY_SOCKET": "/" + "x" * 200}) as daemon:
        assert daemon.run(SAXPY, a=2, x=[1], y=[1])["y"] == [3]
    assert "cannot notify systemd" in daemon.log()
