"""A refresh's request, what its steps share, and its outcome. tasks/chain.py has the steps."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass, field
from typing import Any

from shardmill.base.step_result import StepResult
from shardmill.jobs.runner import Runner
from shardmill.params.parser import load_params
from shardmill.params.sections import Params
from shardmill.pipeline.graph import watch_local_files
from shardmill.pipeline.remote_only import applying_retention, open_project
from shardmill.pipeline.reproduce import Reproduced, reproduce, warn_of_outdated_feeders
from shardmill.pipeline.withholding import withhold_sources
from shardmill.project import Project
from shardmill.publishing.as_built import files_as_built
from shardmill.publishing.checkpoint import checkpoint
from shardmill.publishing.commit import require_committable
from shardmill.publishing.custody import Custody
from shardmill.publishing.durability import distrust_unsynced
from shardmill.publishing.git_remote import GitRemote, find_git_remote, learn_of_tags
from shardmill.publishing.publish import open_custody
from shardmill.publishing.tagged_builds import last_tag, warn_of_later_tag
from shardmill.publishing.turns import turn
from shardmill.sources.generators.code_changes import warn_of_uncommitted_code
from shardmill.sources.keeping.tracked import added_to_dvc
from shardmill.sources.pins.changes import Changes
from shardmill.sources.plan import Update


@dataclass(frozen=True)
class Request:
    """The options of `shardmill refresh`."""

    compact: bool = False
    force: bool = False
    accept: bool = False
    push_tag: bool = False
    wait: bool = False
    remote_only: bool = False

    @property
    def update(self) -> Update:
        return Update(self.compact, self.force, self.accept)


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
    stages: dict[str, Reproduced[Any]] = field(default_factory=dict)  # those that are done

    @property
    def outs(self) -> dict[str, str]:
        """The DVC address of every out of the stages so far."""
        return {out: md5 for stage in self.stages.values() for out, md5 in stage.outs.items()}

    def reproduce(self, stage: str, given: object, force: bool = False) -> Reproduced[Any]:
        """Run the stage's step on `given`, if it is out of date or forced, and record it in DVC."""
        self.as_built()
        done = reproduce(stage, self.project, self.params, self.runner, force, given)
        if self.request.remote_only and done.work:
            self.custody.claim_files(done.outs)  # which have gone to the remote already
        self.stages[stage] = done
        return done

    def as_built(self) -> dict[str, bytes]:
        """params.yaml and the locks. Stops unless they are what the stages used and made."""
        return files_as_built(self.project, self.params, self.outs)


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
        remote = find_git_remote(project, push_tag=request.push_tag, offline=params.runtime.offline)
        distrust_unsynced(project)
        withhold_sources(project, params)  # before the checkpoint, so that a failure leaves it so
        # Also before it, since undoing a refresh that keeps no data empties data/.
        project = open_project(project, params, remote_only=request.remote_only)
        added = added_to_dvc(project, params)
        with checkpoint(project, added, request.remote_only), ExitStack() as stack:
            stack.enter_context(applying_retention(project))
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
    """What a refresh did."""

    tag: str
    published: bool
    revision: str
    rows: dict[str, int]
    changes: Changes
    stages: dict[str, StepResult]  # the results of those that ran
    pushed_files: int | None
    accepted: list[str]  # the gates' objections that were overridden

    def describe(self) -> str:
        pushed = f" Pushed {self.pushed_files:,} files." if self.pushed_files else ""
        if not self.published:
            return f"Nothing changed: {self.tag} is still the latest revision.{pushed}"
        return f"Published {self.tag}: {describe_rows(self.rows)}.{pushed}"

    def to_json(self) -> dict[str, Any]:
        summaries = {name: result.summary() for name, result in self.stages.items()}
        return {**vars(self), "changes": self.changes.to_json(), "stages": summaries}


def describe_rows(rows: Mapping[str, int]) -> str:
    return ", ".join(f"{count:,} rows in {name}" for name, count in rows.items())
