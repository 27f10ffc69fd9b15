"""The alert rules, with promtool on made-up series and with Prometheus on a daemon that fails."""

import re
import shutil
import subprocess
import textwrap

import pytest
import tomllib
import yaml
from faulty import FaultyDaemon
from harness import ROOT, Daemon, fails
from monitoring import ALERTS, MANUAL, PANELS, RULES, Prometheus, interpolate, promtool
from sources import BUMP

CASES = ROOT / "tests/deploy/alerts_test.yml"


@pytest.mark.slow
def test_each_alert_fires_when_it_should_and_only_then():
    assert set(re.findall(r"alertname: (\w+)", CASES.read_text())) == set(ALERTS)
    promtool("check", "config", ROOT / "deploy/prometheus/prometheus.yml")
    promtool("test", "rules", CASES)


def test_the_manual_lists_every_alert():
    rows = re.findall(r"\n\| `(Kiln\w+)` \| (\w+) ", MANUAL)
    assert dict(rows) == {name: rule["labels"]["severity"] for name, rule in ALERTS.items()}


def test_the_alert_and_the_dashboard_count_the_same_errors():
    queries = [ALERTS["KilnErrorRateHigh"]["expr"], PANELS["Error rate"]["targets"][0]["expr"]]
    alert, panel = (set(re.findall(r'status=~"(.*?)"', query)) for query in queries)
    assert alert == panel


def test_prometheus_sees_a_device_go_and_return_and_then_the_daemon_go(tmp_path):
    def alert(name, more=""):
        return f'ALERTS{{alertname="{name}", instance="box"{more}}}'

    daemon = FaultyDaemon(tmp_path)
    with Prometheus.of(tmp_path, {"box": daemon}) as prometheus:
        with daemon:
            daemon.run(BUMP, x=[1])
            assert (
                prometheus.query('ALERTS{alertname!="KilnDaemonDown"}', prometheus.moment()) == []
            )

            reopening = daemon.order("hang-opening")
            daemon.order("lose")
            with fails("UNAVAILABLE", reason="DEVICE_LOST"):
                daemon.run(BUMP, x=[1])
            prometheus.wait_for(alert("KilnDeviceDown", ', device="vulkan:0"'))
            prometheus.wait_for(alert("KilnDeviceWasLost", ', alertstate="firing"'))
            now = prometheus.moment()
            assert prometheus.panel("Devices down", now - 60, now) == {"": 1}

            reopening.unlink()
            prometheus.wait_for(f"kiln_device_healthy unless on () {alert('KilnDeviceDown')}")
        prometheus.wait_for(alert("KilnDaemonDown"))
        prometheus.wait_for(interpolate(PANELS["Daemons down"]["targets"][0]["expr"]) + " == 1")


def test_the_manuals_steps_for_a_prometheus_of_ones_own(tmp_path):
    shell, toml, config = map(
        textwrap.dedent, re.findall(r"   ```\w+\n(.*?)   ```", MANUAL, re.DOTALL)
    )
    digits = subprocess.check_output(["sh", "-ec", shell], cwd=tmp_path, text=True).split()[0]
    shutil.copy(RULES, tmp_path)
    # The harness's flags come before the file's address, and keep the daemon on loopback.
    with Daemon(tmp_path, config=tomllib.loads(toml.replace("THE-64-DIGITS", digits))) as daemon:
        config = yaml.safe_load(config.replace("gpu-box:9450", daemon.metrics_address))
        config["scrape_configs"][0]["scrape_interval"] = "1s"
        with Prometheus.with_config(tmp_path, config) as prometheus:
            prometheus.wait_for("kiln_build_info")
            (group,) = prometheus.get("rules")["groups"]
            assert [rule["name"] for rule in group["rules"]] == list(ALERTS)
