"""Runs the tests of the standard library on every device, with one daemon for each device.

Where the device has no f64, a test whose `dtype` is that must end in the refusal.
"""

import each_device
import numpy as np
import pytest
from library import Library


def pytest_generate_tests(metafunc):
    if "device_name" in metafunc.fixturenames:
        metafunc.parametrize("device_name", each_device.names(), indirect=True, scope="session")


@pytest.hookimpl(wrapper=True)
def pytest_pyfunc_call(pyfuncitem):
    given = pyfuncitem.funcargs
    if "std" not in given or np.dtype(given.get("dtype", "f4")) != np.float64:
        return (yield)
    with given["std"].needing_f64():
        return (yield)
    return True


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
