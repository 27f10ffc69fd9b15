"""The config file as people write it. --check-config reads it as a start does, and binds nothing."""

import os
import subprocess

import pytest
from certificates import EXPIRED, Authority
from harness import BIN, PATIENCE, Daemon, hash_of
from sources import BUMP

TOKEN = "kiln_" + "5e" * 32
HASH = hash_of(TOKEN)
TENANT = f'[tenants.a]\ntokens = ["{HASH}"]\n'
TLS = '[tls]\ncertificate = "server.pem"\nkey = "server.key"\n'
MUTUAL = TLS + 'client_ca = "ca.pem"\n'


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("config")
    authority = Authority(folder, "ca")
    authority.server()
    authority.server("old", *EXPIRED)
    pem = (folder / "server.pem").read_text()
    (folder / "cut.pem").write_text(pem + pem[:200])
    (folder / "windows.pem").write_text("\ufeff" + pem.replace("\n", "\r\n"))
    for command in [
        "pkey -in server.key -aes128 -passout pass:word -out locked.key",
        "req -x509 -newkey rsa:512 -nodes -subj /CN=weak -out weak.pem -keyout weak.key",
    ]:
        subprocess.run(["openssl", *command.split()], cwd=folder, check=True, capture_output=True)
    return folder


def check(folder, text, *flags, status, **variables):
    (folder / "k.toml").write_bytes(text if isinstance(text, bytes) else text.encode())
    command = [BIN / "kilnd", "--check-config", "--config", folder / "k.toml", *flags]
    done = subprocess.run(
        command,
        env=os.environ | variables,
        capture_output=True,
        text=True,
        timeout=PATIENCE,
        check=False,
    )
    assert done.returncode == status, done.stderr
    return done.stderr.replace(f"{folder}/", "")


@pytest.mark.parametrize(
    ("text", "line", "message"),
    [
        ("\nlisen = 'x'", 2, 'unknown key "lisen"'),
        ("help = true", 1, 'unknown key "help"'),
        ("config = 'other.toml'", 1, 'unknown key "config"'),
        ("[tenant.a]\nweight = 2", 1, 'unknown table "tenant"'),
        (TENANT + "wieght = 2", 3, 'unknown key "wieght" in [tenants.a], which takes tokens'),
        (TENANT + "listen = '127.0.0.1:1'", 3, 'unknown key "listen" in [tenants.a]'),
        ("[defaults]\nadmin = true", 2, 'unknown key "admin" in [defaults]'),
        ("[limits]\nmax_connections = 0", 2, "above zero"),
        ("[[tenants]]\nname = 'a'", 1, "[tenants.NAME]"),
        (TENANT + TENANT, 3, "redefine"),
        ("cache_size = '1GB'\ncache-size = '2GB'", 1, "twice"),
        (TENANT + TENANT.replace(".a", ".b"), 4, "on line 2 too"),
        (TENANT.replace(HASH, TOKEN), 2, "holds a token"),
        (TENANT.replace(HASH, "sha256:" + TOKEN), 2, "holds a token"),
        (f"{TENANT}# was {TOKEN}", 3, "holds a token"),
        (f"\n{TOKEN}\n", 2, "holds a token"),
        (TENANT.replace(HASH, "5e" * 32), 2, "expected a token's hash"),
        (TENANT.replace(HASH, HASH[:-2]), 2, "expected a token's hash"),
        (TENANT.replace(HASH, hash_of("")), 2, "empty token"),
        ('[tenants."a b"]', 1, "a tenant's name is"),
        (TENANT + "admin = 'false'", 3, "true or false"),
        (TENANT + "weight = 0", 3, "from 1 to"),
        (TENANT + "weight = 1.5", 3, "from 1 to"),
        (TENANT + "runs = -1", 3, "above zero"),
        (TENANT + "device_memory = 'lots'", 3, "512MiB"),
        (TENANT + "device_memory = 1.5", 3, "512MiB"),
        (TENANT + "device_memory = '1e30GB'", 3, "512MiB"),
        (TENANT + "device_memory = 8GiB", 3, "double quotes"),
        (TENANT + "device_hold = 'soon'", 3, "5s"),
        ("\n\nlisten = 7450", 3, "HOST:PORT"),
        ("listen = ['a:1', 'b:2']", 1, "takes one"),
        ("\nstall_timeout = nan", 2, "expected a time"),
        ("insecure = 'maybe'", 1, 'cannot be "maybe"'),
        ("log_format = 'xml'", 1, "text or json"),
        ("cache_dir = '~/cache'", 1, "~ is not expanded"),
        ("[tls]\nkey = 'server.key'", 1, "both certificate and key"),
        (TLS.replace("server.pem", "none.pem"), 1, "cannot read none.pem: No such file"),
        (TLS.replace("server.pem", "."), 1, "Is a directory"),
        (TLS.replace("server.pem", "server.key"), 1, "has no certificate"),
        (TLS.replace("server.pem", "cut.pem"), 1, "cut short"),
        (TLS.replace("server.key", "server.pem"), 1, "has no private key"),
        (TLS.replace("server.key", "ca.key"), 1, "ca.key is not the key of"),
        (TLS.replace("server.key", "locked.key"), 1, "is encrypted"),
        (TLS.replace("server.key", "-----BEGIN 5e5e5e5e"), 1, "not its contents"),
        (TLS.replace("server", "weak"), 1, "too small"),
        (MUTUAL.replace("ca.pem", "ca.key"), 4, "has no certificate"),
        (TENANT + "certificates = ['a']", 3, "needs client_ca"),
        (MUTUAL + TENANT + "certificates = ['CN=a']", 7, "name, alone"),
        (MUTUAL + "[tenants]\na.certificates = 'x'\nb.certificates = 'x'", 7, 'for "a" too'),
    ],
    ids=lambda value: value[:30] if isinstance(value, str) and "\n" not in value else "",
)
def test_a_mistake_is_told_with_its_line(folder, text, line, message):
    said = check(folder, text, status=2)
    assert said.startswith(f"kilnd: error: k.toml:{line}: ") and message in said
    assert "5e5e5e5e" not in said


