"""A stage under plain `dvc repro`, as a flow run of its own."""

from functools import partial

from prefect import flow

from shardmill.flows.recording import run_body, run_flow
from shardmill.params.sections import Params
from shardmill.pipeline.steps import run_stage
from shardmill.project import Project
from shardmill.tasks.step import task_runner


def run_stage_flow(name: str, project: Project, params: Params, *, is_temporary: bool) -> str:
    """Run the stage's step, and return its summary."""

    def build() -> str:
        with task_runner(project, params) as runner:
            return run_stage(name, project, params, runner).summary()

    run_name = f"{project.root.name} {name}"

    @flow(name="stage", flow_run_name=lambda: run_name)
    def stage(project: str, dvc_stage: str) -> str:
        """The parameters are for the record: `serve` knows a project's old runs by them."""
        return run_body(build)

    return run_flow(partial(stage, str(project.root), name), build, is_temporary=is_temporary)
