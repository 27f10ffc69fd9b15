"""Fixtures for tests of the built programs, which are looked for in $KILN_BUILD or build/."""

import contextlib
import functools

import pytest

pytest.register_assert_rewrite("command", "harness", "streams")

import command
import each_device
import harness


def pytest_generate_tests(metafunc):
    if marker := metafunc.definition.get_closest_marker("each_device"):
        names = each_device.names()
        chosen = [name for name in names if not marker.args or name.startswith(marker.args)]
        metafunc.parametrize("device", chosen, indirect=True)


@pytest.hookimpl(wrapper=True)
def pytest_pyfunc_call(pyfuncitem):
    if not (marker := pyfuncitem.get_closest_marker("needs")):
        return (yield)
    with each_device.refused_unless(pyfuncitem.funcargs["daemon"], *marker.args):
        return (yield)
    return True


@pytest.fixture(scope="module", autouse=True)
def device(request):
    """In a test marked `each_device`, the name of the one device that any daemon then offers.

    In another it is None, and daemons offer what they always do. A fixture that keeps a daemon
    from one test to the next must ask for this one.
    """
    name = getattr(request, "param", None)
    with pytest.MonkeyPatch.context() as patch:
        if name:
            patch.setenv("KILN_DEVICES", name)
        yield name


@pytest.fixture(scope="session")
def bin_dir():
    """The folder that holds `kilnd` and `kiln`."""
    return harness.BIN


@pytest.fixture(scope="session")
def daemon_for(tmp_path_factory):
    with contextlib.ExitStack() as daemons:

        @functools.cache
        def start(_device):
            return daemons.enter_context(harness.Daemon(tmp_path_factory.mktemp("kilnd")))

        yield start


@pytest.fixture(scope="module")
def daemon(daemon_for, device):
    """One kilnd for all the tests, on this device, that need no flags of their own."""
    return daemon_for(device)


@pytest.fixture
def widest(daemon):
    """The widest float type of the device."""
    return "f64" if "f64" in daemon.default_device().features else "f32"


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
