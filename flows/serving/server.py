"""The Prefect server that `shardmill serve` starts when none is configured."""

import logging
import os
import socket
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import httpx
from prefect.settings import get_current_settings, temporary_settings

from shardmill.base.errors import Error
from shardmill.flows.connection import client_variables, using_server
from shardmill.flows.local_server import (
    HOST,
    api_url,
    bypass_proxy,
    local_port,
    server_command,
    server_variables,
)
from shardmill.flows.password import kept_password, marked_as_served, password_file
from shardmill.flows.serving.children import Child

log = logging.getLogger(__name__)

_ANSWER_SECONDS = 5


@contextmanager
def own_server(port: int, cwd: Path, lock: int) -> Iterator[Child]:
    """Starts the server, and points Prefect's clients at it."""
    with ExitStack() as stack:
        # Held here, so that nobody can take the port while the server starts or restarts.
        listener = stack.enter_context(_listen(port))
        password, origin = _password(port)
        stack.enter_context(marked_as_served(get_current_settings().home, port))
        bypass_proxy(port)
        stack.enter_context(using_server(api_url(port), password))
        # A link without the prefix opens Prefect's old UI, under a warning.
        defaults: dict[Any, Any] = {"ui_url": f"http://{HOST}:{port}/v2"}
        stack.enter_context(temporary_settings(set_defaults=defaults))

        log.info("Starting the Prefect server. Log in with the password in %s.", origin)
        variables = {
            **_defaults(),
            **os.environ,
            **server_variables(port, password),
            **client_variables(),
        }
        server = Child(server_command(listener), cwd, variables, lock, listener.fileno())
        stack.callback(server.stop)
        server.start()
        yield server


def require_answer() -> None:
    """Raises unless the server is up. Prefect's client would wait at the open port for minutes."""
    httpx.get(f"{get_current_settings().api.url}/health", timeout=_ANSWER_SECONDS)


def _listen(port: int) -> socket.socket:
    try:
        return socket.create_server((HOST, port))
    except OSError as error:
        raise Error(
            f"Cannot listen on port {port} ({os.strerror(error.errno or 0)}). Choose another with "
            f"--port or, if a Prefect server is there, join it: PREFECT_API_URL={api_url(port)}."
        ) from None


def _password(port: int) -> tuple[str, str]:
    """The server's password, and where the user finds it."""
    settings = get_current_settings()
    is_another_configured = settings.api.url and local_port(settings.api.url) != port
    if chosen := settings.server.api.auth_string:
        return chosen.get_secret_value(), "PREFECT_SERVER_API_AUTH_STRING"
    if (chosen := settings.api.auth_string) and not is_another_configured:
        return chosen.get_secret_value(), "PREFECT_API_AUTH_STRING"
    return kept_password(settings.home), str(password_file(settings.home))


def _defaults() -> dict[str, str]:
    """Settings for the server, each of which the user's environment overrides."""
    return {
        "PREFECT_SERVER_ANALYTICS_ENABLED": "false",
        "PREFECT_SERVER_UI_SHOW_PROMOTIONAL_CONTENT": "false",
        # Relative, so that the UI works through an SSH tunnel on any port.
        "PREFECT_SERVER_UI_API_URL": "/api",
        # Its default is inside the installed package, which a service often cannot write.
        "PREFECT_SERVER_UI_STATIC_DIRECTORY": str(get_current_settings().home / "ui"),
    }
