"""A kilnd whose devices fail when told to; tests/faults/faulty_daemon.cc lists the orders."""

import tempfile
from pathlib import Path

from harness import PATIENCE, Daemon, wait_until

# A HealthCheckResponse that says SERVING.
SERVING = b"\x08\x01"


class FaultyDaemon(Daemon):
    def __init__(self, folder, *flags, devices=1, **options):
        self.orders = Path(tempfile.mkdtemp(dir=folder))
        variables = {"KILN_FAULTS": str(self.orders), "KILN_FAULTS_DEVICES": str(devices)}
        super().__init__(folder, *flags, program="kilnd-faulty", variables=variables, **options)

    def order(self, what, device="vulkan:0"):
        """Gives the order's file, whose removal withdraws it."""
        file = self.orders / f"{what}.{device}"
        file.touch()
        return file

    def serving(self, name=""):
        """What the health service says of a device or a service, with no credentials."""
        check = self.channel.unary_unary("/grpc.health.v1.Health/Check")
        return check(bytes([0x0A, len(name)]) + name.encode(), timeout=PATIENCE) == SERVING

    def wait_until_reopened(self, times=1):
        wait_until(lambda: self.log().count(" is open again") >= times and self.serving())
