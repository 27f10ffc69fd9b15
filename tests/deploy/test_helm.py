"""The chart: Helm's own checks, and what it renders in the real kilnd and nginx."""

import base64
import contextlib
import os
import signal
import socket
import socketserver
import struct
import subprocess
import threading
import urllib.error
import urllib.request
from pathlib import Path

import pytest
import tomllib
import yaml
from chart import CHART, EVERYTHING, HASH, VALUES, Helm, Pod
from command import SAXPY, SAXPY_ARGUMENTS, Kiln
from faulty import FaultyDaemon
from harness import BIN, PATIENCE, ROOT, Daemon, wait_until
from monitoring import promtool
from proxy import Nginx, free_port

DAEMON, PROXY = ("StatefulSet", "kiln"), ("Deployment", "kiln-proxy")
NO_GPU = {"gpu": {"count": 0}}


@pytest.fixture
def helm(tool, tmp_path):
    return Helm(tool("helm"), tmp_path)


@pytest.fixture(scope="module")
def everything(tool, tmp_path_factory):
    return Helm(tool("helm"), tmp_path_factory.mktemp("helm")).render(EVERYTHING | NO_GPU)


def client(release, folder, address, tenant):
    """The `kiln` command, with the token and the authority from the release's Secrets."""
    kiln = Kiln(folder, address)
    kiln.environment["KILN_TOKEN"] = release.secret("kiln-tokens", tenant)
    if any(each["metadata"]["name"] == "kiln-tls" for each in release.all("Secret")):
        (folder / "ca.crt").write_text(release.secret("kiln-tls", "ca.crt"))
        kiln.environment |= {"KILN_CA": "ca.crt", "KILN_SERVER_NAME": "kiln.team.svc"}
    return kiln


@pytest.mark.parametrize("name", VALUES)
def test_lint_and_selectors(helm, name):
    helm("lint", "--strict", "--kube-version", "1.30.0", CHART, values=VALUES[name])
    release = helm.render(VALUES[name])
    pods = [each["spec"]["template"]["metadata"]["labels"] for each in release.all(PROXY[0])]
    daemons = release[DAEMON]["spec"]
    for number in range(daemons["replicas"]):
        own = {"statefulset.kubernetes.io/pod-name": f"kiln-{number}"}
        pods.append(daemons["template"]["metadata"]["labels"] | own)

    def chosen(service):
        selector = release["Service", service]["spec"]["selector"]
        return [index for index, labels in enumerate(pods) if selector.items() <= labels.items()]

    each = [chosen(f"kiln-{number}") for number in range(daemons["replicas"])]
    assert each == [[index] for index in chosen("kiln-daemons")]
    assert chosen("kiln") == [0]
    for monitor in release.all("ServiceMonitor"):
        wanted = monitor["spec"]["selector"]["matchLabels"].items()
        scraped = [s for s in release.all("Service") if wanted <= s["metadata"]["labels"].items()]
        assert scraped == [release["Service", "kiln-daemons"]]


@pytest.mark.parametrize(
    ("values", "said"),
    [
        ({"replica": 3}, "replica"),
        ({"replicas": 0}, "replicas"),
        ({"proxy": {"enabled": False}}, "several daemons need the proxy"),
        ({"tenants": {"ann": {"tokens": ["kiln_secret"]}}}, "sha256"),
        ({"tenants": {"a b": {}}}, "a b"),
        ({"settings": {"shutdown_grace": "1h"}}, "shutdown_grace"),
        ({"tokens": {"existingSecret": "absent"}}, '"default" in the Secret absent'),
        ({"metrics": {"tokenHash": HASH}}, "set both"),
    ],
)
def test_wrong_values_are_refused(helm, values, said):
    assert said in helm("template", "kiln", CHART, values=values, status=1)


def test_a_package_holds_the_shipped_proxy_and_rules(helm, tmp_path):
    helm("package", CHART, "--destination", tmp_path)
    (package,) = tmp_path.glob("*.tgz")
    release = helm.render(VALUES["own-secrets"] | {"metrics": {"rules": True}}, package)
    shipped = (ROOT / "deploy/nginx/nginx.conf").read_text()
    assert release["ConfigMap", "kiln-proxy"]["data"]["nginx.conf"] == shipped
    rules = yaml.safe_load((ROOT / "deploy/prometheus/alerts.yml").read_text())
    assert release["PrometheusRule", "kiln"]["spec"] == rules
    version = subprocess.check_output([BIN / "kilnd", "--version"], text=True).split()[-1]
    assert (
        release[DAEMON]["spec"]["template"]["spec"]["containers"][0]["image"] == f"kiln:{version}"
    )


