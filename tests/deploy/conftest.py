"""Fixtures for tests that run the files of deploy/ with the programs that they are written for."""

import pytest
from harness import ROOT


@pytest.fixture(scope="session")
def tool():
    """`tool("helm")` is the path of a program of tools/environment-deploy.yml."""

    def find(name):
        path = ROOT / ".toolchain/deploy/bin" / name
        if not path.exists():
            pytest.fail(f"there is no {path}; run `make deploy-toolchain`", pytrace=False)
        return path

    return find
