"""`kiln put`, `get`, `ls` and `rm`, checked through the API and with NumPy."""

import re
import sys

import numpy as np
import pytest
import safetensors.numpy
from harness import pb
from numpy.testing import assert_array_equal
from PIL import Image
from sources import BUMP, GATHER

RANDOM = np.random.default_rng(4)


@pytest.fixture
def kiln(kiln, workspace):
    kiln.environment["KILN_WORKSPACE"] = workspace.name
    return kiln


def test_the_daily_round(kiln, workspace):
    x = RANDOM.integers(0, 99, 1_500_000, np.int32)
    out = kiln("put", kiln.save("x.npy", x), "small=[[1, 2]]", "flag=true").stdout
    assert out.startswith("x: [1500000]i32 <- x.npy\nsmall: [1, 2]f32 <- ")
    kiln("run", kiln.source(BUMP), "x=@x")
    assert [line.split() for line in kiln("ls").stdout.splitlines()] == [
        ["NAME", "TYPE", "SIZE"],
        ["flag", "[]bool", "1", "B"],
        ["small", "[1,", "2]f32", "8", "B"],
        ["x", "[1500000]i32", "5.7", "MiB"],
    ]
    assert re.search(
        rf"^{workspace.name} +\S+ +3 +5\.7 MiB", kiln("ls", "-w", "").stdout, re.MULTILINE
    )
    out = kiln("get", "x=back.npy", "@flag").stdout
    assert out == "x: [1500000]i32 -> back.npy\nflag: []bool = true\n"
    assert_array_equal(kiln.load("back.npy"), x + 1, strict=True)
    kiln("rm", "x", "s*")
    assert list(workspace.arrays()) == ["flag"]


@pytest.mark.parametrize("save", [np.savez_compressed, safetensors.numpy.save_file])
def test_a_model_goes_in_stacked_and_comes_back(kiln, workspace, save):
    layers = RANDOM.random((11, 300, 301))
    model = {f"h.{i}.ln_1.w": w for i, w in enumerate(layers)} | {"steps": np.int64([7])}
    if save is np.savez_compressed:
        save(kiln.folder / "m.npz", words=["hi"], **model)
        err = kiln("put", "m.npz", "--stack", "--dtype", "f32").stderr
        assert "note: left out m.npz:words: it holds strings" in err
    else:
        save(model, kiln.folder / "m")
        kiln("put", "m:h.*.ln_1.w", "--dtype", "f32")
        kiln("put", "steps=m")
    kiln("get", "-o", "all.safetensors")
    back = safetensors.numpy.load_file(kiln.folder / "all.safetensors")
    assert sorted(back) == ["h.ln_1.w", "steps"]
    assert_array_equal(back["h.ln_1.w"], layers.astype(np.float32), strict=True)
    assert_array_equal(back["steps"], model["steps"], strict=True)


def test_pictures_other_orders_and_empty_arrays(kiln, workspace):
    picture = RANDOM.integers(0, 256, (5, 7, 3), np.uint8)
    Image.fromarray(picture).save(kiln.folder / "cat.png")
    turned = np.asfortranarray(RANDOM.random((900, 700)).astype(">f8"))
    kiln("put", "cat.png", kiln.save("turned.npy", turned), kiln.save("none.npy", np.ones((3, 0))))
    kiln("put", "b=[1.5, -2]", "--dtype", "bf16")
    kiln("get", "cat=copy.png", "b", "none", "turned", "--out", "new")
    assert_array_equal(np.asarray(Image.open(kiln.folder / "copy.png")), picture)
    assert_array_equal(kiln.load("new/turned.npy"), turned)
    assert kiln.load("new/none.npy").shape == (3, 0)
    assert_array_equal(kiln.load("new/b.npy"), np.float32([1.5, -2]), strict=True)


def test_names_stay_text_and_stay_in_the_folder(kiln, workspace):
    names = ["../up", "/abs", "..", "a=b", "*", 'q"\\', "c1\x9b2J", "turn\u202e"]
    for number, name in enumerate(names):
        workspace.upload(name, np.int32([number]))
    said = kiln("ls").stdout + kiln("get", "--out", "in").stdout
    assert "c1\\xc2\\x9b2J" in said
    assert said.isascii()
    assert [path.name for path in kiln.folder.iterdir()] == ["in"]
    found = sorted(np.load(path)[0] for path in (kiln.folder / "in").iterdir())
    assert found == list(range(len(names)))
    assert kiln("get", "a=b", "*").stdout == "*: [1]i32 = [4]\na=b: [1]i32 = [3]\n"
    kiln("get", "-o", "all.safetensors")
    assert set(safetensors.numpy.load_file(kiln.folder / "all.safetensors")) == set(names)
    workspace.upload("_abs", np.int32([0]))
    assert "two arrays would go to in/_abs.npy" in kiln("get", "--out", "in", status=2).stderr

    safetensors.numpy.save_file({"\x1b[2J": np.ones(1)}, kiln.folder / "m")
    assert "\x1b" not in kiln("put", "m", status=1).stderr


