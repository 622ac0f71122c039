"""What a refresh would do."""

from dataclasses import dataclass
from typing import Any

from shardmill.params.parser import load_params
from shardmill.pipeline.dvc_repo import outdated_stages
from shardmill.project import STAGES, Project
from shardmill.publishing.exclusion import require_no_refresh
from shardmill.publishing.refresh import Request
from shardmill.publishing.tagging import build_of, last_tag
from shardmill.sources.pins.changes import Changes, look_again


@dataclass(frozen=True)
class Preview:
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


def preview(project: Project, request: Request) -> Preview:
    params = load_params(project)
    require_no_refresh(project)
    changes = look_again(
        project, params, compact=request.compact, force=request.force, dry_run=True
    )
    moved = changes.added or changes.changed or changes.removed or changes.rewrite_bytes
    outdated = STAGES if moved or request.force else outdated_stages(project)
    stages = STAGES[STAGES.index(outdated[0]) :] if outdated else ()
    tag = last_tag(project)
    is_tagged = tag is not None and build_of(project, tag) == build_of(project)
    return Preview(changes, stages, tag, is_tagged)
