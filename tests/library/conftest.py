"""Runs the tests of the standard library on every device, with one daemon for each device."""

import each_device
import pytest
from library import Library


def pytest_generate_tests(metafunc):
    if "device_name" in metafunc.fixturenames:
        metafunc.parametrize("device_name", each_device.names(), indirect=True, scope="session")


@pytest.fixture(scope="session")
def device_name(request):
    return request.param


@pytest.fixture(scope="session")
def library_daemon(device_name, tmp_path_factory):
    with each_device.daemon_with(device_name, tmp_path_factory.mktemp("kilnd")) as daemon:
        yield daemon


@pytest.fixture
def std(library_daemon, device_name):
    with library_daemon.workspace(device=device_name) as workspace:
        yield Library(workspace)
