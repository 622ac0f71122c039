"""`shardmill stage`: what dvc.yaml runs."""

import os
import sys
from argparse import ArgumentParser, Namespace
from uuid import UUID

from shardmill.base.errors import Error
from shardmill.flows.configured import prefect_session, server_is_configured
from shardmill.params.parser import load_params
from shardmill.pipeline.dvc_stage import build_stage
from shardmill.pipeline.handover import Handover
from shardmill.pipeline.lifetime import end_with
from shardmill.project import STAGES, Project
from shardmill.publishing.exclusion import one_stage


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("name", choices=STAGES)


def run(args: Namespace) -> int:
    handover = Handover.received()
    if handover is None:
        if "DVC_STAGE" in os.environ:
            end_with(os.getppid())
        print(_run(args.name, server_is_configured(), None))
        return 0
    end_with(handover.pid)
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # the refresh's stdout may be JSON
    try:
        handover.reply(_run(args.name, bool(handover.flow_run_id), handover.flow_run_id))
    except (Error, OSError) as error:
        remedy = "" if isinstance(error, Error) else ". Mend that and run again; work is kept."
        handover.reply(f"{error}{remedy}")
        return 1
    except KeyboardInterrupt:
        os._exit(130)  # without waiting for threads, or repeating what the refresh will say
    return 0


def _run(name: str, reported: bool, flow_run_id: str | None) -> str:
    project = Project.find()
    params = load_params(project)
    with one_stage(project):
        if not reported and params.runtime.cluster is None:
            return build_stage(name, project, params)
        with prefect_session() as is_temporary:
            from shardmill.flows.stage import join_flow_run, run_own_flow

            if flow_run_id:
                return join_flow_run(UUID(flow_run_id), name, project, params)
            return run_own_flow(name, project, params, is_temporary=is_temporary)
