"""Near-duplicates under `--remote-only` and on a cluster, held against a build on one machine."""

from itertools import islice

import pytest

from shardmill import Dataset
from shardmill.content.tier import Tier
from tests.building import build, write_params, write_raw
from tests.projects import make_project, prefect_server, publish, run  # noqa: F401
from tests.real_text import dictionary
from tests.rows.test_dedup import NEAR, jsonl, touched
from tests.tasks.test_cluster import cluster, proxy  # noqa: F401

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def files():
    """Rows 100 and up are copies: of the same file's, and of the other file's."""
    pages = list(islice(dictionary(1000), 50, 110))
    return {
        "a.jsonl": jsonl(pages[:40]) + jsonl(map(touched, pages[:5]), 100),
        "b.jsonl": jsonl(map(touched, pages[30:40]), 110) + jsonl(pages[40:], 40),
    }


def test_a_machine_without_room_compares_with_the_signatures_on_the_remote(
    tmp_path, monkeypatch, files
):
    root = make_project(tmp_path / "project", remote=tmp_path / "remote", columns={}, rows=0)
    (root / "raw/a.csv").unlink()
    write_params(root, rows=NEAR)
    monkeypatch.setattr(Tier, "has_room", lambda *_: False)
    for name, content in files.items():
        write_raw(root, {name: content})
        revision = publish(root, remote_only=True).revision
        assert revision == Dataset(build(tmp_path / "local", {name: content}, rows=NEAR)).revision
    assert sorted(Dataset(root, rev="data-v2").to_arrow()["id"].to_pylist()) == list(range(60))


def test_a_cluster_drops_the_same_rows(tmp_path, cluster, prefect_server, files):  # noqa: F811
    local = Dataset(build(tmp_path / "local", files, rows=NEAR))
    runtime = {"cluster": {"address": cluster[0].scheduler.address, "exchange": "s3://cluster/w"}}
    root = build(tmp_path / "driver", files, ("download", "checksum"), rows=NEAR, runtime=runtime)
    run(root, "shardmill", "stage", "reshuffle", env={"PREFECT_API_URL": prefect_server})
    build(root, stages=["index"], rows=NEAR)
    assert (Dataset(root).revision, len(local)) == (local.revision, 60)
