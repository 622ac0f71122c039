"""How a refresh ended, as its run's name, which is what Prefect's list of runs shows."""

from collections.abc import Callable
from contextlib import suppress
from textwrap import shorten

import httpx
from prefect import get_client, get_run_logger
from prefect.exceptions import PrefectException

from shardmill.base.errors import GateError
from shardmill.flows.connection import current_flow_run_id, server_answers, witnessed
from shardmill.publishing.refresh import Outcome
from shardmill.tasks.abandoned import INTERRUPTED

_NAME_LENGTH = 100


def with_verdict(chain: Callable[[], Outcome]) -> Outcome:
    """Run a refresh flow's body."""
    try:
        outcome = witnessed(chain)
    except BaseException as error:
        _name_run(_failure(error))
        raise
    get_run_logger().info("%s", outcome.describe())
    _name_run(f"Published {outcome.tag}" if outcome.published else "Nothing new")
    return outcome


def _failure(error: BaseException) -> str:
    if isinstance(error, GateError):
        return "Stopped at a gate"
    if not isinstance(error, Exception):
        return INTERRUPTED
    return shorten(f"Failed: {str(error) or type(error).__name__}", _NAME_LENGTH, placeholder=" …")


def _name_run(name: str) -> None:
    if server_answers():
        with suppress(httpx.HTTPError, PrefectException), get_client(sync_client=True) as client:
            client.set_flow_run_name(current_flow_run_id(), name)
