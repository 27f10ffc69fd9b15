"""What examples/edges.kiln should give, by SciPy. As a program it judges a result:

python tests/e2e/edges_reference.py photo.jpg edges.png
"""

import sys

import numpy as np
from PIL import Image, ImageOps
from scipy import ndimage


def edges(image: np.ndarray, sigma: float = 1.4, gain: float = 1.5) -> np.ndarray:
    pixels = np.atleast_3d(image).astype(np.float64)
    grey = pixels[..., :3] @ [0.299, 0.587, 0.114] if pixels.shape[2] >= 3 else pixels[..., 0]
    blurred = ndimage.gaussian_filter(grey, sigma, mode="nearest")
    size = np.hypot(*(ndimage.sobel(blurred, axis, mode="nearest") for axis in (0, 1)))
    return np.clip(np.rint(gain * size), 0, 255).astype(np.uint8)


def differences(result: np.ndarray, expected: np.ndarray) -> np.ndarray:
    """In grey levels, for each pixel."""
    if result.shape != expected.shape:
        raise ValueError(f"the result is {result.shape}, not {expected.shape}")
    return np.abs(result.astype(int) - expected)


def main(photograph: str, result: str) -> int:
    image = ImageOps.exif_transpose(Image.open(photograph))
    if image.mode not in ("L", "LA"):
        image = image.convert("RGB")
    off = differences(np.asarray(Image.open(result)), edges(np.asarray(image)))
    print(f"{np.count_nonzero(off)} of {off.size} pixels differ, by at most {off.max()}")
    return int(off.max() > 1)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
