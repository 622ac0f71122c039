"""Choosing a command's Prefect server before Prefect is imported.

Even `prefect.settings` takes over a second to import. A stage that reports to no server must not
pay that, and a temporary server should be starting meanwhile. So the one setting that decides this
is looked up here, and the tests compare the answer with Prefect's own.
"""

import logging
import os
import re
import tomllib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from shardmill.flows.local_server import temporary_server
from shardmill.flows.password import new_password

_API_URL = "PREFECT_API_URL"


def server_is_configured() -> bool:
    """Returns whether a place that Prefect takes its settings from names a server."""
    if _API_URL in os.environ:
        return bool(os.environ[_API_URL])
    home = Path(os.environ.get("PREFECT_HOME") or "~/.prefect").expanduser()
    profiles = _toml(Path(os.environ.get("PREFECT_PROFILES_PATH") or home / "profiles.toml"))
    profile = os.environ.get("PREFECT_PROFILE") or _at(profiles, "active")
    return bool(
        re.search(rf"^\s*(export\s+)?{_API_URL} *= *['\"]?\w", _text(Path(".env")), re.MULTILINE)
        or _at(_toml(Path("prefect.toml")), "api", "url")
        or _at(_toml(Path("pyproject.toml")), "tool", "prefect", "api", "url")
        or _at(profiles, "profiles", str(profile), _API_URL)
    )


@contextmanager
def prefect_session() -> Iterator[bool]:
    """Provides a server for a command, and yields whether it is a temporary one.

    Enter it before importing Prefect, which reads the environment only once.
    """
    # Tracebacks belong on the run's page. The terminal gets shardmill's message.
    os.environ.setdefault("PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL", "CRITICAL")
    os.environ.setdefault("PREFECT_LOGGING_INTERNAL_LEVEL", "CRITICAL")
    logging.raiseExceptions = False  # or each log line that a lost server missed is reported
    # The default waits over a minute, each time, for a server that has gone.
    os.environ.setdefault("PREFECT_CLIENT_MAX_RETRIES", "2")
    if server_is_configured():
        yield False
        return
    password = new_password()
    with temporary_server(password) as url:
        login = {_API_URL: url, "PREFECT_API_AUTH_STRING": password}
        earlier = {name: os.environ[name] for name in login if name in os.environ}
        os.environ.update(login)
        try:
            yield True
        finally:
            for name in login:
                del os.environ[name]
            os.environ.update(earlier)


def _text(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8")
    except (OSError, ValueError):
        return ""


def _toml(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(_text(path))
    except tomllib.TOMLDecodeError:
        return {}


def _at(fields: object, *keys: str) -> object:
    for key in keys:
        fields = fields.get(key) if isinstance(fields, dict) else None
    return fields
