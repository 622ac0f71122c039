"""A step's jobs as Prefect tasks, a task for each verb."""

from collections.abc import Callable, Sequence
from contextvars import copy_context
from dataclasses import dataclass
from functools import partial
from typing import Any, get_args

from prefect import Task
from prefect.utilities.annotations import quote

from shardmill.jobs.exchange import Exchange
from shardmill.jobs.runner import J, R, ThreadRunner, Verb
from shardmill.tasks.policy import attempt, retrying_task
from shardmill.tasks.progress_bar import ProgressArtifact


def _run_job(step: Callable[[J], R], job: J) -> R:
    return attempt(partial(step, job))


def _task(verb: Verb) -> Task:
    def run_name(parameters: dict[str, Any]) -> str:
        job = parameters["job"]
        return f"{verb} {(job.unquote() if isinstance(job, quote) else job).label}"

    return retrying_task(verb, _run_job, run_name)


TASKS: dict[Verb, Task] = {verb: _task(verb) for verb in get_args(Verb)}


@dataclass(frozen=True)
class PrefectRunner:
    """A Runner of Prefect tasks. It schedules as threads do, so the memory budget holds."""

    exchange: Exchange

    def map(self, verb: Verb, step: Callable[[J], R], jobs: Sequence[J], workers: int) -> list[R]:
        context, bar = copy_context(), ProgressArtifact(verb, len(jobs))

        def run_task(job: J) -> R:
            # Unquoted, a job's every item would be searched for futures.
            result: Any = context.copy().run(TASKS[verb], step, quote(job))
            context.copy().run(bar.advance)
            return result

        return ThreadRunner(self.exchange).map(verb, run_task, jobs, workers)
