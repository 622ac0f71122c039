"""Serving the refresh: keeps a runner alive, and the Prefect server too unless one is joined."""

import fcntl
import hashlib
import logging
import os
import re
import signal
import socket
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from datetime import timedelta
from pathlib import Path
from typing import Any, cast
from uuid import UUID

import httpx
from prefect.client.orchestration import SyncPrefectClient, get_client
from prefect.client.schemas.objects import FlowRun
from prefect.deployments.runner import DeploymentApplyError
from prefect.exceptions import PrefectException
from prefect.settings import get_current_settings, temporary_settings

from shardmill.base.errors import Error
from shardmill.base.git import redact
from shardmill.base.text import visible
from shardmill.flows.connection import client_variables, logged_in
from shardmill.flows.serving import server
from shardmill.flows.serving.children import Child
from shardmill.flows.serving.deployment import Service
from shardmill.flows.serving.deployment_runs import DeploymentRuns
from shardmill.flows.serving.pruning import Pruner
from shardmill.flows.serving.schedule import next_time
from shardmill.flows.serving.webhook import Webhook, failure_notice
from shardmill.project import WORKING_STORE, Project, make_working_store

log = logging.getLogger(__name__)

_POLL_SECONDS = 3
_START_SECONDS = 300
_JOIN_SECONDS = 20
_SERVER_FAULTS = (httpx.HTTPError, PrefectException, DeploymentApplyError)


def serve(
    service: Service, port: int | None, webhook: Webhook | None, keep_runs: timedelta | None
) -> None:
    """Serves the refresh until a signal comes.

    It starts a server on `port`, or without one joins the configured server. The project's runs
    are deleted `keep_runs` after they end, or never.
    """
    project = Project(Path(service.project))
    with ExitStack() as stack:
        lock = stack.enter_context(_only_service(project))
        stopping = stack.enter_context(_stop_signals())
        own_server = None
        if port:
            own_server = stack.enter_context(server.own_server(port, project.root, lock))
        else:
            stack.enter_context(logged_in())
        # With Prefect's defaults, a server that has gone would delay a stop by minutes.
        settings: dict[Any, Any] = {"client.max_retries": 2}
        defaults: dict[Any, Any] = {"api.request_timeout": 15}
        stack.enter_context(temporary_settings(settings, defaults))
        client = stack.enter_context(get_client(sync_client=True))
        if (runs := _register(client, service, own_server, stopping)) is None:
            return
        stack.callback(_pause, client, runs.deployment)
        command = [Service.__module__, service.model_dump_json()]
        runner = Child(command, project.root, {**os.environ, **client_variables()}, lock)
        stack.callback(runner.stop)
        page = f"{_ui_url()}/deployments/deployment/{runs.deployment}"
        print(f"Serving {service.name} at {page}", flush=True)
        if service.schedule:
            log.info("The first refresh is due at %s.", f"{next_time(service.schedule):%F %T %Z}")
        pruner = Pruner(client, service.project, keep_runs) if keep_runs else None
        for run in _supervise(runs, pruner, runner, own_server, stopping):
            _announce(run, service, webhook)
        log.info("Stopping.")


def _supervise(
    runs: DeploymentRuns,
    pruner: Pruner | None,
    runner: Child,
    own_server: Child | None,
    stopping: threading.Event,
) -> Iterator[FlowRun]:
    """Restarts what has stopped, looks after the runs, and yields each run as it ends."""
    is_reachable = True
    while not stopping.is_set():
        if own_server and not own_server.is_running:
            own_server.start()
        try:
            if own_server:
                server.require_answer()
            if not runner.is_running:
                runs.close_abandoned()
                runner.start()
            runs.skip_overtaken()
            yield from runs.newly_ended()
            if pruner:
                pruner.step()
            is_reachable = True
        except _SERVER_FAULTS as fault:
            if is_reachable:
                log.warning("%s Waiting for it.", _unusable(fault))
            is_reachable = False
        stopping.wait(_POLL_SECONDS)


def deployment_name(project: Project, *, is_shared: bool) -> str:
    """Returns the default name. On a shared server, two copies of a project get different ones."""
    name = re.sub(r"[^\w.-]+", "-", project.root.name).strip("-") or "data"
    place = os.fsencode(f"{socket.gethostname()}:{project.root}")
    return f"{name}-{hashlib.sha256(place).hexdigest()[:6]}" if is_shared else name


@contextmanager
def _only_service(project: Project) -> Iterator[int]:
    """Holds the lock that lets only one `serve` run for a project, and yields its descriptor.

    Children inherit the descriptor, so a restart waits for those of a killed service to go.
    """
    make_working_store(project)
    with (project / WORKING_STORE / "serve.lock").open("w") as lock:
        for _ in range(30):
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                break
            except BlockingIOError:
                time.sleep(0.1)
        else:
            raise Error(f"Another `shardmill serve` is serving {project.root}. Stop it first.")
        yield lock.fileno()


@contextmanager
def _stop_signals() -> Iterator[threading.Event]:
    stopping = threading.Event()
    earlier = {
        number: signal.signal(number, lambda *_: stopping.set())
        for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP)
        if signal.getsignal(number) != signal.SIG_IGN  # as under nohup
    }
    try:
        yield stopping
    finally:
        for number, handler in earlier.items():
            signal.signal(number, handler)


def _register(
    client: SyncPrefectClient, service: Service, own_server: Child | None, stopping: threading.Event
) -> DeploymentRuns | None:
    """Registers the deployment once the server is up. Returns None if told to stop first."""
    deadline = time.monotonic() + (_START_SECONDS if own_server else _JOIN_SECONDS)
    while not stopping.is_set():
        try:
            if own_server:
                server.require_answer()
            client.hello()
            deployment = cast(UUID, service.deployment().apply())
            if service.schedule is None:  # Prefect would keep that of an earlier start
                for schedule in client.read_deployment_schedules(deployment):
                    client.delete_deployment_schedule(deployment, schedule.id)
            return DeploymentRuns(client, deployment)
        except _SERVER_FAULTS as fault:
            if own_server and not own_server.is_running:
                raise Error("The Prefect server stopped while starting. See above.") from None
            if time.monotonic() > deadline:
                advice = (
                    " Start it, check PREFECT_API_AUTH_STRING or PREFECT_API_KEY, "
                    "or give --port to run one here."
                )
                raise Error(_unusable(fault) + ("" if own_server else advice)) from None
        stopping.wait(0.5)
    return None


def _pause(client: SyncPrefectClient, deployment: UUID) -> None:
    try:
        client.pause_deployment(deployment)
    except _SERVER_FAULTS as fault:
        log.warning("%s The schedule was not paused.", _unusable(fault))


def _announce(run: FlowRun, service: Service, webhook: Webhook | None) -> None:
    message = " ".join(((run.state and run.state.message) or "").split())
    log.info("%s", f"Run {run.name}: {run.state_name}. {visible(message, 1000)}".strip())
    if webhook and run.state and not run.state.is_completed():
        notice = failure_notice(service.name, run, _ui_url())
        threading.Thread(target=webhook.send, args=[notice], daemon=True).start()


def _ui_url() -> str:
    return redact(get_current_settings().ui_url or "").rstrip("/")


def _unusable(fault: Exception) -> str:
    """Describes a fault by its kind alone, since its message may quote credentials."""
    address = redact(get_current_settings().api.url or "")
    cause = (
        f"status {fault.response.status_code}"
        if isinstance(fault, httpx.HTTPStatusError)
        else type(fault).__name__
    )
    return f"The Prefect server at {address} cannot be used ({cause})."
