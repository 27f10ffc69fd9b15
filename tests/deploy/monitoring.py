"""A real Prometheus, promtool, and the dashboard's queries as Grafana would send them."""

import json
import re
import shutil
import subprocess
import time
import urllib.error
import urllib.parse
import urllib.request

import pytest
import yaml
from harness import PATIENCE, ROOT, wait_until
from proxy import free_port

RULES = ROOT / "deploy/prometheus/alerts.yml"
MANUAL = (ROOT / "docs/metrics.md").read_text()
DASHBOARD = ROOT / "deploy/grafana/dashboards/kiln.json"
BOARD = json.loads(DASHBOARD.read_text())
PANELS = {panel["title"]: panel for panel in BOARD["panels"] if panel["type"] != "row"}
VARIABLES = {variable["name"]: variable for variable in BOARD["templating"]["list"]}
ALERTS = {
    rule["alert"]: rule
    for group in yaml.safe_load(RULES.read_text())["groups"]
    for rule in group["rules"]
}
OPENER = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def free_address():
    return f"127.0.0.1:{free_port()}"


def interpolate(query, window=60, **chosen):
    """`window` is in seconds. A variable that is not given a list of values is at All."""
    for name in ["instance", "device", "tenant"]:
        values = [re.sub(r"[$^*{}\[\]+?.()|]", r"\\\\\g<0>", each) for each in chosen.get(name, [])]
        pattern = f"({'|'.join(values)})" if values else VARIABLES[name]["allValue"]
        query = query.replace(f"${name}", pattern)
    milliseconds = round(1000 * window)
    query = query.replace("$__rate_interval_ms", str(milliseconds))
    return query.replace("$__rate_interval", f"{milliseconds}ms")


def promtool(*arguments, text=None):
    if not shutil.which("promtool"):
        pytest.fail("there is no promtool; install Debian's package prometheus", pytrace=False)
    done = subprocess.run(
        ["promtool", *arguments], input=text, capture_output=True, text=True, check=False
    )
    assert done.returncode == 0, done.stdout + done.stderr


class Prometheus:
    def __init__(self, flags):
        self.address = free_address()
        self.process = subprocess.Popen(
            ["prometheus", *flags, f"--web.listen-address={self.address}", "--log.level=warn"]
        )

    @classmethod
    def of(cls, folder, daemons):
        """One that has the alert rules, and scrapes each daemon as the instance that is its key."""
        targets = [
            {"targets": [daemon.metrics_address], "labels": {"instance": name}}
            for name, daemon in daemons.items()
        ]
        config = {
            "global": {"scrape_interval": "1s", "evaluation_interval": "1s"},
            "rule_files": [str(RULES)],
            "scrape_configs": [{"job_name": "gpus", "static_configs": targets}],
        }
        return cls.with_config(folder, config)

    @classmethod
    def with_config(cls, folder, config):
        file = folder / "prometheus.yml"
        file.write_text(yaml.safe_dump(config))
        return cls([f"--config.file={file}", f"--storage.tsdb.path={folder / 'tsdb'}"])

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.terminate()
        self.process.wait(PATIENCE)

    def get(self, path, **parameters):
        url = f"http://{self.address}/api/v1/{path}?{urllib.parse.urlencode(parameters)}"
        try:
            with OPENER.open(url, timeout=PATIENCE) as page:
                return json.load(page)["data"]
        except urllib.error.HTTPError as error:
            error.add_note(error.read().decode())
            raise

    def query(self, query, at=None):
        """Pairs of labels and value."""
        rows = self.get("query", query=query, time=at or time.time())["result"]
        return [(row["metric"], float(row["value"][1])) for row in rows]

    def wait_for(self, query):
        def found():
            assert self.process.poll() is None, "Prometheus has stopped"
            time.sleep(0.1)
            try:
                return self.query(query)
            except OSError:
                return False

        wait_until(found)

    def moment(self):
        """A time at which it has all that the daemons have counted so far."""
        for _ in range(PATIENCE):
            self.wait_for(f"min(timestamp(up)) > {time.time()} and min(up) == 1")
            now = round(time.time(), 3)
            # A scrape that had begun by then may yet time out, on a loaded machine.
            self.wait_for(f"min(timestamp(up)) > {now}")
            if self.query("min(up) == 1", now):
                return now
        raise AssertionError("the scrapes keep failing")

    def panel(self, title, since, at, **chosen):
        """What a panel shows at a time, by legend, if its rates' window begins at `since`."""
        shown = {}
        for target in PANELS[title]["targets"]:
            for labels, value in self.query(interpolate(target["expr"], at - since, **chosen), at):
                legend = target.get("legendFormat", "")
                for name in re.findall(r"{{(\w+)}}", legend):
                    legend = legend.replace("{{" + name + "}}", labels.get(name, ""))
                assert legend not in shown, f"{title} has two series called {legend!r}"
                shown[legend] = value
        return shown
