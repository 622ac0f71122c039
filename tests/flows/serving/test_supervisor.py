"""`shardmill serve` as a user runs it, with a real Prefect server, S3 server and browser."""

import os
import re
import sqlite3
import stat
import subprocess
import sys
from contextlib import closing, contextmanager, suppress
from datetime import datetime
from pathlib import Path
from zoneinfo import ZoneInfo

import httpx
import psutil
import pytest

from shardmill import Dataset, Loader
from shardmill.base.lifetime import is_alive
from shardmill.flows import local_server
from tests.browser import browser, wait_for
from tests.flows.listening import SECRET, webhook
from tests.flows.strangers import assert_closed_to_strangers
from tests.projects import (  # noqa: F401
    git,
    make_project,
    others_turn,
    prefect_server,
    publish,
    run,
    tags,
    write_rows,
)
from tests.report.hostile import FILE, LABELS
from tests.seaweed import free_ports, s3_client, seaweed

pytestmark = pytest.mark.slow


class Served:
    def __init__(self, process, log):
        self.process, self.log = process, log
        found = wait_for(
            lambda: re.search(r" at (\S+)/deployments/deployment/(\S+)\n", self.output()), "serve"
        )
        self.ui, self.deployment = found.groups()
        self.url = f"{self.ui.removesuffix('/v2')}/api"
        told = re.search(r"Log in with the password in (/.+)\.\n", self.output())
        self.password = told and Path(told[1]).read_text().strip()

    def output(self):
        assert self.process.poll() is None, self.log.read_text()
        return self.log.read_text()

    def api(self, path, body=None):
        method = "GET" if body is None else "POST"
        login = self.password and tuple(self.password.split(":"))
        for _ in range(20):
            reply = httpx.request(method, f"{self.url}/{path}", json=body, auth=login, timeout=60)
            if reply.status_code != 503:  # as it answers while SQLite is locked
                break
        return reply.raise_for_status().json()

    def runs(self, *states):
        ours = {"deployment_id": {"any_": [self.deployment]}, "state": {"name": {"any_": states}}}
        return self.api("flow_runs/filter", {"flow_runs": ours, "sort": "EXPECTED_START_TIME_ASC"})

    def wait_for_run(self, *states):
        return wait_for(lambda: self.output() and self.runs(*states), f"a run in {states}")[0]

    def start_run(self):
        return self.api(f"deployments/{self.deployment}/create_flow_run", {})

    def family(self):
        return psutil.Process(self.process.pid).children(recursive=True)


@contextmanager
def serving(root, *arguments, **env):
    log = root.parent / "serve.log"
    with log.open("w") as output:
        process = subprocess.Popen(
            ["shardmill", "serve", *map(str, arguments)],
            cwd=root,
            env={**os.environ, **env},
            stdout=output,
            stderr=output,
        )
    try:
        yield Served(process, log)
    finally:
        process.kill()
        process.wait()
        print(log.read_text())


def test_a_schedule_publishes_a_new_file_and_a_clone_streams_both_revisions(tmp_path, monkeypatch):
    with seaweed(tmp_path / "s3") as endpoint:
        monkeypatch.setenv("AWS_ENDPOINT_URL", endpoint)
        s3_client(endpoint).create_bucket(Bucket="data")
        root = make_project(tmp_path / "news", remote="s3://data/dvc", shuffle={"shards": 8})
        first = write_rows(root / "raw/a.csv", range(100_000))
        publish(root)
        git(tmp_path, "init", "--bare", "origin.git")
        git(root, "remote", "add", "origin", tmp_path / "origin.git")
        git(root, "push", "origin", "HEAD", "data-v1")
        added = write_rows(root / "raw" / FILE, range(100_000, 101_000), LABELS)

        with serving(root, "--interval", "10s", "--push-tag", "--port", *free_ports(1)) as served:
            ended = served.wait_for_run("Completed", "Failed", "Crashed")
            served.api(f"deployments/{served.deployment}/pause_deployment", {})
            assert (ended["state_name"], ended["auto_scheduled"]) == ("Completed", True)
            assert tags(root) == ["data-v1", "data-v2"]
            of_the_run = {"flow_runs": {"id": {"any_": [ended["id"]]}}}
            keys = {
                a["key"].split("-")[-1]
                for a in served.api("artifacts/filter", of_the_run)
                if a["key"]
            }
            assert keys == {"report", "charts"}

        git(tmp_path, "clone", "origin.git", "clone")
        cache, limit = tmp_path / "cache", 3_000_000
        for rev, expected in {"data-v1": first, "data-v2": first + added}.items():
            data = Dataset(tmp_path / "clone", rev=rev, cache_dir=cache, cache_size=limit)
            assert sum(shard.size for shard in data.reader.manifest.splits["train"].shards) > limit
            texts = [
                bytes(ids[:length]).decode()
                for batch in Loader(data, batch_size=512, window="1MB")
                for ids, length in zip(
                    batch["text"].tolist(), batch["text_length"].tolist(), strict=True
                )
            ]
            assert sorted(texts) == sorted(expected)
            assert (
                0 < sum(path.stat().st_size for path in cache.rglob("*") if path.is_file()) <= limit
            )
        assert not (tmp_path / "clone/data/shards").exists()


