import threading
from dataclasses import dataclass, field
from functools import partial

import httpx
import pytest
from prefect import flow
from prefect.logging.handlers import APILogWorker
from prefect.runtime import flow_run
from prefect.settings import PREFECT_API_URL, temporary_settings

from shardmill.base.errors import Error, TransientError
from shardmill.flows.connection import send_records
from shardmill.jobs.exchange import Exchange
from shardmill.jobs.job_parts import run_part
from shardmill.tasks import policy, progress_bar
from shardmill.tasks.logs import forwarding_logs
from shardmill.tasks.policy import attempt, retrying_task
from shardmill.tasks.prefect_runner import PrefectRunner
from tests.projects import (
    prefect_server,  # noqa: F401
    wait_for,
)


@dataclass
class Job:
    label: str
    failures: list = field(default_factory=list)


def step(job):
    if job.failures:
        raise job.failures.pop(0)
    return job.label, threading.current_thread().name


@pytest.fixture
def run_jobs(prefect_server, tmp_path):  # noqa: F811
    def run(jobs, workers=2):
        @flow
        def scatter():
            return PrefectRunner(Exchange.in_folder(tmp_path)).map(
                "scatter", step, jobs, workers
            ), flow_run.id

        return scatter()

    httpx.get(f"{prefect_server}/health", timeout=300)
    with temporary_settings({PREFECT_API_URL: prefect_server}):
        yield run
        send_records()


def test_results_keep_their_order_on_no_more_threads_than_workers(run_jobs):
    jobs = [Job(f"{{{n}}}", [TransientError("busy")] * (n == 0)) for n in range(6)]

    results, _ = run_jobs(jobs)

    assert [label for label, _ in results] == [job.label for job in jobs]
    assert len({thread for _, thread in results}) <= 2


def test_an_error_that_cannot_pass_is_raised_without_a_retry(run_jobs):
    job = Job("a", [Error("not found"), Error("tried again")])

    with pytest.raises(Error, match="not found"):
        run_jobs([job])

    assert len(job.failures) == 1


def recorded_tasks(api, run_id, count):
    def ended():
        of_run = {"flow_runs": {"id": {"any_": [run_id]}}}
        runs = httpx.post(f"{api}/task_runs/filter", json=of_run, timeout=60).json()
        return sum(run["end_time"] is not None for run in runs) == count and runs

    return {run["name"]: (run["state_name"], run["run_count"]) for run in wait_for(ended)}


def test_a_retried_job_and_a_retried_file_end_completed_with_their_tries_counted(
    prefect_server,  # noqa: F811
    run_jobs,
    tmp_path,
):
    busy = [TransientError("busy")] * 2
    files = [Job("a.csv"), Job("b.csv", [*busy])]

    def work(job):
        if job.label == "many":
            return [run_part(file.label, partial(step, file)) for file in files]
        return step(job)

    @flow
    def refresh():
        runner = PrefectRunner(Exchange.in_folder(tmp_path))
        jobs = [Job("calm"), Job("flaky", [*busy]), Job("many")]
        stage = partial(attempt, partial(runner.map, "download", work, jobs, 3))
        retrying_task("stage", lambda: stage(), lambda: "stage")()
        return flow_run.id

    assert recorded_tasks(prefect_server, refresh(), 5) == {
        "stage": ("Completed", 1),
        "download calm": ("Completed", 1),
        "download flaky": ("Completed", 3),
        "download many": ("Completed", 1),
        "download b.csv": ("Completed", 3),
    }


def test_spent_retries_keep_their_advice_and_are_logged_once(
    prefect_server,  # noqa: F811
    run_jobs,
    tmp_path,
    monkeypatch,
):
    monkeypatch.setattr(policy.retry, "RETRY_DELAYS_SECONDS", ())
    run_ids = []

    @flow
    def refresh():
        run_ids.append(flow_run.id)
        with forwarding_logs():
            jobs = [Job("a", [TransientError("It answered 503.\nSo did the mirror.")])]
            PrefectRunner(Exchange.in_folder(tmp_path)).map("download", step, jobs, 1)

    with pytest.raises(Error, match="a new run resumes") as failure:
        refresh()

    APILogWorker.drain_all()
    of_run = {"logs": {"flow_run_id": {"any_": run_ids}}}
    logs = httpx.post(f"{prefect_server}/logs/filter", json=of_run, timeout=60).json()
    assert [log["message"] for log in logs if "503" in log["message"]] == [str(failure.value)]


def test_long_work_shows_one_bar_that_ends_full(run_jobs, prefect_server, monkeypatch):  # noqa: F811
    monkeypatch.setattr(progress_bar, "_INTERVAL_SECONDS", 0)

    _, run_id = run_jobs([Job("a"), Job("b"), Job("c")])

    of_run = {"flow_runs": {"id": {"any_": [run_id]}}}
    [bar] = httpx.post(f"{prefect_server}/artifacts/filter", json=of_run, timeout=60).json()
    assert (bar["type"], bar["data"], bar["description"]) == ("progress", 100, "scatter")
