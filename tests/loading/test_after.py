import json
import pickle
import shutil
from collections import Counter
from itertools import islice

import pytest

from shardmill import Dataset, Error, Loader, Mix
from shardmill.revisions.reader import SplitReader
from tests.loading.datasets import dataset, ids, numbered, plain
from tests.loading.runs import Changing, ids_in, saved


@pytest.fixture(scope="module")
def revisions(tmp_path_factory):
    """200 rows; 50 more; then an edit that rebuilds everything."""
    project = Changing(tmp_path_factory.mktemp("after") / "project", 0, has_key=True)
    project.add(200).publish()
    project.add(50).publish()
    project.edit().publish(compact=True)
    return project.revisions


@pytest.fixture(scope="module")
def other(tmp_path_factory):
    return dataset(tmp_path_factory.mktemp("other"), numbered(range(1000, 1040)))


def begun(data, steps, batch_size=10, **options):
    """The ids of a loader's first steps, and its state after them."""
    loader = Loader(data, batch_size, **options)
    return ids(islice(loader, steps)), saved(loader)


def test_added_rows_join_the_rest_of_the_epoch_and_no_payload_is_read_to_tell(
    revisions, monkeypatch, caplog
):
    given, state = begun(revisions[0], 7)
    with monkeypatch.context() as patch:
        patch.delattr(SplitReader, "read_blocks")
        loader = Loader(revisions[1], 8, after=state)
        assert (loader.epoch, len(loader)) == (0, 23)
    [message] = caplog.messages
    assert "Of 250 rows, it leaves out 70" in message and "50 are new" in message
    assert sorted(given + ids(loader)) == list(range(250))
    ordinary = Loader(revisions[1], 8)
    ordinary.set_epoch(1)
    assert plain(loader) == plain(ordinary)


def test_the_rows_that_a_wider_view_adds_are_told_as_new(revisions, caplog):
    _, state = begun(revisions[0].where("id < 80"), 3)
    Loader(revisions[1].where("id >= 0"), 8, after=state)
    assert "leaves out 30" in caplog.text and "170 are new" in caplog.text

    _, state = begun(revisions[0].where("id < 40"), 0, after=state)
    caplog.clear()
    Loader(revisions[0].where("id < 100"), 8, after=state)
    assert "and 20 are new" in caplog.text  # the first view had those up to 80


def test_a_list_that_has_no_stages_or_other_things_is_refused(revisions):
    with pytest.raises(Error, match="list of stages is empty"):
        Loader([], 8)
    with pytest.raises(Error, match="not list as a stage"):
        Loader([revisions], 8)


def test_rebuilt_rows_are_matched_by_key_and_read_once(revisions, monkeypatch):
    given, state = begun(revisions[0], 12, window="6kB")
    rest = ids(Loader(revisions[2], max_tokens=99, after=state))
    assert sorted(rest) == sorted(ids_in(revisions[2]) - set(given))
    monkeypatch.delattr(SplitReader, "read_blocks")
    assert len(Loader(revisions[2], 1, after=state)) == len(rest)


@pytest.mark.parametrize("has_left_the_loop", [False, True])
def test_after_an_epochs_end_come_the_new_rows_or_else_an_ordinary_epoch(
    revisions, has_left_the_loop
):
    loader = Loader(revisions[0], 10)
    list(loader if has_left_the_loop else islice(loader, len(loader)))
    state = saved(loader)
    newer = Loader(revisions[1], 10, after=state)
    assert newer.epoch == state["epoch"]
    assert sorted(ids(newer)) == list(range(200, 250))
    assert len(ids(newer)) == 250
    same = Loader(revisions[0], 10, after=state)
    assert same.epoch == 1
    assert plain(same) == plain(loader)


def test_a_loader_that_was_never_used_has_given_nothing(revisions):
    given, state = begun(revisions[0].where("id < 50"), 5)
    unused = Loader(Mix([revisions[0].where("id < 40")], rows=9), 10, after=state)
    assert unused.epoch == 1
    assert sorted(given + ids(Loader(revisions[0], 10, after=saved(unused)))) == list(range(200))


def test_a_loop_that_counts_epochs_from_0_starts_with_the_rest(revisions):
    loader = Loader(revisions[0], 10)
    loader.set_epoch(3)
    given = ids(islice(loader, 5))
    newer = Loader(revisions[1], 10, after=saved(loader))
    assert newer.epoch == 3
    newer.set_epoch(0)
    given += ids(islice(newer, 5))
    resumed = Loader(revisions[1], 10)
    resumed.load_state_dict(saved(newer))
    assert sorted(given + ids(resumed)) == list(range(250))
    assert len(ids(resumed)) == 250


def test_a_state_holds_its_history_in_a_few_hundred_bytes_a_change(revisions):
    given, state = begun(revisions[0], 3)
    assert state["format_version"] == 1
    for data in revisions[1:]:
        more, later = begun(data, 3, after=state)
        assert len(json.dumps(later)) - len(json.dumps(state)) < 500
        given, state = given + more, later
    assert state["format_version"] == 2
    resumed = Loader(revisions[2], 10)
    resumed.load_state_dict(state)
    rest = ids(pickle.loads(pickle.dumps(resumed)))
    assert sorted(rest) == sorted(ids_in(revisions[2]) - set(given))
    resumed.load_state_dict(saved(Loader(revisions[2], 10)))
    assert plain(resumed) == plain(Loader(revisions[2], 10))


def test_stored_order_goes_on_in_stored_order(tmp_path):
    data = dataset(tmp_path, numbered(range(5000)))
    assert data.reader.blocks(0)["rows"].max() > 2
    given, state = begun(data, 1, 1001, shuffle=False)
    rest = ids(Loader(data, 500, shuffle=False, after=state))
    assert given + rest == data.to_arrow()["id"].to_pylist()


