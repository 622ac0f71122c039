"""A Prefect server on loopback, as both `shardmill serve` and a plain refresh run it.

Run as a program, this serves on a socket that its parent opened, and ends with that parent.
"""

import os
import re
import socket
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING
from urllib.request import getproxies_environment

from shardmill.base.collector import import_quickly
from shardmill.base.lifetime import end_with

if TYPE_CHECKING:
    from starlette.types import ASGIApp, Receive, Scope, Send

HOST = "127.0.0.1"

# Any other name is that of a web page which has pointed its own domain at this machine.
_HOST_NAMES = (HOST, "localhost", "[::1]")
# The pages that `serve` and its webhook link to.
_LINKED_PAGE = re.compile(r"/v2(/(?:deployments/deployment|runs/flow-run)/[0-9a-f-]+)")
_TEMPORARY_SETTINGS = {
    "PREFECT__SERVER_EPHEMERAL": "1",
    "PREFECT__SERVER_FINAL": "1",
    "PREFECT_SERVER_UI_ENABLED": "false",
    "PREFECT_SERVER_ANALYTICS_ENABLED": "false",
}


def api_url(port: int) -> str:
    return f"http://{HOST}:{port}/api"


def local_port(url: str | None) -> int | None:
    """The port, if `url` is an address that such a server would have."""
    found = re.fullmatch(r"http://(?:127\.0\.0\.1|localhost):([0-9]+)/api/?", url or "")
    return int(found[1]) if found else None


def server_command(listener: socket.socket) -> list[str]:
    """Returns the server's module and arguments. The process must inherit `listener`."""
    return [__name__, str(os.getpid()), str(listener.fileno())]


def server_variables(port: int, password: str | None) -> dict[str, str]:
    """The settings that close a server to strangers."""
    # Prefect's default lets any site that is open in the user's browser read the answers.
    variables = {"PREFECT_SERVER_CORS_ALLOWED_ORIGINS": f"http://{HOST}:{port}"}
    if password:
        variables["PREFECT_SERVER_API_AUTH_STRING"] = password
    return variables


def bypass_proxy(port: int) -> None:
    """Keeps requests for this port, and their password, away from any HTTP proxy."""
    proxies, address = getproxies_environment(), f"{HOST}:{port}"
    exempt = proxies.pop("no", "").split(",")
    if proxies and not {"*", address}.intersection(exempt):
        os.environ["no_proxy"] = ",".join(filter(None, [*exempt, address]))


@contextmanager
def temporary_server(password: str | None = None) -> Iterator[str]:
    """Runs a server for the length of the block, and yields its API's address at once.

    Requests wait at the socket until the server is up. Prefect's own temporary server is open to
    all, outlives a killed command, and gives up on a slow first start. This one uses the same
    database, so its runs are in the UI of a later server.
    """
    with socket.create_server((HOST, 0)) as listener:
        port = listener.getsockname()[1]
        bypass_proxy(port)
        server = subprocess.Popen(
            [sys.executable, "-P", "-m", *server_command(listener)],
            env={**os.environ, **_TEMPORARY_SETTINGS, **server_variables(port, password)},
            pass_fds=[listener.fileno()],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,  # so that it is still there to record a Ctrl-C
        )
    try:
        yield api_url(port)
    finally:
        server.terminate()
        try:
            server.wait(timeout=10)
        except subprocess.TimeoutExpired:
            server.kill()
            server.wait()


def _entering_by_login(application: "ASGIApp") -> "ASGIApp":
    """Send links through the login page, which passes on whoever is logged in.

    When Prefect's UI goes there by itself, it comes back with a doubled query and shows an error.
    """
    from starlette.responses import RedirectResponse

    async def answer(scope: "Scope", receive: "Receive", send: "Send") -> None:
        link = scope["type"] == "http" and _LINKED_PAGE.fullmatch(scope["path"])
        if link and not scope["query_string"]:
            await RedirectResponse(f"/v2/login?redirectTo={link[1]}")(scope, receive, send)
        else:
            await application(scope, receive, send)

    return answer


def _serve(parent: int, descriptor: int) -> None:
    end_with(parent)
    os.umask(0o077)  # the database holds every run's parameters and logs
    create_app = import_quickly("prefect.server.api.server").create_app
    import uvicorn
    from prefect.settings import get_current_settings
    from starlette.middleware.trustedhost import TrustedHostMiddleware

    for path in get_current_settings().home.glob("prefect.db*"):
        with suppress(OSError):  # SQLite's journals come and go
            path.chmod(0o600)
    application = TrustedHostMiddleware(_entering_by_login(create_app()), _HOST_NAMES)
    config = uvicorn.Config(
        application, lifespan="on", log_level="warning", timeout_graceful_shutdown=3
    )
    uvicorn.Server(config).run([socket.socket(fileno=descriptor)])


if __name__ == "__main__":
    _serve(int(sys.argv[1]), int(sys.argv[2]))
