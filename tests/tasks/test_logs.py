import json

import pytest

from tests.flows.test_refresh import listed, runs_of
from tests.projects import make_project, prefect_server, run, set_params  # noqa: F401


@pytest.mark.slow
def test_a_bad_record_reaches_no_log_state_or_artifact(tmp_path, prefect_server):  # noqa: F811
    root = make_project(tmp_path, columns={"email": {"drop": True}})
    (root / "raw/b.jsonl").write_text('{"text": "a", "email": "a"}\n{"email": canary}\n')
    env = {"PREFECT_API_URL": prefect_server}

    failed = run(root, "shardmill", "refresh", check=False, env=env)
    set_params(root, rows={"max_bad": 1})
    published = run(root, "shardmill", "refresh", env=env)

    runs = runs_of(prefect_server, root)
    ids = {"any_": [flow_run["id"] for flow_run in runs]}
    logs = listed(prefect_server, "logs", logs={"flow_run_id": ids})
    artifacts = listed(prefect_server, "artifacts", flow_runs={"id": ids})
    tasks = listed(prefect_server, "task_runs", flow_runs={"id": ids})
    for shown in (failed.stderr, runs, logs, artifacts):
        assert "b.jsonl, line 2" in json.dumps(shown).replace("\\", "")
    assert "canary" not in json.dumps(
        [failed.stderr, published.stderr, runs, logs, artifacts, tasks]
    )
