"""A Git and DVC project that release 0.3.0 published twice.

It has small files in packs, dropped rows of each kind, fitted classes and moments, and the loader
states of `after` and of stages. The archive is never written again.
"""

import json
from itertools import islice

import pytest

from tests.released import observing, observing_packs
from tests.released.observing import key_paths, order, printed, run, shard_digests
from tests.released.observing_packs import LOADERS, TAGS, contents

ARCHIVE = "packs-0.3.0.tar.xz"


def test_the_archive_holds_the_formats_that_were_new(untouched, expected):
    pins, fitted = (
        json.loads((untouched / f"{n}.lock").read_text()) for n in ("sources", "columns")
    )
    assert (pins["format_version"], "packs" in pins["splits"]["train"][0]) == (3, True)
    assert fitted["moments"]
    assert fitted["fitted_classes"]
    steps = {row["step"] for row in expected["contents"]["data-v2"]["dropped"]}
    assert steps == {"where", "quarantine", "overflow", "dedup"}
    states = {kind: saved["state"] for kind, saved in expected["loaders"].items()}
    assert {state["format_version"] for state in states.values()} == {2}
    assert [len(states[kind].get("history", ())) for kind in LOADERS] == [1, 2, 0]
    assert states["stages"]["data"][-1]["stage"] == 1


@pytest.mark.parametrize("rev", TAGS)
def test_a_revision_opens_whole_with_its_dropped_rows(untouched, expected, rev):
    assert contents(untouched, rev) == expected["contents"][rev]


@pytest.mark.parametrize("kind", LOADERS)
def test_epochs_keep_their_order_and_a_saved_state_resumes(untouched, expected, kind):
    saved = expected["loaders"][kind]
    loader = observing_packs.loader(untouched, kind, saved["after"])
    assert [order(loader), order(loader)] == saved["epochs"]

    resumed = observing_packs.loader(untouched, kind)
    resumed.load_state_dict(saved["state"])
    assert order(resumed) == saved["epochs"][0][saved["taken"] :] != []
    assert order(islice(resumed, 3)) == saved["epochs"][1][:3]


@pytest.mark.slow
def test_json_keeps_its_keys(untouched, expected):
    for command in observing.COMMANDS:
        assert set(expected["keys"][command]) <= key_paths(printed(untouched, command)), command


@pytest.mark.slow
@pytest.mark.usefixtures("server")
def test_a_clone_pulls_the_small_files_and_a_refresh_keeps_what_was_fitted(clone, expected):
    assert contents(clone, "data-v2") == expected["contents"]["data-v2"]  # from the remote
    run(clone, "shardmill", "pull")
    assert len(list(clone.glob("raw/*.jsonl"))) == 1000
    fitted = (clone / "columns.lock").read_text()

    observing_packs.add_last_file(clone)
    outcome = printed(clone, "refresh")

    assert set(expected["keys"]["refresh"]) <= key_paths(outcome)
    assert (outcome["tag"], outcome["published"]) == ("data-v3", True)
    assert (clone / "columns.lock").read_text() == fitted
    assert shard_digests(clone) == expected["shards_with_last_file"]
    assert contents(clone, "data-v1") == expected["contents"]["data-v1"]
