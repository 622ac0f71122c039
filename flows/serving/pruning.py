"""Deleting a project's old runs. Prefect's own vacuum would delete those of every flow."""

import logging
import time
from datetime import UTC, datetime, timedelta
from uuid import UUID

import httpx
from prefect.client.orchestration import SyncPrefectClient
from prefect.client.schemas.filters import ArtifactFilter, FlowFilter, FlowRunFilter
from prefect.client.schemas.objects import TERMINAL_STATES, FlowRun
from prefect.client.schemas.sorting import FlowRunSort
from prefect.exceptions import PrefectException

log = logging.getLogger(__name__)

_PAGE_RUNS = 20
_DAY_SECONDS = 86_400
# A user's flow may have the name of one of ours, so each is also known by a parameter.
_PARAMETER_OF_FLOW = {"refresh": "push_tag", "stage": "dvc_stage"}


class Pruner:
    """Goes through the old runs once a day, a page at a time, so that a backlog delays nothing."""

    def __init__(self, client: SyncPrefectClient, project: str, max_age: timedelta) -> None:
        self._client, self._project, self._max_age = client, project, max_age
        self._due = time.monotonic()
        self._kept = 0  # runs that today's pass has looked at and left

    def step(self) -> None:
        """Prunes the next page, if a pass is due."""
        if time.monotonic() < self._due:
            return
        try:
            if self._prune_page():
                return
        except (httpx.HTTPError, PrefectException) as fault:
            log.warning("Old runs could not be deleted today (%s).", type(fault).__name__)
        self._due, self._kept = time.monotonic() + _DAY_SECONDS, 0

    def _prune_page(self) -> bool:
        """Returns whether more pages may follow."""
        cutoff = datetime.now(UTC) - self._max_age
        old = {
            "state": {"type": {"any_": list(TERMINAL_STATES)}},
            "expected_start_time": {"before_": cutoff},
            "parent_task_run_id": {"is_null_": True},  # a subflow is part of the user's run
        }
        runs = self._client.read_flow_runs(
            flow_filter=FlowFilter.model_validate({"name": {"any_": list(_PARAMETER_OF_FLOW)}}),
            flow_run_filter=FlowRunFilter.model_validate(old),
            sort=FlowRunSort.EXPECTED_START_TIME_ASC,
            limit=_PAGE_RUNS,
            offset=self._kept,
        )
        for run in runs:
            if self._is_ours(run) and run.state and (run.end_time or run.state.timestamp) < cutoff:
                self._delete(run.id)
            else:
                self._kept += 1
        return len(runs) == _PAGE_RUNS

    def _is_ours(self, run: FlowRun) -> bool:
        is_shardmills = any(name in run.parameters for name in _PARAMETER_OF_FLOW.values())
        return is_shardmills and run.parameters.get("project") == self._project

    def _delete(self, run_id: UUID) -> None:
        """The server deletes a run's tasks and logs with it, but not its artifacts."""
        of_run = ArtifactFilter.model_validate({"flow_run_id": {"any_": [run_id]}})
        while artifacts := self._client.read_artifacts(artifact_filter=of_run):
            for artifact in artifacts:
                self._client.delete_artifact(artifact.id)
        self._client.delete_flow_run(run_id)
