"""The real nginx, with the files of deploy/nginx, before daemons on loopback."""

import contextlib
import json
import os
import secrets
import shutil
import signal
import socket
import subprocess

from certificates import Authority
from command import Kiln
from harness import BIN, PATIENCE, ROOT, Daemon, hash_of, pb, wait_until

TOKEN = "kiln_" + "5a" * 32


def free_port():
    """One that nothing else is likely to take, being below those that the system hands out."""
    while True:
        port = 10000 + secrets.randbelow(20000)
        with socket.socket() as probe, contextlib.suppress(OSError):
            probe.bind(("127.0.0.1", port))
            return port


def edit(file, old, new):
    text = file.read_text()
    assert old in text, f"{file.name} has no {old!r}"
    file.write_text(text.replace(old, new))


class Nginx:
    """Runs `folder`/nginx.conf, which listens on `port`, for the length of a `with` block."""

    def __init__(self, program, folder, port):
        self.folder, self.port, self.address = folder, port, f"127.0.0.1:{port}"
        self.log_file = folder / "error.log"
        (folder / "var/tmp/nginx").mkdir(parents=True, exist_ok=True)
        self.command = [program, "-p", folder, "-c", folder / "nginx.conf", "-e", self.log_file]
        settings = f"daemon off; pid nginx.pid; error_log {self.log_file} notice;"
        self.command += ["-g", settings + (" user root;" if os.geteuid() == 0 else "")]

    def __enter__(self):
        checked = subprocess.run([*self.command, "-t"], capture_output=True, text=True, check=False)
        assert checked.returncode == 0 and "[warn]" not in checked.stderr, checked.stderr
        self.process = subprocess.Popen(self.command)
        wait_until(lambda: self.process.poll() is not None or "start worker process " in self.log())
        assert self.process.poll() is None, self.log()
        return self

    def __exit__(self, *_):
        self.process.terminate()
        self.process.wait(PATIENCE)
        assert "exited on signal" not in self.log()

    def log(self):
        return self.log_file.read_text()

    def reload(self):
        """Returns once the old workers take no more calls."""
        before = len(self.log())
        self.process.send_signal(signal.SIGHUP)
        wait_until(lambda: self.log()[before:].count("gracefully shutting down") == 4)


class Cluster:
    """Three daemons with TLS and one tenant, whose `daemons` are called directly."""

    def __init__(self, folder, nginx):
        self.folder, self.nginx = folder, nginx
        self.authority = Authority(folder, "ca")
        self.pair = self.authority.sign("proxy", "IP:127.0.0.1")
        pem, key = self.authority.sign("daemon", "DNS:kilnd,IP:127.0.0.1")
        self.config = {"tls": {"certificate": str(pem), "key": str(key)}}
        self.ports = [free_port() for _ in range(3)]
        self.daemons = [None] * 3
        self.restore()

    def restore(self):
        """Starts the daemons that are not running, at the addresses that they had."""
        for index, port in enumerate(self.ports):
            if self.daemons[index] and self.daemons[index].process.poll() is None:
                continue
            daemon = Daemon(
                self.folder,
                "--shutdown-grace=1h",
                # As docs/deploy.md says; but the first keeps the default, to compare with.
                f"--stall-timeout={'1h' if index else '1m'}",
                listen=f"127.0.0.1:{port}",
                config=self.config,
                tenants={"ann": {"tokens": [hash_of(TOKEN)], "admin": True}},
            )
            daemon.channel.close()
            self.daemons[index] = daemon.with_token(TOKEN, self.authority.channel(daemon))

    def kill(self, index):
        self.daemons[index].process.kill()
        self.daemons[index].process.wait()

    def close(self):
        for daemon in self.daemons:
            if daemon.process.poll() is None:
                daemon.__exit__()

    @contextlib.contextmanager
    def proxy(self, *changes):
        """The shipped files with these addresses, and with each (file, old, new) replaced."""
        port = free_port()
        folder = self.folder / f"nginx-{port}"
        shutil.copytree(ROOT / "deploy/nginx", folder, dirs_exist_ok=True)
        for file in [self.authority.pem, *self.pair]:
            shutil.copy(file, folder / "site")
        edit(folder / "site/listen.conf", "listen 7450", f"listen 127.0.0.1:{port}")
        for number, daemon in enumerate(self.daemons, 1):
            for name in ["runs", "workspaces"]:
                edit(folder / f"site/{name}.conf", f"192.0.2.{number}:7450", daemon.address)
        for file, old, new in changes:
            edit(folder / file, old, new)
        with Nginx(self.nginx, folder, port) as nginx:
            yield Proxy(self, nginx)

    def holders(self, name):
        """The daemons that have a workspace of that name."""
        return [
            index
            for index, daemon in enumerate(self.daemons)
            if daemon.process.poll() is None
            and any(each.name == name for each in self.activity(index).workspaces)
        ]

    def activity(self, index):
        return self.daemons[index].stub.GetActivity(pb.GetActivityRequest(), timeout=PATIENCE)

    def runs_in_progress(self):
        return [self.activity(index).run_count for index in range(3)]

    def successes(self):
        """How many runs each daemon has finished."""
        return [each.log().count(" status=OK ") for each in self.daemons]


class Proxy:
    """The clients of one nginx: `calls` is like a Daemon, and `kiln` is the command."""

    def __init__(self, cluster, nginx):
        self.cluster, self.nginx = cluster, nginx
        self.calls = self.connect()
        self.kiln = Kiln(nginx.folder, nginx.address)
        self.kiln.environment |= {"KILN_TOKEN": TOKEN, "KILN_CA": str(cluster.authority.pem)}

    def connect(self, token=TOKEN):
        channel = self.cluster.authority.channel(self.nginx)
        return self.cluster.daemons[0].with_token(token, channel)

    def grpcurl(self, *words, request=None):
        command = ["grpcurl", "-cacert", self.cluster.authority.pem]
        command += ["-H", f"authorization: Bearer {TOKEN}", *words[:-1]]
        command += ["-d", json.dumps(request)] if request is not None else []
        command += [self.nginx.address, words[-1]]
        done = subprocess.run(
            command, capture_output=True, text=True, timeout=PATIENCE, check=False
        )
        return done.stdout + done.stderr

    def workspace_on(self, index):
        """A new workspace that the proxy has put on that daemon."""
        while True:
            workspace = self.calls.workspace()
            if self.cluster.holders(workspace.name) == [index]:
                return workspace
            workspace.__exit__()

    @contextlib.contextmanager
    def counter(self):
        """The C++ client of counter.cc."""
        command, environment = [BIN / "kiln-counter", self.nginx.address], self.kiln.environment
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        with subprocess.Popen(command, env=environment, **pipes) as process:
            try:
                yield Counter(process)
            finally:
                process.kill()


class Counter:
    def __init__(self, process):
        self.process = process
        self.workspace = self.answer()

    def tell(self, order):
        print(order, file=self.process.stdin, flush=True)

    def answer(self):
        return self.process.stdout.readline().strip()

    def ask(self, order):
        self.tell(order)
        return self.answer()
