"""Two projects in one Git repository, which share its series of tags."""

import subprocess

import pytest

from shardmill import Dataset, Error
from shardmill.base.errors import GateError
from shardmill.params.parser import load_params
from shardmill.pipeline.reproduce import reproduce
from shardmill.project import STAGES, Project
from tests.projects import git, make_project, publish, run, write_rows


def build(root):
    for stage in STAGES:
        reproduce(stage, Project(root), load_params(Project(root)))


@pytest.fixture(scope="module")
def history(tmp_path_factory):
    """a published data-v1 (100 rows) and data-v2 (200). Then b published data-v3 on a branch from
    data-v1, and data-v4 after a build of a with 10 rows was committed."""
    top = tmp_path_factory.mktemp("two") / "top"
    git(top.parent, "init", "-q", "-b", "main", "top")
    (top / ".dvc").mkdir()
    (top / ".dvc/config").write_text("[core]\nremote = r\n['remote \"r\"']\nurl = ../../remote\n")
    (top / ".dvc/.gitignore").write_text("/tmp\n/cache\n")
    a, b = make_project(top / "a", 100), make_project(top / "b", 30)
    git(top, "add", "-A", ":!a/raw/a.csv", ":!b/raw/a.csv")
    git(top, "commit", "-qm", "Start")
    publish(a)
    write_rows(a / "raw/a.csv", range(200))
    publish(a)
    git(top, "checkout", "-qb", "older", "data-v1")
    assert publish(b).tag == "data-v3"
    git(top, "checkout", "-q", "main")
    write_rows(a / "raw/a.csv", range(10))
    build(a)
    git(top, "commit", "-qam", "Work")
    write_rows(b / "raw/a.csv", range(40))
    assert publish(b).tag == "data-v4"
    return top.parent


@pytest.fixture(params=["declared", "from before claims"])
def top(history, tmp_path, request):
    subprocess.run(["cp", "-a", history, tmp_path / "copy"], check=True)
    top = tmp_path / "copy/top"
    if request.param != "declared":
        rewrite = ("--msg-filter", "grep -v ^Shardmill-", "--tag-name-filter", "cat", "--", "--all")
        run(top, "git", "filter-branch", *rewrite, env={"FILTER_BRANCH_SQUELCH_WARNING": "1"})
        run(top, "rm", "-r", ".git/refs/original", "../remote/shardmill")
    return top


def test_a_project_opens_and_lists_only_its_own_tags(top, cli):
    latest = Dataset(f"{top.as_uri()}#a")
    assert (latest.tag, len(latest), len(Dataset(f"{top.as_uri()}#b"))) == ("data-v2", 200, 40)
    assert Dataset(top / "a").tag is None
    listed = [entry["tag"] for entry in cli(top / "a", "revisions", "--json")[1]]
    assert listed == ["data-v1", "data-v2", None]
    with pytest.raises(Error, match="data-v4 is a revision of the project in 'b'"):
        Dataset(top / "a", rev="data-v4")
    assert "project in 'b'" in cli(top / "a", "diff", "data-v2", "data-v4")[1]
    assert len(Dataset(top / "a", rev=git(top, "rev-parse", "data-v4"))) == 10


def test_gates_and_gc_go_by_the_projects_own_tags(top, cli):
    with pytest.raises(GateError, match="data-v2 is still the latest"):
        publish(top / "a")

    facts = cli(top / "a", "gc", "--keep", "1", "--remote", "--yes", "--json")[1]

    assert facts["dropped_tags"] == ["data-v1"]
    for name, tag, rows in (("a", "data-v2", 200), ("b", "data-v3", 30), ("b", "data-v4", 40)):
        assert len(Dataset(f"{top.as_uri()}#{name}", rev=tag).to_arrow()) == rows
    outcome = publish(top / "a", accept=True)
    assert (outcome.tag, len(Dataset(f"{top.as_uri()}#a"))) == ("data-v5", 10)
    assert Dataset(f"{top.as_uri()}#b").tag == "data-v4"


def test_an_old_pin_of_the_neighbours_tag_opens_if_its_build_was_published(top, request):
    if request.node.callspec.params["top"] == "declared":
        with pytest.raises(Error, match="project in 'b'"):
            Dataset(top / "a", rev="data-v3")
    else:
        assert Dataset(top / "a", rev="data-v3").tag == "data-v1"


@pytest.mark.parametrize("top", ["declared"], indirect=True)
def test_a_project_that_has_moved_does_not_publish_unjudged(top):
    git(top, "mv", "a", "c")
    for _ in ("before the move is committed", "and after"):
        with pytest.raises(GateError, match="has moved from 'a'"):
            publish(top / "c")
        git(top, "commit", "-qm", "Move", "--allow-empty")
    assert len(Dataset(f"{top.as_uri()}#a")) == 200
