"""Where the password of `shardmill serve` is kept, and which addresses get it."""

import os
import stat
import threading
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, HTTPServer

import httpx
import pytest
from prefect.settings import get_current_settings, temporary_settings

from shardmill import Error
from shardmill.flows.connection import client_variables, logged_in, server_answers
from shardmill.flows.password import kept_password, marked_as_served, password_file
from shardmill.flows.serving import server
from tests.projects import git

OURS = "http://127.0.0.1:4321/api"
CLIENT, SERVER = "api.auth_string", "server.api.auth_string"


@pytest.fixture
def home(tmp_path):
    with temporary_settings({"home": tmp_path}):
        yield tmp_path


def login_to(url, settings=None):
    with temporary_settings({"api.url": url, **(settings or {})}), logged_in():
        return client_variables()


def test_the_password_is_random_private_kept_and_out_of_git(tmp_path):
    git(tmp_path, "init")
    with ThreadPoolExecutor(8) as pool:
        (password,) = set(pool.map(kept_password, [tmp_path / "home"] * 8))

    path = password_file(tmp_path / "home")
    assert path.read_text() == f"{password}\n"
    assert password != kept_password(tmp_path / "another")
    assert git(tmp_path, "status", "--porcelain") == ""
    path.chmod(0o644)
    path.parent.chmod(0o755)
    assert kept_password(tmp_path / "home") == password
    assert [stat.S_IMODE(p.stat().st_mode) for p in (path, path.parent)] == [0o600, 0o700]


def test_an_emptied_file_never_means_an_open_server(home):
    earlier = kept_password(home)
    password_file(home).write_text("\n")
    assert earlier != kept_password(home) == password_file(home).read_text().strip() != ""


@pytest.mark.parametrize("content", [b"me:caf\xc3\xa9", b"\xff\xfe", b"a:b\nc:d"])
def test_a_password_that_prefect_cannot_check_is_refused(home, content):
    kept_password(home)
    password_file(home).write_bytes(content)
    with pytest.raises(Error, match="Delete the file"):
        kept_password(home)


def test_a_home_that_cannot_hold_the_password_is_named(home):
    (home / "shardmill").touch()
    with pytest.raises(Error, match="Set PREFECT_HOME"):
        kept_password(home)


def test_the_password_goes_only_to_a_port_that_a_service_holds_now(home):
    login = {"PREFECT_API_URL": OURS, "PREFECT_API_AUTH_STRING": kept_password(home)}
    others = [
        "http://127.0.0.1:4322/api",
        "http://example.invalid:4321/api",
        "http://127.0.0.1:4321@example.invalid/api",
        "http://localhost.example.invalid:4321/api",
    ]
    with marked_as_served(home, 4321):
        assert login_to(OURS) == login_to("http://localhost:4321/api/") == login
        for url in others:
            assert login_to(url) == {"PREFECT_API_URL": url}
    assert login_to(OURS) == {"PREFECT_API_URL": OURS}
    assert get_current_settings().api.auth_string is None


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({SERVER: "me:server"}, "me:server"),
        ({CLIENT: "me:client"}, "me:client"),
        ({CLIENT: "me:client", "api.url": OURS}, "me:client"),
        ({CLIENT: "team:secret", "api.url": "http://example.invalid/api"}, None),
        ({SERVER: "", CLIENT: ""}, None),
    ],
)
def test_a_users_own_password_stands_unless_it_is_another_servers(home, settings, expected):
    with temporary_settings(settings):
        password, _ = server._password(4321)
    assert password == (expected or password_file(home).read_text().strip())
    if expected:
        with marked_as_served(home, 4321):
            assert login_to(OURS, settings)["PREFECT_API_AUTH_STRING"] == expected
        assert not password_file(home).exists()


def test_the_password_passes_no_proxy_and_a_refusal_is_explained(home, monkeypatch, caplog):
    asked = []

    class Refusing(BaseHTTPRequestHandler):
        """The server, and the proxy too. A proxy is asked for a whole address."""

        def do_GET(self):
            asked.append(self.path)
            self.send_error(401)

    with HTTPServer(("127.0.0.1", 0), Refusing) as listener:
        threading.Thread(target=listener.serve_forever, args=[0.02], daemon=True).start()
        address = f"http://127.0.0.1:{listener.server_port}"
        monkeypatch.setenv("http_proxy", address)
        monkeypatch.setenv("no_proxy", "example.invalid")
        httpx.get(f"{address}/before")
        with (
            marked_as_served(home, listener.server_port),
            temporary_settings({"api.url": f"{address}/api"}),
            logged_in(),
        ):
            assert not server_answers()
        listener.shutdown()

    assert asked == [f"{address}/before", "/api/hello"]
    assert "example.invalid" in os.environ["no_proxy"].split(",")
    assert "refuses the login (check PREFECT_API_AUTH_STRING" in caplog.text
