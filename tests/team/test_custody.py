"""Repositories, clones and projects that share a DVC remote or cache, and their claims."""

import json
import os
import random
import shutil
import threading
import time

import pytest

from shardmill import Dataset
from shardmill.formats.dvc_files import md5_of
from shardmill.maintenance.pull import pull
from shardmill.project import Project
from shardmill.publishing import publish as publishing
from shardmill.storage import claims
from shardmill.storage.folder import FolderStorage
from shardmill.storage.remote import Remote
from tests.clouds import AZURE, GCS
from tests.projects import git, make_project, publish, run, set_params, write_rows
from tests.soak.oracle import revision_at
from tests.team.copies import clone, share


def rows_at(root, tag, place=None):
    """How many rows the tag has, if all its files are whole in `place`."""
    place = place or root.parent / "remote"
    return len(revision_at(root, tag, lambda key: (place / key).read_bytes())[1])


def claims_in(place):
    return {path.stem: json.loads(path.read_bytes()) for path in place.glob("shardmill/claims/*/*")}


def use_cache(root, folder):
    with (root / ".dvc/config").open("a") as config:
        config.write(f"    dir = {folder}\n")


def stop_before_tagging(root, monkeypatch, function="commit_and_tag"):
    def stop(*args, **options):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(publishing, function, stop)
        patch.setattr("shardmill.tasks.publish.commit_and_tag", publishing.commit_and_tag)
        publish(root)


@pytest.fixture
def second(root):
    """A clone of `root`, with the sources."""
    pull(Project(second := clone(share(root))))
    return second


@pytest.mark.parametrize("shared", ["remote", "cache"])
@pytest.mark.slow
def test_giving_up_a_revision_spares_the_same_files_of_another_repository(tmp_path, cli, shared):
    place = tmp_path / shared
    mine, theirs = (
        make_project(tmp_path / name, remote=place if shared == "remote" else None)
        for name in ("mine", "theirs")
    )
    for root in (mine, theirs) if shared == "cache" else ():
        use_cache(root, place)
    assert publish(mine).tag == publish(theirs).tag == "data-v1"
    for root, rows in ((mine, 210), (theirs, 220)):
        write_rows(root / "raw/a.csv", range(rows))
        publish(root)

    facts = cli(mine, "gc", "--keep", "1", "--yes", "--json", *["--remote"][shared == "cache" :])[1]

    assert facts["kept_for"] == ["data-v1 of another project"]
    assert rows_at(theirs, "data-v1", place) == 200
    assert not publish(mine).published  # which must not claim data-v1 again
    cli(theirs, "gc", "--keep", "1", "--yes", *["--remote"][shared == "cache" :])
    with pytest.raises(FileNotFoundError):
        rows_at(theirs, "data-v1", place)
    assert (rows_at(mine, "data-v2", place), rows_at(theirs, "data-v2", place)) == (210, 220)


def test_clones_take_different_numbers_and_keep_a_tag_that_was_not_pushed(
    root, second, cli, caplog
):
    write_rows(second / "raw/b.csv", range(200, 230))
    write_rows(root / "raw/c.csv", range(300, 305))

    assert (publish(second).tag, publish(root).tag) == ("data-v2", "data-v3")

    assert "Another copy has published data-v2" in caplog.text
    git(second, "push", "-q")  # the branch, so that its build is in root's history, but no tag
    git(root, "fetch", "-q")
    git(second, "push", "-q", "--force", "origin", "HEAD~1:main")
    git(root, "fetch", "-q")
    text = cli(root, "gc", "--keep", "1", "--remote", "--yes")[1]
    assert "data-v2 of another copy" in text
    assert (rows_at(second, "data-v2"), rows_at(root, "data-v3")) == (230, 205)


def test_a_shallow_clone_of_a_repository_from_before_claims_shares_its_numbers(root):
    git(root, "checkout", "-q", "--orphan", "old")
    git(root, "tag", "-d", "data-v1")
    git(root, "add", "raw")
    git(root, "commit", "-qm", "First")
    git(root, "commit", "-qm", "Second", "--allow-empty")
    git(root.parent, "clone", "-q", "--depth=1", root.as_uri(), "shallow")
    write_rows(root.parent / "shallow/raw/b.csv", [500])

    assert (publish(root.parent / "shallow").tag, publish(root).tag) == ("data-v1", "data-v2")


