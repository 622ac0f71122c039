import json
import os
import shutil
import subprocess

import pytest

from shardmill.base.errors import Error
from shardmill.formats.dvc_files import read_addresses
from tests.projects import git, run, set_params, texts
from tests.revisions.files import contents, object_in


@pytest.fixture(scope="module")
def experimented(published, tmp_path_factory):
    """The project after a pushed build with another seed, which was then abandoned."""
    folder = tmp_path_factory.mktemp("experimented") / "copy"
    subprocess.run(["cp", "-a", published, folder], check=True)
    root = folder / "project"
    set_params(root, shuffle={"seed": 1})
    run(root, "dvc", "repro")
    run(root, "dvc", "push")
    shutil.copy(root / "dvc.lock", folder / "experiment.lock")
    git(root, "checkout", "-q", ".")
    shutil.rmtree(root / "data" / "shards")
    return folder


@pytest.fixture
def littered(experimented, tmp_path):
    subprocess.run(["cp", "-a", experimented, tmp_path / "littered"], check=True)
    return tmp_path / "littered" / "project"


def stored(root):
    names = (".dvc/cache/files", ".shardmill/built", ".shardmill/indexed")
    names += (".shardmill/store/files", "../remote/files")
    return [set(contents(root / name)) for name in names]


def test_gc_only_shows_until_told(littered, cli):
    before = stored(littered)
    status, text = cli(littered, "gc", "--remote", "--keep", "1")
    assert (status, stored(littered)) == (0, before)
    assert all(words in text for words in ("Would remove", "working store", "the remote", "--yes"))


def test_gc_removes_an_abandoned_build_and_nothing_else(littered, published, cli):
    remote = stored(littered)[-1]
    assert cli(littered, "gc", "--yes", "--json")[1]["freed_bytes"] > 100_000
    assert stored(littered) == [*stored(published / "project")[:-1], remote]
    assert cli(littered, "gc") == (0, "Nothing to remove.\n")


def test_shards_that_were_never_indexed_are_removed_too(littered, cli):
    outs = read_addresses((littered.parent / "experiment.lock").read_bytes(), "dvc.lock")
    shutil.rmtree(littered / ".dvc" / "cache" / "runs")
    found = cli(littered, "gc", "--json")[1]["cache"]
    assert outs["data/shards"] in found
    assert outs["data/index"] not in found


def test_a_project_below_its_repository_spares_its_neighbours_build(littered, cli):
    top = littered.parent
    shutil.rmtree(littered / ".git")
    (littered / ".dvc").rename(top / ".dvc")
    git(top, "init", "-q")
    git(top, "add", "project/dvc.lock")
    git(top, "commit", "-qm", "Build")
    alone = cli(littered, "gc", "--json")[1]["cache"]
    (top / "neighbour").mkdir()
    (top / "experiment.lock").rename(top / "neighbour" / "dvc.lock")
    beside = cli(littered, "gc", "--yes", "--json")[1]["cache"]
    assert set(beside) < set(alone)
    assert len(texts(top / "neighbour")) == len(texts(littered, "HEAD")) == 3200


def test_a_pushed_build_leaves_the_remote_only_if_it_was_committed_and_is_given_up(
    littered, published, cli
):
    """Its files may be those of another repository that has not claimed them yet."""
    remote = stored(littered)[-1]
    cli(littered, "gc", "--remote", "--keep", "2", "--yes")
    assert stored(littered)[-1] == remote
    shutil.copy(littered.parent / "experiment.lock", littered / "dvc.lock")
    git(littered, "commit", "-qam", "Another seed")
    git(littered, "revert", "--no-edit", "HEAD")
    cli(littered, "gc", "--remote", "--yes")
    assert stored(littered)[-1] == remote
    cli(littered, "gc", "--remote", "--keep", "2", "--yes")
    assert stored(littered) == stored(published / "project")


@pytest.mark.parametrize("ref", [("tag", "data-v3"), ("tag", "paper"), ("branch", "trial")])
def test_a_tag_or_branch_that_only_the_git_remote_has_is_kept(littered, cli, ref):
    git(littered.parent, "clone", "-q", "project", "elsewhere")
    elsewhere = littered.parent / "elsewhere"
    shutil.copy(littered.parent / "experiment.lock", elsewhere / "dvc.lock")
    git(elsewhere, "commit", "-qam", "Another seed")
    git(elsewhere, *ref)
    git(elsewhere, "reset", "-q", "--hard", "HEAD~1")
    git(littered, "remote", "add", "origin", elsewhere)
    before, refs = stored(littered), git(littered, "for-each-ref")
    assert cli(littered, "gc", "--remote", "--yes")[0] == 0
    assert (stored(littered), git(littered, "for-each-ref")) == (before, refs)
    assert cli(littered, "gc", "--no-fetch", "--json")[1]["cache"]


def test_gc_stops_when_the_git_remote_cannot_say_which_tags_exist(littered, cli):
    git(littered, "remote", "add", "origin", littered.parent / "gone")
    before = stored(littered)
    status, text = cli(littered, "gc", "--yes")
    assert (status, "--no-fetch" in text, stored(littered)) == (1, True, before)


def test_the_users_own_data_stays_even_where_it_equals_ours(littered, cli):
    cache = littered / ".dvc" / "cache"
    shared, in_history, *_ = (a for a in cli(littered, "gc", "--json")[1]["cache"] if len(a) == 32)
    (littered / "old.dvc").write_text(f"outs:\n- md5: {in_history}\n  path: old\n")
    git(littered, "add", "old.dvc")
    git(littered, "commit", "-qm", "Add")
    git(littered, "rm", "-q", "old.dvc")
    git(littered, "commit", "-qm", "Remove")
    (littered / "mine.dvc").write_text(f"outs:\n- md5: {shared}\n  path: mine\n")
    unknown = object_in(cache, "f" * 32)
    unknown.parent.mkdir(exist_ok=True)
    unknown.touch()
    cli(littered, "gc", "--keep", "1", "--yes")
    assert all(object_in(cache, md5).exists() for md5 in (shared, in_history, "f" * 32))


def test_keep_drops_older_tags_here_and_with_remote_for_good(project, cli):
    facts = cli(project, "gc", "--keep", "1", "--yes", "--json")[1]
    assert (facts["dropped_tags"], bool(facts["cache"])) == (["data-v1"], True)
    assert len(texts(project, "data-v1")) == 3000
    cli(project, "gc", "--keep", "1", "--remote", "--yes")
    assert cli(project, "verify")[0] == cli(project, "verify", "--remote")[0] == 0
    shutil.rmtree(os.environ["XDG_CACHE_HOME"])
    with pytest.raises(Error, match="gc` may have removed it. If the revision is checked out"):
        texts(project, "data-v1")
    assert "1 or more" in cli(project, "gc", "--keep", "0")[1]


def test_the_build_that_a_half_new_lock_still_serves_is_kept(littered, cli):
    new, old = (
        (littered / "dvc.lock").read_text(),
        (littered.parent / "experiment.lock").read_text(),
    )
    (littered / "dvc.lock").write_text(new[: new.index("  index:")] + old[old.index("  index:") :])
    cli(littered, "gc", "--remote", "--yes")
    assert len(texts(littered)) == 3200


def test_gc_refuses_while_dvc_runs_a_stage(littered, cli):
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as dvc:
        held = {"write": {str(littered / "model"): {"pid": dvc.pid, "cmd": "dvc repro"}}}
        (littered / ".dvc" / "tmp" / "rwlock").write_text(json.dumps(held))
        assert "DVC is at work" in cli(littered, "gc", "--yes")[1]
