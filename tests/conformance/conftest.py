"""Runs each test that takes a `device` once for every device.

A test that needs what its device lacks must end in the refusal. It needs f64 if that is its
`dtype`, and whatever feature its marker `needs` names.
"""

import pytest

pytest.register_assert_rewrite("device")

import each_device
from device import Device


def pytest_generate_tests(metafunc):
    if "device" in metafunc.fixturenames:
        metafunc.parametrize("device", each_device.names(), indirect=True, scope="module")


@pytest.hookimpl(wrapper=True)
def pytest_pyfunc_call(pyfuncitem):
    needs = [mark.args[0] for mark in pyfuncitem.iter_markers("needs")]
    if pyfuncitem.funcargs.get("dtype") == "f64":
        needs.append("f64")
    if not needs:
        return (yield)
    with pyfuncitem.funcargs["device"].refusing_unless(needs[0]):
        return (yield)
    return True


@pytest.fixture(scope="module")
def device(request, tmp_path_factory):
    with each_device.daemon_with(request.param, tmp_path_factory.mktemp("kilnd")) as daemon:
        yield Device(daemon, request.param)
