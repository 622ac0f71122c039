import json
import shutil
from itertools import islice

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from shardmill import Dataset, Error, Loader, Padding
from tests.loading.datasets import check_rows, dataset, ids, numbered, plain

SIZINGS = [{"batch_size": 7}, {"max_tokens": 200}, {"batch_size": 2, "pack": 80}]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("rows")


@pytest.fixture(scope="module")
def data(folder):
    return dataset(folder, numbered(range(60)))


def ranks(data, world_size, state=None, **options):
    loaders = [
        Loader(data, rank=rank, world_size=world_size, **options) for rank in range(world_size)
    ]
    for loader in loaders if state else ():
        loader.load_state_dict(json.loads(json.dumps(state)))
    return loaders


def run(loaders):
    """Each step's batches, and the state after it."""
    steps, states = [], []
    for step in zip(*loaders, strict=True):
        steps.append(plain(step))
        states.append(loaders[0].state_dict())
        assert all(loader.state_dict() == states[-1] for loader in loaders)
    return steps, states


def rows_of(steps):
    return [row for step in steps for batch in step for row in batch["id"]]


@settings(max_examples=10)
@given(
    st.sampled_from(SIZINGS), st.sampled_from(["1GB", "9kB"]), st.integers(1, 4), st.integers(1, 4)
)
def test_a_state_from_every_step_resumes_on_any_world_size(data, sizing, window, before, after):
    options = {**sizing, "window": window}
    loaders = ranks(data, before, **options)
    steps, states = run(loaders)
    next_epoch = run(loaders)[0]
    assert sorted(rows_of(steps)) == list(range(60))
    for done, state in enumerate(states, 1):
        rest = steps[done:] or next_epoch
        assert run(ranks(data, before, state, **options))[0] == rest
        resumed = ranks(data, after, state, **options)
        assert resumed[0].state_dict() == state
        promised = resumed[0].remaining
        others = run(resumed)[0]
        assert (len(others), rows_of(others)) == (promised, rows_of(rest))


@pytest.mark.parametrize("sizing", SIZINGS[:2])
def test_a_state_counts_batches_handed_out_and_not_those_with_workers(data, sizing):
    whole = plain(Loader(data, **sizing))
    loader = Loader(data, **sizing, transform=dict, num_workers=2, start_method="fork")
    states = [loader.state_dict() for _ in loader]
    for done, state in enumerate(states[:-1], 1):
        for resumed in (loader, Loader(data, **sizing)):
            resumed.load_state_dict(state)
            assert (
                plain(islice(resumed, 1)) + plain(resumed) * (done < len(whole) - 1) == whole[done:]
            )
    loader.close()


def test_the_epoch_moves_on_when_a_loop_is_left_at_its_last_batch(data):
    loader = Loader(data, 7)
    assert [loader.epoch for _ in islice(loader, len(loader))] == [0] * 9
    assert loader.epoch == 1
    for _ in loader:
        if not loader.remaining:
            break
    assert loader.epoch == 2


@pytest.mark.parametrize("done", [3, 9])
def test_a_loop_that_sets_each_epoch_repeats_nothing(data, done):
    loader, seen = Loader(data, 7), []
    expected = ids(loader) + ids(loader)
    loader.set_epoch(0)
    seen += islice(loader, done)
    state, resumed = loader.state_dict(), Loader(data, 7)
    resumed.load_state_dict(state)
    assert resumed.epoch == (done == 9)
    for epoch in range(state["epoch"], 2):
        resumed.set_epoch(epoch)
        seen += resumed
    assert ids(seen) == expected


@pytest.mark.parametrize("sizing", SIZINGS)
def test_with_fewer_rows_than_ranks_some_get_every_key_and_no_rows(tmp_path, sizing):
    few = dataset(tmp_path, numbered([3, 4]))
    [step] = zip(*ranks(few, 4, **sizing, row_ids=True), strict=True)
    assert sorted(ids(step)) == [3, 4]
    for batch in step:
        check_rows(batch)
        assert list(batch) == list(step[0])
    assert (len(step[3]["tokens"]), step[3]["tokens"].ndim) == (0, 2)
    assert step[3]["tokens"].dtype == step[0]["tokens"].dtype
    dropping = Loader(few, **sizing, drop_last=True, rank=0, world_size=4)
    assert (len(dropping), dropping.rows_dropped, list(dropping)) == (0, 2, [])


