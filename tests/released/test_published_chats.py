"""A Git and DVC project that release 0.2.0 (commit f148125) published three times.

It has a chat column, a log that was appended to, a bad record, dedup, a holdout, and the loader
states of views. The archive is never written again.
"""

import json

import pytest

from shardmill import Loader
from tests.released import observing, observing_chats
from tests.released.conftest import check_carried_on
from tests.released.observing import key_paths, order, printed, run, shard_digests
from tests.released.observing_chats import BAD_CELL, LOG, TAGS, contents

ARCHIVE = "chats-0.2.0.tar.xz"


@pytest.mark.parametrize("rev", TAGS)
def test_a_revision_opens_whole_in_place_and_from_the_remote(untouched, clone, expected, rev):
    assert contents(untouched, rev) == expected["contents"][rev]
    assert contents(clone, rev) == expected["contents"][rev]


@pytest.mark.parametrize("kind", observing_chats.LOADERS)
def test_epochs_keep_their_order_and_a_saved_state_resumes(untouched, expected, kind):
    saved = expected["loaders"][kind]
    loader = observing_chats.loader(untouched, kind)
    assert [order(loader), order(loader)] == saved["epochs"]

    resumed = observing_chats.loader(untouched, kind)
    resumed.load_state_dict(saved["state"])
    assert order(resumed) == saved["epochs"][1][saved["taken"] :] != []


@pytest.mark.parametrize(
    "kind", [k for k, own in observing_chats.LOADERS.items() if "rank" not in own]
)
def test_a_run_carries_on_after_a_saved_state(untouched, expected, kind):
    saved = expected["loaders"][kind]
    given, rest = saved["epochs"][1][: saved["taken"]], saved["epochs"][1][saved["taken"] :]
    loader = Loader(observing_chats.loader(untouched, kind).mix, 5, seed=9, after=saved["state"])
    check_carried_on(loader, given, rest)


@pytest.mark.slow
def test_json_keeps_its_keys(untouched, expected):
    for command in observing.COMMANDS:
        assert set(expected["keys"][command]) <= key_paths(printed(untouched, command)), command


@pytest.mark.slow
def test_a_rebuild_in_a_clean_clone_gives_the_same_shard_bytes(clone, expected):
    run(clone, "dvc", "pull", "download")
    run(clone, "dvc", "repro", "--force", "--downstream", "checksum")
    assert shard_digests(clone) == expected["shards"]


@pytest.mark.slow
@pytest.mark.usefixtures("server")
@pytest.mark.parametrize("place", ["upgraded", "clone"])
def test_a_refresh_keeps_the_rows_and_then_does_nothing_until_the_log_grows(
    request, expected, place
):
    root = request.getfixturevalue(place)
    if place == "clone":
        run(root, "dvc", "pull")
    lock = (root / "sources.lock").read_text()
    assert json.loads(lock)["format_version"] == 2

    # Chats are read again, since their conversion was corrected. The rows come out the same, but
    # the reason for the bad record no longer quotes it, which makes a revision.
    checked = printed(root, "refresh")
    assert (checked["tag"], checked["changes"]["download_bytes"]) == ("data-v4", 0)
    assert shard_digests(root) == expected["shards"]
    assert BAD_CELL not in (root / "data/shards/train/0/quarantine.jsonl").read_text()

    idle, revision = printed(root, "refresh"), checked["revision"]
    assert (idle["tag"], idle["published"], idle["revision"]) == ("data-v4", False, revision)
    assert run(root, "git", "tag").split() == [*TAGS, "data-v4"]
    assert (idle["changes"]["download_bytes"], idle["changes"]["rewrite_bytes"]) == (0, 0)
    assert (idle["stages"], idle["pushed_files"]) == ({}, 0)
    assert (root / "sources.lock").read_text() == lock

    observing_chats.append_again(root)
    outcome = printed(root, "refresh")
    assert set(expected["keys"]["refresh"]) <= key_paths(outcome)
    assert (outcome["tag"], outcome["published"]) == ("data-v5", True)
    assert outcome["changes"]["rewrite_bytes"] < (root / LOG).stat().st_size / 4
    assert shard_digests(root) == expected["shards_after_append"]
    for rev, before in expected["contents"].items():
        assert contents(root, rev) == before


def test_the_report_withholds_a_reason_that_quotes_its_record(untouched, tmp_path):
    assert BAD_CELL in (untouched / "data/shards/train/0/quarantine.jsonl").read_text()
    run(untouched, "shardmill", "report", "--samples", "0", "-o", str(page := tmp_path / "a.html"))
    assert "a.jsonl, line 121" in page.read_text()
    assert BAD_CELL not in page.read_text()
