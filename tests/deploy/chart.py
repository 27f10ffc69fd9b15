"""Renders deploy/helm/kiln, and lays out a pod's volumes so that its programs can run here."""

import base64
import json
import os
import re
import stat
import subprocess
from pathlib import Path

import yaml
from harness import BIN, PATIENCE, ROOT

CHART = ROOT / "deploy/helm/kiln"
HASH = "sha256:" + "ab" * 32
EVERYTHING = {
    "replicas": 3,
    "image": {"repository": "team/kiln", "tag": "1"},
    "imagePullSecrets": [{"name": "pull"}],
    "gpu": {"count": 2},
    "runtimeClassName": "nvidia",
    "supplementalGroups": [109],
    "resources": {"limits": {"memory": "64Gi"}},
    "nodeSelector": {"gpu": "true"},
    "tolerations": [{"key": "nvidia.com/gpu", "operator": "Exists"}],
    "podAnnotations": {"owner": "vision"},
    "env": [{"name": "TZ", "value": "UTC"}],
    "tenants": {
        "Vision_2.x": {"weight": 3, "device_memory": "8GiB", "arrays": 1_000_000},
        "123": None,
        "ops": {"admin": True, "tokens": [HASH]},
    },
    "settings": {"hold_clocks": 0, "limits": {"max_connections": 99}, "defaults": {"runs": 5}},
    "tls": {"extraNames": ["kiln.example.com", "192.0.2.7"]},
    "cache": {"persistent": True, "storageClassName": "fast"},
    "drain": {"delaySeconds": 20, "graceSeconds": 3600},
    "disruptionBudget": {"maxUnavailable": "50%"},
    "service": {"type": "LoadBalancer", "port": 443, "annotations": {"internal": "true"}},
    "proxy": {"nodeSelector": {"pool": "front"}},
    "metrics": {"serviceMonitor": True, "rules": True, "labels": {"release": "monitoring"}},
}
VALUES = {
    "defaults": {},
    "everything": EVERYTHING,
    "alone": {
        "replicas": 1,
        "gpu": {"count": 0},
        "proxy": {"enabled": False},
        "tls": {"enabled": False},
        "disruptionBudget": {"enabled": False},
        "updateStrategy": "OnDelete",
        "restartOnChange": False,
    },
    "own-secrets": {
        "tenants": {"ann": {"tokens": [HASH]}},
        "tls": {"existingSecret": "own-tls", "serverName": "kiln.example.com"},
        "metrics": {"existingSecret": "own-metrics", "tokenHash": HASH, "serviceMonitor": True},
    },
}


class Helm:
    """It knows of no cluster but the one that `folder`/kubeconfig names, if that is written."""

    def __init__(self, program, folder):
        self.program, self.folder = program, folder
        self.environment = {
            "PATH": os.environ["PATH"],
            "HOME": str(folder),
            "KUBECONFIG": str(folder / "kubeconfig"),
        }

    def __call__(self, *words, values=None, status=0):
        file = self.folder / "values.json"
        file.write_text(json.dumps(values or {}))
        done = subprocess.run(
            [self.program, *words, *([] if values is None else ["-f", file])],
            env=self.environment,
            capture_output=True,
            text=True,
            timeout=PATIENCE,
            check=False,
        )
        assert done.returncode == status, done.stdout + done.stderr
        return done.stderr if status else done.stdout

    def render(self, values, chart=CHART):
        return Release(self("template", "kiln", chart, "-n", "team", values=values))


class Release:
    """`release[kind, name]` is one of its objects."""

    def __init__(self, text):
        self.objects = [each for each in yaml.safe_load_all(text) if each]

    def __getitem__(self, key):
        (found,) = [o for o in self.objects if (o["kind"], o["metadata"]["name"]) == key]
        return found

    def all(self, *kinds):
        return [each for each in self.objects if each["kind"] in kinds]

    def secret(self, name, key):
        return base64.b64decode(self["Secret", name]["data"][key]).decode()


class Pod:
    """A workload's container, with its volumes under `folder` and each path changed to match."""

    def __init__(self, release, workload, folder, replacements=None):
        self.spec = release[workload]["spec"]["template"]["spec"]
        (self.container,) = self.spec["containers"]
        mounts = {each["name"]: each["mountPath"] for each in self.container["volumeMounts"]}
        self._folder, self._paths = folder, mounts.values()
        self._replacements = replacements or {}
        for path in self._paths:
            Path(self.local(path)).mkdir(parents=True)
        for volume in self.spec["volumes"]:
            for name, text in self._files(release, volume).items():
                file = Path(self.local(mounts[volume["name"]]), name)
                file.parent.mkdir(exist_ok=True)
                file.write_text(text)

    def _files(self, release, volume):
        if "secret" in volume:
            name = volume["secret"]["secretName"]
            return {key: release.secret(name, key) for key in release["Secret", name]["data"]}
        if "configMap" not in volume:
            return {}
        data = release["ConfigMap", volume["configMap"]["name"]]["data"]
        items = volume["configMap"].get("items", [{"key": key, "path": key} for key in data])
        return {item["path"]: self.local(data[item["key"]]) for item in items}

    def local(self, text):
        pattern = "|".join(self._paths)
        text = re.sub(rf"({pattern})(?![\w-])", lambda path: f"{self._folder}{path[0]}", text)
        for old, new in self._replacements.items():
            text = text.replace(old, new)
        return text

    def mount_claim(self, path):
        """Changes the modes in a persistent volume as the kubelet does for the pod's fsGroup."""
        root, shared = Path(self.local(path)), stat.S_ISGID | 0o770
        lazy = self.spec["securityContext"].get("fsGroupChangePolicy") == "OnRootMismatch"
        if lazy and root.stat().st_mode & shared == shared:
            return
        for each in [root, *root.rglob("*")]:
            each.chmod(each.stat().st_mode | (shared if each.is_dir() else 0o660))

    def words(self, key):
        return [self.local(word) for word in self.container[key]]

    def passes(self, probe, daemon):
        """It has nothing of the daemon's but its address, which in a pod is the default."""
        done = subprocess.run(
            self.container[f"{probe}Probe"]["exec"]["command"],
            env={"PATH": f"{BIN}:/usr/bin:/bin", "KILN_SERVER": daemon.address},
            capture_output=True,
            timeout=PATIENCE,
            check=False,
        )
        return done.returncode == 0
