"""deploy/compose, as Compose resolves it, and as far as it can be run with no Docker engine."""

import json
import os
import re
import shutil
import subprocess
import urllib.parse
from pathlib import Path

import pytest
import yaml
from command import Kiln
from harness import BIN, PATIENCE, ROOT
from monitoring import ALERTS, DASHBOARD, Prometheus, free_address

FOLDER = ROOT / "deploy/compose"


@pytest.fixture(scope="module")
def resolve(tool):
    def services(*overrides, **variables):
        files = [f"--file={FOLDER / name}" for name in ["compose.yaml", *overrides]]
        command = [tool("docker-compose"), *files, "config", "--format=json"]
        done = subprocess.run(command, env=variables, capture_output=True, text=True, check=False)
        if done.returncode != 0 or done.stderr:
            raise ValueError(done.stderr)
        return json.loads(done.stdout)["services"]

    return services


@pytest.fixture(scope="module")
def services(resolve):
    return resolve()


def mounted(service, path):
    """The file of ours that a container has at this path."""
    (volume,) = [each for each in service["volumes"] if Path(path).is_relative_to(each["target"])]
    assert volume["read_only"]
    return Path(volume["source"]) / Path(path).relative_to(volume["target"])


def flags_of(service):
    return dict(word.partition("=")[::2] for word in service["command"])


@pytest.mark.parametrize("overrides", [[], ["nvidia.yaml"], ["dri.yaml"]])
def test_ports_are_on_loopback_only(resolve, overrides):
    services = resolve(*overrides, RENDER_GID="993", GRAFANA_PORT="3001")
    ports = {
        name: [(port["host_ip"], port["published"], port["target"]) for port in service["ports"]]
        for name, service in services.items()
    }
    assert ports == {
        "kilnd": [("127.0.0.1", "7450", 7450)],
        "prometheus": [("127.0.0.1", "9090", 9090)],
        "grafana": [("127.0.0.1", "3001", 3000)],
    }
    assert not any("network_mode" in service for service in services.values())


def test_images_are_built_here_or_have_exact_versions(services):
    assert services["kilnd"]["build"]["context"] == str(ROOT)
    assert services["kilnd"]["pull_policy"] == "never"
    for name in ["prometheus", "grafana"]:
        assert re.search(r":v?\d+\.\d+\.\d+$", services[name]["image"])


def test_the_overrides_bring_a_gpu_and_insist_on_it(resolve, tmp_path):
    nvidia = resolve("nvidia.yaml")["kilnd"]
    (request,) = nvidia["deploy"]["resources"]["reservations"]["devices"]
    assert request["driver"] == "nvidia" and {"gpu", "graphics"} <= set(request["capabilities"])

    dri = resolve("dri.yaml", RENDER_GID="993")["kilnd"]
    assert (dri["devices"][0]["source"], dri["group_add"]) == ("/dev/dri", ["993"])
    with pytest.raises(ValueError, match="RENDER_GID.*stat -c %g"):
        resolve("dri.yaml")

    for service in [nvidia, dri]:
        no_drivers = os.environ | service["environment"]
        no_drivers |= {"VK_DRIVER_FILES": tmp_path / "none.json", "XDG_CACHE_HOME": tmp_path}
        command = [BIN / "kilnd", "--listen=127.0.0.1:0", "--metrics-listen=off"]
        done = subprocess.run(
            command, env=no_drivers, capture_output=True, text=True, timeout=PATIENCE, check=False
        )
        assert done.returncode == 1 and "--require-gpu" in done.stderr, done.stderr


def test_grafana_has_no_account_and_is_led_to_prometheus_and_the_dashboard(services):
    grafana, prometheus = services["grafana"], services["prometheus"]
    settings = grafana["environment"]
    assert settings["GF_SECURITY_DISABLE_INITIAL_ADMIN_CREATION"] == "true"
    assert settings["GF_AUTH_ANONYMOUS_ORG_ROLE"] == "Viewer"
    assert mounted(grafana, settings["GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH"]) == DASHBOARD

    def provisioned(kind):
        (file,) = mounted(grafana, f"/etc/grafana/provisioning/{kind}").glob("*.yml")
        return yaml.safe_load(file.read_text())

    (provider,) = provisioned("dashboards")["providers"]
    assert list(mounted(grafana, provider["options"]["path"]).iterdir()) == [DASHBOARD]

    (source,) = provisioned("datasources")["datasources"]
    url = urllib.parse.urlsplit(source["url"])
    assert services[url.hostname] is prometheus and url.port == prometheus["ports"][0]["target"]
    config = yaml.safe_load(mounted(prometheus, flags_of(prometheus)["--config.file"]).read_text())
    assert source["jsonData"]["timeInterval"] == config["global"]["scrape_interval"]


def test_the_services_own_commands_put_a_first_job_on_the_dashboard(services, tmp_path):
    kilnd = flags_of(services["kilnd"])
    assert kilnd["--listen"] == f"0.0.0.0:{services['kilnd']['ports'][0]['target']}"
    target = kilnd["--metrics-listen"].replace("0.0.0.0", "kilnd")
    variables = os.environ | services["kilnd"].get("environment", {}) | {"XDG_CACHE_HOME": tmp_path}
    # Its real addresses are only checked, since a test must listen on loopback.
    command = [BIN / "kilnd", *services["kilnd"]["command"], "--check-config"]
    subprocess.run(command, env=variables, check=True)
    kilnd |= {"--listen": free_address(), "--metrics-listen": free_address()}

    flags = flags_of(services["prometheus"])
    original = mounted(services["prometheus"], flags["--config.file"])
    config = shutil.copytree(original.parent, tmp_path / "config") / original.name
    config.write_text(original.read_text().replace(f'"{target}"', kilnd["--metrics-listen"]))
    assert "kilnd:" not in config.read_text()
    flags |= {"--config.file": config, "--storage.tsdb.path": tmp_path / "tsdb"}

    def words(flags):
        return [f"{flag}={value}" if value else flag for flag, value in flags.items()]

    with (
        Prometheus(words(flags)) as prometheus,
        subprocess.Popen(
            [BIN / "kilnd", *words(kilnd)], env=variables, stdout=subprocess.PIPE
        ) as daemon,
    ):
        try:
            assert daemon.stdout.readline().startswith(b"kilnd ready")
            kiln = Kiln(tmp_path, kilnd["--listen"])
            kiln("run", ROOT / "examples/saxpy.kiln", "saxpy", "a=2", "x=[1,2]", "y=[3,4]")
            now = prometheus.moment()
        finally:
            daemon.terminate()
        shown = prometheus.panel("Launches a second", now - 1000, now)
        assert shown == pytest.approx({"saxpy": 1 / 1000})
        (group,) = prometheus.get("rules")["groups"]
        assert [rule["name"] for rule in group["rules"]] == list(ALERTS)
