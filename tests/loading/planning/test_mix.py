from collections import Counter

import pyarrow as pa
import pytest
import torch

from shardmill import Error, Loader, Mix
from tests.loading.datasets import check_rows, dataset, ids, numbered


@pytest.fixture(scope="module")
def both(tmp_path_factory):
    large = dataset(tmp_path_factory.mktemp("large"), numbered(range(360)))
    return [large, dataset(tmp_path_factory.mktemp("small"), numbered(range(1000, 1040)))]


@pytest.mark.parametrize(
    "sizing", [{"batch_size": 9}, {"max_tokens": 200}, {"batch_size": 2, "pack": 99}]
)
@pytest.mark.parametrize("window", ["1GB", "40kB"])
def test_a_mix_keeps_its_shares_length_steps_and_resume(both, sizing, window):
    mix = Mix(both, [3, 1])
    assert (len(mix), mix.rows, mix.repeats) == (400, [300, 100], [300 / 360, 2.5])
    loaders = [Loader(mix, **sizing, window=window, rank=rank, world_size=3) for rank in range(3)]
    promised, batches, states = len(loaders[0]), [], []
    for step in zip(*loaders, strict=True):
        batches += step
        states.append(loaders[0].state_dict())
    assert len(states) == promised
    for batch in batches:
        check_rows(batch)
    times = Counter((row >= 1000, count) for row, count in Counter(ids(batches)).items())
    assert times == {(False, 1): 300, (True, 2): 20, (True, 3): 20}
    resumed = Loader(mix, **sizing, window=window)
    resumed.load_state_dict(states[4])
    assert ids(resumed) == ids(batches[15:])


def test_rows_that_one_epoch_leaves_out_come_in_the_next(both):
    loader = Loader(Mix(both, [0.9, 0.1], rows=200), 50)
    assert sorted(ids(loader) + ids(loader)) == [*range(360), *range(1000, 1040)]


def test_without_weights_each_row_comes_once_and_can_be_traced(both):
    mix = Mix(both)
    [batch] = Loader(mix, 400, row_ids=True)
    assert sorted(batch["row_id"].tolist()) == list(range(400))
    for row_id, row in zip(batch["row_id"], batch["id"].tolist(), strict=True):
        assert (mix.locate(row_id)[0], mix.trace(row_id).position) == divmod(row, 1000)


def test_a_state_of_other_weights_is_refused(both):
    state = Loader(Mix(both, [1, 1]), 8).state_dict()
    with pytest.raises(Error, match="200 rows.*300 rows"):
        Loader(Mix(both, [3, 1]), 8).load_state_dict(state)


@pytest.mark.parametrize("weights", [[1], [1, -1], [0, 0], [1, float("nan")], "ab", 1])
def test_wrong_weights_are_refused(both, weights):
    with pytest.raises(Error, match="Give 2 numbers"):
        Mix(both, weights)


def test_columns_widen_but_must_mean_the_same(both, tmp_path):
    label = {"kind": {"type": "label"}}
    narrow = {"id": pa.array([7], pa.int8()), "kind": ["b"], "name": [1]}
    first = dataset(tmp_path / "first", narrow, columns=label)
    second = dataset(tmp_path / "second", {"kind": ["a", "b"]}, columns=label)
    batches = list(Loader(Mix([first, both[1]]), 1, columns=["id"], window="1kB"))
    assert {batch["id"].dtype for batch in batches} == {torch.int64}
    assert min(ids(batches)) == 7
    for other, columns, message in [
        (both[1], None, "has no column 'tokens'|has no column 'kind'"),
        (both[1], ["name"], "is text, not number int64"),
        (second, ["kind"], "numbers its classes differently"),
    ]:
        with pytest.raises(Error, match=message):
            Loader(Mix([first, other]), 4, columns=columns)
