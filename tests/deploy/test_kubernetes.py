"""The chart against a real API server on loopback. It has no nodes, so no pod ever runs."""

import contextlib
import json
import secrets
import ssl
import subprocess
import urllib.error
import urllib.request

import pytest
import tomllib
from certificates import Authority
from chart import CHART, VALUES, Helm
from harness import PATIENCE, ROOT, hash_of, wait_until
from proxy import free_port

pytestmark = pytest.mark.slow
PROGRAMS = ROOT / ".toolchain/kubernetes/bin"
# The Prometheus Operator's kinds are unknown to a bare API server.
NO_OPERATOR = {"serviceMonitor": False, "rules": False}


class Api:
    def __init__(self, port, token, authority):
        self.url, self.token, self.authority = f"https://127.0.0.1:{port}", token, authority
        trust = urllib.request.HTTPSHandler(context=ssl.create_default_context(cafile=authority))
        self.opener = urllib.request.build_opener(urllib.request.ProxyHandler({}), trust)

    def __call__(self, path, body=None):
        """A GET, or with a body a POST. It must succeed, and with no warning."""
        headers = {"Authorization": f"Bearer {self.token}", "Content-Type": "application/json"}
        request = urllib.request.Request(
            self.url + path, body and json.dumps(body).encode(), headers
        )
        try:
            with self.opener.open(request, timeout=PATIENCE) as response:
                assert response.headers.get_all("Warning") is None
                return response.read()
        except urllib.error.HTTPError as error:
            raise AssertionError(error.read().decode()) from None

    def ready(self):
        with contextlib.suppress(OSError, AssertionError):
            return self("/readyz")

    def namespace(self):
        """A new one, which admits only pods that meet the `restricted` standard."""
        name = f"team-{secrets.token_hex(4)}"
        labels = {"pod-security.kubernetes.io/enforce": "restricted"}
        self("/api/v1/namespaces", {"metadata": {"name": name, "labels": labels}})
        return name

    def kubeconfig(self):
        cluster = {"server": self.url, "certificate-authority": str(self.authority)}
        return {
            "clusters": [{"name": "test", "cluster": cluster}],
            "users": [{"name": "test", "user": {"token": self.token}}],
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
            "current-context": "test",
        }


@pytest.fixture(scope="module")
def api(tmp_path_factory):
    if not (PROGRAMS / "kube-apiserver").exists():
        pytest.fail("there is no kube-apiserver; run `make kubernetes-toolchain`", pytrace=False)
    folder = tmp_path_factory.mktemp("kubernetes")
    authority, token, port = Authority(folder, "ca"), secrets.token_hex(16), free_port()
    pem, key = authority.sign("api", "IP:127.0.0.1")
    (folder / "tokens").write_text(f"{token},test,test,system:masters\n")
    store, peers = (f"http://127.0.0.1:{free_port()}" for _ in range(2))
    etcd = {"listen-client-urls": store, "advertise-client-urls": store, "listen-peer-urls": peers}
    etcd |= {"initial-advertise-peer-urls": peers, "initial-cluster": f"default={peers}"}
    server = {
        "etcd-servers": store,
        "bind-address": "127.0.0.1",
        "advertise-address": "127.0.0.1",
        "endpoint-reconciler-type": "none",
        "secure-port": port,
        "tls-cert-file": pem,
        "tls-private-key-file": key,
        "token-auth-file": "tokens",
        "service-account-issuer": "test",
        "service-account-key-file": pem,
        "service-account-signing-key-file": key,
        "service-cluster-ip-range": "192.0.2.0/24",
        # No controller makes the accounts that this would ask for.
        "disable-admission-plugins": "ServiceAccount",
    }
    with contextlib.ExitStack() as stack:
        log, processes = stack.enter_context((folder / "log").open("w")), []
        for program, flags in [("etcd", etcd), ("kube-apiserver", server)]:
            command = [PROGRAMS / program, *(f"--{flag}={text}" for flag, text in flags.items())]
            process = subprocess.Popen(command, cwd=folder, env={}, stdout=log, stderr=log)
            processes.append(stack.enter_context(process))
            stack.callback(process.kill)
        api = Api(port, token, authority.pem)
        wait_until(lambda: any(each.poll() is not None for each in processes) or api.ready())
        assert api.ready(), (folder / "log").read_text()[-4000:]
        yield api