def starts_a_run(page, served):
    """On a busy machine a click can miss a dialog that still moves, or find SQLite locked."""
    page.click("button", "Run")
    page.click("[role=menuitem]", "Quick run")
    page.click("[role=dialog] button", "Run")
    with suppress(AssertionError):
        begun = ("Pending", "Running", "Completed", "Failed", "Crashed")
        return wait_for(lambda: served.runs(*begun), "a run", seconds=60)
    page.open(f"{served.ui}/deployments/deployment/{served.deployment}")
    return False


def test_a_run_started_from_the_ui_shows_its_tasks_and_figures(tmp_path):
    root = make_project(tmp_path / "shown")
    write_rows(root / "raw" / FILE, range(200, 300), LABELS)
    tokyo = ZoneInfo("Asia/Tokyo")
    hour = (datetime.now(tokyo).hour + 12) % 24
    arguments = ["--cron", f"0 {hour} * * *", "--timezone", "Asia/Tokyo", "--port", *free_ports(1)]
    with browser(tmp_path / "profile") as page, serving(root, *arguments) as served:
        due = datetime.fromisoformat(served.wait_for_run("Scheduled")["expected_start_time"])
        assert due.astimezone(tokyo).hour == hour
        page.open(f"{served.ui}/deployments/deployment/{served.deployment}")
        page.type("[type=password]", "shardmill:wrong")
        page.click("button", "Login")
        page.wait_for_text("Invalid credentials")
        page.type("[type=password]", served.password)
        page.click("button", "Login")
        wait_for(lambda: starts_a_run(page, served), "the UI to start a run")
        ended = served.wait_for_run("Completed", "Failed", "Crashed")
        assert tags(root) == ["data-v1"]

        page.open(f"{served.ui}/runs/flow-run/{ended['id']}")
        page.click("[role=tab]", "Task Runs")
        page.wait_for_text("scatter")
        page.click("[role=tab]", "Artifacts")
        page.wait_for_text("train: 300 rows")
        cut = (
            "[...document.querySelectorAll('.truncate p')].some(p => p.scrollWidth > p.clientWidth)"
        )
        assert not page.evaluate(cut)
        of_the_run = {"flow_runs": {"id": {"any_": [ended["id"]]}}}
        keyed = [a for a in served.api("artifacts/filter", of_the_run) if a["key"]]
        ids = {a["key"].split("-", 2)[2]: a["id"] for a in keyed}
        page.open(f"{served.ui}/artifacts/artifact/{ids['report']}")
        for label in LABELS:
            page.wait_for_text(label)
        assert page.evaluate("document.querySelectorAll('td :not(code)').length") == 0
        assert page.evaluate("window.ran") is None
        page.open(f"{served.ui}/artifacts/artifact/{ids['charts']}")
        page.wait("[...document.images].some(image => image.naturalWidth == 720)")


