"""Tokens: who gets in, what they see, and what a reload changes."""

import base64
import os
import queue
import subprocess
import urllib.error
import urllib.request

import command
import numpy as np
import pytest
import tomllib
from harness import (
    PATIENCE,
    ROOT,
    SERVICES,
    Daemon,
    fails,
    hash_of,
    pb,
    run_request,
    wait_until,
)
from sources import BUMP, SPIN
from streams import Stream

TENANTS = {"a": {}, "b": {}, "root": {"admin": True}}
WRONG = "kiln_" + "0" * 64
METHODS = {f"/{s.full_name}/{m.name}": m for s in SERVICES for m in s.methods}
REFLECTION = [
    f"/grpc.reflection.{version}.ServerReflection/ServerReflectionInfo"
    for version in ["v1", "v1alpha"]
]
SERVING = b"\x08\x01"


@pytest.fixture(scope="module")
def guarded(tmp_path_factory):
    with Daemon(tmp_path_factory.mktemp("guarded"), tenants=TENANTS) as running:
        yield running
    told = running.log() + running.config_file.read_text()
    assert not any(token[5:] in told for token in [WRONG, *running.tokens.values()])


def call(daemon, path, *messages, metadata=()):
    """The responses, as bytes. On the wire every call is a stream both ways."""
    start = daemon.channel.stream_stream(path)
    return list(start(iter(messages), metadata=[*daemon.headers, *metadata], timeout=PATIENCE))


def grpcurl(daemon, *words):
    headers = [word for header in daemon.headers for word in ["-H", ": ".join(header)]]
    line = ["grpcurl", "-plaintext", *headers, daemon.address, *words]
    return subprocess.run(line, capture_output=True, text=True, timeout=PATIENCE, check=False)


@pytest.mark.parametrize("path", [*METHODS, *REFLECTION, "/kiln.v1.ComputeService/Future"])
def test_every_call_refuses_a_missing_and_a_wrong_token(guarded, path):
    with fails("UNAUTHENTICATED", "a token is required"):
        call(guarded.with_token(None), path, b"")
    for wrong in [WRONG, hash_of(guarded.token), guarded.token[:-1], guarded.token + "0"]:
        with fails("UNAUTHENTICATED", "the token is wrong"):
            call(guarded.with_token(wrong), path, b"")


def test_those_are_all_the_services_but_health(guarded):
    served = set(grpcurl(guarded, "list").stdout.split())
    assert served - {"grpc.health.v1.Health"} == {
        path.split("/")[1] for path in [*METHODS, *REFLECTION]
    }
    assert call(guarded.with_token(None), "/grpc.health.v1.Health/Check", b"") == [SERVING]
    watch = guarded.channel.unary_stream("/grpc.health.v1.Health/Watch")(b"")
    assert next(watch) == SERVING
    watch.cancel()


@pytest.fixture(scope="module")
def owned(guarded):
    """A workspace of tenant a with an array, a module and a run in progress."""
    with guarded.workspace("private") as workspace:
        workspace.upload("secret", np.int32([7]))
        workspace.module = guarded.stub.Compile(pb.CompileRequest(source=BUMP)).module_id
        running = workspace.call("Run", run_request(SPIN, "spin", x=[0]))
        next(running)
        yield workspace
        assert running.running()
        running.cancel()
        assert workspace.download("secret") == 7


# What each call of ComputeService asks of the workspace `owned`, and why a stranger is refused.
# With no reason, the call names nothing of a tenant's and is answered.
REACHES = {
    "ListDevices": ({}, None),
    "GetActivity": ({}, None),
    "Execute": ({"operations": [{"id": 1, "download": {"name": "secret"}}]}, "WORKSPACE_NOT_FOUND"),
    "Compile": ({"module_id": ...}, "MODULE_NOT_FOUND"),
    "Run": (
        {"entry": "std.sum", "args": {"x": {"ref": {"name": "secret"}}}},
        "WORKSPACE_NOT_FOUND",
    ),
    "OpenWorkspace": ({}, None),
    "CloseWorkspace": ({}, "WORKSPACE_NOT_FOUND"),
    "CreateArray": ({"name": "secret", "dtype": "DTYPE_I32"}, "WORKSPACE_NOT_FOUND"),
    "ListArrays": ({}, "WORKSPACE_NOT_FOUND"),
    "DeleteArray": ({"name": "secret"}, "WORKSPACE_NOT_FOUND"),
    "Upload": ({"name": "secret", "data": b"1234"}, "WORKSPACE_NOT_FOUND"),
    "Download": ({"name": "secret"}, "WORKSPACE_NOT_FOUND"),
}


