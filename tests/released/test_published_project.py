"""A Git and DVC project that release 0.1.0 (commit 3460a7c) published twice.

It has dedup, a holdout, a trained tokenizer and two generations. The archive is never written
again, and these tests use only the commands and the names in `shardmill`.
"""

import pytest

from tests.released import observing
from tests.released.observing import contents, key_paths, order, printed, run, shard_digests

ARCHIVE = "project-0.1.0.tar.xz"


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


@pytest.mark.parametrize("command", observing.COMMANDS)
def test_json_keeps_its_keys(untouched, expected, command):
    assert set(expected["keys"][command]) <= key_paths(printed(untouched, command))


@pytest.mark.slow
def test_a_rebuild_in_a_clean_clone_gives_the_same_shard_bytes(clone, expected):
    run(clone, "dvc", "pull", "download")
    run(clone, "dvc", "repro", "--force", "--downstream", "checksum")
    assert shard_digests(clone) == expected["shards"]


@pytest.mark.slow
@pytest.mark.usefixtures("server")
@pytest.mark.parametrize("place", ["upgraded", "clone"])
def test_the_revision_stays_until_the_data_changes(request, expected, place):
    root = request.getfixturevalue(place)
    if place == "clone":
        run(root, "dvc", "pull")
    revision = expected["contents"]["data-v2"]["train"]["revision"]

    idle = printed(root, "refresh")
    assert (idle["tag"], idle["published"], idle["revision"]) == ("data-v2", False, revision)
    assert run(root, "git", "tag").split() == ["data-v1", "data-v2"]

    observing.add_third_file(root)
    preview = printed(root, "refresh --dry-run")
    assert set(expected["keys"]["refresh --dry-run"]) <= key_paths(preview)
    outcome = printed(root, "refresh")
    assert set(expected["keys"]["refresh"]) <= key_paths(outcome)
    assert (outcome["tag"], outcome["published"]) == ("data-v3", True)
    assert shard_digests(root) == expected["shards_with_third_file"]
    for rev, before in expected["contents"].items():
        assert contents(root, rev) == before
