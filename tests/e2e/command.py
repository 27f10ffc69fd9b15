"""Runs the `kiln` command as a user would, in a folder of the test's own."""

import os
import subprocess

import numpy as np
from harness import BIN, PATIENCE, ROOT

EXAMPLES = ROOT / "examples"
SAXPY = EXAMPLES / "saxpy.kiln"
SAXPY_ARGUMENTS = ["a=2", "x=[1,2,3]", "y=[10,20,30]"]


class Kiln:
    """`kiln(*words)` runs the command with $KILN_SERVER set, and requires its exit status."""

    def __init__(self, folder, server):
        self.folder = folder
        self.environment = os.environ | {"KILN_SERVER": server, "XDG_CACHE_HOME": str(folder)}

    def start(self, *words, program=BIN / "kiln", text=True):
        return subprocess.Popen(
            [program, *words],
            cwd=self.folder,
            env=self.environment,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=text,
        )

    def __call__(self, *words, status=0, **options):
        with self.start(*words, **options) as process:
            try:
                out, err = process.communicate(timeout=PATIENCE)
            finally:
                process.kill()
        assert process.returncode == status, err
        return subprocess.CompletedProcess(words, status, out, err)

    def source(self, text):
        (self.folder / "test.kiln").write_text(text)
        return "test.kiln"

    def copier(self, dtype="T"):
        """A source whose one kernel copies `x` to `y`, whatever the shape."""
        generic = "<T>" if dtype == "T" else ""
        return self.source(
            f"kernel same{generic}(x: [..s]{dtype}, y: out [..s]{dtype}) "
            "{ parallel i in 0..s { y[i] = x[i]; } }"
        )

    def read(self, file, dtype="T"):
        """The array that a kernel gets for this file."""
        self("run", self.copier(dtype), f"x={file}", "--out", "read")
        return self.load("read/y.npy")

    def save(self, name, array):
        np.save(self.folder / name, array)
        return name

    def load(self, name):
        return np.load(self.folder / name)
