"""TLS and mutual TLS, with grpcio, grpcurl and the command."""

import os
import subprocess

import command
import numpy as np
import pytest
from certificates import EXPIRED, Authority
from harness import ROOT, Daemon, fails, run_request
from sources import BUMP, SPIN

TENANTS = {
    "a": {"certificates": ["alice"]},
    "b": {"certificates": ["spiffe://example.com/b", "b.example.com"]},
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("tls")


@pytest.fixture(scope="module")
def ca(folder):
    return Authority(folder, "ca")


@pytest.fixture(scope="module")
def rogue(folder):
    return Authority(folder, "rogue")


@pytest.fixture(scope="module")
def alice(ca):
    return ca.sign("alice")


@pytest.fixture(scope="module")
def secure(folder, ca):
    config = {"tls": ca.server() | {"client_ca": "ca.pem"}}
    with Daemon(folder, config=config, tenants=TENANTS) as running:
        yield running


def tenant_of(daemon):
    """Whom the log takes this caller for."""
    assert daemon.run(BUMP, x=[1])["x"] == 2
    return daemon.log().rsplit('run tenant="', 1)[1].split('"')[0]


def test_who_a_certificate_is(secure, ca, alice):
    def caller(pair, token=None):
        return secure.with_token(token, ca.channel(secure, pair))

    assert tenant_of(caller(alice)) == "a"
    assert tenant_of(caller(ca.sign("by-uri", "URI:spiffe://example.com/b"))) == "b"
    assert tenant_of(caller(ca.sign("by-dns", "DNS:other,DNS:b.example.com"))) == "b"
    assert tenant_of(caller(None, secure.tokens["b"])) == "b"
    assert tenant_of(caller(alice, secure.tokens["b"])) == "b"
    for refused, message in [
        (caller(None), "a certificate or a token is required"),
        (caller(alice, "wrong"), "the token is wrong"),
        (caller(ca.sign("nobody")), '"nobody" is no tenant\'s'),
        (caller(ca.sign("both", "DNS:alice,DNS:b.example.com")), "several tenants"),
    ]:
        with fails("UNAUTHENTICATED", message):
            tenant_of(refused)
    assert ca.channel(secure).unary_unary("/grpc.health.v1.Health/Check")(b"") == b"\x08\x01"


def test_a_right_name_is_not_enough(secure, ca, rogue):
    for pair in [rogue.sign("forged", "DNS:alice"), ca.sign("stale", "DNS:alice", *EXPIRED)]:
        with fails("UNAVAILABLE"):
            tenant_of(secure.with_token(None, ca.channel(secure, pair)))
    with fails("UNAVAILABLE"):
        tenant_of(secure)


def test_the_command_and_the_script(secure, folder, ca, alice):
    kiln = command.Kiln(folder, secure.address)
    kiln("devices", "--ca", "ca.pem", "--cert", "alice.pem", "--key", "alice.key")
    (folder / "joined.pem").write_bytes(b"".join(file.read_bytes() for file in alice))
    kiln("--ca", "ca.pem", "devices", "--cert", "joined.pem", "--server-name", "localhost")
    by_token = {"KILN_CA": str(ca.pem), "KILN_TOKEN": secure.token}
    by_name = {"KILN_CA": str(ca.pem), "KILN_CERT": str(alice[0]), "KILN_KEY": str(alice[1])}
    for variables in [by_token, by_name]:
        kiln = command.Kiln(folder, secure.address)
        kiln.environment |= variables
        assert "[12, 24, 36]" in kiln("run", command.SAXPY, *command.SAXPY_ARGUMENTS).stdout
        line = [ROOT / "examples/grpcurl.sh", secure.address]
        assert b"33" in subprocess.check_output(line, env=os.environ | variables)


def test_the_connections_of_a_large_transfer_have_the_credentials_too(secure, folder):
    kiln = command.Kiln(folder, secure.address)
    kiln.environment |= {"KILN_CA": "ca.pem", "KILN_TOKEN": secure.token}
    large = np.arange(10 << 20, dtype=np.int32)
    kiln("put", "--workspace", "w", kiln.save("large.npy", large))
    kiln("get", "--workspace", "w", "large=back.npy")
    assert np.array_equal(kiln.load("back.npy"), large)


def test_the_usual_mistakes_are_named(secure, daemon, folder, ca, rogue, alice):
    kiln = command.Kiln(folder, secure.address)
    rogue.sign("outsider")
    ca.sign("lapsed", None, *EXPIRED)
    for words, status, message in [
        ("", 1, "if it uses TLS, give its CA"),
        (f"--ca ca.pem --server {daemon.address}", 1, "does not use TLS"),
        ("--ca rogue.pem", 1, "not signed by an authority in rogue.pem"),
        ("--tls", 1, "not signed by an authority in the system's list"),
        ("--ca ca.pem --server-name other", 1, "is not for other"),
        ("--ca ca.pem", 1, "a certificate or a token is required"),
        ("--ca ca.pem --cert outsider.pem --key outsider.key", 1, "client_ca"),
        ("--ca ca.pem --cert lapsed.pem --key lapsed.key", 2, "lapsed.pem expired on 2020-01-02"),
        ("--ca ca.pem --cert alice.pem --key ca.key", 2, "is not the key of"),
        ("--ca ca.pem --cert alice.pem", 2, "has no private key"),
        ("--ca ca.pem --key alice.key", 2, "but not its certificate"),
        ("--ca ca.key", 2, "has no certificate"),
    ]:
        (line,) = kiln("devices", *words.split(), status=status).stderr.splitlines()
        assert message in line


def test_a_token_goes_in_the_clear_only_to_this_machine_or_on_request(daemon, tmp_path):
    # The client does not know this form of address for loopback.
    kiln = command.Kiln(tmp_path, f"ipv4:{daemon.address}")
    kiln("devices")
    kiln.environment["KILN_TOKEN"] = "secret"
    assert "does not use TLS" in kiln("devices", status=1).stderr
    kiln("devices", "--plaintext")
    kiln.environment["KILN_TLS"] = "0"
    kiln("devices")


def test_an_expired_daemon_on_a_socket_is_renewed(folder, ca):
    config = {"tls": ca.server("expired", *EXPIRED)}
    with Daemon(folder, config=config, listen=f"unix:{folder}/s") as daemon:
        kiln = command.Kiln(folder, daemon.address)
        assert "has expired" in kiln("devices", "--ca", "ca.pem", status=1).stderr
        daemon.reload()
        ca.server("expired")
        daemon.reload()
        kiln("devices", "--ca", "ca.pem")


def test_certificates_change_under_a_running_call(folder, ca, rogue, alice):
    old = ca.server("first") | {"client_ca": "ca.pem"}
    with Daemon(folder, config={"tls": old}, tenants=TENANTS) as daemon:
        connected = daemon.with_token(None, ca.channel(daemon, alice))
        running = connected.stub.Run(run_request(SPIN, "spin", x=[0]))
        next(running)

        good = daemon.config_file.read_text()
        ca.server("late", *EXPIRED)
        for text, message in [
            (good.replace("first.key", "ca.key"), "is not the key of"),
            (good.replace("first.", "late."), "expired"),
            ("[tenants.a]\ntokens = []", "removing [tls] needs a restart"),
        ]:
            daemon.config_file.write_text(text)
            outcome = daemon.hang_up()
            assert outcome.startswith("not reloaded") and message in outcome
            assert tenant_of(daemon.with_token(None, ca.channel(daemon, alice))) == "a"

        daemon.reload(config={"tls": rogue.server("second") | {"client_ca": "rogue.pem"}})
        renewed = rogue.sign("renewed", "DNS:alice")
        assert tenant_of(daemon.with_token(None, rogue.channel(daemon, renewed))) == "a"
        for channel in [ca.channel(daemon, renewed), rogue.channel(daemon, alice)]:
            with fails("UNAVAILABLE"):
                tenant_of(daemon.with_token(None, channel))
        assert tenant_of(connected) == "a" and running.running()

        daemon.reload(tenants={"a": {}})
        with fails("UNAUTHENTICATED", reason="CREDENTIALS_REVOKED"):
            next(running)
        with fails("UNAUTHENTICATED"):
            tenant_of(connected)
