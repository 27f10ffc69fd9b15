"""Files of several arrays, as NumPy and the safetensors package write and read them."""

import io
import json
import struct
import zipfile

import numpy as np
import pytest
import safetensors.numpy
from numpy.testing import assert_array_equal

RANDOM = np.random.default_rng(3)


def npz(arrays, save=np.savez):
    file = io.BytesIO()
    save(file, **arrays)
    return file.getvalue()


WRITERS = {
    "stored": npz,
    "deflated": lambda arrays: npz(arrays, np.savez_compressed),
    "safetensors": lambda arrays: safetensors.numpy.save(arrays, metadata={"format": "np"}),
}


def tensors(header, data=b""):
    """What the safetensors package cannot write from NumPy's arrays, or will not."""
    text = header if isinstance(header, bytes) else json.dumps(header).encode()
    return struct.pack("<Q", len(text)) + text + data


def record(dtype="F32", shape=(1,), offsets=(0, 4)):
    return {"dtype": dtype, "shape": shape, "data_offsets": offsets}


def zipped(members, method=zipfile.ZIP_STORED):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w", method) as archive:
        for name, data in members.items():
            archive.writestr(name, data)
    return file.getvalue()


def write(kiln, data):
    (kiln.folder / "input").write_bytes(data)


def refusal(kiln, word, status=1):
    return kiln("run", kiln.copier(), f"x={word}", status=status).stderr


@pytest.mark.parametrize("writer", WRITERS)
def test_an_array_by_its_name(kiln, writer):
    arrays = {
        "a:b/größe.0": RANDOM.random((700, 1000), np.float32),
        "x": np.int16([[1, -2]]),
        "empty": np.zeros((3, 0), np.float32),
        "one": np.array(True),
    }
    write(kiln, WRITERS[writer](arrays))
    for name, array in arrays.items():
        word = "input" if name == "x" else f"input:{name}"
        assert_array_equal(kiln.read(word), array, strict=True)


def test_choosing_an_array(kiln):
    write(kiln, npz({"only": np.float32([5])}))
    assert kiln.read("input").tolist() == [5]
    write(kiln, safetensors.numpy.save({"a": np.ones(1), "b\x1b[2J": np.ones(1)}))
    assert "it has a, b\\x1b[2J; choose one as input:NAME" in refusal(kiln, "input", 2)
    assert "input has no array 'c'; it has a, b" in refusal(kiln, "input:c", 2)
    assert "input has no array 'c.*'" in refusal(kiln, "input:c.*", 2)
    write(kiln, npz({}))
    assert "it has no arrays" in refusal(kiln, "input", 2)


@pytest.mark.parametrize("writer", WRITERS)
def test_stacking_is_in_numeric_order(kiln, writer):
    layers = RANDOM.random((12, 3, 5))
    others = {"h.0.w2": np.ones(1), "h.x.w": np.ones(1), "h..w": np.ones(1)}
    write(kiln, WRITERS[writer]({f"h.{i}.w": w for i, w in enumerate(layers)} | others))
    assert_array_equal(kiln.read("input:h.*.w", "f32"), layers.astype(np.float32), strict=True)


def test_stacking_on_two_numbers_with_padding_and_from_one(kiln):
    grid = {f"l{i}/e{j:03}": np.int16(10 * i + j) for i in (1, 2) for j in range(3)}
    write(kiln, npz(grid))
    assert kiln.read("input:l*/e*").tolist() == [[10, 11, 12], [20, 21, 22]]


def test_a_tensor_that_layer_zero_lacks_is_a_gap(kiln):
    write(kiln, npz({"h.0.w": [1], "h.1.w": [1], "h.1.bias": [1], "h.2.bias": [1]}))
    assert "a gap: there is no h.0.bias" in refusal(kiln, "input:h.*.bias")


@pytest.mark.parametrize(
    ("arrays", "cause"),
    [
        ({"w0": [1], "w1": [1], "w3": [1]}, "a gap: there is no w2"),
        ({"w6": [1], "w7": [1]}, "a gap: there is no w1"),
        ({"w0": [1], f"w{2**64 - 1}": [1]}, "a gap: there is no w1"),
        ({"w1": [1], "w01": [1]}, "w01 and w1 have the same number"),
        ({"w0": [1], "w1": [1, 2]}, "cannot stack w1, which is [2]i64, on w0, which is [1]i64"),
        ({"w0": [1], "w1": [1.5]}, "cannot stack w1, which is [1]f64"),
        ({"w0": [1], "w1": [1j]}, "w1: it holds complex numbers"),
    ],
)
def test_what_cannot_be_stacked(kiln, arrays, cause):
    write(kiln, npz(arrays))
    err = refusal(kiln, "input:w*")
    assert err.startswith("kiln: error: input:w*: ")
    assert cause in err


