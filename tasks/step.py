"""What makes a step of the refresh a task: in a flow run it is one, and elsewhere a plain call.

Only a flow run imports Prefect here, because that import takes over the logging of its process.
"""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial, wraps
from typing import Concatenate, ParamSpec, TypeVar

from shardmill.jobs.job_parts import run_part
from shardmill.jobs.runner import Runner
from shardmill.params.sections import Params
from shardmill.pipeline.steps import local_runner
from shardmill.project import Project
from shardmill.publishing.checkpoint import note_step
from shardmill.publishing.refresh import Refresh

P = ParamSpec("P")
T = TypeVar("T")


def is_in_flow_run() -> bool:
    prefect_context = sys.modules.get("prefect.context")
    return bool(prefect_context and prefect_context.FlowRunContext.get())


def step(body: Callable[Concatenate[Refresh, P], T]) -> Callable[Concatenate[Refresh, P], T]:
    """Make `body` a step of the refresh, which is tried again after a failure that may pass."""
    name = body.__name__.replace("_", " ")

    @wraps(body)
    def call(run: Refresh, /, *args: P.args, **kwargs: P.kwargs) -> T:
        note_step(run.project, name)
        work = partial(body, run, *args, **kwargs)
        return _as_task(name, work, args) if is_in_flow_run() else run_part(name, work)

    return call


def _as_task(name: str, work: Callable[[], T], upstream: object) -> T:
    """Prefect draws the run's graph from the results that it finds in `upstream`."""
    from shardmill.tasks.policy import attempt, retrying_task

    def body(work: Callable[[], T], upstream: object) -> T:
        return attempt(work)

    return retrying_task(name, body, lambda parameters: name)(work, upstream)


@contextmanager
def task_runner(project: Project, params: Params) -> Iterator[Runner]:
    """What runs the jobs within a step: tasks here or on the cluster, or else plain threads."""
    threads = local_runner(project)
    if not is_in_flow_run():
        yield threads
    elif params.runtime.cluster is None:
        from shardmill.tasks.prefect_runner import PrefectRunner

        yield PrefectRunner(threads.exchange)
    else:
        from shardmill.tasks.cluster import cluster_runner

        with cluster_runner(project, params) as runner:
            yield runner
