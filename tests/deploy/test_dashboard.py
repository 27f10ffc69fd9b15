"""The Grafana dashboard, whose queries a real Prometheus answers from two daemons under load."""

import collections
import itertools
import math
import os
import re
import subprocess
import sys
import time
import types

import numpy as np
import pytest
import yaml
from faulty import FaultyDaemon
from harness import ROOT, Daemon, fails, pb, run_request
from monitoring import (
    ALERTS,
    BOARD,
    DASHBOARD,
    MANUAL,
    OPENER,
    PANELS,
    VARIABLES,
    Prometheus,
    interpolate,
    promtool,
)
from sources import GATHER, REPEAT, SAXPY, TUNED

# As a regular expression, the first of each pair would not match itself, or would match both.
BIG, SMALL = "[::1]:9450", "small:9450"
ANN, BOB = "a.b", "a-b"
TENANTS = {ANN: {"workspaces": 1}, BOB: {}}
ARRAY = np.zeros(1 << 18, np.float32)


def work(big, small, devices):
    """Gives the `done` of each run that succeeds."""
    ann, bob = big.tenant(ANN), big.tenant(BOB)

    def on(device, module, *entry, **arguments):
        request = run_request(module, *entry, **arguments)
        request.device = device
        return request

    runs = [ann.send(on(devices[0], REPEAT, "repeat", x=[0], times=100))]
    runs += [ann.send(on(devices[0], REPEAT, "repeat", x=[0], times=20))]
    runs += [bob.send(on(devices[1], REPEAT, "repeat", x=[0], times=30))]
    runs += [bob.send(on(devices[0], SAXPY, a=2, x=ARRAY, y=ARRAY))]
    runs += [small.run(REPEAT, "repeat", x=[0], times=5)]
    for _ in range(2):
        with fails("OUT_OF_RANGE"):
            ann.send(on(devices[0], GATHER, x=[1], at=[3]))
    with fails("INVALID_ARGUMENT"):
        bob.run("kernel {")
    with fails("UNAUTHENTICATED"):
        big.with_token(None).run(SAXPY)
    ann.workspace("kept", device=devices[0]).upload("x", ARRAY)
    with fails("RESOURCE_EXHAUSTED"):
        ann.workspace("too-many")
    big.order("lose", devices[1])
    with fails("UNAVAILABLE"):
        bob.send(on(devices[1], SAXPY.replace("saxpy", "doomed"), a=2, x=[1], y=[1]))
    big.wait_until_reopened()
    return [result.done for result in runs]


@pytest.fixture(scope="module")
def seen(tmp_path_factory):
    """One daemon has a past when Prometheus starts. Then comes work, more work, and none."""
    folder = tmp_path_factory.mktemp("dashboard")
    born = time.time() - 1
    with (
        FaultyDaemon(folder, "--memory-limit", "64MiB", devices=2, tenants=TENANTS) as big,
        Daemon(folder) as small,
    ):
        devices = [each.name for each in big.stub.ListDevices(pb.ListDevicesRequest()).devices]
        small.run(REPEAT.replace("bump", "old"), "repeat", x=[0], times=7)
        unwatched = time.time()
        with Prometheus.of(folder, {BIG: big, SMALL: small}) as prometheus:
            prometheus.wait_for("count(up) == 2")
            before = prometheus.moment()
            runs = work(big, small, devices)
            after = prometheus.moment()
            small.run(REPEAT, "repeat", x=[0], times=50)
            later, idle = prometheus.moment(), prometheus.moment()

            def panel(title, **chosen):
                return prometheus.panel(title, before, after, **chosen)

            def total(title, unit=1, **chosen):
                """A panel's rates, as the counts of the work."""
                rates = panel(title, **chosen)
                return {name: rate * (after - before) / unit for name, rate in rates.items()}

            yield types.SimpleNamespace(**locals())


def test_every_query_of_every_panel_has_data(seen):
    narrow = {"instance": [BIG], "device": seen.devices[:1], "tenant": [ANN]}
    for chosen, (title, panel) in itertools.product([{}, narrow], PANELS.items()):
        for target in panel["targets"]:
            query = interpolate(target["expr"], seen.after - seen.before, **chosen)
            rows = seen.prometheus.get(
                "query_range", query=query, start=seen.before, end=seen.idle, step=0.5
            )["result"]
            values = [float(value) for row in rows for _, value in row["values"]]
            assert values and all(map(math.isfinite, values)), (title, target["refId"], chosen)
        assert seen.panel(title, **chosen), (title, chosen)


def test_the_variables_list_what_there_is(seen):
    def values(name, **chosen):
        query = interpolate(VARIABLES[name]["query"], **chosen)
        series, label = re.fullmatch(r"label_values\((.+), (\w+)\)", query).groups()
        return set(seen.prometheus.get(f"label/{label}/values", **{"match[]": series}))

    assert values("instance") == {BIG, SMALL}
    assert values("device", instance=[BIG]) == set(seen.devices)
    assert values("tenant") == {ANN, BOB, "default"}
    assert values("tenant", instance=[SMALL]) == {"default"}


