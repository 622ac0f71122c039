"""Telling a webhook that a refresh failed. Its address is a secret, and is never shown."""

import html
import logging
import os
from dataclasses import dataclass, field
from urllib.parse import urlsplit

import requests
from prefect.client.schemas.objects import FlowRun

from shardmill.base.errors import Error, TransientError
from shardmill.storage.retry import with_retries

log = logging.getLogger(__name__)

_TIMEOUT_SECONDS = 10
_MAX_MESSAGE = 2000


@dataclass(frozen=True)
class Webhook:
    """An address that is sent a notice of each failed refresh."""

    address: str = field(repr=False)

    @classmethod
    def take_from_environment(cls, variable: str) -> "Webhook":
        """Reads the address and removes the variable, so that no refresh or generator gets it."""
        if not variable.isidentifier():
            raise Error(
                "--webhook-env takes the name of an environment variable that holds the address, "
                "because other users of this machine can read a command's arguments."
            )
        address = os.environ.pop(variable, "").strip()
        try:
            parts = urlsplit(address)
            is_valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
        except ValueError:
            is_valid = False
        if not is_valid:
            problem = "does not hold an http(s) address" if address else "is not set"
            raise Error(f"--webhook-env: {variable} {problem}. Set it to the webhook's address.")
        return cls(address)

    def send(self, notice: dict[str, str]) -> None:
        try:
            with_retries(lambda: self._post(notice))
        except Error as error:
            log.warning("%s It was not told about the run %s.", error, notice["run"])

    def _post(self, notice: dict[str, str]) -> None:
        try:
            # Following a redirect would turn the POST into a GET, and report success.
            with requests.post(
                self.address,
                json=notice,
                timeout=_TIMEOUT_SECONDS,
                allow_redirects=False,
                stream=True,
            ) as response:
                status = response.status_code
        except (OSError, ValueError) as error:  # their messages quote the address
            raise TransientError(f"The webhook is unreachable ({type(error).__name__}).") from None
        if status >= 300:
            kind = TransientError if status in (408, 429) or status >= 500 else Error
            raise kind(f"The webhook answered with status {status}.")


def failure_notice(deployment: str, run: FlowRun, ui_url: str) -> dict[str, str]:
    state = (run.state_name or "Failed").lower()
    message = ((run.state and run.state.message) or "")[:_MAX_MESSAGE]
    url = f"{ui_url}/runs/flow-run/{run.id}"
    # Slack and Mattermost show `text`, and read <...> in it as links and mentions.
    summary = html.escape(f"The refresh of {deployment} {state}: {message}", quote=False)
    return {
        "text": f"{summary}\n{url}",
        "deployment": deployment,
        "run": str(run.id),
        "state": state,
        "message": message,
        "url": url,
    }
