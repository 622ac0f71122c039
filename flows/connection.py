"""Connecting to a Prefect server, logging in to it, and sending it this process's records."""

import logging
import time
from collections.abc import Callable, Iterator
from concurrent.futures import wait
from contextlib import contextmanager, suppress
from functools import cache
from typing import Any, ParamSpec, TypeVar, cast
from uuid import UUID

import httpx
from prefect import Flow, get_client
from prefect.context import FlowRunContext
from prefect.events.worker import EventsWorker
from prefect.exceptions import ObjectNotFound
from prefect.logging.handlers import APILogWorker
from prefect.settings import get_current_settings, temporary_settings

from shardmill.flows.local_server import api_url, bypass_proxy, local_port, temporary_server
from shardmill.flows.password import is_served, kept_password, new_password
from shardmill.tasks.policy import latest_task_run_id

P = ParamSpec("P")
T = TypeVar("T")
log = logging.getLogger(__name__)

ANSWER_SECONDS = 10
START_SECONDS = 300
_RECORD_SECONDS = 120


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
            server_answers(START_SECONDS)
            try:
                yield
            finally:
                if send_records():
                    wait_until_recorded(earlier_task)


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


def server_answers(timeout_seconds: float = ANSWER_SECONDS) -> bool:
    """Returns whether the server is up and takes the login. If not, it warns once."""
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
        _, unsent = wait(unsent, timeout=ANSWER_SECONDS)
    if unsent and worker._done_event:
        # At exit Prefect would try each record for some seconds, and it has no setting for that.
        worker._done_event.set()
    return not unsent


def wait_until_recorded(earlier_task: UUID | None = None) -> None:
    """Waits for the server to write the task records, which it would lose if stopped now."""
    APILogWorker.drain_all(timeout=ANSWER_SECONDS)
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