@pytest.mark.parametrize("path", [path for path in METHODS if "ComputeService" in path])
def test_no_call_reaches_what_is_another_tenants(guarded, owned, path):
    method = METHODS[path]
    fields, reason = REACHES[method.name]
    fields = {key: owned.module if value is ... else value for key, value in fields.items()}
    request = getattr(pb, method.input_type.name)(**fields).SerializeToString()
    for stranger in [guarded.tenant("b"), guarded.tenant("root")]:
        if reason:
            with fails("NOT_FOUND", reason=reason):
                call(stranger, path, request, metadata=owned.metadata)
            continue
        answer = b"".join(call(stranger, path, request, metadata=owned.metadata))
        assert not any(word in answer for word in [b"secret", b"spin"])
        # The name is free for a workspace of the stranger's own.
        with stranger.workspace(owned.name) as own:
            assert own.arrays() == {}
    assert owned.download("secret") == 7


def test_the_forms_of_the_header(guarded):
    def devices(*values):
        metadata = [("authorization", value) for value in values]
        return guarded.with_token(None).stub.ListDevices(pb.ListDevicesRequest(), metadata=metadata)

    good = f"Bearer {guarded.token}"
    assert devices(f"bearer   {guarded.token}").devices
    before = guarded.metric("kiln_unauthenticated_calls_total", reason="bad_header")
    mistakes = [[guarded.token], [f"Basic {guarded.token}"], ["Bearer"], [""], [good, good]]
    for values in mistakes:
        with fails("UNAUTHENTICATED", "Bearer TOKEN"):
            devices(*values)
    after = guarded.metric("kiln_unauthenticated_calls_total", reason="bad_header")
    assert after - before == len(mistakes)
    assert guarded.token[5:] not in guarded.scrape()


def test_a_stranger_is_refused_before_it_sends_a_body(guarded):
    never = queue.Queue()
    start = guarded.channel.stream_stream("/kiln.v1.ComputeService/Run")
    with fails("UNAUTHENTICATED"):
        list(start(iter(never.get, None), timeout=PATIENCE))
    never.put(None)


def test_runs_count_for_the_tenant_of_their_token(guarded):
    assert guarded.tenant("b").run(BUMP, x=[1])["x"] == 2
    assert guarded.metric("kiln_runs_total", tenant="b", status="OK") == 1
    assert guarded.metric("kiln_runs_total", tenant="default") == 0


def test_the_grpcurl_script_with_a_token(guarded):
    def script(**variables):
        line = [ROOT / "examples/grpcurl.sh", guarded.address]
        return subprocess.run(
            line, env=os.environ | variables, capture_output=True, text=True, check=False
        )

    assert "33" in script(KILN_TOKEN=guarded.token).stdout
    refused = script()
    assert refused.returncode != 0 and "a token is required" in refused.stderr


def test_the_command_takes_a_token(guarded, tmp_path):
    kiln = command.Kiln(tmp_path, guarded.address)
    assert "a token is required (KILN_TOKEN" in kiln("devices", status=1).stderr
    (tmp_path / "t").write_text(f"\ufeff{guarded.token}\r\n")
    kiln.environment["KILN_TOKEN"] = WRONG
    assert "the token is wrong" in kiln("devices", status=1).stderr
    ran = kiln("run", command.SAXPY, *command.SAXPY_ARGUMENTS, "--token-file", "t")
    assert "[12, 24, 36]" in ran.stdout
    kiln.environment |= {"KILN_TOKEN": "", "KILN_TOKEN_FILE": "t"}
    kiln("devices")

    (tmp_path / "empty").touch()
    (tmp_path / "hash").write_text(hash_of(guarded.token))
    (tmp_path / "two").write_text(f"{guarded.token}\n{guarded.token}\n")
    for words, message in [
        (["--token", guarded.token], "KILN_TOKEN"),
        ([f"--token={guarded.token}"], "KILN_TOKEN"),
        (["--token-file", guarded.token], "not a token"),
        (["--token-file", "none"], "cannot read none"),
        (["--token-file", "empty"], "is empty"),
        (["--token-file", "hash"], "is a hash"),
        (["--token-file", "two"], "one word"),
    ]:
        said = kiln("devices", *words, status=2).stderr
        assert message in said and guarded.token not in said


