"""What is particular to the webgpu devices in a daemon."""

import subprocess

import numpy as np
import pytest
from harness import BIN, Daemon, fails, pb
from sources import BUMP

CHURN = """kernel churn(trips: u32, y: mut [n]u32) { parallel i in 0..n {
  var x = y[i]; for trip in 0..trips { x = x * 1664525 + 1013904223; } y[i] = x; } }"""


def listed(daemon):
    return {
        device.name: device for device in daemon.stub.ListDevices(pb.ListDevicesRequest()).devices
    }


def churned(trips):
    x = 0
    for _ in range(trips):
        x = (x * 1664525 + 1013904223) % 2**32
    return x


@pytest.fixture(scope="module")
def both(tmp_path_factory):
    with Daemon(tmp_path_factory.mktemp("kilnd"), config={"webgpu": True}) as daemon:
        yield daemon


def test_it_is_offered_only_on_request_and_is_never_the_default(daemon, both):
    usual = list(listed(daemon))
    twins = [name.replace("vulkan", "webgpu") for name in usual if name.startswith("vulkan")]
    assert twins and list(listed(both)) == usual + twins
    assert both.run(BUMP, x=[1]).done.device == usual[0]


def test_it_describes_itself(both):
    device, twin = (listed(both)[name] for name in ["webgpu:0", "vulkan:0"])
    assert (device.model, device.gpu) == (twin.model, twin.gpu)
    assert device.uuid != twin.uuid and device.driver.startswith("wgpu-native 27.")
    assert list(device.features) == ["f16"]
    assert device.limits["subgroup_size"] == 1
    assert 2**27 <= device.limits["max_array_bytes"] < 2**32


def test_its_uuid_names_it_in_another_daemon(both, tmp_path):
    uuid = listed(both)["webgpu:0"].uuid
    with Daemon(tmp_path, "--devices", uuid) as alone:
        assert list(listed(alone)) == ["webgpu:0"]


def test_an_array_past_the_largest_binding_is_refused(both):
    most = listed(both)["webgpu:0"].limits["max_array_bytes"]
    source = "graph g(n: index, y: out [1]u8) { var x: [n]u8; x[n - 1] = 7; y[0] = x[n - 1]; }"
    with both.workspace(device="webgpu:0") as workspace:
        with fails("RESOURCE_EXHAUSTED", f"too large for webgpu:0, whose largest is {most}"):
            workspace.run(source, n=most + 1)
        assert workspace.run(source, n=most)["y"] == 7


def test_a_grid_may_pass_one_dispatch_s_limit(both):
    source = "kernel k(y: mut [n]i32) groups(n) threads(1) { y[group_id.x] += i32(group_id.x); }"
    with both.workspace(device="webgpu:0") as workspace:
        y = workspace.run(source, y=np.zeros(2 * 65535 + 3, np.int32))["y"]
    np.testing.assert_array_equal(y, np.arange(len(y)))


def test_the_loop_budget_is_the_flag_s(both, tmp_path):
    arguments = {"trips": 300_000, "y": np.zeros(3, np.uint32)}
    with both.workspace(device="webgpu:0") as workspace:
        assert workspace.run(CHURN, **arguments)["y"].tolist() == [churned(300_000)] * 3
    with Daemon(tmp_path, "--devices", "webgpu:0", "--webgpu-loop-budget", "3e5") as tight:
        message = "test.kiln:2:17: in churn: the loop used up"
        with fails("RESOURCE_EXHAUSTED", message, "--webgpu-loop-budget", reason="LOOP_BUDGET"):
            tight.run(CHURN, **arguments)
        assert tight.run(CHURN, **arguments | {"trips": 1000})["y"][0] == churned(1000)


@pytest.mark.parametrize("budget", ["0", "-1", "nan", "1e16", "lots"])
def test_a_budget_that_is_no_count_is_refused(budget):
    command = [BIN / "kilnd", f"--webgpu-loop-budget={budget}", "--check-config"]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode == 2 and "--webgpu-loop-budget: expected a number" in done.stderr


@pytest.mark.slow
def test_a_run_that_holds_the_device_too_long_fails_when_its_kernel_ends(tmp_path):
    tenants = {"ann": {"device_hold": "0.001s"}, "bob": {}}
    with Daemon(tmp_path, "--devices", "webgpu:0", tenants=tenants) as daemon:
        if daemon.default_device().gpu:
            pytest.skip("it would hold a real card for seconds")
        with fails("RESOURCE_EXHAUSTED", "device_hold", reason="QUOTA_EXCEEDED"):
            daemon.run(CHURN, trips=10**8, y=np.zeros(1, np.uint32))
        assert daemon.tenant("bob").run(BUMP, x=[1])["x"] == 2
