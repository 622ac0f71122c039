"""A Prefect server for the length of one command, where none is configured.

Prefect's own temporary server is open to all, outlives a killed command, and gives up on a slow
first start. This one uses the same database, so its runs are in the UI of a later server.
"""

import os
import socket
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from shardmill.flows.local_server import (
    HOST,
    api_url,
    bypass_proxy,
    server_command,
    server_variables,
)

_SETTINGS = {
    "PREFECT__SERVER_EPHEMERAL": "1",
    "PREFECT__SERVER_FINAL": "1",
    "PREFECT_SERVER_UI_ENABLED": "false",
    "PREFECT_SERVER_ANALYTICS_ENABLED": "false",
}


@contextmanager
def temporary_server(password: str | None = None) -> Iterator[str]:
    """Yields the API's address at once. Requests wait at the socket until the server is up."""
    with socket.create_server((HOST, 0)) as listener:
        port = listener.getsockname()[1]
        bypass_proxy(port)
        server = subprocess.Popen(
            [sys.executable, "-P", "-m", *server_command(listener)],
            env={**os.environ, **_SETTINGS, **server_variables(port, password)},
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
