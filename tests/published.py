"""Fixtures: real projects with published revisions, of which each test takes a copy."""

import functools
import json
import logging
import shutil
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

import pytest

from shardmill.cli.main import main
from shardmill.storage import retry
from tests.projects import git, make_project, publish, run, write_rows


@pytest.fixture(scope="session")
def published(tmp_path_factory):
    """A folder with project/ and its DVC remote, remote/. data-v2 adds a file and a class."""
    folder = tmp_path_factory.mktemp("published")
    root = make_project(folder / "project", 3000, "../../remote", shuffle={"shard_size": "40kB"})
    publish(root)
    write_rows(root / "raw" / "b.csv", range(3000, 3200), categories=("new",))
    publish(root)
    return folder


@pytest.fixture
def project(published, tmp_path):
    # cp keeps the hard links between the cache, the workspace and the working store.
    subprocess.run(["cp", "-a", published, tmp_path / "copy"], check=True)
    return tmp_path / "copy" / "project"


@pytest.fixture
def project_without_remote(project):
    shutil.rmtree(project.parent / "remote")
    (project / ".dvc" / "config").write_text("[cache]\n    type = hardlink\n")
    return project


@pytest.fixture
def clone(project):
    """A Git clone with no data, beside the same remote."""
    git(project.parent, "clone", "-q", "project", "clone")
    return project.parent / "clone"


@pytest.fixture(scope="session")
def first_revision(tmp_path_factory):
    folder = tmp_path_factory.mktemp("published")
    publish(make_project(folder / "project", remote=folder / "remote"))
    return folder


@pytest.fixture
def root(first_revision, tmp_path):
    """A project at data-v1, with 200 rows in raw/a.csv, pushed to the folder ../remote."""
    run(tmp_path, "cp", "-a", f"{first_revision}/.", ".")
    config = tmp_path / "project" / ".dvc" / "config"
    config.write_text(config.read_text().replace(str(first_revision), str(tmp_path)))
    run(tmp_path / "project", "git", "commit", "-qm", "Move the remote", ".dvc/config")
    return tmp_path / "project"


@pytest.fixture
def cli(monkeypatch, capsys):
    """Runs a command in this process, and returns its status and what it printed."""

    def command(root, *args):
        monkeypatch.chdir(root)
        capsys.readouterr()
        status = main(list(args))
        printed = capsys.readouterr()
        is_json = "--json" in args and printed.out
        return status, json.loads(printed.out) if is_json else printed.out + printed.err

    logger = logging.getLogger("shardmill")
    for name in ("handlers", "propagate", "level"):
        monkeypatch.setattr(logger, name, getattr(logger, name))
    return command


@pytest.fixture
def no_waiting(monkeypatch):
    monkeypatch.setattr(retry, "RETRY_DELAYS_SECONDS", (0, 0, 0))


class Store(ThreadingHTTPServer):
    """Serves a folder as S3's GetObject does. `fault(request)` may name a way to misbehave."""

    daemon_threads = True
    request_queue_size = 128
    tls = None

    def __init__(self, folder):
        super().__init__(("127.0.0.1", 0), _GetObject)
        self.folder, self.fault, self.sent = folder, lambda request: None, []
        self.stopping = threading.Event()

    def get_request(self):
        connection, address = super().get_request()
        return (self.tls.wrap_socket(connection, True) if self.tls else connection), address

    def handle_error(self, request, client_address):
        """Clients hang up on purpose."""


class _GetObject(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        path = self.server.folder / urlsplit(self.path).path.removeprefix("/bucket/dvc/")
        fault = self.server.fault(self)
        refusals = {"busy": (503, "SlowDown"), "denied": (403, "AccessDenied")}
        refusals["expired"] = (400, "ExpiredToken")
        if fault == "stall":
            self.server.stopping.wait(30)
        if fault in refusals or not path.is_file():
            status, code = refusals.get(fault, (404, "NoSuchKey"))
            return self.answer(status, f"<Error><Code>{code}</Code></Error>".encode())
        body, status, headers = bytearray(path.read_bytes()), 200, {}
        if self.headers["Range"] and fault != "ignore range":
            first, last = map(int, self.headers["Range"].removeprefix("bytes=").split("-"))
            if first >= len(body):
                return self.answer(416, b"<Error><Code>InvalidRange</Code></Error>")
            headers = {"Content-Range": f"bytes {first}-{min(last, len(body) - 1)}/{len(body)}"}
            body, status = body[first : last + 1], 206
        if fault == "flip":
            body[len(body) // 2] ^= 1
        self.server.sent.append(len(body))
        return self.answer(status, body, headers, cut=fault == "cut")

    do_HEAD = do_GET

    def answer(self, status, body, headers=None, cut=False):
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **(headers or {})}.items():
            self.send_header(name, value)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body[: len(body) // 2] if cut else body)
        self.close_connection = cut

    def log_message(self, *args):
        pass


@pytest.fixture
def store(clone, no_waiting):
    """The remote behind a loopback S3 endpoint, which `clone` uses through config.local."""
    server = Store(clone.parent / "remote")
    threading.Thread(target=functools.partial(server.serve_forever, 0.01), daemon=True).start()
    (clone / ".dvc" / "config.local").write_text(
        "['remote \"store\"']\nurl = s3://bucket/dvc\nread_timeout = 1\n"
        f"endpointurl = http://127.0.0.1:{server.server_port}\n"
        "access_key_id = someone\nsecret_access_key = hunter2\n"
    )
    yield server
    server.stopping.set()
    server.shutdown()
    server.server_close()
