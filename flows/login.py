"""Logging in to the server of a running `shardmill serve`."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from prefect.settings import get_current_settings, temporary_settings

from shardmill.flows.local_server import api_url, bypass_proxy, local_port
from shardmill.flows.password import is_served, kept_password


@contextmanager
def logged_in() -> Iterator[None]:
    """Give Prefect's clients the password, if the configured server is this user's own."""
    settings = get_current_settings()
    port = local_port(settings.api.url)
    if port is None or not is_served(settings.home, port):
        yield
        return
    chosen = settings.api.auth_string or settings.server.api.auth_string
    password = chosen.get_secret_value() if chosen else kept_password(settings.home)
    bypass_proxy(port)
    # By number, since `localhost` also names an IPv6 port, which anyone may take.
    with using_server(api_url(port), password):
        yield


@contextmanager
def using_server(url: str, password: str) -> Iterator[None]:
    """Point Prefect's clients at a server of ours."""
    updates: dict[Any, Any] = {"api.url": url, "api.auth_string": password}
    with temporary_settings(updates):
        yield


def client_variables() -> dict[str, str]:
    """The server in use and its password, for the environment of a child process."""
    api = get_current_settings().api
    variables = {"PREFECT_API_URL": api.url or ""}
    if api.auth_string:
        variables["PREFECT_API_AUTH_STRING"] = api.auth_string.get_secret_value()
    return variables
