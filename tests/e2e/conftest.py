"""Fixtures for tests of the built programs, which are looked for in $KILN_BUILD or build/."""

import pytest

pytest.register_assert_rewrite("command", "harness", "streams")

import command
import harness


@pytest.fixture(scope="session")
def bin_dir():
    """The folder that holds `kilnd` and `kiln`."""
    return harness.BIN


@pytest.fixture(scope="session")
def daemon(tmp_path_factory):
    """One kilnd for all the tests that need no flags of their own."""
    with harness.Daemon(tmp_path_factory.mktemp("kilnd")) as running:
        yield running


@pytest.fixture
def workspace(daemon):
    with daemon.workspace() as opened:
        yield opened


@pytest.fixture
def kiln(daemon, tmp_path):
    """The `kiln` command, aimed at the shared daemon."""
    return command.Kiln(tmp_path, daemon.address)


@pytest.fixture
def lone_kiln(tmp_path):
    """The `kiln` command, aimed at a socket that is not there."""
    return command.Kiln(tmp_path, "unix:absent.sock")
