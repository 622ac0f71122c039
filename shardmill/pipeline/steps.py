"""The four steps of a build. `shardmill stage NAME` and the refresh's tasks call the same ones.

Each imports its own libraries, so that a stage's process pays for no other's.
"""

from collections.abc import Callable

from shardmill.jobs.exchange import Exchange
from shardmill.jobs.runner import Runner, ThreadRunner
from shardmill.params.sections import Params
from shardmill.project import Project

Step = Callable[[Project, Params, Runner], str]


def download(project: Project, params: Params, runner: Runner) -> str:
    from shardmill.sources.download import download

    return download(project, params, runner)


def checksum(project: Project, params: Params, runner: Runner) -> str:
    from shardmill.sources.checksum import checksum

    return checksum(project, params, runner)


def reshuffle(project: Project, params: Params, runner: Runner) -> str:
    from shardmill.shards.reshuffle import reshuffle

    return reshuffle(project, params, runner)


def index(project: Project, params: Params, runner: Runner) -> str:
    from shardmill.index.indexing import index
    from shardmill.report.metrics import write_metrics
    from shardmill.report.suggestions import suggest_columns
    from shardmill.revisions.resolve import open_workspace

    summary = index(project, params, runner)
    write_metrics(project)
    if not params.columns:
        summary = "\n".join([summary, *suggest_columns(open_workspace(project))])
    return summary


STEPS: dict[str, Step] = {step.__name__: step for step in (download, checksum, reshuffle, index)}


def local_runner(project: Project) -> Runner:
    return ThreadRunner(Exchange.of_project(project))


def run_stage(name: str, project: Project, params: Params, runner: Runner | None = None) -> str:
    """Run a step without recording it, by default on threads, and return its summary."""
    return STEPS[name](project, params, runner or local_runner(project))
