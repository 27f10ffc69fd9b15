"""Runs each test that takes a `device` once for every device that the daemon lists."""

import functools
import tempfile

import pytest

pytest.register_assert_rewrite("device")

import harness
from device import Device, list_devices


@functools.cache
def device_names():
    with tempfile.TemporaryDirectory() as folder, harness.Daemon(folder) as daemon:
        return [info.name for info in list_devices(daemon)]


def pytest_generate_tests(metafunc):
    if "device" in metafunc.fixturenames:
        metafunc.parametrize("device", device_names(), indirect=True, scope="module")


@pytest.fixture(scope="module")
def device(request, tmp_path_factory):
    with harness.Daemon(tmp_path_factory.mktemp("kilnd")) as daemon:
        yield Device(daemon, request.param)
