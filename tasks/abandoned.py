"""Closing runs whose process died. Prefect itself would show them as running for ever."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from uuid import UUID

import httpx
from prefect import get_client
from prefect.client.orchestration import SyncPrefectClient
from prefect.client.schemas.filters import TaskRunFilter
from prefect.client.schemas.objects import State, StateType
from prefect.exceptions import PrefectException
from prefect.runtime import flow_run
from prefect.states import Crashed

from shardmill.base.disk import write_bytes
from shardmill.project import WORKING_STORE, Project

# The names of a run that could say how it ended, and of one that could not.
INTERRUPTED, KILLED = "Interrupted", "Killed"
_UNFINISHED = ("SCHEDULED", "PENDING", "RUNNING")


@contextmanager
def closing_a_killed_run(project: Project) -> Iterator[None]:
    """Close the project's last run if it was killed, and note this one's id meanwhile.

    The caller holds the project. A run leaves its id behind only if it is killed.
    """
    note = project / WORKING_STORE / "flow-run"
    with suppress(OSError, ValueError, httpx.HTTPError, PrefectException):
        killed = UUID(note.read_text())
        with get_client(sync_client=True) as client:
            if str(killed) == flow_run.id:  # it was retried from the UI
                close_tasks(client, killed)
            elif client.read_flow_run(killed).state_type == StateType.RUNNING:
                close_run(client, killed)
    write_bytes(note, str(flow_run.id).encode())
    try:
        yield
    finally:
        note.unlink(missing_ok=True)


def close_run(client: SyncPrefectClient, flow_run_id: UUID) -> None:
    close_tasks(client, flow_run_id)
    client.set_flow_run_name(flow_run_id, KILLED)
    client.set_flow_run_state(flow_run_id, _crashed(), force=True)


def close_tasks(client: SyncPrefectClient, flow_run_id: UUID) -> None:
    unfinished = {"flow_run_id": {"any_": [flow_run_id]}, "state": {"type": {"any_": _UNFINISHED}}}
    for run in client.read_task_runs(task_run_filter=TaskRunFilter.model_validate(unfinished)):
        client.set_task_run_state(run.id, _crashed(), force=True)


def _crashed() -> State:
    return Crashed(message="Its process ended before the refresh did.")
