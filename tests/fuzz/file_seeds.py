"""file_seeds.py FOLDER: writes small files of every format there, for file_fuzzer to start from."""

import sys
from pathlib import Path

import numpy as np
import safetensors.numpy
from PIL import Image


def main(folder: Path) -> None:
    box = np.arange(24).reshape(2, 3, 4)
    arrays = {
        "h.0.w": box.astype("<f4"),
        "h.1.w": box.astype("<f4"),
        "e0/1": np.array(True),
        "half": box[0, 0].astype("<f2"),
        "empty": np.zeros((3, 0)),
    }
    safetensors.numpy.save_file(arrays, folder / "all.safetensors", metadata={"format": "np"})
    arrays["turned"] = np.asfortranarray(box.astype(">i8"))
    for name, save in [("stored", np.savez), ("deflated", np.savez_compressed)]:
        save(folder / name, allow_pickle=False, **arrays)
    for number, array in enumerate(arrays.values()):
        with (folder / f"{number}.npy").open("wb") as file:
            np.lib.format.write_array(file, array, version=(number % 3 + 1, 0))

    picture = Image.fromarray(box.astype(np.uint8) * 10)
    exif = Image.Exif()
    exif[0x0112] = 6
    for mode in ["1", "LA", "P", "RGBA"]:
        picture.convert(mode).save(folder / f"{mode}.png", exif=exif)
    for mode in ["L", "RGB", "CMYK"]:
        picture.convert(mode).save(folder / f"{mode}.jpg", exif=exif, progressive=mode == "RGB")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
