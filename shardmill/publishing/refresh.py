"""A refresh from start to end. The Prefect flow runs these same steps as tasks."""

import logging
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Protocol, TypeVar

from shardmill.base.errors import Error
from shardmill.params.parser import load_params
from shardmill.params.sections import Params
from shardmill.pipeline import dvc_repo
from shardmill.pipeline.graph import watch_local_files
from shardmill.project import MANIFEST, PARAMS, STAGES, Project
from shardmill.publishing.checkpoint import checkpoint
from shardmill.publishing.commit import require_committable
from shardmill.publishing.exclusion import exclusive
from shardmill.publishing.gates import check_gates
from shardmill.publishing.publish import git_remote, learn_of_tags, publish
from shardmill.publishing.tagging import last_tag
from shardmill.running.runner import Runner
from shardmill.sources.pins.changes import Changes, look_again
from shardmill.storage.retry import with_retries
from shardmill.stored.manifest import Manifest, revision_of

T = TypeVar("T")
log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Request:
    compact: bool = False
    force: bool = False
    accept: bool = False
    push_tag: bool = False
    wait: bool = False


class Perform(Protocol):
    def __call__(self, name: str, step: Callable[[], T], /) -> T: ...


def _call(name: str, step: Callable[[], T]) -> T:
    return with_retries(step)


def _threads(params: Params) -> AbstractContextManager[None]:
    return nullcontext()


@dataclass(frozen=True)
class Wiring:
    """How the steps are run and shown. By default they are plain calls."""

    perform: Perform = _call
    open_runner: Callable[[Params], AbstractContextManager[Runner | None]] = _threads
    flow_run_id: str | None = None
    stage_environment: Mapping[str, str] = field(default_factory=dict)
    show_build: Callable[[str, str | None], object] = lambda tag, previous_tag: None


@dataclass(frozen=True)
class Outcome:
    tag: str
    published: bool
    revision: str
    rows: dict[str, int]
    changes: Changes
    stages: dict[str, str]  # the summaries of those that ran
    pushed_files: int | None

    def describe(self) -> str:
        pushed = f" Pushed {self.pushed_files:,} files." if self.pushed_files else ""
        if not self.published:
            return f"Nothing changed: {self.tag} is still the latest revision.{pushed}"
        return f"Published {self.tag}: {_describe_rows(self.rows)}.{pushed}"

    def to_json(self) -> dict[str, Any]:
        return {**vars(self), "changes": self.changes.to_json()}


def refresh(project: Project, request: Request, wiring: Wiring | None = None) -> Outcome:
    """Look at the sources, build, check the gates, push, commit and tag; or change nothing."""
    wiring = wiring or Wiring()
    perform = wiring.perform
    with exclusive(project, wait=request.wait):
        params = load_params(project)
        require_committable(project)
        remote = git_remote(project, push_tag=request.push_tag, offline=params.runtime.offline)
        with checkpoint(project):
            watch_local_files(project, params)
            if remote:
                perform("fetch tags", partial(learn_of_tags, remote, required=request.push_tag))
            previous = last_tag(project)
            changes, stages = _build(project, params, request, wiring, previous)

            content = (project / MANIFEST).read_bytes()
            splits = Manifest.from_bytes(content, MANIFEST).splits
            rows = {name: split.rows for name, split in splits.items()}
            summary = f"{_describe_rows(rows)}.\n\nRevision: {revision_of(content)}"

            pushed = perform(
                "push", partial(dvc_repo.push, project, offline=params.runtime.offline)
            )
            _require_same_params(project, params)
            tag_remote = remote if request.push_tag else None
            tag = perform("commit and tag", partial(publish, project, summary, tag_remote))
    wiring.show_build(tag, previous)
    return Outcome(tag, tag != previous, revision_of(content), rows, changes, stages, pushed)


def _build(
    project: Project, params: Params, request: Request, wiring: Wiring, previous: str | None
) -> tuple[Changes, dict[str, str]]:
    look = partial(look_again, project, params, compact=request.compact, force=request.force)
    with wiring.open_runner(params) as runner:
        changes = wiring.perform("look at the sources", partial(look, runner=runner))
    if changes.added or changes.changed or changes.removed or changes.rewrite_bytes:
        log.info("%s", changes.describe())
    summaries = {}
    for stage in STAGES:
        # Readers trust the index stage's entry in dvc.lock, so a bad build must stop before it.
        if stage == "index":
            gates = partial(check_gates, project, params.gates, previous, request.accept)
            wiring.perform("check the gates", gates)
        reproduce = partial(
            dvc_repo.reproduce,
            project,
            stage,
            force=request.force and stage in ("download", "checksum"),
            flow_run_id=wiring.flow_run_id,
            environment=wiring.stage_environment,
        )
        if (summary := wiring.perform(f"stage {stage}", reproduce)) is not None:
            log.info("%s: %s", stage, summary.replace("\n", "\n  "))
            summaries[stage] = summary
    return changes, summaries


def _require_same_params(project: Project, params: Params) -> None:
    untracked = {"gates", "runtime"}
    if load_params(project).model_dump(exclude=untracked) != params.model_dump(exclude=untracked):
        raise Error(f"{PARAMS} changed during the refresh, so nothing was tagged. Refresh again.")


def _describe_rows(rows: Mapping[str, int]) -> str:
    return ", ".join(f"{count:,} rows in {name}" for name, count in rows.items())
