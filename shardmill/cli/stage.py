"""`shardmill stage`: what dvc.yaml runs."""

import os
import time
from argparse import ArgumentParser, Namespace

from shardmill.base.collector import import_quickly
from shardmill.base.lifetime import PARENT_VARIABLE, end_with
from shardmill.flows.session import prefect_session, server_is_configured
from shardmill.params.parser import load_params
from shardmill.pipeline.experiment import borrow_untracked_files
from shardmill.pipeline.outs import hashed_files
from shardmill.pipeline.steps import run_stage
from shardmill.pipeline.withholding import withhold_sources
from shardmill.project import STAGES, Project
from shardmill.publishing.turns import stage_turn

_WORTH_TELLING_BYTES = 300_000_000  # DVC hashes less in the time that importing it takes


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("name", choices=STAGES)


def run(args: Namespace) -> None:
    is_under_dvc, started = "DVC_STAGE" in os.environ, time.time()
    if is_under_dvc:
        end_with(int(os.environ.get(PARENT_VARIABLE, os.getppid())))
    project = Project.find()
    with stage_turn(project):
        params = load_params(project)
        withhold_sources(project, params)
        borrow_untracked_files(project, params, args.name)
        if params.rows.in_use() or any(e.generator for es in params.sources.values() for e in es):
            from shardmill.pipeline.graph import watch_code

            watch_code(project, params, args.name)
        if not server_is_configured() and params.runtime.cluster is None:
            print(run_stage(args.name, project, params).summary())
        else:
            with prefect_session() as is_temporary:
                from shardmill.flows.stage import run_stage_flow

                print(run_stage_flow(args.name, project, params, is_temporary=is_temporary))
        if is_under_dvc:
            _tell_dvc(args.name, project, started)


def _tell_dvc(stage: str, project: Project, started: float) -> None:
    """Give DVC the digests of a stage's new files, if that saves much hashing.

    It already knows the files that earlier builds made. The store backdates files a little.
    """
    files = hashed_files(stage, project)
    new = (file.status for file in files if file.status.st_mtime > started - 2)
    if sum(status.st_size for status in new) > _WORTH_TELLING_BYTES:
        stages = import_quickly("shardmill.pipeline.dvc_repo.stages")
        stages.remember_hashes(project, files)
