"""Closing runs whose process died. Prefect itself would show them as running for ever."""

from uuid import UUID

from prefect.client.orchestration import SyncPrefectClient
from prefect.client.schemas.filters import TaskRunFilter
from prefect.client.schemas.objects import State
from prefect.states import Crashed

UNFINISHED = ("SCHEDULED", "PENDING", "RUNNING")


def close_run(client: SyncPrefectClient, flow_run_id: UUID) -> None:
    close_tasks(client, flow_run_id)
    client.set_flow_run_state(flow_run_id, _crashed(), force=True)


def close_tasks(client: SyncPrefectClient, flow_run_id: UUID) -> None:
    unfinished = {"flow_run_id": {"any_": [flow_run_id]}, "state": {"type": {"any_": UNFINISHED}}}
    for run in client.read_task_runs(task_run_filter=TaskRunFilter.model_validate(unfinished)):
        client.set_task_run_state(run.id, _crashed(), force=True)


def _crashed() -> State:
    return Crashed(message="Its process ended before the refresh did.")
