"""One daemon for all the tests of the standard library, so that they share its programs."""

import harness
import pytest
from library import Library


@pytest.fixture(scope="session")
def library_daemon(tmp_path_factory):
    with harness.Daemon(tmp_path_factory.mktemp("kilnd")) as daemon:
        yield daemon


@pytest.fixture
def std(library_daemon):
    with library_daemon.workspace() as workspace:
        yield Library(workspace)