@pytest.mark.parametrize(
    ("chosen", "launches"),
    [
        ({}, 155),
        ({"instance": [BIG]}, 150),
        ({"tenant": [ANN]}, 120),
        ({"tenant": [BOB, "default"]}, 35),
    ],
)
def test_a_kernels_very_first_launches_show(seen, chosen, launches):
    assert seen.total("Launches a second", **chosen)["bump"] == pytest.approx(launches)


def test_one_device_can_be_chosen(seen):
    chosen = {"instance": [BIG], "device": seen.devices[1:]}
    assert seen.total("Launches a second", **chosen)["bump"] == pytest.approx(30)
    assert list(seen.panel("Utilisation", **chosen)) == [f"{BIG} {seen.devices[1]}"]


def test_a_daemons_past_counts_only_if_it_lies_in_the_window(seen):
    def old(since):
        rate = seen.prometheus.panel("Launches a second", since, seen.after)["old"]
        return rate * (seen.after - since)

    assert old(seen.unwatched) == 0
    assert old(seen.born) == pytest.approx(7, rel=1e-3)


def test_a_known_kernel_has_its_plain_rate(seen):
    shown = seen.prometheus.panel("Launches a second", seen.after, seen.idle)
    window = round(1000 * (seen.idle - seen.after))
    query = f'sum(rate(kiln_launches_total{{kernel="bump"}}[{window}ms]))'
    assert shown["bump"] == seen.prometheus.query(query, seen.idle)[0][1] > 0
    assert shown["saxpy"] == 0


def test_times_are_those_that_the_runs_reported(seen):
    seconds = collections.Counter()
    for done in seen.runs:
        seconds.update({kernel.name: kernel.device_seconds for kernel in done.kernels})
    shown = seen.total("Device time by kernel")
    assert {name: shown[name] for name in seconds} == pytest.approx(seconds)
    assert sum(seen.total("Utilisation").values()) >= seconds.total()

    # With one launch or run to go by, an estimate lies in the same bucket as the truth.
    for title in ["Launch time, p50", "Launch time, p99"]:
        assert 0.4 <= seen.panel(title)["saxpy"] / seconds["saxpy"] <= 2.5
    waited = seen.runs[-1].queue_seconds
    assert seen.panel("Queue wait")["default p50"] == pytest.approx(waited, rel=1.5, abs=1e-6)

    buckets = seen.total("Launch time, heat map", tenant=["default"])
    counts = [round(buckets[edge], 6) for edge in sorted(buckets, key=float)]
    assert counts == sorted(counts) and counts[-1] == 5
    assert min(map(float, buckets)) == 1e-6


def test_shares_are_of_all_tenants_whichever_are_shown(seen):
    used = {t: seen.big.metric("kiln_tenant_device_seconds_total", tenant=t) for t in TENANTS}
    shares = {tenant: seconds / sum(used.values()) for tenant, seconds in used.items()}
    assert seen.panel("Tenants' shares", instance=[BIG]) == pytest.approx(shares)
    one = seen.panel("Tenants' shares", instance=[BIG], tenant=[ANN])
    assert one == pytest.approx({ANN: shares[ANN]})


def test_memory_quotas_and_transfers(seen):
    device = f"{BIG} {seen.devices[0]}"
    memory = seen.panel("Memory against capacity")
    assert (memory[f"{device} used"], memory[f"{device} capacity"]) == (ARRAY.nbytes, 64 << 20)
    assert seen.panel("Fullest device") == {"": 1 / 64}
    assert seen.panel("Quotas in use")[f"{ANN} workspaces"] == 1
    moved = seen.total("Transfers", tenant=[BOB], device=seen.devices[:1])
    assert moved == pytest.approx({"upload": 2 * ARRAY.nbytes, "download": ARRAY.nbytes})


def test_compiles_and_cache_hits(seen):
    compiles = seen.total("Compiles a minute", 60, instance=[SMALL])
    assert compiles.keys() == {"module", "plan", "program"} and all(compiles.values())
    assert seen.total("Compiles a minute", 60, instance=[BIG])["program"] == pytest.approx(
        seen.big.metric("kiln_compile_duration_seconds_count", stage="program")
    )
    # Of eight runs, one repeats its tenant's REPEAT, and one its GATHER.
    hits = seen.panel("Cache hits", instance=[BIG])
    assert (hits["module"], hits["program on disk"]) == (pytest.approx(2 / 8), 0)