def test_the_launchers_rank_is_the_default(data, monkeypatch):
    loader = Loader(data, 7)
    monkeypatch.setenv("RANK", "2")
    monkeypatch.setenv("WORLD_SIZE", "3")
    assert ids(loader) == ids(Loader(data, 7, rank=2, world_size=3))
    assert len(ids(Loader(data, 7, world_size=1))) == 60


def test_moved_data_resumes_and_other_data_is_refused(data, folder, tmp_path):
    loader = Loader(data, 7)
    next(iter(loader))
    state = loader.state_dict()
    moved = Loader(Dataset(shutil.copytree(folder, tmp_path / "moved")), 7, columns=["id"])
    moved.load_state_dict(state)
    assert ids(moved) == ids(loader)
    other = dataset(tmp_path / "other", numbered(range(1, 61)))
    with pytest.raises(Error, match=f"{data.revision}.*{other.revision}"):
        Loader(other, 7).load_state_dict(state)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"max_tokens": 300}, "max_tokens=200.*max_tokens=300"),
        ({"seed": 1}, "seed=0.*seed=1"),
        ({"window": "1MB"}, "window=768000000.*window=1000000"),
        ({"padding": Padding(multiple=8)}, "multiple=1.*multiple=8"),
    ],
)
def test_other_batch_settings_are_refused_naming_both(data, changes, message):
    state = Loader(data, max_tokens=200).state_dict()
    with pytest.raises(Error, match=message):
        Loader(data, **{"max_tokens": 200, **changes}).load_state_dict(state)


def test_a_version_1_state_still_loads(data):
    unset = dict.fromkeys(["max_tokens", "max_rows", "quadratic_length", "pack", "limit"])
    flags = {"shuffle": True, "drop_last": False}
    state = {
        "format_version": 1,
        "data": [{"revision": data.revision, "split": "train", "rows": 60}],
        "settings": {"batch_size": 7, "multiple": 1, "seed": 0, "window": 768_000_000}
        | unset
        | flags,
        "epoch": 0,
        "batch": 8,
        "offset": 1,
        "finished": False,
    }
    loader = Loader(data, 7)
    loader.load_state_dict(state)
    assert loader.state_dict() == state | {"settings": {"batch_size": 7}}
    assert ids(loader) == ids(Loader(data, 7))[57:]
    with pytest.raises(Error, match="format version 3"):
        loader.load_state_dict({**state, "format_version": 3})


JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=5),
    lambda inner: (
        st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=5), inner, max_size=3)
    ),
    max_leaves=5,
)
KEYS = ["format_version", "data", "settings", "epoch", "batch", "offset", "finished", "other"]


@settings(max_examples=200)
@given(
    st.sampled_from(SIZINGS),
    st.dictionaries(st.sampled_from(KEYS), JSON, max_size=1),
    st.dictionaries(
        st.sampled_from(["epoch", "batch", "offset"]), st.integers(0, 11) | st.integers(0)
    ),
)
def test_a_mangled_state_is_refused_or_means_a_place_in_an_epoch(data, sizing, junk, place):
    loader = Loader(data, **sizing)
    before = loader.state_dict()
    try:
        loader.load_state_dict(before | place | junk)
    except Error:
        assert loader.state_dict() == before
    else:
        epoch, rest = loader.epoch, ids(loader)
        loader.set_epoch(epoch)
        assert rest == ids(loader)[60 - len(rest) :]


@given(JSON)
def test_what_is_not_a_state_is_refused(data, junk):
    cause = "Load it first" if isinstance(junk, str) else "The loader state is damaged"
    with pytest.raises(Error, match=cause):
        Loader(data, 7).load_state_dict(junk)
