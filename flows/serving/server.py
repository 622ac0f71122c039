"""The Prefect server that `shardmill serve` starts when none is configured."""

import socket

from prefect.settings import get_current_settings

from shardmill.base.errors import Error

_HOST = "127.0.0.1"


def api_url(port: int) -> str:
    return f"http://{_HOST}:{port}/api"


def ui_url(port: int) -> str:
    """A link without the prefix opens Prefect's old UI, under a warning."""
    return f"http://{_HOST}:{port}/v2"


def server_command(port: int) -> list[str]:
    """What `prefect server start` runs, less its banner and its questions about profiles."""
    application = ["--factory", "prefect.server.api.server:create_app"]
    options = ["--log-level=warning", "--timeout-graceful-shutdown=3"]
    return ["uvicorn", *application, f"--host={_HOST}", f"--port={port}", *options]


def server_defaults(port: int) -> dict[str, str]:
    """Settings for the server, each of which the user's environment overrides."""
    return {
        "PREFECT_SERVER_ANALYTICS_ENABLED": "false",
        "PREFECT_SERVER_UI_SHOW_PROMOTIONAL_CONTENT": "false",
        # Relative, so that the UI works through an SSH tunnel on any port.
        "PREFECT_SERVER_UI_API_URL": "/api",
        # Prefect's default would let any site open in the user's browser start runs.
        "PREFECT_SERVER_CORS_ALLOWED_ORIGINS": f"http://{_HOST}:{port}",
        # Its default is inside the installed package, which a service often cannot write.
        "PREFECT_SERVER_UI_STATIC_DIRECTORY": str(get_current_settings().home / "ui"),
    }


def require_free(port: int) -> None:
    with socket.socket() as probe:
        probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        try:
            probe.bind((_HOST, port))
        except OSError as error:
            raise Error(
                f"Cannot listen on port {port} ({error.strerror}). Choose another with --port or, "
                f"if a Prefect server is there, join it: PREFECT_API_URL={api_url(port)}."
            ) from None