def test_a_gc_between_anothers_push_and_tag_removes_none_of_its_files(
    root, second, cli, monkeypatch
):
    write_rows(root / "raw/a.csv", range(210))
    publish(root, push_tag=True)
    set_params(second, index={"buckets": 3})  # so it needs the shards of data-v1
    commit_and_tag = publishing.commit_and_tag

    def collect_first(*args):
        assert cli(root, "gc", "--keep", "1", "--remote", "--yes", "--no-fetch")[0] == 0
        return commit_and_tag(*args)

    monkeypatch.setattr("shardmill.tasks.publish.commit_and_tag", collect_first)

    assert rows_at(second, publish(second).tag) == 200


def test_a_refresh_waits_for_a_removal_that_began_before_its_claim(root, monkeypatch):
    remote, source = Remote(str(root.parent / "remote")), md5_of((root / "raw/a.csv").read_bytes())
    set_params(root, index={"buckets": 3})

    def read_claims_and_dawdle():
        while not any(name.startswith("push-") for name in claims_in(root.parent / "remote")):
            time.sleep(0.05)
        time.sleep(1)
        return set()

    removal = claims.Claims(remote).remove_unclaimed
    (thread := threading.Thread(target=removal, args=([source], read_claims_and_dawdle))).start()
    tag = publish(root).tag
    thread.join()

    assert rows_at(root, tag) == 200


def test_the_announcement_of_a_killed_gc_blocks_nothing(root, monkeypatch):
    source = md5_of((root / "raw/a.csv").read_bytes())
    announcement = root.parent / "remote/shardmill/removals/0.json"
    announcement.parent.mkdir()
    announcement.write_text(json.dumps({"format_version": 1, "addresses": [source]}))
    monkeypatch.setattr(claims, "LEASE_SECONDS", 0.1)
    set_params(root, index={"buckets": 3})

    assert (publish(root).tag, announcement.exists()) == ("data-v2", False)


def test_a_failed_push_takes_no_number_and_only_its_own_copy_removes_it_at_once(
    root, second, cli, monkeypatch
):
    remote = root.parent / "remote"
    published = set(remote.glob("files/md5/*/*"))
    write_rows(second / "raw/b.csv", range(200, 230))
    stop_before_tagging(second, monkeypatch)
    pushed = set(remote.glob("files/md5/*/*"))

    cli(root, "gc", "--keep", "1", "--remote", "--yes")
    assert set(remote.glob("files/md5/*/*")) == pushed > published
    cli(second, "gc", "--remote", "--yes")
    assert set(remote.glob("files/md5/*/*")) == published

    stop_before_tagging(second, monkeypatch)
    [claim] = remote.glob("shardmill/claims/*/push-*")
    claim.write_text(json.dumps({**json.loads(claim.read_text()), "day": "2020-01-01"}))
    cli(root, "gc", "--remote", "--yes")
    assert set(remote.glob("files/md5/*/*")) == published
    assert publish(second).tag == "data-v2"
    assert claims_in(remote).keys() == {"data-v1", "data-v2"}


def test_a_number_claimed_by_a_killed_refresh_serves_only_the_same_build(root, monkeypatch):
    for rows, expected in ((210, "data-v2"), (230, "data-v4")):
        write_rows(root / "raw/a.csv", range(rows if expected == "data-v2" else rows - 10))
        stop_before_tagging(root, monkeypatch, "create_tag")
        write_rows(root / "raw/a.csv", range(rows))
        assert publish(root).tag == expected


def test_revisions_from_before_claims_get_theirs_even_under_one_number(root, second, cli):
    remote = root.parent / "remote"
    for copy, rows in ((root, 210), (second, 220)):
        write_rows(copy / "raw/a.csv", range(rows))
        assert publish(copy).tag == "data-v2"
        shutil.rmtree(remote / "shardmill")

    assert cli(root, "gc", "--yes")[0] == 0
    assert claims_in(remote).keys() == {"data-v1", "data-v2"}
    assert publish(second).tag == "data-v3"  # as data-v2 is not its build for everyone
    assert [claim["tag"] for claim in claims_in(remote).values()].count("data-v2") == 2


