"""A stage's tasks in Prefect: in the refresh's flow run, or in a flow run of their own."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from uuid import UUID

import httpx
from prefect import Flow, flow, get_client
from prefect.context import hydrated_context
from prefect.results import get_result_store

from shardmill.flows.connection import run_flow, send_records, server_answers, witnessed
from shardmill.params.sections import Params
from shardmill.pipeline.dvc_stage import build_stage
from shardmill.project import WORK, Project
from shardmill.running.exchange import Exchange
from shardmill.running.runner import Runner
from shardmill.tasks.logs import forwarding_logs
from shardmill.tasks.prefect_runner import PrefectRunner

log = logging.getLogger(__name__)


@contextmanager
def task_runner(project: Project, params: Params) -> Iterator[Runner]:
    """Use within a flow run."""
    if params.runtime.cluster is None:
        yield PrefectRunner(Exchange.in_folder(project / WORK))
        return
    from shardmill.tasks.cluster import cluster_runner

    with cluster_runner(project, params) as runner:
        yield runner


def run_own_flow(name: str, project: Project, params: Params, *, is_temporary: bool) -> str:
    """Under plain `dvc repro`."""

    @flow(name="stage", flow_run_name=lambda: f"{project.root.name} {name}")
    def stage() -> str:
        return witnessed(partial(_build, name, project, params))

    return run_flow(stage, partial(build_stage, name, project, params), is_temporary=is_temporary)


def join_flow_run(flow_run_id: UUID, name: str, project: Project, params: Params) -> str:
    """Under a refresh, which is another process."""
    if not server_answers():
        return build_stage(name, project, params)
    with get_client(sync_client=True) as client:
        try:
            flow_run = client.read_flow_run(flow_run_id)
        except httpx.HTTPError as error:
            log.warning("Prefect will not show the %s stage (%s).", name, type(error).__name__)
            return build_stage(name, project, params)
        # Made again from the run's id, as the serialized context would hold the user's secrets.
        context = {
            "flow": Flow(_build, name="refresh", validate_parameters=False),
            "flow_run": flow_run,
            "result_store": get_result_store(),
        }
        with hydrated_context({"flow_run_context": context}, client), forwarding_logs():
            try:
                return _build(name, project, params)
            finally:
                send_records()


def _build(name: str, project: Project, params: Params) -> str:
    with task_runner(project, params) as runner:
        return build_stage(name, project, params, runner)