def test_errors_and_faults(seen):
    failed = {"OUT_OF_RANGE": 2, "INVALID_ARGUMENT": 1, "UNAVAILABLE": 1}
    assert seen.total("Failed runs a minute", 60) == pytest.approx(failed)
    assert seen.total("Faults a minute", 60) == pytest.approx({f"{ANN} out_of_range": 2})
    assert seen.total("Refusals a minute", 60).keys() == {
        f"{ANN} workspaces",
        "credential: missing",
    }
    assert seen.total("Runs", instance=[BIG]) == pytest.approx({"": 8})
    assert seen.panel("Error rate", instance=[BIG]) == pytest.approx({"": 1 / 5})
    assert seen.panel("Error rate", tenant=[ANN]) == {"": 0}
    assert seen.panel("Device losses")[f"{BIG} {seen.devices[1]}"] == 1
    assert seen.panel("Daemons down") == seen.panel("Devices down") == {"": 0}


def test_idle_daemons_show_zeros_and_gaps_but_no_nan(seen):
    shown = {title: seen.prometheus.panel(title, seen.later, seen.idle) for title in PANELS}
    assert all(math.isfinite(value) for each in shown.values() for value in each.values())
    assert not any(shown["Launches a second"].values())
    assert shown["Launch time, p99"] == shown["Error rate"] == shown["Tenants' shares"] == {}


def test_every_metric_and_label_that_a_panel_or_an_alert_names_is_served(seen):
    queries = [target["expr"] for panel in PANELS.values() for target in panel["targets"]]
    queries += [rule["expr"] for rule in ALERTS.values()]
    for name, matchers in set(re.findall(r"(kiln_\w+)({.*?})?", "\n".join(queries))):
        served = {
            label for series, _ in seen.prometheus.query(name, seen.after) for label in series
        }
        assert served and served >= set(re.findall(r"(\w+)[=!][=~]?\"", matchers)), name


def test_the_manuals_queries_have_answers(seen):
    queries = re.findall(r"\? \| `(.*)` \|", MANUAL)
    assert queries and all(seen.prometheus.query(query, seen.idle) for query in queries)


def test_the_page_says_what_it_is(seen):
    """From version 3, Prometheus refuses one that does not."""
    with OPENER.open(f"http://{seen.small.metrics_address}/metrics") as page:
        assert page.headers.get_content_type() == "text/plain"


@pytest.mark.slow
def test_promtool_finds_nothing_wrong_with_the_page(seen):
    seen.big.tenant(BOB).run(TUNED, x=[0])
    seen.big.reload()
    page = seen.big.scrape()
    documented = re.findall(r"\n\| `(kiln_\w+)`", MANUAL)
    assert set(re.findall(r"# TYPE (kiln_\w+)", page)) == set(documented)
    promtool("check", "metrics", text=page)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("counts", "starts", "launches"),
    [
        pytest.param("600+60x10", "0x10", 240, id="steady"),
        pytest.param("0+60x8 60 120", "0x8 490 490", 240, id="restart"),
        pytest.param("600x4 stale _ _ _ 90 90", "0x4 stale _ _ _ 490 490", 90, id="long-restart"),
        pytest.param("600x4 stale _ _ _ 600 600", "0x4 stale _ _ _ 0 0", 0, id="failed-scrapes"),
    ],
)
def test_restarts_and_gaps_neither_hide_launches_nor_invent_them(
    tmp_path, counts, starts, launches
):
    """The window is the last four of ten minutes."""
    labels = 'job="kiln", instance="a"'
    series = {
        f'kiln_launches_total{{{labels}, device="cpu", tenant="t", kernel="k"}}': counts,
        f"kiln_start_time_seconds{{{labels}}}": starts,
    }
    query = f"round(240 * {interpolate(PANELS['Launches']['targets'][0]['expr'], 240)})"
    check = {"expr": query, "eval_time": "10m", "exp_samples": [{"value": launches}]}
    inputs = [{"series": name, "values": values} for name, values in series.items()]
    test = {"interval": "1m", "input_series": inputs, "promql_expr_test": [check]}
    (tmp_path / "test.yml").write_text(yaml.safe_dump({"tests": [test]}))
    promtool("test", "rules", tmp_path / "test.yml")


def test_the_panels_tile_the_page_and_use_the_chosen_data_source():
    cells = [
        (place["x"] + x, place["y"] + y)
        for place in (panel["gridPos"] for panel in BOARD["panels"])
        for x, y in itertools.product(range(place["w"]), range(place["h"]))
    ]
    assert sorted(cells) == list(itertools.product(range(24), range(len(cells) // 24)))
    assert VARIABLES["datasource"]["query"] == "prometheus"
    assert set(re.findall(r'"uid": "(.*)"', DASHBOARD.read_text())) == {"kiln", "${datasource}"}


@pytest.mark.slow
def test_the_json_is_what_grafanas_sdk_builds(tmp_path):
    folder = ROOT / "deploy/grafana"
    install = ["pip", "install", "--quiet", "--target", tmp_path, "-r", folder / "requirements.txt"]
    subprocess.run([sys.executable, "-m", *install], check=True)
    built = subprocess.check_output(
        [sys.executable, folder / "make_dashboard.py"], env=os.environ | {"PYTHONPATH": tmp_path}
    )
    assert built == DASHBOARD.read_bytes(), "docs/metrics.md says how to build it again"