def test_a_dataset_that_has_left_the_mix_is_found_where_it_was(revisions, other, tmp_path):
    folder = shutil.copytree(other.record()["project"], tmp_path / "bad")
    given, state = begun(Mix([revisions[0], Dataset(folder)]), 9, columns=["id"])
    rest = ids(Loader(revisions[1], 10, after=state))
    assert sorted(rest) == sorted(set(range(250)) - set(given))
    shutil.rmtree(folder)
    with pytest.raises(Error, match=f"{other.revision}, which can no longer be opened.*weight 0"):
        Loader(revisions[1], 10, after=state)
    mix = Mix([revisions[1], other], [1, 0], rows=len(rest))
    assert sorted(ids(Loader(mix, 10, columns=["id"], after=state))) == sorted(rest)


def test_a_small_dataset_gives_the_rest_of_its_lap_before_the_next(revisions, other):
    first = Loader(Mix([other], rows=60), 10, shuffle=False)
    given = ids(first)
    mix = Mix([revisions[0], other], [1, 1], rows=120)
    rest = ids(Loader(mix, 10, columns=["id"], after=saved(first)))
    counts = Counter(given + rest)
    assert {counts[row] for row in range(1000, 1040)} == {3}


def test_selected_rows_are_known_again_from_the_cache(revisions):
    data = Dataset(revisions[0].record()["project"], rev="data-v1")
    given, state = begun(data.where("id <> 7 AND 'a\"' <> ')'").where("id > 0"), 4)
    more, state = begun(data.select(range(0, 200, 2)), 4, after=state)
    assert sorted(given + more + ids(Loader(data, 9, after=state))) == list(range(200))
    shutil.rmtree(data.view.cache.folder)
    with pytest.raises(Error, match="Call select with those ids once more"):
        Loader(data, 9, after=state)


def test_each_class_of_a_balanced_view_gives_its_other_rows_first(tmp_path):
    table = {"id": range(120), "kind": ["rare"] * 20 + ["usual"] * 100}
    data = dataset(tmp_path, table).balanced("kind")
    given, state = begun(data, 6)
    rest = ids(Loader(data, 7, seed=1, after=state))
    usual = [row for row in rest if row >= 20]
    assert (len(rest), len(usual), set(usual) & set(given)) == (60, 30, set())


@pytest.mark.filterwarnings("ignore:limit=")
def test_a_limit_keeps_to_its_rows(revisions):
    given, state = begun(revisions[0], 2, limit=50)
    rest = ids(Loader(revisions[1], 7, limit=50, after=state))
    assert sorted(given + rest) == sorted(ids(Loader(revisions[1], 7, limit=50)))


def test_evened_epochs_are_planned_again_as_they_were(revisions):
    settings = {"max_tokens": 60, "window": "6kB", "epochs": 4}
    given, state = begun(revisions[0], 17, None, **settings)
    assert state["settings"]["epochs"] == 4
    loader = Loader(revisions[1], after=state, **settings)
    assert sorted(given + ids(loader)) == list(range(250))
    assert len({len(list(loader)) for _ in range(3)}) == 1


def test_a_state_of_an_unrelated_project_is_refused(revisions, other):
    with pytest.raises(Error, match=f"{other.revision}.*has no such revision.*leave out after="):
        Loader(revisions[0], 10, after=begun(other, 1)[1])


def test_loading_a_state_of_other_data_says_what_differs_and_names_after(revisions):
    data = revisions[0]
    state = begun(data, 1)[1]
    for changed, difference in [
        (revisions[1], f"had the revision {data.revision}, and in this loader has the revision"),
        (data.where("id > 4"), r"had all its rows, and in this loader has the view where\("),
        (Mix([data], rows=50), "had a share of 200 rows, and in this loader has a share of 50"),
        (Mix([data, data]), "number of datasets is 1, and this loader's is 2"),
        ([data, data], "number of stages is 1, and this loader's is 2"),
    ]:
        with pytest.raises(Error, match=f"{difference}.*after=state"):
            Loader(changed, 10).load_state_dict(state)


@pytest.mark.parametrize(
    "damage",
    [
        {"batch": 99},
        {"offset": 10},
        {"settings": {}},
        {"settings": {"batch_size": 10, "window": "much"}},
        {"history": [{"data": [], "settings": {}, "epoch": 0}], "continued_epoch": 0},
    ],
)
def test_a_damaged_state_is_refused(revisions, damage):
    with pytest.raises(Error, match="The loader state is damaged"):
        Loader(revisions[0], 10, after=begun(revisions[0], 1)[1] | damage)


def test_only_the_rows_of_one_round_are_held_singly(tmp_path, monkeypatch):
    monkeypatch.setattr("shardmill.revisions.split_index._MOST_PAGES_KEPT", 0)
    rows = 70_000  # three pages of the index, each of which is let go of again
    data = dataset(tmp_path, {"id": range(rows), "tokens": [[n] * (n % 40) for n in range(rows)]})
    settings = {"max_tokens": 20_000, "window": "500kB"}
    given, state = begun(data, 41, None, **settings)
    loader = Loader(data, after=state, **settings)
    tally = loader._selection.schedule.given_before(0).tally(data, 0)
    assert 0 < len(tally.rows) < len(given) / 4
    batches = list(loader)
    assert sorted(given + ids(batches)) == list(range(rows))
    for batch in batches:
        tokens = batch["id"].repeat_interleave(batch["id"] % 40)
        assert batch["tokens"][batch["tokens_mask"]].tolist() == tokens.tolist()
