"""Using a Prefect server without depending on it: the data matters more than its record."""

import logging
import time
from collections.abc import Callable, Iterator
from concurrent.futures import wait
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cache
from typing import Any, ParamSpec, TypeVar, cast
from uuid import UUID

import httpx
from prefect import Flow, get_client
from prefect.context import FlowRunContext
from prefect.events.worker import EventsWorker
from prefect.exceptions import ObjectNotFound
from prefect.logging.handlers import APILogWorker
from prefect.settings import get_current_settings

from shardmill.flows.login import logged_in, using_server
from shardmill.flows.password import new_password
from shardmill.flows.temporary import temporary_server
from shardmill.tasks.logs import forwarding_logs
from shardmill.tasks.policy import latest_task_run_id

P = ParamSpec("P")
T = TypeVar("T")
log = logging.getLogger(__name__)

_ANSWER_SECONDS = 10
_START_SECONDS = 300
_RECORD_SECONDS = 120


@dataclass
class _Witness:
    """What a flow's body did, which Prefect loses if it cannot record the run's end."""

    flow_run_id: UUID | None = None
    result: Any = None
    error: BaseException | None = None


_witness: ContextVar[_Witness | None] = ContextVar("witness", default=None)


@contextmanager
def connected() -> Iterator[None]:
    """Log in to the configured server, or else run a temporary one."""
    if FlowRunContext.get():  # a subflow belongs on its parent's server
        yield
    elif get_current_settings().api.url:
        with logged_in():
            yield
    else:
        password, earlier_task = new_password(), latest_task_run_id()
        with temporary_server(password) as url, using_server(url, password):
            server_answers(_START_SECONDS)
            try:
                yield
            finally:
                if send_records():
                    _wait_until_recorded(earlier_task)


class ConnectingFlow(Flow[P, T]):
    """A flow that connects when it is called. Prefect would start a server with no password."""

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        with connected():
            return super().__call__(*args, **kwargs)

    def with_options(self, **options: Any) -> Flow[P, T]:
        copy = super().with_options(**options)
        copy.__class__ = type(self)  # Prefect always makes a plain Flow
        return copy


def connecting_flow(function: Callable[P, T]) -> Flow[P, T]:
    """Prefect's `@flow`, for a flow that users call."""
    return ConnectingFlow(function, name=function.__name__, persist_result=False)


def current_flow_run_id() -> UUID:
    context = FlowRunContext.get()
    assert context and context.flow_run
    return context.flow_run.id


def witnessed(work: Callable[[], T]) -> T:
    """Run a flow's body, so that `run_flow` learns how it went."""
    witness = _witness.get() or _Witness()
    witness.flow_run_id = current_flow_run_id()
    try:
        with forwarding_logs():
            witness.result = work()
    except BaseException as error:
        witness.error = error
        raise
    return witness.result


@connected()
def run_flow(flow: Callable[[], object], unreported: Callable[[], T], *, is_temporary: bool) -> T:
    """The result of the flow's witnessed body, or of `unreported` if no run could be started."""
    if not server_answers(_START_SECONDS if is_temporary else _ANSWER_SECONDS):
        return unreported()
    witness = _Witness()
    token = _witness.set(witness)
    try:
        flow()
    except Exception as error:
        if witness.error is None:
            log.warning("Prefect could not record this run (%s).", type(error).__name__)
    finally:
        _witness.reset(token)
        if send_records() and is_temporary:
            _wait_until_recorded()
    if witness.error:
        raise witness.error
    return witness.result if witness.flow_run_id else unreported()


def server_answers(timeout_seconds: float = _ANSWER_SECONDS) -> bool:
    with get_client({"timeout": timeout_seconds}, sync_client=True) as client:
        try:
            client.hello()  # which, unlike the health check, needs the password
        except Exception as failure:
            _warn_once(str(client.api_url.copy_with(userinfo=b"")), _trouble(failure))
            return False
    return True


def _trouble(failure: Exception) -> str:
    if isinstance(failure, httpx.HTTPStatusError) and failure.response.status_code == 401:
        return "refuses the login (check PREFECT_API_AUTH_STRING or PREFECT_API_KEY)"
    return f"does not answer ({type(failure).__name__})"


@cache
def _warn_once(address: str, trouble: str) -> None:
    log.warning("The Prefect server at %s %s. Carrying on.", address, trouble)


def send_records() -> bool:
    """Send this process's task records, unless the server has gone. True if they were sent."""
    worker = EventsWorker.instance()
    _, unsent = cast(Any, EventsWorker.drain_all(timeout=1))
    while unsent and server_answers():
        _, unsent = wait(unsent, timeout=_ANSWER_SECONDS)
    if unsent and worker._done_event:
        # At exit Prefect would try each record for some seconds, and it has no setting for that.
        worker._done_event.set()
    return not unsent


def _wait_until_recorded(earlier_task: UUID | None = None) -> None:
    """A server that is stopped loses the task records that it has yet to write."""
    APILogWorker.drain_all(timeout=_ANSWER_SECONDS)
    if (task_run_id := latest_task_run_id()) is None or task_run_id == earlier_task:
        return
    deadline = time.monotonic() + _RECORD_SECONDS
    with suppress(httpx.HTTPError), get_client(sync_client=True) as client:
        # The server writes records in the order that they came, so the last stands for all.
        while time.monotonic() < deadline:
            with suppress(ObjectNotFound):
                if (state := client.read_task_run(task_run_id).state) and state.is_final():
                    return
            time.sleep(0.1)
