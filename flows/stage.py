"""A stage under plain `dvc repro`, as a flow run of its own."""

from prefect import flow

from shardmill.flows.connection import run_flow, witnessed
from shardmill.params.sections import Params
from shardmill.pipeline.steps import run_stage
from shardmill.project import Project
from shardmill.tasks.step import task_runner


def run_stage_flow(name: str, project: Project, params: Params, *, is_temporary: bool) -> str:
    def build() -> str:
        with task_runner(project, params) as runner:
            return run_stage(name, project, params, runner)

    @flow(name="stage", flow_run_name=lambda: f"{project.root.name} {name}")
    def stage() -> str:
        return witnessed(build)

    return run_flow(stage, build, is_temporary=is_temporary)
