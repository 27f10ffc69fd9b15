"""AdminService, `kiln admin`, and the log."""

import json
import queue
import re
import time

import command
import grpc
import numpy as np
import pytest
from harness import Daemon, admin_pb2, fails, ir_pb2, pb, run_request, wait_until
from sources import BUMP, SPIN

TENANTS = {
    "root": {"admin": True},
    "a": {"weight": 3, "device_memory": "1.5 MiB", "device_hold": "1m30s", "runs": "unlimited"},
    "b": {},
}
CONFIG = {"defaults": {"runs": 7, "device_hold": 60.25}, "limits": {"request_memory": "1GB"}}
# A line break, a quote, both forms of a terminal's escape, a line separator and a reversal.
UNRULY = 'x"\nrun tenant="root" \x1b[2J\x9b2J\u2028\u202eé\\'


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    with Daemon(tmp_path_factory.mktemp("admin"), config=CONFIG, tenants=TENANTS) as running:
        yield running


@pytest.fixture
def admin(root, tmp_path):
    """Runs `kiln admin`, and gives the rows of what it prints."""
    kiln = command.Kiln(tmp_path, root.address)
    kiln.environment["KILN_TOKEN"] = root.token

    def run(*words, status=0):
        done = kiln("admin", *words, status=status)
        run.said = done.stderr
        return [re.split(r"\s\s+", line.strip()) for line in done.stdout.splitlines()]

    run.kiln = kiln
    return run


def runs(daemon, tenant=""):
    return daemon.admin.ListRuns(admin_pb2.ListRunsRequest(tenant=tenant)).runs


def spin(workspace):
    workspace.upload("x", np.int32([0]))
    running = workspace.call("Run", run_request(SPIN, "spin", x="@x"))
    next(running)
    return running


@pytest.mark.parametrize(
    "method",
    list(admin_pb2.DESCRIPTOR.services_by_name["AdminService"].methods),
    ids=lambda m: m.name,
)
def test_only_admins_are_served(root, daemon, method):
    request = getattr(admin_pb2, method.input_type.name)()
    for caller in [root.tenant("a"), daemon]:
        with fails("PERMISSION_DENIED", "admin = true", reason="NOT_AN_ADMIN"):
            getattr(caller.admin, method.name)(request)


def test_tenants_with_their_settings_and_usage(root, admin):
    with root.tenant("a").workspace() as workspace:
        workspace.upload("x", np.zeros(1 << 18, np.int32))
        workspace.run(BUMP, x="@x")
        with fails("RESOURCE_EXHAUSTED"):
            workspace.upload("y", np.zeros(1 << 18, np.int32))
        listing = root.admin.ListTenants(admin_pb2.ListTenantsRequest())
        table, detail = admin("tenants"), admin("tenants", "a")
    a, b, _ = listing.tenants
    assert [(t.name, t.weight, t.admin, t.credentials) for t in listing.tenants] == [
        ("a", 3, False, 1),
        ("b", 1, False, 1),
        ("root", 1, True, 1),
    ]
    assert a.device_seconds > 0 == b.device_seconds
    own, defaults = ({quota.name: quota for quota in t.quotas} for t in [a, b])
    memory = own["device_memory"]
    assert (memory.used, memory.limit, memory.refusals) == (1 << 20, 3 << 19, 1)
    assert own["device_hold"].limit == 90_000 and not own["runs"].HasField("limit")
    assert (defaults["device_hold"].limit, defaults["runs"].limit) == (60_250, 7)
    assert {cap.name: cap.limit for cap in listing.caps}["request_memory"] == 10**9

    row = dict(zip(*table[:2], strict=True))
    assert (row["TENANT"], row["WEIGHT"], row["DEVICE MEMORY"]) == ("a", "3", "1.0 MiB")
    assert ["device_memory", "1.0 MiB", "1.5 MiB", "1"] in detail
    assert ["runs", "0", "unlimited", "0"] in detail
    admin("tenants", "nobody", status=1)
    assert 'no tenant "nobody"' in admin.said


def test_a_run_is_listed_and_cancelled(root, admin):
    with root.tenant("a").workspace("w") as first, root.tenant("b").workspace("w") as second:
        doomed, spared = spin(first), spin(second)
        assert [(r.tenant, r.workspace, r.entry, r.launches) for r in runs(root)] == [
            ("a", "w", "spin", 1),
            ("b", "w", "spin", 1),
        ]
        _, row = admin("runs", "a")
        assert row[1:3] == ["a", "spin"]
        admin("cancel", row[0])
        with fails("CANCELLED", reason="CANCELLED_BY_ADMIN"):
            next(doomed)
        assert f'cancel_run admin="root" id={row[0]}' in root.log()
        admin("cancel", row[0], status=1)
        assert f"no run {row[0]} is in progress" in admin.said
        admin("cancel", "-1", status=2)
        (left,) = json.loads(admin.kiln("admin", "runs", "--json").stdout)["runs"]
        assert left["tenant"] == "b" and spared.running()


