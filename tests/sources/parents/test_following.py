"""A child over time: its parent's new revisions, clones, and parents that are far away or gone."""

import json
import shutil

import pytest

import shardmill
from shardmill import Dataset, Error
from shardmill.params.parser import load_params
from shardmill.pipeline.steps import run_stage
from shardmill.project import Project
from shardmill.revisions.cache import default_cache_folder
from shardmill.sources.fetch import forecast
from shardmill.sources.pins.changes import changes_of
from shardmill.sources.plan import Update, plan_sources
from tests.building import build
from tests.projects import git, make_project, publish, run, set_params, texts, write_rows
from tests.published import clone, no_waiting, project, published, store  # noqa: F401
from tests.released.conftest import unpack

# ruff: noqa: F811
pytestmark = pytest.mark.slow

WHERE = "category != 'odd'"


def child_of(parent, **entry):
    sources = {"train": [{"dataset": f"../{parent.name}", "where": WHERE, **entry}]}
    return make_project(
        parent.with_name("child"), 0, "../../child-remote", sources=sources, columns={}
    )


def chosen(parent, rev=None):
    return sorted(bytes(row["text"]).decode() for row in Dataset(parent, rev=rev).where(WHERE)[:])


def generations(root):
    return [g.shards for g in Dataset(root).reader.generations]


def test_a_refresh_follows_the_latest_tag_and_reads_only_new_generations(project, caplog):
    child = child_of(project)
    assert publish(child).tag == "data-v1"
    assert sorted(texts(child)) == chosen(project)
    assert [parent.tag for parent in Dataset(child).parents] == ["data-v2"]
    before = generations(child)
    assert len(before) == 2

    write_rows(project / "raw" / "b.csv", range(3000, 3300), categories=("new", "newer"))
    publish(project)
    plan = plan_sources(Project(child), load_params(Project(child)), Update())
    assert changes_of(forecast(plan)).changed == ["train/rows-00001-00000.arrow"]
    with caplog.at_level("INFO", "shardmill"):
        caplog.clear()
        assert publish(child).tag == "data-v2"
    assert "Reading generation 1 " in caplog.text
    assert "Reading generation 0 " not in caplog.text
    assert f"parent: train of ../project at data-v3, where {WHERE}" in caplog.text
    assert generations(child)[0] == before[0]
    assert sorted(texts(child)) == chosen(project)
    assert Dataset(child).classes == Dataset(project).classes
    assert publish(child).tag == "data-v2"

    classes = [*Dataset(project).classes["category"], "unseen"]
    set_params(project, columns={"category": {"type": "label", "classes": classes}})
    publish(project)
    assert publish(child).tag == "data-v3"
    assert Dataset(child).classes["category"] == classes


def test_a_pinned_child_outlives_its_parent_in_a_fresh_clone(project):
    expected = chosen(project, "data-v1")
    publish(child := child_of(project, rev="data-v1"), remote_only=True)
    assert json.loads((child / "sources.lock").read_text())["format_version"] == 1
    shutil.rmtree(project)
    git(child.parent, "clone", "-q", "child", "copy")
    assert publish(copy := child.with_name("copy")).tag == "data-v1"
    assert sorted(texts(copy)) == expected


def test_dvc_repro_keeps_to_the_pinned_revision_and_says_when_it_is_gone(project):
    publish(child := child_of(project))
    revision = Dataset(child).revision
    write_rows(project / "raw" / "b.csv", range(3000, 3300), categories=("new",))
    publish(project)
    shutil.rmtree(child.with_name("child-remote"))
    git(child.parent, "clone", "-q", "child", "copy")
    run(copy := child.with_name("copy"), "dvc", "repro")
    assert Dataset(copy).revision == revision

    run(project, "shardmill", "gc", "--keep", "1", "--remote", "--yes")
    git(child.parent, "clone", "-q", "child", "late")
    late = Project(child.with_name("late"))
    with pytest.raises(Error, match="The pinned rows are neither here nor on this project's"):
        run_stage("download", late, load_params(late))


def test_a_subset_of_remote_data_reads_it_once_and_keeps_only_its_own_rows(clone, store):
    sources = {"train": [{"dataset": str(clone), "where": "length(text) = 10"}]}
    child = build(clone.with_name("child"), sources=sources)
    assert not list(default_cache_folder().glob("v1/objects/*/*.0"))
    parent = Dataset(clone.with_name("project"))
    size = sum(path.stat().st_size for path in parent.shards)
    assert sum(store.sent) < 1.5 * size
    assert (
        sum(path.stat().st_size for path in (child / "data/downloads/train").iterdir()) < size / 20
    )
    assert sorted(texts(child)) == sorted(t for t in texts(parent.repository.name) if len(t) == 10)


def test_build_takes_a_view_behind_a_git_url_and_keeps_no_token(
    project, store, monkeypatch, caplog
):
    git(project.parent, "clone", "-q", "--bare", "project", "origin.git")
    git(project.with_name("origin.git"), "update-server-info")
    store.folder = project.parent
    for name in ("no_proxy", "NO_PROXY"):
        monkeypatch.setenv(name, "127.0.0.1")
    url = f"127.0.0.1:{store.server_port}/bucket/dvc/origin.git"
    remote = str(project.with_name("remote"))
    parent = Dataset(f"http://me:hunter2@{url}", rev="data-v1", remote=remote)
    view = parent.where(WHERE).where("length(text) < 12 OR length(text) > 45")
    child = shardmill.build(view, project.with_name("child"))
    assert sorted(texts(child.repository.name)) == sorted(
        bytes(r["text"]).decode() for r in view[:]
    )
    assert (child.columns, child.classes) == (parent.columns, parent.classes)
    assert [(own.project, own.tag) for own in child.parents] == [(f"http://{url}", "data-v1")]
    written = (path for path in project.with_name("child").rglob("*") if path.is_file())
    assert not [path for path in written if b"hunter2" in path.read_bytes()]
    assert "hunter2" not in caplog.text
    with pytest.raises(Error, match=r"not the view select.*to_arrow"):
        shardmill.build(parent.select([1]), project.with_name("other"))


@pytest.mark.parametrize("archive", ["project-0.1.0.tar.xz", "chats-0.2.0.tar.xz"])
def test_a_parent_from_an_earlier_release(archive, tmp_path):
    parent = unpack(archive, tmp_path)
    splits = Dataset(parent).splits
    sources = {split: [{"dataset": "../project", "split": split}] for split in splits}
    child = build(tmp_path / "child", sources=sources)
    for split in splits:
        ours, theirs = Dataset(child, split), Dataset(parent, split)
        assert (ours.columns, ours.classes) == (theirs.columns, theirs.classes)
        rows = (sorted(map(repr, data.to_arrow().to_pylist())) for data in (ours, theirs))
        assert next(rows) == next(rows)
