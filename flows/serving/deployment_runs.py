"""Looking after a deployment's runs: those that died, those overtaken, and those that ended."""

import logging
from datetime import UTC, datetime
from uuid import UUID

from prefect.client.orchestration import SyncPrefectClient
from prefect.client.schemas.filters import FlowRunFilter
from prefect.client.schemas.objects import FlowRun, State, StateType
from prefect.client.schemas.sorting import FlowRunSort
from prefect.states import Cancelled

from shardmill.tasks.abandoned import INTERRUPTED, KILLED, close_run, close_tasks

log = logging.getLogger(__name__)


class DeploymentRuns:
    """The runs of one deployment, as its supervisor watches them."""

    def __init__(self, client: SyncPrefectClient, deployment: UUID) -> None:
        self._client, self.deployment = client, deployment
        self._seen: set[UUID | None] = set()
        self.newly_ended()  # those before this start are not news

    def close_abandoned(self) -> None:
        """Ends the runs whose process has gone. Call it only while no runner lives."""
        for run in self._read("PENDING", "RUNNING"):
            log.warning("The run %s died with its process. Marking it crashed.", run.name)
            close_run(self._client, run.id)
        for run in self._read("CANCELLING"):
            self._client.set_flow_run_state(run.id, Cancelled(), force=True)

    def skip_overtaken(self) -> None:
        """Skips all overdue runs but the last, since one refresh takes in all that changed."""
        due = self._read("SCHEDULED", expected_start_time={"before_": datetime.now(UTC)})
        for run in [run for run in due if run.auto_scheduled][1:]:
            state: State = Cancelled(name="Skipped", message="A later refresh was already due.")
            self._client.set_flow_run_state(run.id, state)

    def newly_ended(self) -> list[FlowRun]:
        """Returns the runs that ended since the last call. One retried from the UI counts again."""
        runs = self._read("COMPLETED", "FAILED", "CRASHED") + self._read("CANCELLED")
        new = [run for run in reversed(runs) if run.state_id not in self._seen]
        for run in new:
            if run.start_time and run.state_type in (StateType.CRASHED, StateType.CANCELLED):
                close_tasks(self._client, run.id)
                if run.state_type == StateType.CRASHED and run.name != INTERRUPTED:
                    self._client.set_flow_run_name(run.id, KILLED)
        self._seen.update(run.state_id for run in new)
        return [run for run in new if run.state_type != StateType.CANCELLED]

    def _read(self, *states: str, **conditions: object) -> list[FlowRun]:
        """Returns the latest runs in these states, newest first."""
        ours = {"deployment_id": {"any_": [self.deployment]}, "state": {"type": {"any_": states}}}
        return self._client.read_flow_runs(
            flow_run_filter=FlowRunFilter.model_validate({**ours, **conditions}),
            sort=FlowRunSort.EXPECTED_START_TIME_DESC,
            limit=50,
        )
