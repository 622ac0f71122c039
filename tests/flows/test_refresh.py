"""`shardmill refresh` and `dvc repro` with real Prefect servers."""

import json
import os
import shutil
import signal
import sqlite3
import subprocess
import sys
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

import httpx
import psutil
import pytest

from shardmill import Error
from shardmill.base.lifetime import is_alive
from shardmill.flows import local_server
from shardmill.flows.local_server import temporary_server
from tests.flows.strangers import assert_closed_to_strangers
from tests.projects import (
    make_project,
    prefect_server,  # noqa: F401
    publish,
    records,
    run,
    step_of,
    tags,
    wait_for,
    write_rows,
)
from tests.publishing.website import website

STEPS = {"download", "checksum", "reshuffle", "check gates", "index", "publish", "push", "tag"}


def listed(api, kind, **filters):
    return httpx.post(f"{api}/{kind}/filter", json=filters, timeout=300).json()


def runs_of(api, root):
    """The project's refreshes, without the runs of stages that DVC ran for them."""
    runs = listed(api, "flow_runs", flows={"name": {"any_": ["refresh"]}})
    return [run for run in runs if run["parameters"].get("project") == str(root)]


def tasks_of(api, flow_run):
    return listed(api, "task_runs", flow_runs={"id": {"any_": [flow_run["id"]]}})


def start(root, **env):
    return subprocess.Popen(
        ["shardmill", "refresh"],
        cwd=root,
        env={**os.environ, **env},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )


@contextmanager
def download_held(root):
    """A refresh waits in its first step until the block ends."""
    graph = (root / "dvc.yaml").read_text()
    held = "sh -c 'until [ -e go ]; do sleep 0.1; done; shardmill stage download'"
    (root / "dvc.yaml").write_text(graph.replace("shardmill stage download", held))
    try:
        yield
    finally:
        (root / "go").touch()


@pytest.fixture
def api(prefect_server):  # noqa: F811
    httpx.get(f"{prefect_server}/health", timeout=300)
    return prefect_server


def test_one_flow_run_shows_each_task_and_retry_when_called_by_full_path(api, tmp_path):
    write_rows(tmp_path / "site/{a}.csv", range(50))
    write_rows(tmp_path / "site/a.csv", range(50))
    env = {
        "PREFECT_API_URL": api,
        "PATH": str(Path(shutil.which("git")).parent),
        "SHELL": "/bin/false",
    }
    with website(tmp_path / "site") as site:
        sources = {"train": [{"url": f"{site.url}/a.csv"}, {"url": str(tmp_path / "site/{a}.csv")}]}
        root = make_project(tmp_path / "project", sources=sources)
        site.statuses = [200, 503, 503]  # the look succeeds, and the download fails twice
        done = run(root, shutil.which("shardmill"), "refresh", "--json", env=env)

    outcome = json.loads(done.stdout)
    assert (outcome["tag"], outcome["rows"]) == ("data-v1", {"train": 100})
    assert "Traceback" not in done.stderr
    [flow_run] = runs_of(api, root)
    assert (flow_run["state_type"], flow_run["name"]) == ("COMPLETED", "Published data-v1")
    wait_for(lambda: any(t["name"] == "report" for t in tasks_of(api, flow_run)))
    tasks = tasks_of(api, flow_run)
    named = {task["name"]: task for task in tasks}
    assert named.keys() > STEPS
    assert named["index"]["task_inputs"]["upstream"][0]["id"] == named["reshuffle"]["id"]
    [fetch] = [task for task in tasks if task["run_count"] > 1]
    assert fetch["task_inputs"]["__parents__"][0]["id"] == named["download"]["id"]
    assert listed(api, "artifacts", flow_runs={"id": {"any_": [flow_run["id"]]}})


def test_a_failed_refresh_is_a_failed_run_and_one_message(api, tmp_path):
    root = make_project(tmp_path, sources={"train": [{"url": "raw/nowhere.csv"}]})

    done = run(root, "shardmill", "refresh", check=False, env={"PREFECT_API_URL": api})

    assert (done.returncode, done.stdout) == (1, "")
    assert done.stderr.startswith("error: ")
    assert "Traceback" not in done.stderr
    [flow_run] = runs_of(api, root)
    assert flow_run["state_type"] == "FAILED"
    assert "nowhere.csv" in flow_run["state"]["message"]
    assert flow_run["name"].startswith("Failed: ")
    assert flow_run["name"].endswith(": nowhere.csv does not exist")


def test_a_runs_name_tells_an_idle_run_from_a_stopped_one(api, root):
    from prefect.settings import PREFECT_API_URL, temporary_settings

    from shardmill.flows.refresh import refresh

    with temporary_settings({PREFECT_API_URL: api}):
        assert refresh(str(root)) == "data-v1"
        write_rows(root / "raw/a.csv", range(50))
        with pytest.raises(Error, match="A gate stopped"):
            refresh(str(root))

    runs = {run["name"]: run for run in runs_of(api, root)}
    [stopped] = runs.keys() - {"Nothing new"}
    assert len(runs) == 2
    assert stopped.startswith("Stopped at a gate: train fell from 200 to 50 rows")

    def messages():
        ours = {"flow_run_id": {"any_": [runs[stopped]["id"]]}}
        return [line["message"] for line in listed(api, "logs", logs=ours)]

    wait_for(lambda: "Finished in state Failed" in messages()[-1:])
    assert sum("A gate stopped" in message for message in messages()) == 1


