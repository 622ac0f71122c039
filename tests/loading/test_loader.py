import datetime
import pickle
import subprocess
import sys
from itertools import islice

import numpy as np
import pyarrow as pa
import pytest
import torch

from shardmill import Dataset, Error, Loader
from tests.building import build
from tests.loading.datasets import check_rows, dataset, ids, numbered, plain


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return dataset(tmp_path_factory.mktemp("rows"), numbered(range(500)), shuffle={"shards": 3})


@pytest.fixture(scope="module")
def kinds(tmp_path_factory):
    pair = pa.list_(pa.float32(), 2)
    table = {
        "id": [0, 1, 2],
        "flag": [True, False, True],
        "half": pa.array(np.array([0.5, 1, 2], np.float16)),
        "grid": pa.array([[0, 1, 2, 3], [4, 5, 6, 7], [8, 9, 10, 200]], pa.list_(pa.uint8(), 4)),
        "category": ["b", "a", "b"],
        "words": ["é", "", None],
        "digits": ["007", "1", "2"],
        "blob": [b"\0", b"", b"x"],
        "nested": [{"a": [1]}, None, {"a": []}],
        "day": [datetime.date(1970, 1, day) for day in (1, 2, 3)],
        "score": [1.5, None, 1e300],
        "count": [1, None, 3],
        "pair": pa.array([[1, 2], None, [3, None]], pair),
    }
    columns = {"grid": {"type": "tensor", "shape": [2, 2]}, "category": {"type": "label"}}
    return dataset(tmp_path_factory.mktemp("kinds"), table, columns=columns)


def by_id(data, names, **options):
    [batch] = Loader(data, 3, columns=["id", *names], **options)
    order = batch["id"].argsort()
    return {k: v[order] if torch.is_tensor(v) else [v[i] for i in order] for k, v in batch.items()}


@pytest.mark.parametrize("window", ["768MB", "60kB", "2kB"])
def test_500_rows_at_32_give_15_full_batches_and_one_of_20(data, window):
    loader = Loader(data, batch_size=32, window=window)
    assert len(loader) == 16
    batches = list(loader)
    assert [len(batch["id"]) for batch in batches] == [32] * 15 + [20]
    assert sorted(ids(batches)) == list(range(500))
    for batch in batches:
        check_rows(batch)


def test_each_full_pass_is_a_new_epoch_and_set_epoch_chooses_one(data):
    loader = Loader(data, 64)
    first, second = ids(loader), ids(loader)
    assert loader.epoch == 2
    assert first != second != ids(Loader(data, 64, seed=1))
    for _ in range(2):
        loader.set_epoch(1)
        assert ids(loader) == second


@pytest.mark.parametrize("window", ["768MB", "60kB"])
def test_after_a_break_the_epoch_goes_on(data, window):
    loader, whole = (Loader(data, 100, window=window) for _ in range(2))
    singles = [next(iter(loader)) for _ in range(7)]
    assert (loader.epoch, loader.remaining, len(loader)) == (1, 3, 5)
    loader.close()
    assert ids([*singles, *loader]) == ids(whole) + ids(whole)


def test_an_epoch_lasts_until_its_loop_is_left(data):
    loader = Loader(data, 250)
    assert [loader.epoch for _ in islice(loader, 2)] == [0, 0]
    assert (loader.epoch, loader.remaining) == (1, 2)


def test_a_pass_that_was_overtaken_says_so(data):
    loader = Loader(data, 10)
    with pytest.raises(Error, match="ended by a later one"):
        list(zip(loader, loader, strict=True))


@pytest.mark.parametrize(
    "sizing", [{"batch_size": 7}, {"max_tokens": 99}, {"max_tokens": 99, "pack": 45}]
)
def test_without_shuffle_rows_come_in_stored_order(data, sizing):
    loader = Loader(data, **sizing, shuffle=False, window="60kB")
    assert ids(loader) == ids(loader) == data.to_arrow()["id"].to_pylist()


def test_drop_last_leaves_only_full_batches_and_counts_the_rest(data):
    loader = Loader(data, 32, drop_last=True, rank=1, world_size=2)
    assert (len(loader), loader.rows_dropped) == (7, 52)
    assert [len(batch["id"]) for batch in loader] == [32] * 7


def test_limit_reads_the_same_first_rows_each_epoch_and_warns(data):
    with pytest.warns(UserWarning, match="ONLY 33 of 500 rows"):
        loader = Loader(data, max_tokens=100, limit=33)
    first = sorted(data.to_arrow()["id"].to_pylist()[:33])
    assert len(loader) == sum(1 for _ in loader)
    assert sorted(ids(loader)) == sorted(ids(loader)) == first


def test_row_ids_lead_back_to_the_rows(data):
    batch = next(iter(Loader(data, 8, row_ids=True, columns=["id"], window="60kB")))
    assert list(batch) == ["id", "row_id"]
    assert [data.trace(row).position for row in batch["row_id"]] == batch["id"].tolist()


def test_batches_can_be_kept_and_changed_without_touching_others(data):
    loader = Loader(data, 16)
    expected = plain(loader)
    for _ in range(2):
        loader.set_epoch(0)
        kept = list(loader)
        for batch, values in zip(kept, expected, strict=True):
            assert plain([batch]) == [values]
            assert batch["id"].untyped_storage().nbytes() == 8 * len(values["id"])
            for key in ("id", "tokens", "tokens_mask", "tokens_length"):
                assert batch[key].is_contiguous()
                batch[key].zero_()


