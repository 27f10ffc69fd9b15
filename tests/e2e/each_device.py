"""For suites that run once on every device, or on those that KILN_TEST_DEVICES names."""

import contextlib
import functools
import os
import tempfile

import harness


@functools.cache
def names():
    if given := os.environ.get("KILN_TEST_DEVICES"):
        return given.split(",")
    with tempfile.TemporaryDirectory() as folder, harness.Daemon(folder, "--webgpu") as daemon:
        listed = daemon.stub.ListDevices(harness.pb.ListDevicesRequest())
        return [device.name for device in listed.devices]


def daemon_with(name, folder, *flags, **options):
    """A daemon that offers that device alone."""
    return harness.Daemon(folder, "--devices", name, *flags, **options)


def refused_unless(daemon, dtype):
    """If the daemon's device lacks the type, requires the block to end in the refusal."""
    if dtype in daemon.default_device().features:
        return contextlib.nullcontext()
    return harness.fails("UNIMPLEMENTED", f" uses {dtype}, which ")
