"""The library at other subgroup sizes, and past 2^31 elements."""

import each_device
import harness
import numpy as np
import pytest
from library import Library, numbers, wide
from numpy.testing import assert_allclose, assert_array_equal


def info(daemon, name):
    devices = daemon.stub.ListDevices(harness.pb.ListDevicesRequest()).devices
    return next(device for device in devices if device.name == name)


def test_only_cpu_is_a_cpu(std, device_name):
    source = "kernel k(y: out [1]bool) { parallel i in 0..1 { y[i] = is_cpu(); } }"
    assert std.run(source, "k")["y"].tolist() == [device_name == "cpu"]


@pytest.mark.parametrize("size", [4, pytest.param(16, marks=pytest.mark.slow)])
def test_other_subgroup_sizes(library_daemon, device_name, tmp_path, size):
    model = info(library_daemon, device_name).model
    if device_name != "cpu" and not (device_name.startswith("vulkan") and "llvmpipe" in model):
        pytest.skip("only cpu and lavapipe let their size be chosen")
    variables = {"KILN_CPU_LANES": str(size), "LP_NATIVE_VECTOR_WIDTH": str(32 * size)}
    with (
        each_device.daemon_with(device_name, tmp_path, variables=variables) as daemon,
        daemon.workspace(device=device_name) as workspace,
    ):
        assert info(daemon, device_name).limits["subgroup_size"] == size
        std = Library(workspace)
        for n in (61, 8209):
            x = numbers((3, n))
            assert_allclose(std.cumsum(x=x)["y"], wide(x).cumsum(-1), atol=1e-3)
            assert_array_equal(std.argmax_along(x=x)["y"], x.argmax(-1))
        assert_array_equal(std.sort(x=x)["y"], np.sort(x))
        for m in (1, 53):
            a, b = numbers((m, 300)), numbers((300, 67))
            assert_allclose(std.matmul(a=a, b=b)["c"], wide(a) @ wide(b), atol=1e-3)
        powers = np.exp(wide(x[:, :509]))
        assert_allclose(std.softmax(x=x[:, :509])["y"], powers / powers.sum(-1)[:, None], rtol=1e-5)


# Element i of x is i % 251, but for one near the end. Each result is how many elements are wrong.
HUGE = """
graph main(n: index, wrong: out [7]i64) {
  var x: [n]u8;
  parallel i in 0..n { x[i] = u8(i % 251); }
  x[n - 2] = 255;
  let total = sum_to(n) + 255 - (n - 2) % 251;

  var one: []index;
  std.argmax(x, one);
  wrong[0] = i64(one[] != n - 2);
  std.sum(x, one);
  wrong[1] = i64(one[] != total);
  var counts: [256]index;
  std.histogram(x, 256, 0, 256, counts);
  wrong[2] = i64(counts[255] != 1 || counts[250] != n / 251);

  var y: [n]u8;
  std.cumsum(x, y);
  parallel i in 0..n - 2 { wrong[3] += i64(y[i] != u8(sum_to(i + 1))); }
  let m = n / 1031;
  let from = reshape(x[..m * 1031], m, 1031);
  let to = reshape(y[..m * 1031], 1031, m);
  std.transpose(from, to);
  parallel c in 0..1031, r in 0..m { wrong[4] += i64(to[c, r] != from[r, c]); }

  std.sort(x, y);
  var ends: [256]index;
  std.cumsum(counts, ends);
  parallel i in 0..n { wrong[5] += i64(i >= ends[y[i]] || i < ends[y[i]] - counts[y[i]]); }
  var values: [2]u8;
  var indices: [2]index;
  std.top_k(x, 2, values, indices);
  wrong[6] = i64(indices[0] != n - 2 || indices[1] != 250);
}

fn sum_to(n: index) -> index { return n / 251 * (250 * 251 / 2) + n % 251 * (n % 251 - 1) / 2; }
"""


@pytest.mark.slow
@pytest.mark.parametrize("n", [20011, 2**31 + 4099])
def test_past_31_bits(library_daemon, device_name, std, n):
    device = info(library_daemon, device_name)
    if device.memory_capacity_bytes < 16 * n or device.limits["max_array_bytes"] < n:
        pytest.skip("the device has too little memory, or no array so large")
    assert std.run(HUGE, "main", n=n)["wrong"].tolist() == [0] * 7
