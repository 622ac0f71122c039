"""Which tag a refresh builds on, and what it says of the user's own stages."""

import shutil

import pytest
import yaml

from shardmill import Dataset
from shardmill.base.errors import GateError
from shardmill.project import Project
from shardmill.publishing.tagged_builds import last_tag
from tests.projects import git, publish, run, write_rows
from tests.team.copies import clone, fetch, hand_in, share


def test_gates_compare_with_an_ancestor_or_a_descendant(root, caplog):
    def commit_and_publish(name, rows):
        write_rows(root / "raw" / name, rows)
        git(root, "add", "raw")
        git(root, "commit", "-qm", name)
        return publish(root)

    git(share(root), "add", "raw")
    git(root, "commit", "-qm", "Keep raw/ in Git")
    git(root, "checkout", "-qb", "trial")
    commit_and_publish("trial.csv", range(200, 300))
    git(root, "checkout", "-q", "main")

    with pytest.raises(GateError, match=r"(?s)data-v2 is still.*300 to 200 rows"):
        publish(root)
    assert "data-v2 was published from a later commit" in caplog.text

    assert commit_and_publish("more.csv", range(300, 305)).rows == {"train": 205}
    assert "data-v2 was published from another branch" in caplog.text

    git(root, "checkout", "-q", "trial")
    assert last_tag(Project(root)) == "data-v2"
    assert Dataset(root.as_uri()).tag == "data-v3"
    git(root, "commit", "-q", "--amend", "-m", "No longer the commit that was tagged")
    assert last_tag(Project(root)) == "data-v2"

    git(root, "commit", "-q", "--allow-empty", "-m", "Later")
    git(root.parent, "clone", "-q", "--depth=1", root.as_uri(), "shallow")
    git(root.parent / "shallow", "fetch", "-q", "--tags")
    assert last_tag(Project(root.parent / "shallow")) == "data-v2"


def test_a_tag_that_the_remote_has_for_other_data_is_named_with_a_remedy(root, caplog):
    git(share(root), "add", "raw")
    git(root, "commit", "-qm", "Keep raw/ in Git")
    git(root, "push", "-q")
    second = clone(root)
    git(root, "checkout", "-qb", "trial")
    write_rows(root / "raw/trial.csv", range(200, 300))
    assert publish(root).tag == "data-v2"
    shutil.rmtree(root.parent / "remote/shardmill")  # as before there were claims
    write_rows(second / "raw/more.csv", range(300, 305))
    assert hand_in(second).tag == "data-v2"
    assert "git fetch --force --tags" not in caplog.text

    publish(root)
    assert "run `git fetch --force --tags`. The tags: data-v2." in caplog.text
    git(root, "fetch", "-q", "--force", "--tags")
    git(root, "checkout", "-q", "main")
    fetch(root)
    assert len(Dataset(root, rev="data-v2")) == 205


def test_a_stage_that_feeds_a_source_is_named_when_it_is_out_of_date(root, caplog):
    graph = yaml.safe_load((root / "dvc.yaml").read_text())
    for name, dep, out in [
        ("export", "in.csv", "mid.csv"),
        ("clean", "mid.csv", "raw/b.csv"),
        ("plot", "in.csv", "plot.csv"),
    ]:
        graph["stages"][name] = {"cmd": f"cp {dep} {out}", "deps": [dep], "outs": [out]}
    (root / "dvc.yaml").write_text(yaml.safe_dump(graph))
    write_rows(root / "in.csv", range(200, 210))
    run(root, "dvc", "repro", "clean")
    assert publish(root).rows == {"train": 210}
    assert "out of date" not in caplog.text

    write_rows(root / "in.csv", range(200, 220))

    assert not publish(root).published
    [warning] = [message for message in caplog.messages if "out of date" in message]
    assert "`dvc repro export`" in warning
