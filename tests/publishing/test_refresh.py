import json
import random

import pytest

import shardmill
from shardmill import Error
from shardmill.cli.main import main
from shardmill.params.parser import load_params
from shardmill.pipeline.reproduce import stages_to_run
from shardmill.project import Project
from tests.projects import (
    git,
    make_project,
    others_turn,
    publish,
    records,
    run,
    set_params,
    tags,
    texts,
    write_rows,
)
from tests.publishing.website import website


def size(folder):
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())


def test_the_first_refresh_commits_and_tags_all_rows(root, tmp_path):
    assert tags(root) == ["data-v1"]
    assert sorted(texts(root, "data-v1")) == sorted(write_rows(tmp_path / "a.csv", range(200)))
    assert git(root, "status", "--porcelain") == "?? raw/a.csv"
    assert run(root, "dvc", "status", "--json").stdout.strip() == "{}"


def test_with_nothing_changed_nothing_runs_and_nothing_is_committed(root):
    set_params(root, train={"lr": 0.1}, runtime={"workers": 1})
    head = git(root, "rev-parse", "HEAD")

    outcome = publish(root)

    assert (outcome.tag, outcome.published, outcome.stages) == ("data-v1", False, {})
    assert outcome.describe() == "Nothing changed: data-v1 is still the latest revision."
    assert (git(root, "rev-parse", "HEAD"), tags(root)) == (head, ["data-v1"])


def test_a_second_revision_disturbs_neither_the_first_nor_an_open_loader(root):
    first = texts(root)
    loader = shardmill.Loader(shardmill.Dataset(root), batch_size=8, shuffle=False)
    batches = iter(loader)
    seen = [next(batches)]
    second = write_rows(root / "raw/a.csv", range(1000, 1200))

    assert publish(root).tag == "data-v2"

    seen += batches
    rows = [
        bytes(t[m].tolist()) for b in seen for t, m in zip(b["text"], b["text_mask"], strict=True)
    ]
    assert [row.decode() for row in rows] == first
    assert texts(root, "data-v1") == first
    assert sorted(texts(root)) == sorted(texts(root, "data-v2")) == sorted(second)


def test_a_changed_bucket_count_reruns_only_the_index(root):
    set_params(root, index={"buckets": 3})

    outcome = publish(root)

    assert (list(outcome.stages), outcome.tag) == (["index"], "data-v2")


def test_a_bad_file_fails_by_name_and_leaves_the_last_revision(root):
    before = records(root)
    (root / "raw/b.jsonl").write_text('{"text": "fine", "category": "odd"}\n{"text": \n')

    with pytest.raises(Error, match=r"b\.jsonl.*line 2"):
        publish(root)

    assert records(root) == before
    assert len(texts(root)) == 200
    (root / "raw/b.jsonl").write_text('{"text": "fine", "category": "odd"}\n')
    assert publish(root).rows == {"train": 201}


def test_a_first_build_that_fails_leaves_no_locks_or_outs(tmp_path):
    root = make_project(tmp_path, columns={"missing": {"type": "label"}})

    with pytest.raises(Error, match="missing"):
        publish(root)

    assert list(records(root)) == ["data/.gitignore"]


def test_a_dry_run_shows_the_change_and_makes_none(root, monkeypatch, capsys):
    write_rows(root / "raw/b.csv", range(200, 210))
    before = records(root)
    monkeypatch.chdir(root)

    assert main(["refresh", "--dry-run", "--json"]) == 0

    shown = json.loads(capsys.readouterr().out)
    assert shown["changes"]["added"] == ["train/b.csv"]
    assert shown["stages"] == ["download", "checksum", "reshuffle", "index"]
    assert (records(root), tags(root)) == (before, ["data-v1"])


def test_a_dry_run_names_the_stages_that_changed_params_need(root, monkeypatch, capsys):
    set_params(root, shuffle={"seed": 1})
    monkeypatch.chdir(root)

    assert main(["refresh", "--dry-run"]) == 0
    assert "would run reshuffle, index." in capsys.readouterr().out


def test_refreshes_never_overlap(root, monkeypatch, capsys):
    monkeypatch.chdir(root)

    with others_turn(root):
        assert main(["refresh"]) == main(["refresh", "--dry-run"]) == 1
        with pytest.raises(Error, match="is writing to"):
            publish(root)

    assert capsys.readouterr().err.count("is writing to") == 2


def test_only_a_refresh_takes_new_remote_content_and_only_when_it_changed(tmp_path):
    write_rows(tmp_path / "site/a.csv", range(50))
    with website(tmp_path / "site") as site:
        root = make_project(tmp_path / "p", sources={"train": [{"url": f"{site.url}/a.csv"}]})
        publish(root)
        site.bodies.clear()

        assert not publish(root).published
        assert site.bodies == []

        assert not publish(root, force=True).published
        assert site.bodies == ["/a.csv"]

        write_rows(tmp_path / "site/a.csv", range(60))
        assert stages_to_run(Project(root), load_params(Project(root))) == ()
        assert publish(root).rows == {"train": 60}


@pytest.mark.slow
def test_one_percent_more_data_pushes_at_most_two_percent_until_compacted(tmp_path):
    def write(name, rows):
        lines = (f"{rng.randbytes(rng.randrange(50, 150)).hex()},odd\n" for _ in range(rows))
        (root / "raw" / name).write_text("text,category\n" + "".join(lines))

    rng = random.Random(0)
    root = make_project(tmp_path / "project", remote=tmp_path / "remote")
    write("a.csv", 100_000)
    publish(root)
    first, old_shards = size(tmp_path / "remote"), set(shardmill.Dataset(root).shards)
    write("b.csv", 1000)

    publish(root)

    assert size(tmp_path / "remote") - first <= 0.02 * first
    assert old_shards < set(shardmill.Dataset(root).shards)
    rows = sorted(texts(root))
    assert publish(root, compact=True).tag == "data-v3"
    assert old_shards.isdisjoint(shardmill.Dataset(root).shards)
    assert sorted(texts(root)) == rows
