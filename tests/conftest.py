import gc
import logging
import os
import signal
import tempfile
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from tests.environment import isolate

isolate(Path(tempfile.gettempdir()) / f"shardmill-tests-{os.getuid()}")
# A shell ignores Ctrl-C in what it starts with &, and the commands under test would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)

pytest_plugins = ["tests.clouds", "tests.published"]

settings.register_profile(
    "quick",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=50,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("quick")


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """Each full collection of garbage would search all that the test modules import."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.enable()


@pytest.fixture(autouse=True)
def own_cache_folder(tmp_path_factory, monkeypatch):
    """Not by `mktemp`, which lists every earlier test's folders to find a number."""
    folder = tempfile.mkdtemp(prefix="cache-", dir=tmp_path_factory.getbasetemp())
    monkeypatch.setenv("XDG_CACHE_HOME", folder)


@pytest.fixture(autouse=True)
def own_logging(monkeypatch):
    """A command that ran in this process, even in a wider fixture, has set up its own."""
    log = logging.getLogger("shardmill")
    log.setLevel(logging.NOTSET)
    monkeypatch.setattr(log, "handlers", [])
    monkeypatch.setattr(log, "propagate", True)


@pytest.fixture(scope="session")
def shared_data():
    folder = Path(__file__).parents[2] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("needs the public data sets in ../shared/data")
    return folder


@pytest.fixture(scope="session")
def fashion_mnist():
    folder = Path("/usr/share/datasets/fashion-mnist")
    if not folder.is_dir():
        pytest.skip("needs Debian's dataset-fashion-mnist")
    return folder


@pytest.fixture(scope="session")
def s3_endpoint():
    from moto.server import ThreadedMotoServer

    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    yield f"http://127.0.0.1:{server.get_host_and_port()[1]}"
    server.stop()


@pytest.fixture
def s3(s3_endpoint, monkeypatch):
    """A boto3 client for a loopback server, and the name of a new bucket on it."""
    import boto3

    monkeypatch.setenv("AWS_ENDPOINT_URL", s3_endpoint)
    client = boto3.client("s3", endpoint_url=s3_endpoint)
    bucket = f"bucket-{os.urandom(4).hex()}"
    client.create_bucket(Bucket=bucket)
    return client, bucket