@pytest.mark.parametrize(
    ("words", "status", "cause"),
    [
        ("put x=[1] absent.npy", 2, "there is no file 'absent.npy'"),
        ("put x=[1] y=absent.npy", 2, "y: there is no file 'absent.npy'"),
        ("put x.npy x=[1]", 2, "would both be called x"),
        ("put x.npy --dtype i32", 2, "x.npy: f64 does not convert to i32"),
        ("put x.npy --dtype float", 2, "--dtype takes a type"),
        ("put x.npy --dtype f32", 1, "x.npy: element 999999 is 1e+300, which does not fit in f32"),
        ("put x=[1.5] --dtype i32", 2, "x: 1.5 is no i32"),
        ("put x=[-1] --dtype u8", 2, "x: -1 is no u8"),
        ("put x=[256] --dtype u8", 2, "256, which does not fit in u8"),
        ("put x=[1] --lease soon", 2, "--lease takes a time"),
        ("put x=[1] --workspace=", 2, "--workspace"),
        ("get", 2, "name the arrays"),
        ("get x=x.npy z", 1, "has no array 'z'"),
        ("get x=x.npy y=y.txt", 2, "must end in .npy"),
        ("get x=x.npy y=y.png", 2, "a PNG holds u8"),
        ("get x=x.npy y=no/y.npy", 2, "there is no folder no"),
        ("get x y -o x.npy", 2, "only a .safetensors file holds 2 arrays"),
        ("rm x z", 1, "has no array 'z'"),
        ("rm", 2, "--all"),
        ("rm x --all", 2, "--all"),
    ],
)
def test_a_mistake_loses_nothing(kiln, workspace, words, status, cause):
    kiln.save("x.npy", np.append(np.zeros(999_999), 1e300))
    workspace.upload("x", np.int32([5]))
    workspace.upload("y", np.int32([6]))
    assert cause in kiln(*words.split(), status=status).stderr
    assert workspace.download("x").tolist() == [5]
    assert kiln.load("x.npy").size == 1_000_000


def test_only_put_and_run_make_a_workspace(kiln, daemon):
    def leases():
        listed = daemon.stub.GetActivity(pb.GetActivityRequest()).workspaces
        return [each.lease_left_seconds for each in listed if each.name == "typo"]

    for words in (["ls"], ["get", "x"], ["rm", "x"]):
        assert "typo" in kiln(*words, "-w", "typo", status=1).stderr
    assert leases() == []
    kiln("put", "x=1", "-w", "typo", "--lease", "48h")
    kiln("get", "x", "-w", "typo")
    assert leases()[0] > 47 * 3600
    kiln("rm", "--all", "-w", "typo")
    assert leases() == []


def test_an_incomplete_array(kiln):
    kiln("put", "y=[7]")
    kiln("run", kiln.source(GATHER), "x=[1]", "at=[9]", "y=@y", status=1)
    assert re.search("incomplete: .*a run of gather", kiln("ls").stdout)
    assert "--accept-incomplete" in kiln("get", "y", status=1).stderr
    assert kiln("get", "y", "--accept-incomplete").stdout.startswith("y: [1]f32 = [")


def test_a_large_mut_file_comes_back_and_leaves_the_workspace(kiln, workspace):
    kiln("run", kiln.source(BUMP), f"x={kiln.save('x.npy', np.arange(500_000))}", "--out", "new")
    assert_array_equal(kiln.load("new/x.npy"), np.arange(1, 500_001, dtype=np.int32), strict=True)
    assert not workspace.arrays()


PEAK_MIB = """import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss >> 10)"""


@pytest.mark.slow
def test_large_files_are_never_whole_in_memory(kiln, workspace, bin_dir):
    x = np.resize(np.arange(1009, dtype=np.int32), 1 << 27)
    kiln.save("x.npy", x)
    np.savez_compressed(kiln.folder / "x.npz", x0=x[: 1 << 26], x1=x[1 << 26 :])
    first = kiln.source("kernel first(x: [n]i64) { parallel i in 0..1 { assert(x[i] == 0); } }")
    for words in (
        ["put", "x.npy"],
        ["put", "x.npz:x*"],
        ["get", "x=y.npy"],
        ["run", first, "x=x.npy"],
    ):
        peak = kiln("-c", PEAK_MIB, bin_dir / "kiln", *words, program=sys.executable).stdout
        assert int(peak) < 256, words
    assert_array_equal(kiln.load("y.npy").ravel(), x)
