"""The four steps of a build. `shardmill stage NAME` and the refresh's tasks call the same ones.

Each imports its own libraries, so that a stage's process pays for no other's.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial

from shardmill.params.sections import Params
from shardmill.pipeline.known_md5s import Address, download_addresses, listed_addresses
from shardmill.project import CATALOG, MANIFEST, Project
from shardmill.running.exchange import Exchange
from shardmill.running.runner import Runner, ThreadRunner


@dataclass(frozen=True)
class Made:
    """What a step made. `addresses` is a call, since under `dvc repro` nobody asks for them."""

    summary: str
    addresses: Callable[[], Iterable[Address]] = tuple


Step = Callable[[Project, Params, Runner], Made]


def download(project: Project, params: Params, runner: Runner) -> Made:
    from shardmill.sources.download import download

    addresses = partial(download_addresses, project, params.runtime.workers)
    return Made(download(project, params, runner), addresses)


def checksum(project: Project, params: Params, runner: Runner) -> Made:
    from shardmill.sources.checksum import checksum

    return Made(checksum(project, params, runner))  # its out is a few lines, which DVC hashes


def reshuffle(project: Project, params: Params, runner: Runner) -> Made:
    from shardmill.shards.reshuffle import reshuffle

    return Made(reshuffle(project, params, runner), partial(listed_addresses, project, CATALOG))


def index(project: Project, params: Params, runner: Runner) -> Made:
    from shardmill.index.indexing import index
    from shardmill.report.metrics import write_metrics
    from shardmill.report.suggestions import suggest_columns
    from shardmill.revisions.resolve import open_workspace

    summary = index(project, params, runner)
    write_metrics(project)
    if not params.columns:
        summary = "\n".join([summary, *suggest_columns(open_workspace(project))])
    return Made(summary, partial(listed_addresses, project, MANIFEST))


STEPS: dict[str, Step] = {step.__name__: step for step in (download, checksum, reshuffle, index)}


def local_runner(project: Project) -> Runner:
    return ThreadRunner(Exchange.of_project(project))


def run_stage(name: str, project: Project, params: Params, runner: Runner | None = None) -> str:
    """Run a step without recording it, by default on threads, and return its summary."""
    return STEPS[name](project, params, runner or local_runner(project)).summary