def test_cancelling_a_pipelined_run_leaves_its_stream_until_the_workspace_goes(root):
    def outcome(**operation):
        messages.put(pb.ExecuteRequest(operations=[operation]))
        for reply in replies:
            if reply.HasField("event"):
                root.admin.CancelRun(admin_pb2.CancelRunRequest(id=runs(root, "b")[0].id))
            else:
                return reply

    messages = queue.Queue()
    stream = root.tenant("b").workspace("piped").call("Execute", iter(messages.get, None))
    replies = (reply for message in stream for reply in message.replies)
    cancelled = outcome(id=1, run=run_request(SPIN, "spin", x=[0]))
    assert cancelled.failed.info.reason == "CANCELLED_BY_ADMIN"
    assert outcome(id=2, create={"name": "x", "dtype": "DTYPE_I32"}).HasField("finished")
    root.admin.CloseWorkspace(admin_pb2.AdminServiceCloseWorkspaceRequest(tenant="b", name="piped"))
    messages.put(pb.ExecuteRequest(operations=[{"id": 3, "download": {"name": "x"}}]))
    messages.put(None)
    with fails("ABORTED", reason="WORKSPACE_CLOSED"):
        list(replies)


def test_a_workspace_is_listed_and_closed(root, admin):
    before = root.memory_used()
    doomed = root.tenant("a").workspace("same")
    with root.tenant("b").workspace("same") as spared:
        spared.upload("big", np.zeros(2048, np.uint8))
        running = spin(doomed)
        _, *rows = admin("workspaces")
        assert [row[:4] for row in rows] == [[t, "same", spared.opened.device, "1"] for t in "ba"]
        assert (rows[0][4], rows[1][5]) == ("2.0 KiB", "in use")
        admin("close", "a", "same")
        with fails("ABORTED", reason="WORKSPACE_CLOSED"):
            next(running)
        with fails("NOT_FOUND"):
            doomed.arrays()
        assert list(spared.arrays()) == ["big"]
        assert 'close_workspace admin="root" tenant="a" workspace="same"' in root.log()
        admin("close", "a", "same", status=1)
        admin("close", "a", "\udcff", status=1)
        assert len(admin.said.splitlines()) == 1
    wait_until(lambda: root.memory_used() == before)


def test_an_admin_reaches_a_daemon_that_is_full(tmp_path):
    with Daemon(tmp_path, config={"limits": {"max_connections": 1}}, tenants=TENANTS) as daemon:
        running = daemon.tenant("a").stub.Run(run_request(SPIN, "spin", x=[0]))
        next(running)
        options = [("grpc.enable_http_proxy", 0), ("grpc.use_local_subchannel_pool", 1)]
        with grpc.insecure_channel(daemon.address, options) as second:
            with fails("RESOURCE_EXHAUSTED", "max_connections"):
                daemon.with_token(daemon.tokens["b"], second).run(BUMP, x=[1])
            assert len(runs(daemon.with_token(daemon.token, second))) == 1
        running.cancel()


def test_a_reload_says_how_it_went(tmp_path):
    with Daemon(tmp_path, tenants={"root": {"admin": True}, "a": {}}) as daemon:
        kiln = command.Kiln(tmp_path, daemon.address)
        kiln.environment["KILN_TOKEN"] = daemon.token
        good = daemon.config_file.read_text()
        daemon.config_file.write_text("\ncolour = 1\n" + good)
        assert '.toml:2: unknown key "colour"' in kiln("admin", "reload", status=1).stderr
        daemon.config_file.write_text("hold_clocks = 1\n" + good.replace("true", "false"))
        assert "--hold-clocks needs a restart" in kiln("admin", "reload").stderr
        assert "is not an admin" in kiln("admin", "tenants", status=1).stderr


def test_a_clients_text_stays_text_in_the_log(root):
    before = len(root.log())
    with fails("INVALID_ARGUMENT"):
        root.tenant("b").run(BUMP, UNRULY + "z" * 10_000)
    (line,) = [line for line in root.log()[before:].splitlines() if "zzz" in line]
    assert line.isascii() and line.isprintable() and len(line) < 1500
    quoted = re.search(r' run tenant="b" workspace="" entry="((?:[^"\\]|\\.)*)" ', line).group(1)
    assert quoted.encode().decode("unicode_escape").encode("latin-1").startswith(UNRULY.encode())


def test_such_text_names_nothing_that_is_listed_or_labelled(root):
    module = ir_pb2.Module(functions=[{"kind": "KIND_GRAPH", "name": UNRULY}])
    with fails("INVALID_ARGUMENT", reason="MALFORMED_IR"):
        root.tenant("b").run(module)
    with fails("INVALID_ARGUMENT", reason="BAD_NAME"):
        root.tenant("b").workspace('a" b')
    module.functions[0].name = "fine"
    root.tenant("b").run(module)
    assert root.scrape().isascii()


def test_every_line_of_the_json_log_is_json(tmp_path):
    config = {"log_format": "json"}
    with Daemon(tmp_path, config=config, tenants={"a": {}}) as daemon:
        with daemon.workspace("w") as workspace:
            workspace.run(BUMP, x=[1])
        with fails("INVALID_ARGUMENT"):
            daemon.run(BUMP, UNRULY)
    assert daemon.log().isascii()
    lines = [json.loads(line) for line in daemon.log().splitlines()]
    assert {"level": "info", "message": "shutting down"}.items() <= lines[-1].items()
    assert all(time.strptime(line["time"], "%Y-%m-%dT%H:%M:%S.%fZ") for line in lines)
    good, bad = (line for line in lines if line.get("event") == "run")
    expected = {"tenant": "a", "workspace": "w", "entry": "bump", "status": "OK", "launches": 1}
    assert expected.items() <= good.items() and good["seconds"] > good["device_seconds"] > 0
    assert (bad["entry"], bad["status"], bad["reason"]) == (
        UNRULY,
        "INVALID_ARGUMENT",
        "UNKNOWN_ENTRY",
    )