def test_npz_members_in_other_orders_beside_unsupported_ones(kiln):
    array = np.asfortranarray(RANDOM.integers(0, 999, (4, 5)).astype(">i2"))
    write(kiln, npz({"a": array, "words": ["hi"], "things": [{}]}, np.savez_compressed))
    assert_array_equal(kiln.read("input:a"), array.astype("<i2"), strict=True)
    assert "input:words: it holds strings" in refusal(kiln, "input:words")


def test_zip64_and_strangers_in_the_archive(kiln, monkeypatch):
    # Every size and offset then takes the form that it has past 4 GiB.
    monkeypatch.setattr(zipfile, "ZIP64_LIMIT", 0)
    data = npz({"a": np.int16([1]), "b": np.int16([2, 3])})
    assert b"PK\6\6" in data
    write(kiln, data)
    with zipfile.ZipFile(kiln.folder / "input", "a") as archive:
        archive.writestr("README.txt", "hello")
        archive.writestr("__MACOSX/._a.npy", "shadow")
    assert kiln.read("input:b").tolist() == [2, 3]
    assert "it has a, b;" in refusal(kiln, "input", 2)


def test_bf16_comes_and_goes_beside_an_unsupported_dtype(kiln):
    header = {"small": record("F8_E4M3", [1], [0, 1]), "x": record("BF16", [2], [1, 5])}
    values = struct.pack("<2H", 0x3FC0, 0xC120)
    write(kiln, tensors(header, b"\0" + values))
    assert kiln.read("input", "f32").tolist() == [1.5, -10]
    assert "input:small: it holds values of the type F8_E4M3" in refusal(kiln, "input:small")
    kiln("run", kiln.copier(), "x=input", "--save", "y=y.safetensors")
    saved = safetensors.deserialize((kiln.folder / "y.safetensors").read_bytes())
    assert saved == [("y", {"dtype": "BF16", "shape": [2], "data": values})]


def claiming(size):
    """A deflated archive whose index and .npy header agree on a size that is not there."""
    header = io.BytesIO()
    fields = {"descr": "|u1", "fortran_order": False, "shape": (size - 128,)}
    np.lib.format.write_array_header_1_0(header, fields)
    data = bytearray(zipped({"x.npy": header.getvalue()}, zipfile.ZIP_DEFLATED))
    struct.pack_into("<I", data, data.index(b"PK\1\2") + 24, size)
    return bytes(data)


NPZ = npz({"x": np.full(50, 7, np.uint8)})
BAD_ARCHIVES = {
    "zip cut": (NPZ[:-30], "damaged or cut off"),
    "zip with a flipped bit": (NPZ.replace(b"\7\7\7", b"\7\6\7", 1), "CRC"),
    "zip claiming too much": (claiming(1 << 31), "claim to unpack to 2147483648"),
    "zip claiming a little more": (claiming(1000), "damaged"),
    "zip of PyTorch": (zipped({"archive/data.pkl": "x"}), "no .npy file in it"),
    "zip of a false .npy": (zipped({"x.npy": "just some text"}), "not a .npy file"),
    "zip in bzip2": (zipped({"x.npy": "x"}, zipfile.ZIP_BZIP2), "stored or deflated"),
    "header cut": (tensors({"x": record()})[:20], "cut off in its .safetensors header"),
    "data cut": (tensors({"x": record()}, bytes(3)), "need 4 bytes of data, and it has 3"),
    "huge": (tensors({"x": record("U8", [1 << 50], [0, 1 << 50])}), "cut off"),
    "no JSON": (tensors(b'{"x": }'), "header is damaged"),
    "deep JSON": (tensors(b'{"x":' + b"[" * 100_000), "header is damaged"),
    "a name twice": (tensors(b'{"__metadata__": {}, "__metadata__": {}}'), "header is damaged"),
    "no record": (tensors({"x": 1}), "x has no data_offsets"),
    "negative": (tensors({"x": record(shape=[-1])}, bytes(4)), "bad number in its shape"),
    "backwards": (tensors({"x": record(offsets=[4, 0])}, bytes(4)), "no range"),
    "wrong size": (tensors({"x": record(shape=[2])}, bytes(4)), "needs 8 bytes, and it is given 4"),
    "overflowing": (tensors({"x": record(shape=[1 << 40] * 2)}, bytes(4)), "too large"),
    "overlap": (tensors({"x": record(), "y": record()}, bytes(4)), "share bytes"),
}


@pytest.mark.parametrize("name", BAD_ARCHIVES)
def test_bad_archives(kiln, name):
    data, cause = BAD_ARCHIVES[name]
    write(kiln, data)
    err = refusal(kiln, "input")
    assert err.startswith("kiln: error: input")
    assert cause in err
