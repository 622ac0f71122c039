"""What makes a step of the refresh a task: in a flow run it is one, and elsewhere a plain call."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial, wraps
from typing import Concatenate, ParamSpec, TypeVar

from prefect.context import FlowRunContext

from shardmill.jobs.job_parts import run_part
from shardmill.jobs.runner import Runner
from shardmill.params.sections import Params
from shardmill.pipeline.steps import local_runner
from shardmill.project import Project
from shardmill.publishing.checkpoint import note_step
from shardmill.publishing.refresh import Refresh
from shardmill.tasks.policy import attempt, retrying_task
from shardmill.tasks.prefect_runner import PrefectRunner

P = ParamSpec("P")
T = TypeVar("T")


def step(body: Callable[Concatenate[Refresh, P], T]) -> Callable[Concatenate[Refresh, P], T]:
    """Make `body` a step of the refresh, which is tried again after a failure that may pass."""
    name = body.__name__.replace("_", " ")
    task = retrying_task(name, _run, lambda parameters: name)

    @wraps(body)
    def call(run: Refresh, /, *args: P.args, **kwargs: P.kwargs) -> T:
        note_step(run.project, name)
        work = partial(body, run, *args, **kwargs)
        return task(work, args) if FlowRunContext.get() else run_part(name, work)

    return call


def _run(work: Callable[[], T], upstream: object) -> T:
    """The task's body. Prefect draws the run's graph from the results in `upstream`."""
    return attempt(work)


@contextmanager
def task_runner(project: Project, params: Params) -> Iterator[Runner]:
    """What runs the jobs within a step: tasks here or on the cluster, or else plain threads."""
    threads = local_runner(project)
    if not FlowRunContext.get():
        yield threads
    elif params.runtime.cluster is None:
        yield PrefectRunner(threads.exchange)
    else:
        from shardmill.tasks.cluster import cluster_runner

        with cluster_runner(project, params) as runner:
            yield runner
