import pytest

from shardmill.sources.fetching import partial
from shardmill.storage import retry
from tests.sources.server import serving
from tests.sources.sites import Site


@pytest.fixture(autouse=True)
def retries_without_waiting(monkeypatch):
    monkeypatch.setattr(retry, "RETRY_DELAYS_SECONDS", (0,) * len(retry.RETRY_DELAYS_SECONDS))


@pytest.fixture
def small_parts(monkeypatch):
    """Makes a file of a few hundred kB a large one."""
    monkeypatch.setattr(partial, "PART_BYTES", 20_000)


@pytest.fixture
def server():
    with serving() as running:
        yield running


@pytest.fixture
def site(tmp_path):
    return Site(tmp_path / "project")
