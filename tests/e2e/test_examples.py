"""Everything in examples/."""

import re
import shutil

import edges_reference
import numpy as np
import pytest
from command import EXAMPLES
from harness import BIN
from PIL import Image
from scipy import ndimage

pytestmark = pytest.mark.each_device


def scene(height, width, channels):
    """Smooth shading, hard edges and noise, different in each channel."""
    random = np.random.default_rng(1)
    shape = (height, width, channels)
    blobs = ndimage.gaussian_filter(random.normal(size=shape), (4, 4, 0))
    picture = 90 + 300 * blobs + 110 * (blobs > 0) + random.normal(0, 6, shape)
    return np.clip(picture, 0, 255).astype(np.uint8)


def test_saxpy_as_documented(kiln):
    shutil.copytree(EXAMPLES, kiln.folder / "examples")
    kiln.save("x.npy", np.float32([1, 2, 3]))
    kiln(
        *[
            "run",
            "examples/saxpy.kiln",
            "saxpy",
            "a=2",
            "x=x.npy",
            "y=[10,20,30]",
            "--out",
            "results",
        ]
    )
    np.testing.assert_array_equal(kiln.load("results/y.npy"), np.float32([12, 24, 36]), strict=True)


def test_edges_as_documented(lone_kiln):
    folder = lone_kiln.folder
    shutil.copytree(EXAMPLES, folder / "examples")
    Image.fromarray(scene(120, 161, 3)).save(folder / "photo.jpg")
    line = "run examples/edges.kiln edges image=photo.jpg --save result=edges.png --local"
    lone_kiln(*line.split())
    assert edges_reference.main(folder / "photo.jpg", folder / "edges.png") == 0
    assert np.asarray(Image.open(folder / "edges.png")).max() > 128


@pytest.mark.parametrize("size", [(67, 93), (1, 1), (2, 40)])
@pytest.mark.parametrize("channels", [1, 2, 3, 4])
def test_edges_agrees_with_scipy(kiln, size, channels):
    picture = scene(*size, channels)
    Image.fromarray(picture[..., 0] if channels == 1 else picture).save(kiln.folder / "in.png")
    kiln("run", EXAMPLES / "edges.kiln", "edges", "image=in.png", "--out", ".")
    off = edges_reference.differences(kiln.load("result.npy"), edges_reference.edges(picture))
    assert off.max() <= 1


@pytest.mark.parametrize("sigma", [0, 0.5, 6])
def test_edges_takes_a_sigma(kiln, sigma):
    picture = scene(40, 50, 3)
    image = kiln.save("in.npy", picture)
    arguments = [f"image={image}", f"sigma={sigma}", "gain=0.7"]
    kiln("run", EXAMPLES / "edges.kiln", "edges", *arguments, "--out", ".")
    expected = edges_reference.edges(picture, sigma, 0.7)
    assert edges_reference.differences(kiln.load("result.npy"), expected).max() <= 1


def test_relax(kiln):
    u = np.zeros((20, 24), np.float32)
    u[0] = 1
    arguments = [f"u={kiln.save('plate.npy', u)}", "tolerance=1e-4"]
    kiln("run", EXAMPLES / "relax.kiln", "relax", *arguments, "--out", "results")
    snapshots = sorted(kiln.folder.glob("results/u-*.npy"))
    assert len(snapshots) > 1
    for number, path in enumerate(snapshots):
        for _ in range(100):
            u[1:-1, 1:-1] = 0.25 * (u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:])
        assert path.name == f"u-{number:05}.npy"
        np.testing.assert_allclose(np.load(path), u, atol=1e-5)
    np.testing.assert_array_equal(kiln.load("results/u.npy"), np.load(snapshots[-1]))


def test_julia(kiln):
    arguments = ["width=96", "height=64", "frames=3"]
    kiln("run", EXAMPLES / "julia.kiln", "julia", *arguments, "--save", "frame=j.png")
    frames = [np.asarray(Image.open(path)) for path in sorted(kiln.folder.glob("j-*.png"))]
    assert len({frame.tobytes() for frame in frames}) == 3
    for frame in frames:
        assert frame.shape == (64, 96, 3)
        assert len(np.unique(frame.reshape(-1, 3), axis=0)) > 200
        # z and -z have the same square, so the picture is the same upside down.
        assert np.abs(frame.astype(int) - frame[::-1, ::-1]).max() <= 1


def test_grpcurl_script(kiln, daemon):
    out = kiln(daemon.address, program=EXAMPLES / "grpcurl.sh").stdout
    values = re.findall(r'"values":\[(.*?)\]', re.sub(r"\s", "", out))
    assert values == ["12,24,36", "11,22,33"]


def test_demo(lone_kiln):
    lone_kiln.environment["KILN_BIN"] = str(BIN)
    words = ["my pictures", "width=90", "height=60", "frames=4"]
    out = lone_kiln(*words, program=EXAMPLES / "demo.sh").stdout
    pictures = sorted(lone_kiln.folder.glob("my pictures/*.png"))
    assert [Image.open(path).size for path in pictures] == [(90, 60)] * 4
    assert re.search(r"^draw +4 +[\d.]+ .?s", out, re.MULTILINE)
    assert re.search(r'^kiln_launches_total\{.*kernel="draw".*\} 4$', out, re.MULTILINE)
    assert "The pictures are in my pictures/." in out
