"""Copies of a recorded project. A test module names its archive in `ARCHIVE`."""

import json
import tarfile
from pathlib import Path

import pytest

from tests.projects import prefect_server  # noqa: F401
from tests.released.observing import run


def unpack(name, folder):
    with tarfile.open(Path(__file__).with_name(name)) as archive:
        archive.extractall(folder, filter="data")
    return folder / "project"


def check_carried_on(loader, given, rest):
    """A loader has the rows of the batches `rest`, which a release had yet to give."""
    found = sorted(row for batch in loader for row in batch["id"].tolist())
    given, rest = (sorted(row for batch in own for row in batch) for own in (given, rest))
    assert len(found) == len(rest) > 0
    if len(loader.mix.datasets) == 1:
        assert found == rest
    else:  # other rows may make up a dataset's share, and repeats come last
        assert len(set(found) - set(given)) >= len(set(rest) - set(given)) - 2


@pytest.fixture(scope="module")
def untouched(request, tmp_path_factory):
    return unpack(request.module.ARCHIVE, tmp_path_factory.mktemp("released"))


@pytest.fixture(scope="module")
def expected(untouched):
    return json.loads((untouched.parent / "expected.json").read_text())


@pytest.fixture
def upgraded(request, tmp_path):
    """The folder in which the release worked, with its cache and working store."""
    return unpack(request.module.ARCHIVE, tmp_path)


@pytest.fixture
def clone(upgraded):
    run(upgraded.parent, "git", "clone", "project", "clone")
    return upgraded.with_name("clone")


@pytest.fixture
def server(prefect_server, monkeypatch):  # noqa: F811
    monkeypatch.setenv("PREFECT_API_URL", prefect_server)