def test_each_kind_of_column_has_its_form(kinds):
    batch = by_id(kinds, ["flag", "half", "grid", "category", "words", "blob", "nested"])
    assert {key: value.dtype for key, value in batch.items() if torch.is_tensor(value)} == {
        "id": torch.int64,
        "flag": torch.bool,
        "half": torch.float16,
        "grid": torch.uint8,
        "category": torch.int64,
    }
    assert batch["grid"][2].tolist() == [[8, 9], [10, 200]]
    assert batch["category"].tolist() == [1, 0, 1]
    assert batch["words"] == ["é", "", None]
    assert batch["blob"] == [b"\0", b"", b"x"]
    assert batch["nested"] == [{"a": [1]}, None, {"a": []}]


def test_a_null_float_is_nan_and_a_null_integer_is_an_error(kinds):
    batch = by_id(kinds, ["score", "pair", "count"], cast={"count": "float32"})
    assert batch["score"].isnan().tolist() == batch["count"].isnan().tolist() == [0, 1, 0]
    assert batch["pair"].nan_to_num(9).tolist() == [[1, 2], [9, 9], [3, 9]]
    with pytest.raises(Error, match="'count' has a null.*`missing`.*float64"):
        by_id(kinds, ["count"])


def test_any_column_can_be_cast(kinds):
    cast = {"grid": torch.bfloat16, "category": np.float32, "digits": "int16", "day": "int64"}
    batch = by_id(kinds, list(cast), cast=cast)
    dtypes = [torch.bfloat16, torch.float32, torch.int16, torch.int64]
    assert [batch[name].dtype for name in cast] == dtypes
    assert (batch["digits"].tolist(), batch["day"].tolist()) == ([7, 1, 2], [0, 1, 2])


@pytest.mark.parametrize(
    ("name", "dtype", "message"),
    [
        ("grid", "int8", "holds 200, which int8"),
        ("score", "float32", "holds 1e\\+300"),
        ("words", "int64", "'words' cannot be cast"),
        ("nested", "int64", "'nested' cannot be cast"),
        ("blob", "uint8", "Use decode"),
        ("grid", "flaot32", "Did you mean 'float32'"),
    ],
)
def test_a_cast_that_would_change_values_is_refused(kinds, name, dtype, message):
    with pytest.raises(Error, match=message):
        by_id(kinds, [name], cast={name: dtype})


def test_a_split_without_rows_has_no_steps(tmp_path):
    table = pa.table(numbered([1]))
    sources = {"train": [{"url": "raw/a.parquet"}], "test": [{"url": "raw/b.parquet"}]}
    build(tmp_path, {"a.parquet": table, "b.parquet": table[:0]}, sources=sources)
    empty = Dataset(tmp_path, "test")
    for sizing in ({"batch_size": 4}, {"max_tokens": 64}, {"max_tokens": 64, "pack": 64}):
        loader = Loader(empty, **sizing)
        assert (len(loader), list(loader), loader.step_tokens()) == (0, [], [])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "exactly one of batch_size"),
        ({"batch_size": 4, "max_tokens": 64}, "add max_rows"),
        ({"batch_size": 0}, "batch_size must be a whole number from 1"),
        ({"batch_size": 4.0}, "batch_size must be"),
        ({"batch_size": 4, "seed": -1}, "seed must be"),
        ({"batch_size": 4, "shuffle": "no"}, "True or False"),
        ({"batch_size": 4, "max_rows": 2}, "only with max_tokens"),
        ({"batch_size": 4, "window": "big"}, "window: 'big' is not a size"),
        ({"batch_size": 4, "columns": ["tokns"]}, "Did you mean 'tokens'"),
        ({"batch_size": 4, "columns": "id"}, "list of names"),
        ({"batch_size": 4, "cast": {"di": "int8"}}, "not loaded"),
        ({"batch_size": 4, "rank": 2, "world_size": 2}, "rank must be"),
        ({"batch_size": 4, "world_size": 2}, "Pass rank too"),
        ({"batch_size": 4, "padding": 0}, "Give shardmill.Padding"),
        ({"batch_size": 4, "pack": 64, "transform": dict}, "Use batch_transform"),
        ({"batch_size": 4, "pack": 64, "columns": ["id"]}, "columns leaves out"),
        ({"max_tokens": 50, "pack": 64}, "one packed row"),
    ],
)
def test_wrong_arguments_are_explained(data, options, message):
    with pytest.raises(Error, match=message):
        len(Loader(data, **options))


def test_a_token_budget_needs_a_sequence(kinds):
    with pytest.raises(Error, match="no sequence column"):
        Loader(kinds, max_tokens=64)


def test_a_column_may_not_take_the_name_of_a_mask(tmp_path):
    data = dataset(tmp_path, {"x": [[1], [2, 3]], "x_mask": [0, 1]})
    with pytest.raises(Error, match="two keys 'x_mask'"):
        Loader(data, 2)


def test_a_pickled_loader_goes_on_from_the_same_place(data):
    loader = Loader(data, max_tokens=200)
    next(iter(loader))
    assert ids(pickle.loads(pickle.dumps(loader))) == ids(loader)


@pytest.mark.slow
def test_plain_loading_imports_no_orchestration_and_no_workers(tmp_path):
    dataset(tmp_path, numbered(range(9)))
    script = (
        "import sys, shardmill; list(shardmill.Loader(shardmill.Dataset('.'), max_tokens=64)); "
        "print({'prefect', 'dvc', 'boto3', 'PIL', 'shardmill.loading.workers'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path) == b"set()\n"


def test_a_date_that_python_cannot_hold_names_its_column(tmp_path):
    far = dataset(tmp_path, {"id": [0], "when": pa.array([2**62], pa.timestamp("us"))})
    for read in (lambda: list(Loader(far, 1)), lambda: far[0]):
        with pytest.raises(Error, match="Column 'when' has a value that Python cannot hold"):
            read()
    assert ids(Loader(far, 1, columns=["id"])) == [0]
