import threading
from dataclasses import dataclass, field

import httpx
import pytest
from prefect import flow
from prefect.runtime import flow_run
from prefect.settings import PREFECT_API_URL, temporary_settings

from shardmill.base.errors import Error, TransientError
from shardmill.flows.connection import send_records
from shardmill.running.exchange import Exchange
from shardmill.tasks import progress_bar
from shardmill.tasks.prefect_runner import PrefectRunner
from tests.projects import prefect_server  # noqa: F401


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


def test_long_work_shows_one_bar_that_ends_full(run_jobs, prefect_server, monkeypatch):  # noqa: F811
    monkeypatch.setattr(progress_bar, "_INTERVAL_SECONDS", 0)

    _, run_id = run_jobs([Job("a"), Job("b"), Job("c")])

    of_run = {"flow_runs": {"id": {"any_": [run_id]}}}
    [bar] = httpx.post(f"{prefect_server}/artifacts/filter", json=of_run, timeout=60).json()
    assert (bar["type"], bar["data"], bar["description"]) == ("progress", 100, "scatter")
