"""The files that `kiln` reads and writes, against NumPy and Pillow."""

import io
import struct
import subprocess
import zlib

import numpy as np
import pytest
from command import SAXPY
from numpy.testing import assert_array_equal
from PIL import Image, ImageOps


def noise(shape, dtype=np.uint8):
    return np.random.default_rng(2).integers(0, 1 << 16, shape).astype(dtype)


def encode(image, kind, **options):
    file = io.BytesIO()
    image.save(file, kind, **options)
    return file.getvalue()


def npy(array, **options):
    file = io.BytesIO()
    np.lib.format.write_array(file, array, **options)
    return file.getvalue()


def npy_with_header(header, data=b""):
    return b"\x93NUMPY\x01\x00" + struct.pack("<H", len(header)) + header.encode() + data


def npy_claiming(shape):
    return npy_with_header(f"{{'descr': '<f4', 'fortran_order': False, 'shape': {shape}}}")


def png(width, height, depth, colour, rows, interlaced=False, extra=()):
    """What Pillow cannot write."""
    header = struct.pack(">IIBBBBB", width, height, depth, colour, 0, 0, interlaced)
    data = zlib.compress(b"".join(b"\0" + row for row in rows))
    chunks = [b"IHDR" + header, *extra, b"IDAT" + data, b"IEND"]
    return b"\x89PNG\r\n\x1a\n" + b"".join(
        struct.pack(">I", len(c) - 4) + c + struct.pack(">I", zlib.crc32(c)) for c in chunks
    )


def read(kiln, data, dtype="T"):
    (kiln.folder / "input").write_bytes(data)
    return kiln.read("input", dtype)


PHOTO = Image.fromarray(noise((12, 17, 3))).resize((51, 37))


