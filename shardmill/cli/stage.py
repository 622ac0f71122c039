"""`shardmill stage`: what dvc.yaml runs."""

import os
from argparse import ArgumentParser, Namespace

from shardmill.flows.configured import prefect_session, server_is_configured
from shardmill.params.parser import load_params
from shardmill.pipeline.experiment import borrow_untracked_files
from shardmill.pipeline.lifetime import PARENT_VARIABLE, end_with
from shardmill.pipeline.steps import run_stage
from shardmill.pipeline.turns import one_stage
from shardmill.project import STAGES, Project


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("name", choices=STAGES)


def run(args: Namespace) -> None:
    if "DVC_STAGE" in os.environ:
        end_with(int(os.environ.get(PARENT_VARIABLE, os.getppid())))
    project = Project.find()
    params = load_params(project)
    with one_stage(project):
        borrow_untracked_files(project, params, args.name)
        if params.rows.map or any(e.generator for es in params.sources.values() for e in es):
            from shardmill.pipeline.graph import watch_code

            watch_code(project, params, args.name)
        if not server_is_configured() and params.runtime.cluster is None:
            print(run_stage(args.name, project, params))
            return
        with prefect_session() as is_temporary:
            from shardmill.flows.stage import run_stage_flow

            print(run_stage_flow(args.name, project, params, is_temporary=is_temporary))
