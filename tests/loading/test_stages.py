from collections import Counter
from itertools import islice

import pytest

from shardmill import Error, Loader, Mix
from tests.loading.datasets import dataset, ids, plain
from tests.loading.runs import IDS_PER_PROJECT, ranks, saved, tokens_by_project

CUT = {"batch_size": 2, "pack": 50, "cut": True}
SIZINGS = [{"batch_size": 16}, {"max_tokens": 400}, {"batch_size": 4, "pack": 90}, CUT]


@pytest.fixture(scope="module")
def datasets(tmp_path_factory):
    """Many short rows, fewer long ones, and a handful."""
    found = []
    for number, (rows, longest) in enumerate([(3000, 11), (600, 41), (40, 23)]):
        own = range(number * IDS_PER_PROJECT, number * IDS_PER_PROJECT + rows)
        table = {"id": own, "tokens": [list(range(1, 2 + row * 7 % longest)) for row in own]}
        found.append(dataset(tmp_path_factory.mktemp("stages"), table))
    return found


@pytest.fixture(scope="module")
def stages(datasets):
    return [Mix(datasets[:2], [0.9, 0.1], tokens=9e3), Mix(datasets, [0.4, 0.3, 0.3], tokens=4000)]


def assert_tokens(batches, expected, slack):
    found = tokens_by_project(batches)
    assert [found[number] for number in range(3)] == pytest.approx(expected, abs=slack)


def test_a_mix_gives_the_tokens_that_it_is_asked_for_and_goes_on_where_it_stopped(datasets):
    loader = Loader(Mix(datasets[:2], [3, 1], tokens=8000), 64)
    epochs = [list(loader), list(loader)]
    for batches in epochs:
        assert_tokens(batches, [6000, 2000, 0], 21)
    assert max(Counter(ids(epochs[0]) + ids(epochs[1])).values()) == 1
    assert Mix(datasets[:2], tokens=3060).tokens == pytest.approx([1800, 1260], abs=5)


@pytest.mark.parametrize("sizing", SIZINGS)
@pytest.mark.parametrize("window", ["1GB", "20kB"])
def test_each_stage_has_its_shares_and_repeats_only_a_dataset_that_has_run_out(
    stages, sizing, window
):
    loader = Loader(stages, **sizing, window=window)
    length, counts, batches = len(loader), loader.step_tokens(), list(loader)
    assert len(batches) == length
    assert_tokens(batches, [9700, 2100, 1200], 40)
    first = tokens_by_project(Loader(stages[0], 500)).total()
    # Only full batches can hold rows of two stages.
    end = next(n for n in range(length) if sum(counts[: n + 1]) >= first) + 1
    assert_tokens(batches[:end], [8100, 900, 0], 21 + sum(counts[:end]) - first)
    if sizing is CUT:
        assert set(counts[:-1]) == {100}
    else:
        times = Counter(ids(batches))
        assert {n for row, n in times.items() if row < 2 * IDS_PER_PROJECT} == {1}
        assert {n for row, n in times.items() if row >= 2 * IDS_PER_PROJECT} == {2, 3}


def test_a_stage_is_what_after_would_give(stages):
    first = Loader(stages[0], 16)
    rows = ids(islice(first, len(first)))
    rest = ids(Loader(stages[1], 16, after=saved(first)))
    together = ids(Loader(stages, 16))
    assert sorted(together[: len(rows)]) == sorted(rows)
    assert sorted(together[len(rows) :]) == sorted(rest)


@pytest.mark.parametrize("sizing", SIZINGS[1::2])
def test_a_state_resumes_in_any_stage_on_any_world_size(stages, sizing):
    options = {**sizing, "window": "20kB"}
    loader = Loader(stages, **options)
    batches, states = zip(*[(batch, saved(loader)) for batch in loader], strict=True)
    for done, world_size in [(len(batches) // 2, 2), (len(batches) * 7 // 8, 3)]:
        resumed = ranks(stages, world_size, **options)
        for rank in resumed:
            rank.load_state_dict(states[done - 1])
        promised, steps = resumed[0].remaining, list(zip(*resumed, strict=True))
        assert len(steps) == promised
        assert ids(batch for step in steps for batch in step) == ids(batches[done:])


def test_a_stage_without_a_size_takes_what_is_left_or_else_everything(datasets):
    few = datasets[2]
    rows = ids(Loader([Mix([few], rows=15), few, few.where("id % 2 = 0")], 7))
    assert sorted(rows[:40]) == sorted(set(rows))
    assert sorted(rows[40:]) == sorted(row for row in set(rows) if row % 2 == 0)
    assert plain(Loader([few], 7)) == plain(Loader(few, 7))


def test_a_mix_by_tokens_keeps_its_rows_as_a_stage(datasets):
    mix = Mix(datasets[:2], [1, 1], rows=500, by="tokens")
    batches = list(Loader([mix, mix], 500))
    assert [len(batch["id"]) for batch in batches] == [500, 500]
    found = tokens_by_project(batches[1:])
    assert found[0] / found.total() == pytest.approx(0.5, abs=0.01)


def test_row_ids_count_through_the_datasets_of_all_the_stages(datasets):
    loader = Loader([Mix(datasets[:0:-1], rows=9), Mix(datasets, rows=30)], 39, row_ids=True)
    [batch] = loader
    for row, row_id in zip(batch["id"].tolist(), batch["row_id"].tolist(), strict=True):
        number, position = loader.mix.locate(row_id)
        assert loader.mix.datasets[number][position]["id"] == row


def test_epochs_that_are_sized_by_tokens_can_be_given_one_length(datasets):
    mix = Mix(datasets[1:], tokens=500)
    natural, loader = Loader(mix, 2), Loader(mix, 2, epochs=8)
    assert len({len(list(natural)) for _ in range(8)}) > 1
    assert len({len(list(loader)) for _ in range(8)}) == 1


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"tokens": 10, "rows": 10}, "leave out rows"),
        ({"tokens": 10, "by": "rows"}, 'leave out by="rows"'),
        ({"tokens": 0.5}, "tokens must be a whole number"),
        ({"tokens": float("inf")}, "tokens must be a whole number"),
    ],
)
def test_a_size_that_means_nothing_is_refused(datasets, arguments, message):
    with pytest.raises(Error, match=message):
        Mix(datasets, **arguments)


@pytest.mark.parametrize("stages", [["a project"], [[]]])
def test_what_is_no_stage_is_refused(stages):
    with pytest.raises(Error, match="a Dataset, a Mix or a list of them"):
        Loader(stages, 4)


def test_a_size_too_small_for_one_step_is_refused(datasets):
    small = Mix(datasets[1:2], tokens=1)
    for data in (small, [datasets[2], small]):
        with pytest.raises(Error, match=r"Mix\(tokens=1\) is too small.*Raise tokens"):
            list(Loader(data, 4))
    with pytest.raises(Error, match="too small for one step: drop_last leaves out all its 3 rows"):
        list(Loader(Mix(datasets, rows=3), 4, drop_last=True))
