"""deploy/kilnd.toml says what kilnd does."""

import re
import subprocess

import tomllib
from certificates import Authority
from harness import BIN, ROOT

SHIPPED = (ROOT / "deploy/kilnd.toml").read_text()
UNCOMMENTED = re.sub(r"^#(?=[a-z[])", "", SHIPPED, flags=re.MULTILINE)
# They are for the command line of a parent process.
NOT_SETTINGS = {"config", "exit_with_stdin"}


def kilnd(*flags):
    done = subprocess.run(
        [BIN / "kilnd", *flags], env={}, capture_output=True, text=True, check=False
    )
    assert done.returncode == 0, done.stderr
    return done


def defaults():
    """Of each flag that a file may give, as text. It is empty if --help shows none."""
    flags = re.findall(r"--([a-z-]+)[^-\[(]*(?:\[(.*)\])?\s+\(Env:", kilnd("--help").stdout)
    named = {flag.replace("-", "_"): default for flag, default in flags}
    return {key: default for key, default in named.items() if key not in NOT_SETTINGS}


def test_it_has_every_flag_with_its_default_or_an_example():
    listed = {k: v for k, v in tomllib.loads(UNCOMMENTED).items() if not isinstance(v, dict)}
    flags = defaults()
    assert listed.keys() == flags.keys() | {"metrics_tokens"}, "deploy/kilnd.toml lists the flags"
    examples = re.findall(r"For example:\n#(\w+) =", SHIPPED)
    for key in flags.keys() - examples - tomllib.loads(SHIPPED).keys():
        assert str(listed[key] or "") == flags[key], key


def test_as_shipped_it_only_requires_a_gpu_that_is_present():
    assert tomllib.loads(SHIPPED) == {"require_gpu_if_present": True}
    assert kilnd("--config", ROOT / "deploy/kilnd.toml", "--check-config").stderr == ""


def test_it_is_valid_with_every_line_in_force(tmp_path):
    Authority(tmp_path, "clients").server()
    (tmp_path / "kilnd.toml").write_text(UNCOMMENTED)
    assert kilnd("--config", tmp_path / "kilnd.toml", "--check-config").stderr == ""
