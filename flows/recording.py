"""Recording a piece of work as a flow run, and getting its result even if the record fails."""

import logging
from collections.abc import Callable
from contextlib import suppress
from contextvars import ContextVar
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeVar
from uuid import UUID

import httpx
from prefect import get_client, get_run_logger
from prefect.context import FlowRunContext
from prefect.exceptions import PrefectException

from shardmill.flows.connection import (
    ANSWER_SECONDS,
    START_SECONDS,
    connected,
    send_records,
    server_answers,
    wait_until_recorded,
)
from shardmill.flows.run_names import name_of_failure
from shardmill.tasks.logs import forwarding_logs

if TYPE_CHECKING:  # a stage has no need to import publishing
    from shardmill.publishing.refresh import Outcome

T = TypeVar("T")
log = logging.getLogger(__name__)


@dataclass
class _BodyResult:
    """The result or error of a flow's body, which Prefect loses if it cannot record the end."""

    flow_run_id: UUID | None = None
    result: Any = None
    error: BaseException | None = None


_body_result: ContextVar[_BodyResult | None] = ContextVar("body_result", default=None)


def _current_run_id() -> UUID:
    context = FlowRunContext.get()
    assert context and context.flow_run
    return context.flow_run.id


def run_body(work: Callable[[], T]) -> T:
    """Runs a flow's body, and keeps its result or error for `run_flow`. An error names the run."""
    body = _body_result.get() or _BodyResult()
    body.flow_run_id = _current_run_id()
    try:
        with forwarding_logs():
            body.result = work()
    except BaseException as error:
        body.error = error
        _name_run(name_of_failure(error))
        raise
    return body.result


@connected()
def run_flow(flow: Callable[[], object], unrecorded: Callable[[], T], *, is_temporary: bool) -> T:
    """Calls a flow, and returns what its `run_body` gave, whatever becomes of the server.

    The data matters more than its record, so `unrecorded` does the work if no run can be started.
    """
    if not server_answers(START_SECONDS if is_temporary else ANSWER_SECONDS):
        return unrecorded()
    body = _BodyResult()
    token = _body_result.set(body)
    try:
        flow()
    except Exception as error:
        if body.error is None:
            log.warning("Prefect could not record this run (%s).", type(error).__name__)
    finally:
        _body_result.reset(token)
        if send_records() and is_temporary:
            wait_until_recorded()
    if body.error:
        raise body.error
    return body.result if body.flow_run_id else unrecorded()


def run_refresh_body(chain: Callable[[], "Outcome"]) -> "Outcome":
    """Runs a refresh's body, and names the run for how it ended, as Prefect's list shows names."""
    outcome = run_body(chain)
    get_run_logger().info("%s", outcome.describe())
    _name_run(f"Published {outcome.tag}" if outcome.published else "Nothing new")
    return outcome


def _name_run(name: str) -> None:
    if server_answers():
        with suppress(httpx.HTTPError, PrefectException), get_client(sync_client=True) as client:
            client.set_flow_run_name(_current_run_id(), name)
