"""Runs each test that takes a `device` once for every device."""

import pytest

pytest.register_assert_rewrite("device")

import each_device
from device import Device


def pytest_generate_tests(metafunc):
    if "device" in metafunc.fixturenames:
        metafunc.parametrize("device", each_device.names(), indirect=True, scope="module")


@pytest.fixture(scope="module")
def device(request, tmp_path_factory):
    with each_device.daemon_with(request.param, tmp_path_factory.mktemp("kilnd")) as daemon:
        yield Device(daemon, request.param)