def test_a_user_who_cannot_write_to_the_remote_refreshes_unchanged_data(root, monkeypatch):
    def refuse(*args):
        raise PermissionError("read-only")

    shutil.rmtree(root.parent / "remote/shardmill")
    monkeypatch.setattr(FolderStorage, "_with_folder", refuse)

    assert (publish(root).tag, len(Dataset(root.as_uri()))) == ("data-v1", 200)


def test_without_create_only_writes_a_replaced_claim_gives_the_next_number(root, monkeypatch):
    def no_links(*args):
        raise NotImplementedError

    def lose_the_claim(project):
        if (
            path := next(root.parent.glob("remote/shardmill/claims/*/data-v2.json"), None)
        ) is not None:
            path.write_text(json.dumps({**json.loads(path.read_text()), "clone": "0" * 32}))

    monkeypatch.setattr(FolderStorage, "write_new", no_links)
    monkeypatch.setattr(publishing, "sync_build", lose_the_claim)
    set_params(root, index={"buckets": 3})

    assert publish(root).tag == "data-v3"


def test_a_newer_claim_stops_gc(root, cli):
    [claim] = root.parent.glob("remote/shardmill/claims/*/*")
    claim.write_text(json.dumps({**json.loads(claim.read_text()), "format_version": 2}))
    status, text = cli(root, "gc", "--remote", "--yes")
    assert (status, "Upgrade shardmill" in text) == (1, True)


@pytest.mark.slow
@pytest.mark.parametrize("place", ["s3", GCS, AZURE], indirect=True)
def test_clones_take_different_numbers_in_each_cloud(root, second, place, cli):
    settings = "".join(f"{key} = '{value}'\n" for key, value in place.settings.items())
    for copy, rows in ((root, 210), (second, 220)):
        (copy / ".dvc/config.local").write_text(
            f"['remote \"store\"']\nurl = {place.url}/dvc\n{settings}"
        )
        write_rows(copy / "raw/b.csv", range(200, rows))
    assert cli(root, "verify", "--all", "--remote", "--repair")[0] == 0

    assert (publish(root).tag, publish(second).tag) == ("data-v2", "data-v3")

    assert cli(second, "gc", "--keep", "1", "--remote", "--yes")[0] == 0
    assert len(revision_at(root, "data-v2", place.open("/dvc").read)[1]) == 210


@pytest.mark.slow
def test_three_clones_and_two_repositories_refresh_and_collect_at_random(root, cli):
    """Few files, so that all of them keep building the same bytes."""
    rng, remote = random.Random(int(os.environ.get("CUSTODY_SEED", 0))), root.parent / "remote"
    team = [share(root), clone(root, "second"), clone(root, "third")]
    for copy in team[1:]:
        pull(Project(copy))
    other = make_project(root.parent / "other", remote=remote)
    published = {("team", "data-v1"): (root, 200)}
    for _ in range(50):
        here = rng.choice([*team, other])
        series, action = "team" if here in team else "other", rng.choice("rrrbgk")
        if action in "rb":
            write_rows(here / "raw/a.csv", range(rows := rng.choice([200, 201, 202, 203])))
        if action == "r":
            tag = publish(here, push_tag=here in team and rng.random() < 0.4, accept=True).tag
            assert published.setdefault((series, tag), (here, rows))[1] == rows
        elif action == "b":
            run(here, "sh", "-ec", "dvc repro && dvc push")
        else:
            keep = ["--keep", "2"] if action == "k" else []
            status, facts = cli(here, "gc", "--remote", "--yes", "--json", *keep)
            assert status == 0
            for tag in facts["dropped_tags"]:
                published.pop((series, tag), None)
        for (_, tag), (copy, count) in published.items():
            assert rows_at(copy, tag) == count
    assert len(published) > 5
