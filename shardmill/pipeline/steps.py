"""The four steps of a build. `shardmill stage NAME` and the refresh's tasks call the same ones.

Each takes the result of the step before it. That is None if the earlier step was up to date or
ran in another process, and the file that it left is then read instead. Each step imports its own
libraries, so that a stage's process pays for no other's.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from shardmill.base.errors import Error
from shardmill.base.step_result import StepResult
from shardmill.jobs.exchange import Exchange
from shardmill.jobs.runner import Runner, ThreadRunner
from shardmill.params.sections import Params
from shardmill.project import CATALOG, Project

if TYPE_CHECKING:
    from shardmill.formats.manifest import Manifest
    from shardmill.formats.sources_lock import SourcesLock
    from shardmill.index.summary import Indexed
    from shardmill.shards.summary import Reshuffled
    from shardmill.sources.checksum import Checksummed
    from shardmill.sources.download import Downloaded
    from shardmill.sources.pins.pinning import Pinning

Step = Callable[[Project, Params, Runner, Any], StepResult]


def download(
    project: Project, params: Params, runner: Runner, pinning: Pinning | None
) -> Downloaded:
    from shardmill.sources.download import download

    return download(project, params, runner, pinning)


def checksum(
    project: Project, params: Params, runner: Runner, downloaded: Downloaded | None
) -> Checksummed:
    from shardmill.sources.checksum import checksum

    return checksum(project, params, runner, lock_of(project, downloaded))


def reshuffle(
    project: Project, params: Params, runner: Runner, checksummed: Checksummed | None
) -> Reshuffled:
    from shardmill.shards.reshuffle import reshuffle

    return reshuffle(project, params, runner, lock_of(project, checksummed))


def index(
    project: Project, params: Params, runner: Runner, reshuffled: Reshuffled | None
) -> Indexed:
    from shardmill.index.indexing import index
    from shardmill.report.metrics import write_metrics
    from shardmill.report.suggestions import suggest_columns
    from shardmill.revisions.resolve import open_workspace

    indexed = index(project, params, runner, catalog_of(project, reshuffled))
    write_metrics(project)
    if params.columns or indexed.manifest.parents:
        return indexed
    return replace(indexed, suggestions=suggest_columns(open_workspace(project)))


STEPS: dict[str, Step] = {
    "download": download,
    "checksum": checksum,
    "reshuffle": reshuffle,
    "index": index,
}


def lock_of(project: Project, result: Downloaded | Checksummed | None) -> SourcesLock:
    from shardmill.content.migration import load_pins

    return result.lock if result else load_pins(project)


def catalog_of(project: Project, result: Reshuffled | None) -> Manifest:
    from shardmill.formats.manifest import Manifest

    if result:
        return result.catalog
    if not (project / CATALOG).is_file():
        raise Error(f"{CATALOG} is missing. Run `dvc repro` to build the shards first.")
    return Manifest.from_bytes((project / CATALOG).read_bytes(), CATALOG)


def local_runner(project: Project) -> Runner:
    return ThreadRunner(Exchange.of_project(project))


def run_stage(
    name: str, project: Project, params: Params, runner: Runner | None = None
) -> StepResult:
    """Run one step on its own, by default on threads, without recording it in DVC."""
    return STEPS[name](project, params, runner or local_runner(project), None)
