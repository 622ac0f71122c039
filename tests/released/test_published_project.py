"""A Git and DVC project that release 0.1.0 (commit 3460a7c) published twice.

It has dedup, a holdout, a trained tokenizer and two generations. The archive is never written
again, and these tests use only the commands and the names in `shardmill`.
"""

import os

import pytest

from shardmill import Loader
from tests.released import observing
from tests.released.conftest import check_carried_on
from tests.released.observing import contents, key_paths, order, printed, run, shard_digests

ARCHIVE = "project-0.1.0.tar.xz"
LEAKED_ID = 1  # its row is in test, and that release's dedup left it in train's sources too


def rows_by_split(found, without=None):
    return {
        split: [row for row in own["rows"] if split == "test" or row[0] != without]
        for split, own in found.items()
    }


def differing_generations(root, digests):
    return {os.path.dirname(path) for path, _ in shard_digests(root).items() ^ digests.items()}


@pytest.mark.parametrize("rev", ["data-v1", "data-v2"])
def test_a_revision_opens_whole_in_place_and_from_the_remote(untouched, clone, expected, rev):
    assert contents(untouched, rev) == expected["contents"][rev]
    assert contents(clone, rev) == expected["contents"][rev]


@pytest.mark.filterwarnings("ignore:.*fetches more than its share")
@pytest.mark.parametrize("kind", observing.LOADERS)
def test_epochs_keep_their_order_and_a_saved_state_resumes(untouched, expected, kind):
    saved = expected["loaders"][kind]
    loader = observing.loader(untouched, kind)
    assert [order(loader), order(loader)] == saved["epochs"]

    resumed = observing.loader(untouched, kind)
    resumed.load_state_dict(saved["state"])
    assert order(resumed) == saved["epochs"][1][saved["taken"] :]


@pytest.mark.parametrize("kind", [k for k, own in observing.LOADERS.items() if "rank" not in own])
def test_a_run_carries_on_after_a_saved_state(untouched, expected, kind):
    saved = expected["loaders"][kind]
    given, rest = saved["epochs"][1][: saved["taken"]], saved["epochs"][1][saved["taken"] :]
    loader = Loader(observing.loader(untouched, kind).mix, 5, seed=9, after=saved["state"])
    check_carried_on(loader, given, rest)


@pytest.mark.parametrize("command", observing.COMMANDS)
def test_json_keeps_its_keys(untouched, expected, command):
    assert set(expected["keys"][command]) <= key_paths(printed(untouched, command))


def test_its_rows_are_matched_between_revisions(untouched, expected):
    old, new = (expected["contents"][rev]["train"]["rows"] for rev in ("data-v1", "data-v2"))
    lines = run(untouched, "shardmill", "rows", "--diff", "data-v1", "--columns", "id,change")
    added = {row[0] for row in new} - {row[0] for row in old}
    assert sorted(lines.splitlines()[1:]) == sorted(f"{number}\tadded" for number in added)


@pytest.mark.slow
def test_a_rebuild_in_a_clean_clone_gives_the_same_shard_bytes_but_for_the_leak(clone, expected):
    run(clone, "dvc", "pull", "download")
    run(clone, "dvc", "repro", "--force", "--downstream", "checksum")
    assert len(differing_generations(clone, expected["shards"])) == 1
    before = rows_by_split(expected["contents"]["data-v2"], without=LEAKED_ID)
    assert rows_by_split(contents(clone, None)) == before


@pytest.mark.slow
@pytest.mark.usefixtures("server")
@pytest.mark.parametrize("place", ["upgraded", "clone"])
def test_a_refresh_mends_the_leak_and_then_follows_the_data(request, expected, place):
    root = request.getfixturevalue(place)
    if place == "clone":
        run(root, "dvc", "pull")

    assert printed(root, "refresh")["tag"] == "data-v3"
    before = rows_by_split(expected["contents"]["data-v2"], without=LEAKED_ID)
    assert rows_by_split(contents(root, "data-v3")) == before

    observing.add_third_file(root)
    preview = printed(root, "refresh --dry-run")
    assert set(expected["keys"]["refresh --dry-run"]) <= key_paths(preview)
    outcome = printed(root, "refresh")
    assert set(expected["keys"]["refresh"]) <= key_paths(outcome)
    assert (outcome["tag"], outcome["published"]) == ("data-v4", True)
    assert len(differing_generations(root, expected["shards_with_third_file"])) == 1
    for rev, before in expected["contents"].items():
        assert contents(root, rev) == before
