"""Bringing a stage up to date in this process, and leaving DVC's files as `dvc repro` would."""

import logging
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from shardmill.base.errors import Error
from shardmill.base.step_result import StepResult
from shardmill.jobs.runner import Runner
from shardmill.params.sections import Params
from shardmill.pipeline.command import MEMORY_ADVICE
from shardmill.pipeline.dvc_repo.stages import DvcStage, open_stage, outdated_feeders
from shardmill.pipeline.recording import has_changed, record_frozen, run_and_record
from shardmill.pipeline.remote_only import run_by_dvc
from shardmill.pipeline.steps import STEPS, local_runner
from shardmill.pipeline.withholding import withhold_sources
from shardmill.project import STAGES, Project
from shardmill.shards import reuse

log = logging.getLogger(__name__)

R = TypeVar("R", bound=StepResult)


@dataclass(frozen=True)
class Printed(StepResult):
    """The output of a stage's command that the user has edited, and that DVC therefore ran."""

    text: str

    def describe(self) -> str:
        return self.text


class Reproduced(Generic[R]):
    """A stage that is up to date. `outs` has the address of each of its outs in dvc.lock.

    This is no dataclass, because Prefect would search one's every file name for futures.
    """

    def __init__(self, work: R | Printed | None, outs: dict[str, str]) -> None:
        self.work = work  # None if the stage did not have to run
        self.outs = outs

    @property
    def result(self) -> R | None:
        """The step's result, if the step ran in this process."""
        return None if isinstance(self.work, Printed) else self.work


def reproduce(
    name: str,
    project: Project,
    params: Params,
    runner: Runner | None = None,
    force: bool = False,
    given: object = None,
) -> Reproduced[Any]:
    """Run the stage's step if DVC finds it out of date, or if forced, and record its outs.

    `given` is the result of the step before it. The caller holds the project's turn.
    """
    if name == "index":  # by now dvc.lock says whether this build drops a column
        withhold_sources(project, params)
    with open_stage(project, name) as stage:
        work: StepResult | None = None
        if stage.is_frozen:
            log.warning("The %s stage is frozen. `dvc unfreeze %s` lets it run.", name, name)
            record_frozen(stage, project)
        elif force or _is_outdated(stage, project, params):
            if stage.is_edited:
                work = Printed(run_by_dvc(stage, project))
            else:
                runner = runner or local_runner(project)
                work = _run_step(stage, project, params, runner, given)
            work.log(name)
        return Reproduced(work, stage.outs)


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
    if has_changed(stage, project):
        return True
    return stage.name == "reshuffle" and reuse.is_outdated(project, params)


def _run_step(
    stage: DvcStage, project: Project, params: Params, runner: Runner, given: object
) -> StepResult:
    def step() -> StepResult:
        return STEPS[stage.name](project, params, runner, given)

    try:
        return run_and_record(stage, project, step)
    except MemoryError:
        raise Error(f"The {stage.name} stage was refused memory. {MEMORY_ADVICE}") from None
