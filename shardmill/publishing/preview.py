"""The dry run, which tells what a refresh would do."""

from dataclasses import dataclass
from typing import Any

from shardmill.params.parser import load_params
from shardmill.pipeline.remote_only import open_project
from shardmill.pipeline.reproduce import is_frozen, stages_to_run, warn_of_outdated_feeders
from shardmill.project import Project
from shardmill.publishing.refresh import Request
from shardmill.publishing.tagged_builds import is_tagged, last_tag, warn_of_later_tag
from shardmill.publishing.turns import require_no_writer
from shardmill.shards.reuse import with_true_cost
from shardmill.sources.fetch import forecast
from shardmill.sources.pins.changes import Changes, changes_of
from shardmill.sources.plan import plan_sources


@dataclass(frozen=True)
class DryRun:
    """The answer of a dry run: what has changed, and which stages would run."""

    changes: Changes
    stages: tuple[str, ...]
    tag: str | None
    is_tagged: bool  # whether `tag` names the build as it stands

    def describe(self) -> str:
        if self.stages:
            verdict = f"A refresh would run {', '.join(self.stages)}."
        elif self.is_tagged:
            verdict = f"A refresh would do nothing: {self.tag} is up to date."
        else:
            verdict = "A refresh would publish the build as it stands."
        return f"{self.changes.describe()}\n{verdict}"

    def to_json(self) -> dict[str, Any]:
        return {**vars(self), "changes": self.changes.to_json()}


def preview(project: Project, request: Request) -> DryRun:
    """Forecast a refresh, without downloading or writing anything."""
    params = load_params(project)
    require_no_writer(project)
    warn_of_outdated_feeders(project)
    warn_of_later_tag(project)
    project = open_project(project, params, remote_only=request.remote_only)
    changes = Changes()
    if not is_frozen("download", project):
        changes = changes_of(forecast(plan_sources(project, params, request.update)))
    stages = stages_to_run(project, params, sources_moved=changes.moved or request.force)
    if "reshuffle" in stages:
        changes = with_true_cost(project, params, changes)
    tag = last_tag(project)
    return DryRun(changes, stages, tag, is_tagged(project, tag))