def test_a_local_daemon_needs_none_of_the_credentials(guarded, lone_kiln):
    lone_kiln.environment |= {"KILN_CONFIG": str(guarded.config_file), "KILN_CA": "none.pem"}
    assert ", the default" in lone_kiln("devices", "--local").stdout


def test_a_new_token_works_with_the_lines_that_come_with_it(lone_kiln, tmp_path):
    shown = lone_kiln("token", "new", "team.a", "--admin")
    first, lines = shown.stdout.strip(), shown.stderr.split("\n", 1)[1]
    assert tomllib.loads(lines)["tenants"] == {
        "team.a": {"tokens": [hash_of(first)], "admin": True}
    }
    lines += lone_kiln("token", "new", "b", "--out", "b.token").stdout
    second = (tmp_path / "b.token").read_text()
    assert (tmp_path / "b.token").stat().st_mode & 0o777 == 0o600 and second.strip() != first
    assert "exists" in lone_kiln("token", "new", "b", "--out", "b.token", status=1).stderr
    assert (tmp_path / "b.token").read_text() == second
    lone_kiln("token", "new", 'a"]', status=2)

    (tmp_path / "k.toml").write_text(lines)
    with Daemon(tmp_path, "--config", tmp_path / "k.toml", listen=f"unix:{tmp_path}/s") as daemon:
        lone_kiln("devices", "--server", daemon.address, status=1)
        lone_kiln("devices", "--server", daemon.address, "--token-file", "b.token")
        assert daemon.with_token(first).run(BUMP, x=[1])["x"] == 2


def test_a_reload_ends_only_the_calls_whose_token_is_gone(tmp_path):
    with Daemon(tmp_path, tenants={"a": {}, "b": {}}) as daemon:
        a, b = daemon.tenant("a"), daemon.tenant("b")
        kept, revoked = (t.stub.Run(run_request(SPIN, "spin", x=[0])) for t in [a, b])
        next(kept), next(revoked)
        workspace = b.workspace()
        workspace.upload("kept", np.int32([5]))
        messages = queue.Queue()
        messages.put(pb.UploadRequest(name="x", dtype="DTYPE_U8", shape=[1]))
        upload = b.stub.Upload.future(iter(messages.get, None), metadata=workspace.metadata)
        wait_until(lambda: "x" in workspace.arrays())
        idle = Stream(workspace)
        idle.fetch("kept")

        daemon.reload(tenants={"a": {}, "b": {"tokens": [hash_of("next")]}, "c": {"workspaces": 1}})
        for ending in [revoked.__next__, upload.result, idle.read]:
            with fails("UNAUTHENTICATED", reason="CREDENTIALS_REVOKED"):
                ending()
        messages.put(None)
        idle.requests.put(None)
        with fails("UNAUTHENTICATED", "revoked"):
            workspace.arrays()
        assert daemon.with_token("next").workspace(workspace.name).download("kept") == 5
        with daemon.tenant("c").workspace(), fails("RESOURCE_EXHAUSTED", "workspaces"):
            daemon.tenant("c").workspace()
        assert kept.running()

        # A token that passes to another tenant does not keep what it had begun.
        daemon.reload(tenants={"b": {"tokens": [hash_of(a.token)]}})
        with fails("UNAUTHENTICATED", reason="CREDENTIALS_REVOKED"):
            next(kept)
        daemon.reload(tenants={"b": {"tokens": []}})
        for token in [None, a.token]:
            with fails("UNAUTHENTICATED"):
                daemon.with_token(token).run(BUMP, x=[1])


