"""Emulators of GCS and Azure Blob on loopback, and a new bucket in any store."""

import base64
import os
import shutil
import socket
import subprocess
import sys
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

import pytest
import requests

from shardmill.params.addresses import is_bucket
from shardmill.storage.bucket import open_bucket
from shardmill.storage.folder import FolderStorage
from tests.projects import wait_for
from tests.seaweed import free_ports

AZURE_ACCOUNT, AZURE_KEY = "testing", base64.b64encode(b"hunter2").decode()
_AZURITE = Path(__file__).parents[1] / ".venv-azurite" / "node_modules" / ".bin"

GCS, AZURE = (pytest.param(kind, marks=pytest.mark.slow) for kind in ("gcs", "azure"))


@dataclass
class Place:
    """`settings` reach it as a DVC remote, and `keys` as a source."""

    url: str
    settings: dict = field(default_factory=dict)
    keys: dict = field(default_factory=dict)

    def open(self, below=""):
        url = self.url + below
        return open_bucket(url, self.settings) if is_bucket(url) else FolderStorage(Path(url))

    def put(self, objects):
        for key, content in objects.items():
            with self.open().writing(key) as path:
                path.write_bytes(content)


@contextmanager
def _serving(command, port, folder, **environment):
    def is_listening():
        assert server.poll() is None, (folder / "log").read_text()
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    with (folder / "log").open("wb") as log:
        env = {**os.environ, **environment}
        server = subprocess.Popen(command, cwd=folder, env=env, stdout=log, stderr=log)
    try:
        wait_for(is_listening)
        yield f"http://127.0.0.1:{port}"
    finally:
        server.kill()
        server.wait()


@pytest.fixture(scope="session")
def gcs_endpoint(tmp_path_factory):
    [port] = free_ports(1)
    command = [sys.executable, "-m", "gcp_storage_emulator", "start", "--in-memory", "--quiet"]
    command += ["--host=127.0.0.1", f"--port={port}"]
    with _serving(command, port, tmp_path_factory.mktemp("gcs")) as endpoint:
        yield endpoint


@pytest.fixture(scope="session")
def azure_endpoint(tmp_path_factory):
    program = shutil.which("azurite-blob") or shutil.which("azurite-blob", path=_AZURITE)
    if program is None:
        pytest.skip("needs Azurite, which .ci/run installs")
    [port] = free_ports(1)
    command = [program, "--blobHost=127.0.0.1", f"--blobPort={port}", "--inMemoryPersistence"]
    command += ["--disableTelemetry", "--skipApiVersionCheck", "--silent"]
    accounts = {"AZURITE_ACCOUNTS": f"{AZURE_ACCOUNT}:{AZURE_KEY}"}
    with _serving(command, port, tmp_path_factory.mktemp("azure"), **accounts) as endpoint:
        yield f"{endpoint}/{AZURE_ACCOUNT}"


def connection_string(endpoint, key=AZURE_KEY):
    return f"AccountName={AZURE_ACCOUNT};AccountKey={key};BlobEndpoint={endpoint}"


@pytest.fixture
def place(request, tmp_path, monkeypatch):
    """An empty folder or bucket. Parametrize it, indirectly, with the kind of store."""
    name = f"bucket-{os.urandom(4).hex()}"
    if request.param == "folder":
        (tmp_path / name).mkdir()
        return Place(str(tmp_path / name))
    if request.param == "s3":
        return Place(f"s3://{request.getfixturevalue('s3')[1]}")
    endpoint = request.getfixturevalue(f"{request.param}_endpoint")
    if request.param == "gcs":
        requests.post(f"{endpoint}/storage/v1/b", json={"name": name}).raise_for_status()
        settings = {"endpointurl": endpoint, "allow_anonymous_login": "true"}
        return Place(f"gs://{name}", settings, {"endpoint_url": endpoint, "anonymous": True})
    from azure.storage.blob import BlobServiceClient

    BlobServiceClient.from_connection_string(connection_string(endpoint)).create_container(name)
    monkeypatch.setenv("AZURE_STORAGE_CONNECTION_STRING", connection_string(endpoint))
    return Place(f"azure://{name}", {"connection_string": connection_string(endpoint)})
