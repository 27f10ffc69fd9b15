"""The packages of `make dist`, from the build under test."""

import subprocess

from harness import BIN


def pack(generator, tmp_path_factory):
    """The file of CPack's generator TXZ or DEB, but compressed lightly. It is made once a session."""
    folder = tmp_path_factory.getbasetemp() / generator
    if not folder.exists():
        command = ["cpack", "--config", BIN.parent / "CPackConfig.cmake", "-G", generator]
        subprocess.run([*command, "-B", folder, "-D", "CPACK_COMPRESSION_LEVEL=1"], check=True)
    (package,) = folder.glob("kiln*")
    return package