def test_gpus_and_grace_periods(helm, tmp_path):
    release = helm.render(EVERYTHING)
    pod = Pod(release, DAEMON, tmp_path)
    assert pod.container["resources"]["limits"] == {"memory": "64Gi", "nvidia.com/gpu": 2}
    assert "graphics" in pod.container["env"][0]["value"].split(",")
    subprocess.run([BIN / "kilnd", *pod.words("args"), "--check-config"], check=True)
    config = tomllib.loads(release["ConfigMap", "kiln"]["data"]["kilnd.toml"])
    assert (config["require_gpu"], config["shutdown_grace"]) == (True, "3600s")
    delay = pod.container["lifecycle"]["preStop"]["sleep"]["seconds"]
    assert pod.spec["terminationGracePeriodSeconds"] > delay + 3600 + 5


def test_the_config_and_secrets_serve_tenants_and_prometheus(everything, tmp_path):
    pod = Pod(everything, DAEMON, tmp_path)
    with Daemon(tmp_path, *pod.words("args")) as daemon:
        for tenant in ["Vision_2.x", "123"]:
            kiln = client(everything, tmp_path, daemon.address, tenant)
            assert "[12, 24, 36]" in kiln("run", SAXPY, *SAXPY_ARGUMENTS).stdout
            assert f"Tenant {tenant}:" in kiln("top").stdout
        del kiln.environment["KILN_TOKEN"]
        assert "refuses this client" in kiln("devices", status=1).stderr
        assert list(Path(pod.local("/var/cache/kiln")).glob("*.kiln-cache"))

        with pytest.raises(urllib.error.HTTPError, match="401"):
            daemon.scrape()
        (endpoint,) = everything["ServiceMonitor", "kiln"]["spec"]["endpoints"]
        login = [everything.secret(**endpoint["basicAuth"][k]) for k in ["username", "password"]]
        header = {"Authorization": "Basic " + base64.b64encode(":".join(login).encode()).decode()}
        request = urllib.request.Request(f"http://{daemon.metrics_address}/metrics", None, header)
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request) as page:
            assert 'tenant="Vision_2.x"' in page.read().decode()


def test_the_certificate_is_good_for_extra_names_and_addresses(everything, tmp_path):
    for name in ["ca.crt", "tls.crt"]:
        (tmp_path / name).write_text(everything.secret("kiln-tls", name))
    for check in [["-verify_hostname", "kiln.example.com"], ["-verify_ip", "192.0.2.7"]]:
        command = ["openssl", "verify", "-CAfile", "ca.crt", *check, "tls.crt"]
        subprocess.run(command, cwd=tmp_path, check=True)


def test_a_claimed_cache_serves_the_next_pod(everything, tmp_path):
    pod = Pod(everything, DAEMON, tmp_path)

    def files_after_a_run():
        pod.mount_claim("/var/cache/kiln")
        with Daemon(tmp_path, *pod.words("args")) as daemon:
            kiln = client(everything, tmp_path, daemon.address, "123")
            kiln("run", SAXPY, *SAXPY_ARGUMENTS)
        return {file.stat().st_ino for file in Path(pod.local("/var/cache/kiln")).iterdir()}

    # An entry that is refused is written again, as a new file.
    assert files_after_a_run() == files_after_a_run() != set()


@pytest.mark.slow
@pytest.mark.parametrize("scheduled", [3, 2, 0])
def test_an_alert_tells_of_pods_that_are_on_no_node(everything, tmp_path, scheduled):
    rules = everything["PrometheusRule", "kiln-pods"]["spec"]
    (tmp_path / "rules.yml").write_text(yaml.safe_dump(rules))
    # One has been restarted, and the last two are of other releases.
    pods = {f"team/kiln-{n}": "1x30" if n < scheduled else "1x9 stale" for n in range(3)}
    pods |= {"team/kiln-0": "1x24 stale _ 1x3"} if scheduled else {}
    pods |= {"team/kiln-2-0": "1x30", "other/kiln-2": "1x30"}
    series = [{"series": f'up{{job="kiln", instance="{p}"}}', "values": v} for p, v in pods.items()]
    firing = 'count(ALERTS{alertname="KilnDaemonMissing", alertstate="firing"}) or vector(0)'
    check = {"expr": firing, "eval_time": "26m", "exp_samples": [{"value": int(scheduled < 3)}]}
    test = {"interval": "1m", "input_series": series, "promql_expr_test": [check]}
    (tmp_path / "t.yml").write_text(yaml.safe_dump({"rule_files": ["rules.yml"], "tests": [test]}))
    promtool("test", "rules", tmp_path / "t.yml")


