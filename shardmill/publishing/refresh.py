"""A refresh's request, what its steps share, and its outcome. flows/refresh.py has the steps."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any

from shardmill.jobs.runner import Runner
from shardmill.params.parser import load_params
from shardmill.params.sections import Params
from shardmill.pipeline.graph import watch_local_files
from shardmill.pipeline.remote_only import keeping_no_copy, on_remote, require_remote_only_allowed
from shardmill.pipeline.reproduce import reproduce, warn_of_outdated_feeders
from shardmill.pipeline.steps import Step
from shardmill.pipeline.withholding import withhold_sources
from shardmill.project import Project
from shardmill.publishing.as_built import files_as_built
from shardmill.publishing.checkpoint import checkpoint
from shardmill.publishing.commit import require_committable
from shardmill.publishing.custody import Custody
from shardmill.publishing.durability import distrust_unsynced
from shardmill.publishing.publish import git_remote, learn_of_tags, open_custody
from shardmill.publishing.tagging import GitRemote, last_tag, warn_of_later_tag
from shardmill.publishing.turns import turn
from shardmill.sources.generators.code_changes import warn_of_uncommitted_code
from shardmill.sources.keeping.tracked import added_to_dvc
from shardmill.sources.pins.changes import Changes
from shardmill.sources.plan import Update


@dataclass(frozen=True)
class Request:
    compact: bool = False
    force: bool = False
    accept: bool = False
    push_tag: bool = False
    wait: bool = False
    remote_only: bool = False

    @property
    def update(self) -> Update:
        return Update(self.compact, self.force, self.accept)


class Recorded:
    """What the steps so far have done: each hands it to the next, with its own part added.

    `summaries` are those of the stages that ran, and `outs` the DVC address of every out. This
    is no dataclass, because Prefect would search one's every file name for futures.
    """

    def __init__(self, changes: Changes, summaries: dict[str, str], outs: dict[str, str]) -> None:
        self.changes, self.summaries, self.outs = changes, summaries, outs


@dataclass(frozen=True)
class Refresh:
    """A refresh under way. `previous` is the tag of the last revision."""

    project: Project
    params: Params
    request: Request
    runner: Runner
    git_remote: GitRemote | None
    custody: Custody
    previous: str | None

    def reproduce(
        self, stage: str, after: Recorded, force: bool = False, step: Step | None = None
    ) -> Recorded:
        """Run the stage's step, if it is out of date or forced, and record it in DVC."""
        self.as_built(after)
        done = reproduce(stage, self.project, self.params, self.runner, force, step)
        if self.project.remote_only and done.summary is not None:
            self.custody.claim_files(done.outs)  # which have gone to the remote already
        summary = {} if done.summary is None else {stage: done.summary}
        return Recorded(after.changes, after.summaries | summary, after.outs | done.outs)

    def as_built(self, steps: Recorded) -> dict[str, bytes]:
        """params.yaml and the locks. Stops unless they are what `steps` used and made."""
        return files_as_built(self.project, self.params, steps.outs)


@contextmanager
def refreshing(
    project: Project,
    request: Request,
    open_runner: Callable[[Project, Params], AbstractContextManager[Runner]],
) -> Iterator[Refresh]:
    """Hold the project for a refresh, and put its locks and outs back if the block fails."""
    with turn(project, "refresh", wait=request.wait):
        params = load_params(project)
        require_committable(project)
        remote = git_remote(project, push_tag=request.push_tag, offline=params.runtime.offline)
        distrust_unsynced(project, params)
        if request.remote_only:  # here too, since undoing such a refresh empties data/
            require_remote_only_allowed(params)
        withhold_sources(project, params)  # before the checkpoint, so that a failure leaves it so
        added = added_to_dvc(project, params)
        with checkpoint(project, added, request.remote_only), ExitStack() as stack:
            if request.remote_only:
                project = stack.enter_context(keeping_no_copy(on_remote(project, params)))
            runner = stack.enter_context(open_runner(project, params))
            watch_local_files(project, params)
            warn_of_uncommitted_code(project, params)
            warn_of_outdated_feeders(project)
            if remote:
                learn_of_tags(remote, required=request.push_tag)
            warn_of_later_tag(project)
            custody = open_custody(project, remote, offline=params.runtime.offline)
            yield Refresh(project, params, request, runner, remote, custody, last_tag(project))


@dataclass(frozen=True)
class Outcome:
    tag: str
    published: bool
    revision: str
    rows: dict[str, int]
    changes: Changes
    stages: dict[str, str]  # the summaries of those that ran
    pushed_files: int | None
    accepted: list[str]  # the gates' objections that were overridden

    def describe(self) -> str:
        pushed = f" Pushed {self.pushed_files:,} files." if self.pushed_files else ""
        if not self.published:
            return f"Nothing changed: {self.tag} is still the latest revision.{pushed}"
        return f"Published {self.tag}: {describe_rows(self.rows)}.{pushed}"

    def to_json(self) -> dict[str, Any]:
        return {**vars(self), "changes": self.changes.to_json()}


def describe_rows(rows: Mapping[str, int]) -> str:
    return ", ".join(f"{count:,} rows in {name}" for name, count in rows.items())
