"""/metrics, read directly. tests/deploy has a real Prometheus read it."""

import re

import pytest
from harness import ROOT, Daemon, fails
from sources import GATHER, REPEAT, TUNED


@pytest.mark.each_device
def test_each_launch_is_counted_and_timed(daemon, device):
    labels = {"device": device, "tenant": "default", "kernel": "bump"}
    names = ["launches_total", "launch_duration_seconds_count", "launch_duration_seconds_sum"]

    def read():
        return [daemon.metric(f"kiln_{name}", **labels) for name in names]

    before, busy = read(), daemon.metric("kiln_device_busy_seconds_total")
    done = daemon.run(REPEAT, "repeat", x=[0], times=100).done
    grown = [after - earlier for after, earlier in zip(read(), before, strict=True)]
    assert grown == [100, 100, pytest.approx(done.kernels[0].device_seconds)]
    assert daemon.metric("kiln_device_busy_seconds_total") - busy >= done.device_seconds


def test_runs_faults_bytes_and_memory(daemon, workspace):
    series = [
        ("kiln_runs_total", {"status": "OK"}, 1),
        ("kiln_runs_total", {"status": "OUT_OF_RANGE"}, 1),
        ("kiln_faults_total", {"kind": "out_of_range"}, 1),
        ("kiln_queue_wait_seconds_count", {}, 2),
        ("kiln_transfer_bytes_total", {"direction": "upload"}, 32),
    ]
    before = [daemon.metric(name, **labels) for name, labels, _ in series]
    workspace.run(GATHER, x=[1, 2, 3], at=[0], y="@y")
    with fails("OUT_OF_RANGE"):
        daemon.run(GATHER, x=[1, 2, 3], at=[3])
    for (name, labels, growth), earlier in zip(series, before, strict=True):
        assert daemon.metric(name, **labels) - earlier == growth, name
    assert daemon.metric("kiln_device_memory_used_bytes") == daemon.memory_used() > 0
    assert daemon.metric("kiln_device_healthy", device=workspace.opened.device) == 1
    assert daemon.metric("kiln_workspaces") >= 1


def test_the_manual_lists_every_metric(tmp_path):
    with Daemon(tmp_path, tenants={"a": {}}) as daemon:
        daemon.run(TUNED, x=[0])
        with fails("OUT_OF_RANGE"):
            daemon.run(GATHER, x=[1, 2, 3], at=[3])
        with fails("UNAUTHENTICATED"):
            daemon.with_token(None).run(TUNED, x=[0])
        daemon.reload()
        served = set(re.findall(r"^# TYPE (kiln_\w+)", daemon.scrape(), re.MULTILINE))
    documented = re.findall(
        r"^\| `(kiln_\w+)`", (ROOT / "docs/metrics.md").read_text(), re.MULTILINE
    )
    assert served == set(documented)


@pytest.mark.parametrize("names", [230, pytest.param(10_000, marks=pytest.mark.slow)])
def test_kernel_names_are_capped(tmp_path, names):
    with Daemon(tmp_path) as daemon:
        for i in range(names):
            daemon.run(f"kernel k{i}(n: index) {{ parallel i in 0..n {{ assert(i < 1); }} }}", n=0)
        assert daemon.scrape().count("\nkiln_launches_total{") == 201
        assert daemon.metric("kiln_launches_total", kernel="other") == names - 200