def test_a_revoked_token_ends_its_execute_streams_even_when_idle(tmp_path):
    def stream(tenant, **operation):
        """Gives its replies, once the first has come, and a queue for more operations."""
        messages = queue.Queue()
        messages.put(pb.ExecuteRequest(operations=[{"id": 1, **operation}]))
        replies = daemon.tenant(tenant).workspace().call("Execute", iter(messages.get, None))
        next(replies)
        return replies, messages

    create = {"name": "x", "dtype": "DTYPE_I32", "shape": [1]}
    with Daemon(tmp_path, tenants={"a": {}, "b": {}}) as daemon:
        kept, more = stream("a", create=create)
        revoked = [stream("b", create=create), stream("b", run=run_request(SPIN, "spin", x=[0]))]
        daemon.reload(tenants={"a": {}})
        for replies, messages in revoked:
            with fails("UNAUTHENTICATED", reason="CREDENTIALS_REVOKED"):
                list(replies)
            messages.put(None)
        more.put(pb.ExecuteRequest(operations=[{"id": 2, "download": {"name": "x"}}]))
        more.put(None)
        assert list(kept)[-1].replies[-1].WhichOneof("kind") == "finished"


def test_the_command_ends_when_its_token_is_revoked(tmp_path):
    with Daemon(tmp_path, tenants={"a": {}}) as daemon:
        kiln = command.Kiln(tmp_path, daemon.address)
        kiln.environment["KILN_TOKEN"] = daemon.token
        with kiln.start("run", kiln.source(SPIN), "spin", "x=[0]") as running:
            assert running.stdout.readline()
            daemon.reload(tenants={"b": {}})
            _, said = running.communicate(timeout=PATIENCE)
        assert running.returncode == 1 and "revoked" in said


def test_a_bad_file_leaves_the_old_settings(tmp_path):
    with Daemon(tmp_path, tenants={"a": {"workspaces": 1}}) as daemon, daemon.workspace():
        good = daemon.config_file.read_text()
        looser = good.replace("workspaces = 1", "workspaces = 2")
        cases = [
            (looser + "runs = 'many'", "runs takes"),
            (good[:-25], ".toml:"),
            ("", "no credentials"),
            ("metrics_tokens = []\n" + looser, "needs a restart"),
            (None, "No such file"),
        ]
        for text, message in cases:
            daemon.config_file.unlink() if text is None else daemon.config_file.write_text(text)
            outcome = daemon.hang_up()
            assert outcome.startswith("not reloaded") and message in outcome
            with fails("RESOURCE_EXHAUSTED"):
                daemon.workspace()
            with fails("UNAUTHENTICATED"):
                daemon.with_token(None).workspace()
        assert daemon.metric("kiln_config_reloads_total", result="failed") == len(cases)
        assert daemon.metric("kiln_config_last_reload_successful") == 0

        daemon.config_file.write_text("cache_size = '1MB'\n" + looser)
        assert daemon.hang_up().startswith("reloaded")
        assert daemon.log().count("the change to") == 1
        assert "the change to --cache-size needs a restart" in daemon.log()
        assert daemon.metric("kiln_config_last_reload_successful") == 1
        daemon.workspace()


def test_the_first_credential_shuts_out_those_with_none(tmp_path):
    with Daemon(tmp_path, config={"defaults": {"workspaces": 1}}) as daemon:
        daemon.with_token(WRONG).workspace()
        with fails("RESOURCE_EXHAUSTED", '"default"'):
            daemon.workspace()
        running = daemon.stub.Run(run_request(SPIN, "spin", x=[0]))
        next(running)
        daemon.reload(tenants={"a": {}})
        with fails("UNAUTHENTICATED"):
            next(running)
        assert daemon.tenant("a").run(BUMP, x=[1])["x"] == 2


def test_sighup_with_no_file_is_harmless(daemon):
    assert "without --config" in daemon.hang_up()
    assert daemon.run(BUMP, x=[1])["x"] == 2


def test_metrics_behind_a_token(tmp_path):
    def status(password):
        secret = base64.b64encode(f"prometheus:{password}".encode()).decode()
        headers = {"Authorization": f"Basic {secret}"} if password else {}
        request = urllib.request.Request(f"http://{daemon.metrics_address}/metrics", None, headers)
        try:
            with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request) as page:
                return page.status
        except urllib.error.HTTPError as error:
            return error.code

    with Daemon(tmp_path, config={"metrics_tokens": [hash_of("one")]}, tenants={"a": {}}) as daemon:
        assert [status(p) for p in [None, daemon.token, "two", "one"]] == [401, 401, 401, 200]
        daemon.reload(config={"metrics_tokens": [hash_of("two")]})
        assert [status(p) for p in ["one", "two"]] == [401, 200]
        with fails("UNAUTHENTICATED"):
            daemon.with_token("two").run(BUMP, x=[1])
