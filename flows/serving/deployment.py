"""The refresh as a Prefect deployment. Run as a program, this executes its runs one by one."""

import asyncio
import sys

from prefect.client.schemas.schedules import CronSchedule, IntervalSchedule
from prefect.deployments.runner import RunnerDeployment
from prefect.runner import Runner
from prefect.types.entrypoint import EntrypointType

from shardmill.base.values import Value
from shardmill.flows.refresh import refresh

_POLL_SECONDS = 5


class Service(Value):
    """What `shardmill serve` serves: a project's refresh, with its schedule and flags."""

    name: str
    project: str
    schedule: CronSchedule | IntervalSchedule | None
    push_tag: bool
    remote_only: bool = False

    def deployment(self) -> RunnerDeployment:
        return RunnerDeployment.from_flow(
            refresh,
            name=self.name,
            schedules=[self.schedule] if self.schedule else None,
            paused=False,
            parameters=self.model_dump(include={"project", "push_tag", "remote_only"})
            | {"wait": True},
            entrypoint_type=EntrypointType.MODULE_PATH,
        )


async def _run(service: Service) -> None:
    # The limit is the runner's. One kept by the server would outlast a killed run by minutes.
    runner = Runner(
        limit=1, query_seconds=_POLL_SECONDS, prefetch_seconds=0, pause_on_shutdown=False
    )
    await runner.aadd_deployment(service.deployment())
    await runner.start()


if __name__ == "__main__":
    asyncio.run(_run(Service.model_validate_json(sys.argv[1])))