def test_the_probes_spare_a_daemon_that_is_reopening_its_device(everything, tmp_path):
    pod = Pod(everything, DAEMON, tmp_path)
    with FaultyDaemon(tmp_path, *pod.words("args")) as daemon:
        assert all(pod.passes(probe, daemon) for probe in ["startup", "readiness", "liveness"])
        reopening = daemon.order("hang-opening")
        daemon.order("lose")
        kiln = client(everything, tmp_path, daemon.address, "123")
        kiln("run", SAXPY, *SAXPY_ARGUMENTS, status=1)
        wait_until(lambda: not pod.passes("readiness", daemon))
        assert pod.passes("liveness", daemon)
        reopening.unlink()
        wait_until(lambda: pod.passes("readiness", daemon))

        daemon.process.send_signal(signal.SIGSTOP)
        hung_passes = pod.passes("liveness", daemon)
        daemon.process.send_signal(signal.SIGCONT)
        assert not hung_passes
    assert not pod.passes("startup", daemon)


@contextlib.contextmanager
def name_server(name, addresses):
    """A DNS server on loopback that gives `name` the addresses that the list holds just then."""
    spelt = b"".join(bytes([len(part)]) + part.encode() for part in name.split("."))

    class Handler(socketserver.BaseRequestHandler):
        def handle(self):
            query, sender = self.request
            found = list(addresses) if query[12:] == spelt + b"\0\0\1\0\1" else []
            reply = (
                query[:2]
                + struct.pack(">5H", 0x8180 if addresses else 0x8183, 1, len(found), 0, 0)
                + query[12:]
            )
            for address in found:
                reply += struct.pack(">3HIH", 0xC00C, 1, 1, 30, 4) + socket.inet_aton(address)
            sender.sendto(reply, self.client_address)

    with socketserver.UDPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"127.0.0.1:{server.server_address[1]}"
        server.shutdown()


@pytest.mark.parametrize("tls", [True, pytest.param(False, marks=pytest.mark.slow)])
def test_the_proxy_follows_ready_pods_and_leaves_workspaces_alone(helm, tool, tmp_path, tls):
    """Each daemon's own Service is played by the daemon's address, and the cluster's DNS by ours."""
    hosts, port, entrance = ["127.0.0.2", "127.0.0.3"], free_port(), free_port()
    ready, domain = hosts[:1], "team.svc.cluster.local"
    with contextlib.ExitStack() as stack:
        resolver = stack.enter_context(name_server(f"kiln-daemons.{domain}", ready))
        release = helm.render(NO_GPU | {"tls": {"enabled": tls}})
        resolv = tmp_path / "resolv.conf"
        resolv.write_text(f"search {domain}\nnameserver ::1\n" + f"nameserver {resolver}\n" * 2)
        flags = Pod(release, DAEMON, tmp_path / "daemon").words("args")
        daemons = [Daemon(tmp_path, *flags, listen=f"{host}:{port}") for host in hosts]
        for daemon in daemons:
            stack.enter_context(daemon)
        names = {f"kiln-{n}.{domain}:7450": each.address for n, each in enumerate(daemons)}
        names |= {
            "/etc/resolv.conf": str(resolv),
            ":7450 resolve": f":{port} resolve",
            "listen 7450": f"listen 127.0.0.1:{entrance}",
        }
        pod = Pod(release, PROXY, tmp_path / "proxy", names)
        _, *flags = pod.words("args")
        folder = Path(flags[flags.index("-c") + 1]).parent
        # The pod's own command, as far as the check of its files.
        flags[-1] += " user root;" if os.geteuid() == 0 else ""
        (folder / "var/tmp/nginx").mkdir(parents=True)
        subprocess.run([*pod.words("command"), tool("nginx"), "-tp", folder, *flags], check=True)
        nginx = stack.enter_context(Nginx(tool("nginx"), folder, entrance))
        kiln = client(release, tmp_path, nginx.address, "default")

        def runner():
            """Which daemon a run goes to."""
            before = [daemon.log() for daemon in daemons]
            with kiln.start("run", SAXPY, *SAXPY_ARGUMENTS) as process:
                process.communicate(timeout=PATIENCE)
            logs = zip(daemons, before, strict=True)
            return [n for n, (d, old) in enumerate(logs) if '"OK"' in d.log()[len(old) :]]

        wait_until(lambda: runner() == [0])
        workspaces = [f"w{number}" for number in range(8)]
        for name in workspaces:
            kiln("put", "-w", name, f"{name}=1")
        ready[:] = hosts[1:]
        wait_until(lambda: runner() == [1])
        for name in workspaces:
            assert name in kiln("ls", "-w", name).stdout
        assert all(runner() == [1] for _ in range(4))
