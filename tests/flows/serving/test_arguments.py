import os
import socket
from datetime import timedelta
from uuid import uuid4

import pytest
from hypothesis import given
from hypothesis import strategies as st
from prefect.client.schemas.objects import FlowRun
from prefect.settings import temporary_settings
from prefect.states import Failed

from shardmill.base.errors import Error
from shardmill.cli.main import main
from shardmill.flows.serving import supervisor
from shardmill.flows.serving.deployment import Service
from shardmill.flows.serving.schedule import make_schedule
from shardmill.project import Project
from tests.building import write_params


@pytest.fixture
def refusal(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(write_params(tmp_path).root)
    monkeypatch.setattr(os, "environ", os.environ.copy())

    def ask(*arguments):
        assert main(["serve", *arguments]) == 1
        return capsys.readouterr().err

    return ask


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--cron", "0 25 * * *"], "not a cron expression"),
        (["--cron", ""], "not a cron expression"),
        (["--cron", "0 3 30 2 *"], "not a cron expression"),
        (["--interval", "5"], "not a duration"),
        (["--interval", "1s"], "from 10s"),
        (["--interval", "1h", "--timezone", "new york"], "'America/New_York'"),
        (["--interval", "1h", "--timezone", "Europe/Pariss"], "'Europe/Paris'"),
        (["--timezone", "UTC"], "Add --cron or --interval"),
        (["--port", "70000"], "from 1 to 65535"),
        (["--keep-runs", "0"], "a number of days"),
        (["--name", "a/b"], "Use letters"),
        (["--webhook-env", "NO_SUCH_VARIABLE"], "is not set"),
    ],
)
def test_a_mistake_is_named_before_anything_starts(refusal, monkeypatch, arguments, message):
    monkeypatch.setattr(supervisor, "serve", lambda *_: pytest.fail("it started"))
    assert message in refusal(*arguments)


def test_remote_only_is_refused_at_the_start_if_a_column_is_dropped(refusal, monkeypatch, tmp_path):
    monkeypatch.setattr(supervisor, "serve", lambda *_: pytest.fail("it started"))
    write_params(tmp_path, columns={"email": {"drop": True}})
    assert "allow_pushing_dropped" in refusal("--remote-only")


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (["--port", "4321"], timedelta(days=90)),
        (["--port", "4321", "--keep-runs", "all"], None),
        ([], None),
        (["--keep-runs", "7"], timedelta(days=7)),
    ],
)
def test_a_joined_servers_runs_are_deleted_only_on_request(
    refusal, monkeypatch, arguments, expected
):
    calls = []
    monkeypatch.setenv("PREFECT_API_URL", "http://127.0.0.1:4321/api")
    monkeypatch.setattr(supervisor, "serve", lambda *given: calls.append(given))
    assert main(["serve", *arguments]) == 0
    assert calls[0][-1] == expected


def test_a_port_in_use_is_named(refusal):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "Choose another with --port" in refusal("--port", str(taken.getsockname()[1]))


def test_a_configured_server_that_is_down_is_named_without_its_password(refusal, monkeypatch):
    monkeypatch.setattr(supervisor, "_JOIN_SECONDS", 0)
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{deaf.getsockname()[1]}/api"
        monkeypatch.setenv("PREFECT_API_URL", url := f"http://me:s3cr3t@{address}")
        with temporary_settings({"api.url": url}):
            message = refusal()
    assert f"http://{address} cannot be used" in message
    assert "s3cr3t" not in message


@pytest.mark.parametrize(("cron", "interval"), [("0 3 * * *", None), (None, "1d12h"), (None, None)])
def test_the_runner_gets_the_schedule_as_given(cron, interval):
    schedule = make_schedule(cron, interval, (cron or interval) and "asia/tokyo")
    service = Service(name="a", project="/a", schedule=schedule, push_tag=False)
    assert Service.model_validate_json(service.model_dump_json()) == service
    assert schedule is None or schedule.timezone == "Asia/Tokyo"


def test_an_interval_counts_from_local_midnight_whenever_it_starts():
    schedule = make_schedule(None, "1d12h", "Asia/Tokyo")
    assert schedule.interval == timedelta(hours=36)
    assert schedule.anchor_date.isoformat() == "2024-01-01T00:00:00+09:00"


@given(st.text("0123456789*/-,#L smhd@", max_size=14))
def test_any_schedule_is_taken_or_refused_by_name(text):
    for flag, arguments in {"--cron": (text, None), "--interval": (None, text)}.items():
        try:
            assert make_schedule(*arguments, None).timezone == "UTC"
        except Error as error:
            assert str(error).startswith(flag)


def test_two_copies_of_a_project_differ_on_a_shared_server(tmp_path):
    copies = [Project(tmp_path / folder / "my data") for folder in "ab"]
    assert len({supervisor.deployment_name(copy, is_shared=True) for copy in copies}) == 2
    assert supervisor.deployment_name(copies[0], is_shared=False) == "my-data"


def test_a_failure_of_several_lines_is_logged_as_one(monkeypatch):
    logged = []
    monkeypatch.setattr(supervisor.log, "info", lambda text, *values: logged.append(text % values))
    state = Failed(message="A gate stopped:\n  - the schema")
    run = FlowRun(flow_id=uuid4(), name="r", state=state, state_name="Failed")
    supervisor._announce(run, Service(name="s", project=".", schedule=None, push_tag=False), None)
    assert logged == ["Run r: Failed. A gate stopped: - the schema"]