@pytest.fixture
def helm(api, tool, tmp_path):
    (tmp_path / "kubeconfig").write_text(json.dumps(api.kubeconfig()))
    return Helm(tool("helm"), tmp_path)


@pytest.mark.parametrize("name", VALUES)
def test_every_object_and_pod_is_admitted(api, helm, name):
    release = helm.render(VALUES[name] | {"metrics": VALUES[name].get("metrics", {}) | NO_OPERATOR})
    pods = []
    for workload in release.all("StatefulSet", "Deployment"):
        pod = json.loads(json.dumps(workload["spec"]["template"]))
        pod["metadata"]["name"] = "pod"
        for claim in workload["spec"].get("volumeClaimTemplates", []):
            volume = {"name": claim["metadata"]["name"]}
            pod["spec"]["volumes"].append(volume | {"persistentVolumeClaim": {"claimName": "x"}})
        pods.append(pod | {"apiVersion": "v1", "kind": "Pod"})
    if name == "everything":
        runtime = {"metadata": {"name": "nvidia"}, "handler": "nvidia"}
        api("/apis/node.k8s.io/v1/runtimeclasses", runtime)
    namespace = api.namespace()
    for each in release.objects + pods:
        group = "api/v1" if each["apiVersion"] == "v1" else f"apis/{each['apiVersion']}"
        path = f"/{group}/namespaces/{namespace}/{each['kind'].lower()}s"
        assert json.loads(api(f"{path}?dryRun=All&fieldValidation=Strict", each))["metadata"]["uid"]


def test_an_upgrade_keeps_the_secrets_and_restarts_only_for_a_change(api, helm):
    namespace = api.namespace()

    def upgrade(values):
        said = helm("upgrade", "--install", "kiln", CHART, "-n", namespace, values=values)
        assert f"kiln.{namespace}.svc:7450" in said
        made = json.loads(api(f"/api/v1/namespaces/{namespace}/secrets"))["items"]
        daemons = json.loads(api(f"/apis/apps/v1/namespaces/{namespace}/statefulsets/kiln"))
        data = {each["metadata"]["name"]: each["data"] for each in made}
        return [data[f"kiln-{n}"] for n in ["tokens", "metrics", "tls"]], daemons["spec"][
            "template"
        ]

    one, two = {"tenants": {"ann": {}}}, {"tenants": {"ann": {}, "bob": {}}}
    made, pod = upgrade(one)
    assert upgrade(one | {"replicas": 3}) == (made, pod)
    (tokens, *others), changed = upgrade(two)
    assert (tokens["ann"], others) == (made[0]["ann"], made[1:])
    assert tokens["bob"] != tokens["ann"] and changed != pod
    steady = {"restartOnChange": False}
    assert upgrade(one | steady)[1] == upgrade(two | steady)[1]


def test_tokens_from_existing_secrets(api, helm):
    namespace = api.namespace()
    path = f"/api/v1/namespaces/{namespace}"
    # `kiln token new --out` ends its file with a newline.
    given = {"own": {"ann": "kiln_a\n", "password": "kiln_m"}, "untidy": {"password": "kiln_m\n"}}
    for name, data in given.items():
        api(f"{path}/secrets", {"metadata": {"name": name}, "stringData": data})
    install = ["install", "kiln", CHART, "-n", namespace]
    assert "newline" in helm(*install, values={"metrics": {"existingSecret": "untidy"}}, status=1)
    own = {"existingSecret": "own"}
    helm(*install, values={"tenants": {"ann": {}}, "tokens": own, "metrics": own})
    config = tomllib.loads(json.loads(api(f"{path}/configmaps/kiln"))["data"]["kilnd.toml"])
    assert config["tenants"] == {"ann": {"tokens": [hash_of("kiln_a")]}}
    assert config["metrics_tokens"] == [hash_of("kiln_m")]