@pytest.mark.slow
def test_dvc_repro_reports_to_a_configured_server(api, tmp_path):
    root = make_project(tmp_path / "reported")

    run(root, "dvc", "repro", "download", env={"PREFECT_API_URL": api})

    [flow_run] = listed(api, "flow_runs", flow_runs={"name": {"any_": ["reported download"]}})
    assert flow_run["state_type"] == "COMPLETED"
    assert wait_for(lambda: tasks_of(api, flow_run))


@pytest.mark.slow
def test_the_temporary_server_keeps_every_record_and_ends_with_the_command(tmp_path):
    root = make_project(tmp_path / "project")

    with start(root, PREFECT_HOME=str(tmp_path / "home")) as refresh:
        wait_for(lambda: step_of(root), seconds=300)
        children = psutil.Process(refresh.pid).children()
        out, errors = refresh.communicate()

    assert out == "Published data-v1: 200 rows in train.\n", errors
    assert not any(child.is_running() for child in children)
    with closing(sqlite3.connect(tmp_path / "home/prefect.db")) as database:
        tasks = dict(database.execute("SELECT name, state_type FROM task_run"))
    assert set(tasks) > STEPS
    assert set(tasks.values()) == {"COMPLETED"}
    by_refresh = records(root)
    run(root, "dvc", "repro", "--force")
    assert records(root) == by_refresh


@pytest.mark.slow
@pytest.mark.parametrize("caller", ["command", "python"])
def test_a_temporary_server_is_closed_to_strangers(tmp_path, caller):
    root = make_project(tmp_path)
    call = f"from shardmill.flows.refresh import refresh; refresh.with_options()({str(root)!r})"
    command = ["shardmill", "refresh"] if caller == "command" else [sys.executable, "-c", call]

    with ExitStack() as later, download_held(root):
        refresh = later.enter_context(subprocess.Popen(command, cwd=root))
        wait_for(lambda: step_of(root), seconds=300)
        children = psutil.Process(refresh.pid).children()
        (server,) = [child for child in children if local_server.__name__ in child.cmdline()]
        (port,) = {link.laddr.port for link in server.net_connections() if link.status == "LISTEN"}
        password = server.environ()["PREFECT_SERVER_API_AUTH_STRING"]
        assert_closed_to_strangers(f"http://127.0.0.1:{port}/api", password)

    assert (refresh.returncode, tags(root), server.is_running()) == (0, ["data-v1"], False)
    with closing(sqlite3.connect(Path(os.environ["PREFECT_HOME"], "prefect.db"))) as database:
        tasks = database.execute(
            "SELECT task_run.name FROM task_run JOIN flow_run ON flow_run.id = flow_run_id "
            "WHERE flow_run.parameters ->> 'project' = ?",
            [str(root)],
        )
        assert {name for (name,) in tasks} > STEPS


@pytest.mark.slow
@pytest.mark.parametrize("ending", [signal.SIGTERM, signal.SIGKILL])
def test_an_ended_refresh_leaves_no_process_and_the_next_completes(api, tmp_path, ending):
    root = make_project(tmp_path, rows=300_000)
    # Killed, the refresh cannot stop its temporary server itself.
    env = {"PREFECT_API_URL": api} if ending == signal.SIGTERM else {}

    with start(root, **env) as refresh:
        wait_for(lambda: step_of(root) == "reshuffle", seconds=300)
        children = psutil.Process(refresh.pid).children(recursive=True)
        refresh.send_signal(ending)
        _, errors = refresh.communicate()

    wait_for(lambda: not any(is_alive(child.pid) for child in children))
    assert refresh.returncode != 0
    assert "Traceback" not in errors
    if ending == signal.SIGTERM:
        assert list(records(root)) == ["data/.gitignore"]
        assert runs_of(api, root)[0]["state_type"] == "CRASHED"
    assert publish(root).tag == "data-v1"


@pytest.mark.slow
def test_the_next_refresh_closes_a_killed_ones_run_and_tasks(api, tmp_path):
    root = make_project(tmp_path)

    def states(flow_run):
        return {task["name"]: task["state_type"] for task in tasks_of(api, flow_run)}

    with download_held(root), start(root, PREFECT_API_URL=api) as refresh:
        [killed] = wait_for(lambda: runs_of(api, root), seconds=300)
        wait_for(lambda: states(killed).get("download") == "RUNNING")
        refresh.kill()
    run(root, "shardmill", "refresh", env={"PREFECT_API_URL": api})

    ends = {flow_run["name"]: flow_run["state_type"] for flow_run in runs_of(api, root)}
    assert ends == {"Killed": "CRASHED", "Published data-v1": "COMPLETED"}
    assert states(killed)["download"] == "CRASHED"
    assert set(states(killed).values()) <= {"CRASHED", "COMPLETED"}  # the file may have been copied


@pytest.mark.slow
def test_a_server_that_goes_away_costs_the_record_but_not_the_revision(api, tmp_path):
    root = make_project(tmp_path)
    with temporary_server() as url:
        httpx.get(f"{url}/health", timeout=300)
        refresh = start(root, PREFECT_API_URL=url)
        wait_for(lambda: step_of(root), seconds=300)

    out, errors = refresh.communicate(timeout=300)

    assert (refresh.returncode, tags(root)) == (0, ["data-v1"]), errors
    assert out.startswith("Published data-v1")
    assert "does not answer" in errors
    assert not any(noise in errors for noise in ("Traceback", "EventsWorker", "Error logging"))
    done = run(root, "shardmill", "refresh", env={"PREFECT_API_URL": url})
    assert done.stdout.startswith("Nothing changed")