@pytest.mark.parametrize("dtype", ["?", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f4"])
def test_npy_of_each_dtype_in_the_other_orders(kiln, dtype):
    array = (noise((2, 3, 5), int) % 300 - 1).astype(dtype)
    stored = np.asfortranarray(array.astype(array.dtype.newbyteorder(">")))
    assert_array_equal(read(kiln, npy(stored)), array, strict=True)


@pytest.mark.parametrize(
    ("shape", "version"), [((), 1), ((0,), 1), ((3, 0), 2), ((5,), 2), ((2, 3), 3)]
)
def test_npy_shapes_and_versions(kiln, shape, version):
    array = noise(shape, np.float32)
    assert_array_equal(read(kiln, npy(array, version=(version, 0))), array, strict=True)


def test_npy_from_another_writer(kiln):
    header = '{"shape":(2L,),"fortran_order":False,"descr":"<i4"}\n\n'
    assert (10 + len(header)) % 4 != 0
    assert read(kiln, npy_with_header(header, struct.pack("<2i", 7, -8))).tolist() == [7, -8]


@pytest.mark.parametrize("dtype", [">f2", ">f8"])
def test_npy_of_several_pieces_reordered_and_converted(kiln, dtype):
    array = np.asfortranarray((noise((301, 7, 311), int) / 3).astype(dtype))
    assert_array_equal(read(kiln, npy(array), "f32"), array.astype(np.float32), strict=True)


def test_a_file_from_a_pipe(kiln, bin_dir):
    array = noise(100_000)
    kiln.save("x.npy", array)
    words = [bin_dir / "kiln", "run", kiln.copier(), "x=/dev/stdin", "--out", "."]
    kiln("-c", 'cat x.npy | "$@"', "bash", *words, program="bash")
    assert_array_equal(kiln.load("y.npy"), array, strict=True)
    assert "it is not a .npy" in kiln("run", kiln.copier(), "x=/dev/zero", status=1).stderr


def test_a_scalar_from_a_file(kiln):
    kiln.save("a.npy", np.float64(2))
    assert kiln("run", SAXPY, "a=a.npy", "x=[1]", "y=[1]").stdout == "y: [1]f32 = [3]\n"
    kiln.save("a.npy", np.ones(2))
    assert "a is a scalar" in kiln("run", SAXPY, "a=a.npy", "x=[1]", "y=[1]", status=2).stderr


@pytest.mark.parametrize(
    ("array", "dtype", "wanted"),
    [
        (np.array([0.1, -1e-60, np.inf, np.nan, 3.4e38]), "f32", np.float32),
        (np.arange(1 << 16, dtype=np.uint16).view(np.float16), "f32", np.float32),
        (np.array([0, 255]), "u8", np.uint8),
        (np.int8([-128, 127]), "i64", np.int64),
        (np.uint64([2**63 - 1]), "index", np.int64),
    ],
)
def test_a_file_of_the_same_kind_is_converted(kiln, array, dtype, wanted):
    done = kiln("run", kiln.copier(dtype), f"x={kiln.save('x.npy', array)}", "--out", ".")
    assert "note: x: converted x.npy from " in done.stderr
    with np.errstate(invalid="ignore"):
        assert_array_equal(kiln.load("y.npy"), array.astype(wanted), strict=True)


@pytest.mark.parametrize(
    ("array", "dtype", "cause"),
    [
        (np.array([1, 1e39]), "f32", "element 1 is 1e+39"),
        (np.array([256]), "u8", "256"),
        (np.array([-1]), "u64", "-1"),
        (np.uint64([2**63]), "i64", "9223372036854775808"),
        (np.array([1]), "f32", "holds i64"),
        (np.array([1.0]), "i32", "holds f64"),
        (np.array([True]), "u8", "holds bool"),
    ],
)
def test_any_other_file_is_refused(kiln, array, dtype, cause):
    err = kiln("run", kiln.copier(dtype), f"x={kiln.save('x.npy', array)}", status=2).stderr
    assert f"x takes {dtype}, but x.npy" in err
    assert cause in err


@pytest.mark.parametrize(
    ("mode", "options", "seen_as"),
    [
        ("1", {}, "L"),
        ("L", {}, "L"),
        ("LA", {}, "LA"),
        ("RGB", {}, "RGB"),
        ("RGB", {"transparency": (1, 2, 3)}, "RGB"),
        ("RGBA", {}, "RGBA"),
        ("P", {}, "RGB"),
        ("P", {"bits": 2}, "RGB"),
        ("P", {"transparency": 1}, "RGBA"),
    ],
)
def test_png(kiln, mode, options, seen_as):
    image = PHOTO.quantize(4) if mode == "P" else PHOTO.convert(mode)
    data = encode(image, "PNG", **options)
    expected = np.asarray(Image.open(io.BytesIO(data)).convert(seen_as))
    assert_array_equal(read(kiln, data), expected, strict=True)


def test_png_of_few_bits(kiln):
    assert read(kiln, png(4, 1, 2, 0, [b"\x1b"])).tolist() == [[0, 85, 170, 255]]
    assert read(kiln, png(2, 1, 4, 0, [b"\x1f"])).tolist() == [[17, 255]]


def test_png_interlaced_in_16_bits_with_a_gamma(kiln):
    pixels = noise((11, 13, 3), np.uint16)
    adam7 = [(0, 8, 0, 8), (0, 8, 4, 8), (4, 8, 0, 4), (0, 4, 2, 4), (2, 4, 0, 2), (0, 2, 1, 2)]
    passes = [pixels[y::dy, x::dx] for y, dy, x, dx in [*adam7, (1, 2, 0, 1)]]
    rows = [row.astype(">u2").tobytes() for part in passes for row in part]
    data = png(13, 11, 16, 2, rows, interlaced=True, extra=[b"gAMA" + struct.pack(">I", 100000)])
    assert_array_equal(read(kiln, data), pixels, strict=True)


@pytest.mark.parametrize("progressive", [False, True])
@pytest.mark.parametrize("mode", ["L", "RGB", "CMYK"])
def test_jpeg(kiln, mode, progressive):
    image = Image.fromarray(noise((20, 30, 4)), "CMYK") if mode == "CMYK" else PHOTO.convert(mode)
    data = encode(image, "JPEG", progressive=progressive)
    expected = Image.open(io.BytesIO(data)).convert("L" if mode == "L" else "RGB")
    assert_array_equal(read(kiln, data), np.asarray(expected), strict=True)


@pytest.mark.parametrize(
    ("bits", "channels", "how"),
    [
        (16, 1, "-lossless 1"),
        (16, 3, "-lossless 4"),
        (12, 1, "-quality 100"),
        (8, 3, "-lossless 1"),
    ],
)
def test_jpeg_of_more_bits_or_lossless(kiln, bits, channels, how):
    pixels = noise((9, 11, channels), np.uint16).squeeze() >> (16 - bits)
    header = f"P{5 if channels == 1 else 6} 11 9 {2**bits - 1}\n".encode()
    plain = header + pixels.astype(">u2" if bits > 8 else "u1").tobytes()
    command = ["cjpeg", "-precision", str(bits), *how.split()]
    found = read(kiln, subprocess.check_output(command, input=plain))
    assert found.dtype == (np.uint16 if bits > 8 else np.uint8)
    np.testing.assert_allclose(found, pixels, rtol=0, atol=0 if "lossless" in how else 2)


def test_jpeg_with_harmless_quirks(kiln):
    data = encode(PHOTO, "JPEG")
    quirky = data.replace(b"\xff\xdb", b"\0\0\xff\xdb", 1) + b"a phone's trailer"
    assert_array_equal(read(kiln, quirky), np.asarray(Image.open(io.BytesIO(data))))


@pytest.mark.parametrize(
    ("kind", "orientation"), [*(("JPEG", number) for number in range(10)), ("PNG", 6)]
)
def test_exif_orientation(kiln, kind, orientation):
    exif = Image.Exif()
    exif.endian = "<>"[orientation % 2]
    exif[0x010F] = "a maker"
    exif[0x0112] = orientation
    data = encode(PHOTO, kind, exif=exif)
    expected = ImageOps.exif_transpose(Image.open(io.BytesIO(data)))
    assert_array_equal(read(kiln, data), np.asarray(expected), strict=True)


JPEG = encode(PHOTO, "JPEG")
PNG = encode(PHOTO, "PNG")
NPY = npy(np.ones(100, np.float32))
BAD_FILES = {
    "empty": (b"", "empty"),
    "text": (b"1,2,3\n", "not a .npy, .npz, .safetensors, PNG or JPEG"),
    "lfs": (b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
    "npy cut in the data": (NPY[:-1], "cut off: [100]f32 needs 400 bytes of data, and it has 399"),
    "npy cut in the header": (NPY[:40], "cut off"),
    "npy header of 4 GiB": (b"\x93NUMPY\2\0\xff\xff\xff\xff{", "cut off"),
    "npy version 9": (b"\x93NUMPY\x09" + NPY[7:], "version 9"),
    "npy huge": (npy_claiming((1 << 50,)), "cut off"),
    "npy overflowing": (npy_claiming((1 << 32, 1 << 32)), "too large"),
    "npy negative": (npy_claiming((-1,)), "negative"),
    "npy of 100 axes": (npy_claiming((1,) * 100), "64 axes"),
    "npy with no shape": (npy_with_header("{'descr': '<f4'}"), "lacks"),
    "npy unfinished": (npy_with_header("{'descr': '<f4"), "damaged"),
    "npy complex": (npy(np.ones(2, complex)), "complex"),
    "npy objects": (npy(np.array([{}])), "Python objects"),
    "npy structured": (npy(np.zeros(2, "i4,f4")), "structured"),
    "png cut": (PNG[: len(PNG) // 2], "cut off"),
    "png damaged": (PNG[:100] + bytes(8) + PNG[108:], "not a valid PNG"),
    "png short of rows": (png(1, 9, 8, 0, [b"\1"]), "not a valid PNG"),
    "png huge": (png(1 << 20, 1 << 20, 8, 0, []), "past the limit"),
    "png too short for its size": (png(30000, 30000, 16, 6, [b"\1"]), "too short for 30000 x"),
    "jpeg too short for its size": (JPEG.replace(b"\0\x25\0\x33", b"\x70\0" * 2), "too short"),
    "jpeg cut": (JPEG[:-200], "cut off"),
    "jpeg cut in the header": (JPEG[:100], "cut off"),
    "jpeg cut and closed": (JPEG[:-200] + JPEG[-2:], "premature end"),
    "jpeg progressive cut": (encode(PHOTO, "JPEG", progressive=True)[:-200], "cut off"),
}


@pytest.mark.parametrize("name", BAD_FILES)
def test_bad_files(kiln, name):
    data, cause = BAD_FILES[name]
    (kiln.folder / "input").write_bytes(data)
    err = kiln("run", kiln.copier(), "x=input", status=1).stderr
    assert err.startswith("kiln: error: input: ")
    assert cause in err


@pytest.mark.parametrize(
    ("shape", "dtype"),
    [*(((5, 7, c), np.uint8) for c in (1, 2, 3, 4)), ((5, 7), np.uint16), ((5, 7), bool)],
)
def test_saving_png(kiln, shape, dtype):
    array = noise(shape) > 128 if dtype is bool else noise(shape, dtype)
    kiln("run", kiln.copier(), f"x={kiln.save('x.npy', array)}", "--save", "y=y.PNG")
    expected = array * np.uint8(255) if dtype is bool else array.squeeze()
    assert_array_equal(np.asarray(Image.open(kiln.folder / "y.PNG")), expected, strict=True)


@pytest.mark.parametrize("mode", ["L", "RGB"])
def test_saving_jpeg(kiln, mode):
    image = PHOTO.convert(mode)
    kiln.save("x.npy", np.asarray(image))
    kiln("run", kiln.copier(), "x=x.npy", "--out", "new", "--save", "y=new/y.jpg")
    expected = Image.open(io.BytesIO(encode(image, "JPEG", quality=95)))
    assert_array_equal(np.asarray(Image.open(kiln.folder / "new/y.jpg")), np.asarray(expected))


@pytest.mark.parametrize(
    ("array", "file"),
    [
        (noise((4, 4), np.float32), "y.png"),
        (noise((4, 4, 5)), "y.png"),
        (noise((0, 4)), "y.png"),
        (noise(4), "y.png"),
        (noise((4, 4, 4)), "y.jpg"),
        (noise((1, 70000)), "y.jpg"),
    ],
)
def test_a_result_that_is_no_picture_is_not_lost(kiln, array, file):
    (kiln.folder / file).write_text("precious")
    kiln.save("x.npy", array)
    done = kiln("run", kiln.copier(), "x=x.npy", "--save", f"y={file}", status=1)
    assert "but the array is" in done.stderr
    assert done.stdout.endswith(f"-> {file}.npy\n")
    assert_array_equal(kiln.load(f"{file}.npy"), array, strict=True)
    assert (kiln.folder / file).read_text() == "precious"


def test_a_write_that_fails_midway_leaves_the_old_file(kiln, bin_dir):
    kiln.save("x.npy", noise(100_000))
    kiln.save("y.npy", np.array([42]))
    limited = ["-c", 'trap "" XFSZ; ulimit -f 8; exec "$@"', "bash", bin_dir / "kiln"]
    words = ["run", kiln.copier(), "x=x.npy", "--save", "y=y.npy"]
    done = kiln(*limited, *words, program="bash", status=1)
    assert "cannot write y.npy: File too large" in done.stderr
    assert kiln.load("y.npy").tolist() == [42]
    assert sorted(path.name for path in kiln.folder.iterdir()) == ["test.kiln", "x.npy", "y.npy"]


def test_saving_keeps_a_link_and_its_permissions(kiln):
    target = kiln.folder / "private.npy"
    target.touch(0o600)
    (kiln.folder / "y.npy").symlink_to(target.name)
    kiln("run", kiln.copier(), "x=[1]", "--out", ".")
    assert (np.load(target).tolist(), target.stat().st_mode & 0o777) == ([1], 0o600)
