"""Bringing a stage up to date in this process, and leaving DVC's files as `dvc repro` would."""

import logging
from dataclasses import dataclass

from shardmill.base.errors import Error
from shardmill.base.remarks import log_summary
from shardmill.jobs.runner import Runner
from shardmill.params.sections import Params
from shardmill.pipeline import remote_outs
from shardmill.pipeline.command import MEMORY_ADVICE
from shardmill.pipeline.dvc_repo.stages import DvcStage, open_stage, outdated_feeders
from shardmill.pipeline.known_md5s import Address, known_addresses
from shardmill.pipeline.steps import STEPS, Step, local_runner
from shardmill.pipeline.withholding import withhold_sources
from shardmill.project import DVC_YAML, STAGES, Project
from shardmill.shards import reuse
from shardmill.storage.remote_objects import RemoteProject

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Reproduced:
    """`summary` is None if the stage did not run. `outs` has each one's address in dvc.lock."""

    summary: str | None
    outs: dict[str, str]


def reproduce(
    name: str,
    project: Project,
    params: Params,
    runner: Runner | None = None,
    force: bool = False,
    step: Step | None = None,
) -> Reproduced:
    """Run the stage's step if DVC finds it out of date, or if forced, and record its outs.

    `step` is the stage's step with its inputs bound, if the caller has them. The caller holds
    the project's turn.
    """
    if name == "index":  # by now dvc.lock says whether this build drops a column
        withhold_sources(project, params)
    with open_stage(project, name) as stage:
        summary = None
        if stage.is_frozen:
            log.warning("The %s stage is frozen. `dvc unfreeze %s` lets it run.", name, name)
            if not project.remote_only and stage.has_changed():
                stage.run_command()  # DVC records its outs as they are, or misses them
        elif force or _is_outdated(stage, project, params):
            if stage.is_edited and project.remote_only:
                raise Error(
                    f"The {name} stage's command or outs in {DVC_YAML} have been edited, so DVC "
                    "must run it, with the data here. Restore them, or leave out --remote-only."
                )
            if stage.is_edited:
                summary = stage.run_command()
            else:
                runner = runner or local_runner(project)
                summary = _run_step(stage, step or STEPS[name], project, params, runner)
            log_summary(summary, heading=name)
        return Reproduced(summary, stage.outs)


def is_frozen(name: str, project: Project) -> bool:
    with open_stage(project, name) as stage:
        return stage.is_frozen


def warn_of_outdated_feeders(project: Project) -> None:
    for name in outdated_feeders(project):
        log.warning(
            "Your stage %s is out of date, and the data is built from what it makes. A refresh "
            "never runs it: run `dvc repro %s` first.",
            name,
            name,
        )


def stages_to_run(
    project: Project, params: Params, *, sources_moved: bool = False
) -> tuple[str, ...]:
    """The stages that are out of date, and those that follow from them."""
    found, follows = [], sources_moved
    for name in STAGES:
        with open_stage(project, name) as stage:
            if follows := not stage.is_frozen and (follows or _is_outdated(stage, project, params)):
                found.append(name)
    return tuple(found)


def _is_outdated(stage: DvcStage, project: Project, params: Params) -> bool:
    """DVC cannot see that a reader has been corrected since the shards were built."""
    if isinstance(project, RemoteProject):
        has_changed = remote_outs.has_changed(stage, project)
    else:
        has_changed = stage.has_changed()
    return has_changed or (stage.name == "reshuffle" and reuse.is_outdated(project, params))


def _run_step(stage: DvcStage, step: Step, project: Project, params: Params, runner: Runner) -> str:
    def run() -> tuple[str, list[Address]]:
        try:
            summary = step(project, params, runner)
        except MemoryError:
            raise Error(f"The {stage.name} stage was refused memory. {MEMORY_ADVICE}") from None
        return summary, known_addresses(stage.name, project, params)

    with stage.running():
        summary, addresses = run()
        if isinstance(project, RemoteProject):
            stage.record_sent(addresses, remote_outs.send_outs(stage, project))
            return summary
        with stage.locked() as is_disturbed:
            if is_disturbed:  # finished work is kept, so this only puts the outs in place again
                _, addresses = run()
            stage.record(addresses)
    return summary
