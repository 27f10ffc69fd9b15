"""What one tenant can learn of another, and do to it."""

import grpc
import numpy as np
import pytest
from harness import Daemon, fails, pb, run_request, wait_until
from sources import BUMP, SAXPY, TUNED
from streams import Stream, occupied, zeros

pytestmark = pytest.mark.each_device

SECRET = 0x5EC4E7
SPIRV_MAGIC = (0x07230203).to_bytes(4, "little")


@pytest.fixture(scope="module")
def shared(tmp_path_factory, device):
    with Daemon(tmp_path_factory.mktemp("shared"), tenants={"ann": {}, "bob": {}}) as daemon:
        yield daemon


@pytest.fixture
def ann(shared):
    return shared.tenant("ann")


@pytest.fixture
def bob(shared):
    return shared.tenant("bob")


def refusal(call):
    with pytest.raises(grpc.RpcError) as caught:
        call()
    return caught.value.code(), caught.value.details()


def test_the_same_name_is_another_workspace(ann, bob):
    def peek():
        return bob.stub.ListArrays(pb.ListArraysRequest(), metadata=[("kiln-workspace", "w")])

    absent = refusal(peek)
    with ann.workspace("w") as hers:
        hers.upload("x", np.full(4, SECRET, np.int32))
        assert refusal(peek) == absent
        with bob.workspace("w") as his:
            assert his.arrays() == {}
            with fails("NOT_FOUND", reason="ARRAY_NOT_FOUND"):
                his.run(BUMP, x="@x")
            his.upload("x", np.zeros(4, np.int32))
        assert hers.download("x").tolist() == [SECRET] * 4


def test_anothers_module_cannot_be_named(ann, bob):
    module_id = ann.stub.Compile(pb.CompileRequest(source=SAXPY)).module_id
    request = run_request("", a=1.0, x=[1], y=[1])
    request.module_id = module_id
    assert ann.send(request)["y"] == 2
    with fails("NOT_FOUND", reason="MODULE_NOT_FOUND"):
        bob.send(request)
    with fails("NOT_FOUND", reason="MODULE_NOT_FOUND"):
        bob.stub.Compile(pb.CompileRequest(module_id=module_id))


def test_nothing_that_another_compiled_or_tuned_saves_any_work(tmp_path, device):
    def work(daemon, tenant):
        def counts():
            stages = ["module", "plan", "program"]
            return [daemon.metric("kiln_compile_duration_seconds_count", stage=s) for s in stages]

        before = counts()
        (tuning,) = daemon.tenant(tenant).run(TUNED, x=np.zeros(64, np.int32)).done.tunings
        return np.subtract(counts(), before).tolist(), pb.Tuning.Basis.Name(tuning.basis)

    tenants = {"ann": {}, "bob": {}, "cat": {}}
    with Daemon(tmp_path, tenants=tenants) as daemon:
        assert work(daemon, "ann") == work(daemon, "bob") == ([1, 1, 3], "BASIS_TIMED")
        assert work(daemon, "ann") == ([0, 0, 0], "BASIS_REMEMBERED")
    with Daemon(tmp_path, tenants=tenants) as daemon:
        assert work(daemon, "cat") == ([1, 1, 3], "BASIS_TIMED")
        assert work(daemon, "ann") == ([1, 1, 0], "BASIS_REMEMBERED")
    # A driver's own cache would know nothing of tenants.
    assert [folder.name for folder in tmp_path.iterdir() if folder.is_dir()] == ["kiln"]
    if not device.startswith("vulkan"):
        return
    entries = [file.read_bytes() for file in (tmp_path / "kiln").rglob("*.kiln-cache")]
    shaders = [entry.partition(SPIRV_MAGIC)[2][:1500] for entry in entries if SPIRV_MAGIC in entry]
    assert len(set(shaders)) == len(shaders) == 9


# Each shows n elements that it never assigned.
PEEKS = """
kernel output(n: index, y: out uninit [n]i32) {}
graph temporary(n: index) { var t: [n]i32; return y = t; }
kernel stepped(n: index, y: out [n]i32) { parallel i in 0..n / 2 { y[2 * i] = 0; } }
"""


@pytest.mark.parametrize("n", [1, 1000, 3 << 20])
def test_reused_device_and_staging_memory_reads_as_zeros(ann, bob, n):
    def leave_traces():
        with ann.workspace() as hers:
            for name in "abc":
                hers.upload(name, np.full(n, SECRET, np.int32))
            assert hers.download("a")[-1] == SECRET

    for entry in ["output", "temporary", "stepped"]:
        leave_traces()
        assert not bob.run(PEEKS, entry, n=n)["y"].any()
    with bob.workspace() as his:
        leave_traces()
        his.call("CreateArray", pb.CreateArrayRequest(name="x", dtype="DTYPE_I32", shape=[n]))
        assert not his.download("x").any()
        leave_traces()
        start = pb.UploadRequest(name="y", dtype="DTYPE_I32", shape=[n], data=b"\0", partial=True)
        his.call("Upload", iter([start]))
        assert not his.download("y", accept_incomplete=True).any()


def test_an_array_whose_zeroing_was_dropped_cannot_be_read(ann, bob):
    def size():
        arrays = his.arrays()
        return arrays["x"].shape[0] if arrays else None

    with bob.workspace() as his, ann.workspace() as hers:
        hers.upload("x", np.full(5000, SECRET, np.int32))
        with occupied(ann, turns=2):
            hers.call("DeleteArray", pb.DeleteArrayRequest(name="x"))
            with Stream(his) as stream:
                stream.send(zeros("x", 5000), zeros("x", 7))
                wait_until(lambda: size() == 7)
            # The second puts back what it replaced, unless that has failed too.
            wait_until(lambda: size() != 7)
        with fails("NOT_FOUND", reason="ARRAY_NOT_FOUND"):
            assert not his.download("x", accept_incomplete=True).any()


def test_even_memory_that_will_be_assigned_whole_is_zeroed_for_another_tenant(ann, bob):
    def zeroing(tenant):
        # An upload is no part of the device time, and a fill is.
        graph = "graph g(x: [n]i32) {}"
        return tenant.run(graph, x=np.full(777_777, SECRET, np.int32)).done.device_seconds

    zeroing(ann)
    assert zeroing(ann) == 0
    assert zeroing(bob) > 0
    assert zeroing(bob) == 0


ON_CHIP = """
kernel fill(value: i32, y: out [64, 64]i32) groups(64) threads(64) {
  shared common: [4096]i32;
  var own: [64]i32;
  let t = thread_id.x;
  if value != 0 { for k in 0..64 { common[64 * k + t] = value; own[(k + t) % 64] = value; } }
  barrier();
  for k in 0..64 { y[group_id.x, t] |= common[64 * t + k] | own[(k * t) % 64]; }
}
"""


def test_shared_and_local_memory_read_as_zeros(ann, bob):
    for _ in range(3):
        assert (ann.run(ON_CHIP, value=SECRET)["y"] == SECRET).all()
        assert not bob.run(ON_CHIP, value=0)["y"].any()