def test_only_its_user_can_use_the_server_and_only_the_projects_old_runs_go(tmp_path):
    root, home = make_project(tmp_path / "private"), tmp_path / "home"
    home.mkdir(0o755)
    (home / "prefect.db").touch(0o644)
    env = {"PREFECT_HOME": str(home)}
    with serving(root, "--port", *free_ports(1), **env) as served:
        assert_closed_to_strangers(served.url, served.password)
        env["PREFECT_API_URL"] = served.url
        run(root, "dvc", "repro", "download", env=env)
        run(root, "shardmill", "refresh", env=env)
        call = "from shardmill.flows.refresh import refresh; refresh('.')"
        run(root, sys.executable, "-c", call, env=env)
        for flow in ("training", "refresh"):
            flow_id = served.api("flows/", {"name": flow})["id"]
            fields = {"name": f"the user's {flow}", "parameters": {"project": str(root)}}
            served.api("flow_runs/", {**fields, "flow_id": flow_id, "state": {"type": "COMPLETED"}})

        def names():
            return {flow_run["name"] for flow_run in served.api("flow_runs/filter", {})}

        kept = {"Nothing new", "the user's training", "the user's refresh"}
        assert names() == {"private download", "Published data-v1", *kept}
        assert served.api("task_runs/count", {}) > 0
        seen = [
            served.output(),
            [process.cmdline() for process in served.family()],
            served.api("admin/settings"),
            served.api("logs/filter", {}),
            served.api("deployments/filter", {}),
            git(root, "log", "--all", "--patch"),
        ]
        assert served.password.split(":")[1] not in str(seen)
        assert {stat.S_IMODE(path.stat().st_mode) for path in home.glob("prefect.db*")} == {0o600}
        served.process.terminate()
        served.process.wait(120)

    with closing(sqlite3.connect(home / "prefect.db", timeout=60)) as database, database:
        long_ago = "datetime('now', '-91 days')"
        database.execute(f"UPDATE flow_run SET expected_start_time = {long_ago}")
        database.execute(f"UPDATE flow_run SET end_time = {long_ago}")
    with serving(root, "--port", *free_ports(1), PREFECT_HOME=str(home)) as served:
        wait_for(lambda: names() == kept, "the old runs to go", 60)


def test_after_kill_9_a_restart_marks_the_run_crashed_and_carries_on(tmp_path):
    root, (port,) = make_project(tmp_path / "killed"), free_ports(1)
    # Holding the lock stands for a manual refresh, and keeps the scheduled one waiting.
    with others_turn(root), serving(root, "--interval", "10s", "--port", port) as served:
        dead = served.wait_for_run("Running")
        served.wait_for_run("Skipped")
        assert len(served.runs("Running", "Pending", "Submitting")) == 1
        assert tags(root) == []
        assert (
            "Another `shardmill serve`"
            in run(root, "shardmill", "serve", "--port", port, check=False).stderr
        )
        family = served.family()
    wait_for(lambda: not any(is_alive(child.pid) for child in family), "the children to end", 30)

    with (
        webhook() as (address, notices),
        serving(root, "--port", port, "--webhook-env", "HOOK", HOOK=address) as served,
    ):
        crashed = served.wait_for_run("Crashed")
        assert (crashed["id"], crashed["name"]) == (dead["id"], "Killed")
        served.start_run()
        served.wait_for_run("Completed")
        assert tags(root) == ["data-v1"]
        assert [(notice["run"], notice["state"]) for notice in notices] == [(dead["id"], "crashed")]
        assert served.api(f"deployments/{served.deployment}")["schedules"] == []

        (server,) = [
            child for child in served.family() if local_server.__name__ in child.cmdline()[:4]
        ]
        server.kill()
        wait_for(lambda: "Starting it again" in served.output(), "the restart")
        assert served.runs("Completed")
        family = served.family()
        served.process.terminate()
        assert served.process.wait(120) == 0
        assert not [child for child in family if is_alive(child.pid)]


def test_on_a_joined_server_a_failure_is_told_and_sigterm_cancels(tmp_path, prefect_server):  # noqa: F811
    root = make_project(tmp_path / "joined")
    (root / "raw/a.csv").write_text("text,category\na,b\nc,d,e\n")
    with (
        webhook() as (address, notices),
        serving(
            root, "--webhook-env", "HOOK", HOOK=address, PREFECT_API_URL=prefect_server
        ) as served,
    ):
        assert f"{served.ui}/api" == prefect_server
        served.start_run()
        (notice,) = wait_for(lambda: notices, "the webhook")
        assert notice["state"] == "failed"
        assert "a.csv, line 3" in notice["message"]

        with others_turn(root):
            served.start_run()
            interrupted = served.wait_for_run("Running")
            family = served.family()
            served.process.terminate()
            assert served.process.wait(120) == 0
        assert not [child for child in family if is_alive(child.pid)]
        assert served.api(f"flow_runs/{interrupted['id']}")["state_name"] == "Cancelled"
        deployment = served.api(f"deployments/{served.deployment}")
        assert deployment["paused"]
        assert len(notices) == 1
        assert (
            SECRET not in f"{served.log.read_text()} {deployment} {served.api('logs/filter', {})}"
        )
