"""Which old runs `shardmill serve` deletes, on a real Prefect server."""

import time
from datetime import UTC, datetime, timedelta
from types import SimpleNamespace

import httpx
import pytest
from prefect.client.orchestration import SyncPrefectClient

from shardmill.flows.serving import pruning
from tests.browser import wait_for
from tests.projects import prefect_server  # noqa: F401

pytestmark = pytest.mark.slow


def make_a_pass(pruner):
    """Other tests leave runs on the server too, so the number of pages is not known."""
    while pruner._due <= time.monotonic():
        pruner.step()


def test_only_the_projects_own_old_runs_go_with_their_records(prefect_server, monkeypatch):  # noqa: F811
    httpx.get(f"{prefect_server}/health", timeout=300)
    ours = {"project": "/pruned", "push_tag": False}

    def post(path, body):
        reply = httpx.post(f"{prefect_server}/{path}", json=body, timeout=60).raise_for_status()
        return reply.content and reply.json()

    def make_run(flow, parameters, state="COMPLETED", **fields):
        fields |= {"flow_id": post("flows/", {"name": flow})["id"], "parameters": parameters}
        run = post("flow_runs/", {**fields, "state": {"type": state}})
        of_run = {"flow_run_id": run["id"]}
        line = {"name": "n", "level": 20, "message": "m", "timestamp": run["created"]}
        post("logs/", [line | of_run])
        post("artifacts/", {"key": "pruned", "type": "markdown", "data": "d", **of_run})
        return run["id"]

    def left(ids):
        of_runs = {"flow_run_id": {"any_": ids}}
        return [
            {run["id"] for run in post("flow_runs/filter", {"flow_runs": {"id": {"any_": ids}}})},
            {line["flow_run_id"] for line in post("logs/filter", {"logs": of_runs})},
            {made["flow_run_id"] for made in post("artifacts/filter", {"artifacts": of_runs})},
        ]

    def ninety_days_pass():
        then = datetime.now(UTC) + timedelta(days=90)
        monkeypatch.setattr(pruning, "datetime", SimpleNamespace(now=lambda _: then))

    users = make_run("nightly", ours)
    call = post("task_runs/", {"flow_run_id": users, "task_key": "call", "dynamic_key": "0"})
    kept = {
        users,
        make_run("refresh", ours, parent_task_run_id=call["id"]),
        make_run("refresh", {"project": "/pruned"}),
        make_run("refresh", {**ours, "project": "/another"}),
        make_run("refresh", ours, state="RUNNING"),
        ends_late := make_run("refresh", ours, state="RUNNING"),
    }
    old = [
        make_run("refresh", ours),
        make_run("refresh", ours, state="CRASHED"),
        make_run("stage", {"project": "/pruned", "dvc_stage": "index"}),
    ]
    ninety_days_pass()
    post(f"flow_runs/{ends_late}/set_state", {"state": {"type": "COMPLETED"}})

    monkeypatch.setattr(pruning, "_PAGE_RUNS", 2)
    with SyncPrefectClient(prefect_server) as client:
        pruner = pruning.Pruner(client, "/pruned", timedelta(days=90))
        make_a_pass(pruner)
        wait_for(lambda: left([*kept, *old]) == [kept] * 3, "the old runs' logs to go", 30)

        ninety_days_pass()
        for is_next_day in (False, True):
            pruner._due -= 86_400 * is_next_day
            make_a_pass(pruner)
            assert left([*kept])[0] == (kept - {ends_late} if is_next_day else kept)