def test_files_that_are_no_config(folder):
    assert "save it as UTF-8" in check(folder, TENANT.encode("utf-16"), status=2)
    assert "1,000 dots" in check(folder, "a." * 10**6 + "a = 1", status=2)
    assert "over 4 MiB" in check(folder, "#" * (5 << 20), status=2)


@pytest.mark.parametrize(
    ("text", "flags", "status", "message"),
    [
        ("", ["--listen", "0.0.0.0:0"], 2, "gives no credentials"),
        (TLS, ["--listen", "0.0.0.0:0"], 2, "gives no credentials"),
        ("[tenants.a]\nweight = 2", ["--listen", "[::]:0"], 2, "gives no credentials"),
        ("insecure = true", ["--listen", "0.0.0.0:0"], 0, "serves anyone"),
        ("insecure = false", ["--listen", "0.0.0.0:0"], 2, "--insecure"),
        (TENANT, ["--listen", "0.0.0.0:0"], 0, "in the clear"),
        (TLS + TENANT, ["--listen", "0.0.0.0:0"], 0, ""),
        (MUTUAL, ["--listen", "0.0.0.0:0"], 0, ""),
        (TLS + TENANT, ["--metrics-listen", "0.0.0.0:0"], 2, "gives no metrics_tokens"),
        (f"metrics_tokens = '{HASH}'", ["--metrics-listen", "0.0.0.0:0"], 0, "in the clear"),
        ("[tenants.a]\nweight = 2", [], 0, 'every caller is "default"'),
        (TLS.replace("server", "old"), [], 0, "old.pem expired on 2020-01-02"),
        (TLS.replace("server.pem", "windows.pem"), [], 0, ""),
    ],
)
def test_what_is_refused_and_what_is_warned_of(folder, text, flags, status, message):
    said = check(folder, text, *flags, status=status)
    assert message in said and bool(message) == bool(said)


def test_flags_and_variables_come_before_the_file(folder):
    assert "k.toml:1" in check(folder, "memory_limit = 'x'", status=2)
    check(folder, "memory_limit = 'x'", "--memory-limit", "1GB", status=0)
    check(folder, "memory_limit = 'x'", status=0, KILN_MEMORY_LIMIT="1GB")


def test_a_file_saved_on_windows_with_relative_paths(tmp_path):
    text = f"\ufeffmemory-limit = '1.5 Gi'  # café\ncache_dir = 'kept'\n{TENANT}"
    (tmp_path / "k.toml").write_text(text, newline="\r\n")
    with Daemon(tmp_path, "--config", tmp_path / "k.toml") as daemon:
        assert daemon.with_token(TOKEN).run(BUMP, x=[1])["x"] == 2
        assert daemon.with_token(TOKEN).default_device().memory_capacity_bytes == 3 << 29
    assert list((tmp_path / "kept").iterdir())
