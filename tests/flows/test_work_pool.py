"""The work pool recipe of docs/schedule.md, as it is printed there."""

import re
import sys
from pathlib import Path

import pytest

from tests.projects import git, make_project, prefect_server, run, tags, texts  # noqa: F401

PAGE = Path(__file__).parents[2] / "docs" / "schedule.md"


@pytest.mark.slow
def test_a_process_worker_publishes_from_a_clone_of_its_own(tmp_path, prefect_server):  # noqa: F811
    root = make_project(tmp_path / "project", remote=tmp_path / "remote")
    git(root, "add", "--all")
    git(root, "commit", "-m", "Start")
    git(tmp_path, "clone", "--bare", root, origin := tmp_path / "origin.git")
    section = PAGE.read_text().partition("## Use a work pool")[2]
    (folder := tmp_path / "flows").mkdir()
    (folder / "nightly.py").write_text(re.search(r"```python\n(.*?)```", section, re.DOTALL)[1])

    env = {"PREFECT_API_URL": prefect_server}
    run(folder, "prefect", "work-pool", "create", "data", "--type", "process", env=env)
    run(folder, sys.executable, "nightly.py", origin, env=env)
    run(folder, "prefect", "deployment", "run", "nightly/news", env=env)
    worker = run(tmp_path, "prefect", "worker", "start", "--pool", "data", "--run-once", env=env)

    assert tags(origin) == ["data-v1"], worker.stdout + worker.stderr
    assert git(origin, "rev-parse", "HEAD") == git(origin, "rev-parse", "data-v1")
    assert len(texts(origin)) == 200
