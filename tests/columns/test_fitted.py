import json

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from shardmill import Dataset, Error, Loader, Mix
from shardmill.columns.moments import RunningMoments
from shardmill.report.comparison import diff
from tests.building import build
from tests.shards.stored import catalog, column, digests, shuffled, types

SCALED = {"type": "number", "standardize": True}
FITTED = {"type": "label", "unknown": "other"}
TWO_SPLITS = {"train": [{"url": "raw/train"}], "test": [{"url": "raw/test"}]}


def jsonl(**columns):
    table = zip(*columns.values(), strict=True)
    rows = ({"id": n, **dict(zip(columns, row, strict=True))} for n, row in enumerate(table))
    return "".join(f"{json.dumps(row)}\n" for row in rows)


def in_two_splits(folder, train, test, **columns):
    files = {"train/a.jsonl": jsonl(**train), "test/a.jsonl": jsonl(**test)}
    return shuffled(folder, files, sources=TWO_SPLITS, columns=columns)


def orders(rows, start=0):
    draw = np.random.default_rng(start)
    return pd.DataFrame(
        {
            "id": range(start, start + rows),
            "time": 1.7e9 + start + draw.integers(0, 50, rows),  # too fine for float32
            "age": pd.Series(draw.normal(40, 9, rows)).mask(draw.random(rows) < 0.2),
            "item": 10**10 + start // 2 + draw.zipf(1.4, rows) % 300,
            "code": draw.choice(["007", "NA", "8"], rows),  # its type decides a row's side
        }
    )


ORDERS = {
    "time": SCALED,
    "age": {**SCALED, "missing": "mean"},
    "item": {**FITTED, "min_count": 3},
    "code": {"type": "number"},
}


def build_orders(folder, files, fraction=0.3, **params):
    files = {name: frame.to_csv(index=False) for name, frame in files.items()}
    return build(folder, files, columns=ORDERS, rows={"holdout": {"fraction": fraction}}, **params)


def stored(root, split="train"):
    return Dataset(root, split).to_arrow().to_pandas().set_index("id").sort_index()


def check_orders(root, source, train):
    """Every split holds the source's values, as pandas fits them on `train`."""
    data, counts = Dataset(root), train["item"].value_counts()
    classes = ["other", *map(str, sorted(counts.index[counts >= 3]))]
    assert data.classes["item"] == classes
    for split in data.splits:
        found = stored(root, split)
        own = source.loc[found.index]
        for name in ("time", "age"):
            mean, std = train[name].mean(), train[name].std(ddof=0)
            fitted = data.columns[name]
            assert (fitted.mean, fitted.std) == pytest.approx((mean, std), rel=1e-9)
            np.testing.assert_allclose(
                found[name], ((own[name] - mean) / std).fillna(0), 1e-5, 1e-6
            )
        names = own["item"].astype(str)
        assert [classes[n] for n in found["item"]] == list(
            names.where(names.isin(classes), "other")
        )


def test_values_are_fitted_on_train_less_its_holdout_and_a_refresh_leaves_them(tmp_path):
    first, later = orders(900), orders(300, start=900)
    source = pd.concat([first, later]).set_index("id")
    root = build_orders(tmp_path, {"a.csv": first})
    train, before = source.loc[stored(root).index], catalog(root).splits["train"].shards
    check_orders(root, source, train)
    batch = next(iter(Loader(Dataset(root), batch_size=8, columns=["age", "item"])))
    assert [str(batch[name].dtype) for name in ("age", "item")] == ["torch.float32", "torch.int64"]

    build_orders(root, {"b.csv": later})
    check_orders(root, source, train)
    assert len(stored(root)) > len(train)
    assert catalog(root).splits["train"].shards[: len(before)] == before

    build_orders(root, {}, fraction=0.5)
    check_orders(root, source, source.loc[stored(root).index])


def test_removing_an_entry_from_the_lock_fits_its_column_again(tmp_path):
    columns = {"x": SCALED, "c": FITTED}
    root = shuffled(tmp_path, {"a.csv": "id,x,c\n0,1,a\n1,3,b\n"}, columns=columns)
    lock = json.loads((root / "columns.lock").read_text())
    del lock["moments"]
    (root / "columns.lock").write_text(json.dumps(lock))
    shuffled(root, {"b.csv": "id,x,c\n2,1,c\n3,11,a\n"}, columns=columns)
    values = np.array([1, 3, 1, 11])
    assert column(root, "x") == pytest.approx((values - 4) / values.std())
    assert column(root, "c") == [1, 2, 0, 1]
    assert catalog(root).generations()[1].counts == {"labels of 'c' became 'other'": 1}


@pytest.mark.slow
def test_the_budget_changes_no_byte(tmp_path):
    files = {"a.csv": orders(26_000), "b.csv": orders(500, start=26_000)}
    small = build_orders(tmp_path / "a", files, runtime={"memory": "16MB", "workers": 1})
    large = build_orders(tmp_path / "b", files, runtime={"workers": 2})
    assert digests(small) == digests(large)
    assert (small / "columns.lock").read_text() == (large / "columns.lock").read_text()


def test_moments_match_numpy_and_have_the_same_bits_in_any_chunks():
    draw = np.random.default_rng(0)
    values = draw.normal([0, 1e12, 5], [1e-6, 1, 0], (30_000, 3)) + np.array([0, 0, 0.1])
    values[draw.random(values.shape) < 0.1] = np.nan
    results = set()
    for pieces in (1, 7, 400):
        running = RunningMoments(3)
        for chunk in np.array_split(values, pieces):
            running.add(chunk)
        mean, std = running.finish()
        results.add((*mean, *std))
    assert len(results) == 1
    near = values - [0, 1e12, 0]
    np.testing.assert_allclose(mean[:2], np.nanmean(near, axis=0)[:2] + np.array([0, 1e12]))
    np.testing.assert_allclose(std[:2], np.nanstd(near, axis=0)[:2], rtol=1e-3)
    assert (mean[2], std[2]) == (5.1, 1)


def test_gaps_and_constants(tmp_path):
    train = {
        "gap": [1, None, 3],
        "filled": [1, None, 2],
        "same": [0.1] * 3,
        "flag": [True, False, None],
    }
    test = {"gap": [None, 5], "filled": [None, 6], "same": [0.1, 2.1], "flag": [None, True]}
    columns = {"filled": {**SCALED, "missing": 6, "dtype": "float64"}, "same": SCALED}
    flag = {**SCALED, "missing": "mean", "dtype": "float16"}
    root = in_two_splits(tmp_path, train, test, gap=SCALED, flag=flag, **columns)
    assert column(root, "gap") + column(root, "gap", "test") == [-1, None, 1, None, 3]
    assert column(root, "filled", "test") == pytest.approx([3 / np.std([1, 6, 2])] * 2)
    assert column(root, "same") + column(root, "same", "test") == [0, 0, 0, 0, 2]
    assert column(root, "flag") + column(root, "flag", "test") == [1, -1, 0, 0, 1]
    assert [types(root)[name][-2:] for name in ("gap", "filled", "flag")] == ["32", "64", "16"]


def test_tensors_and_sequences_are_standardized_along_their_last_axis(tmp_path):
    draw = np.random.default_rng(1)
    grids = draw.integers(0, [10, 1000, 1], (6, 2, 3))
    series = [draw.normal([0, 50], 3, (steps, 2)) for steps in (0, 9, 1, 4, 0, 2)]
    plain = [[], [1, None, 3], None, [5], [], [7]]
    train = {"grid": grids.tolist(), "series": [s.tolist() for s in series], "plain": plain}
    kinds = {"grid": "tensor", "series": "sequence", "plain": "sequence"}
    columns = {name: {"type": kind, "standardize": True} for name, kind in kinds.items()}
    root = shuffled(tmp_path, {"a.jsonl": jsonl(**train)}, columns=columns)

    mean, std = grids.mean(axis=(0, 1)), [*grids.std(axis=(0, 1))[:2], 1]
    np.testing.assert_allclose(column(root, "grid"), ((grids - mean) / std).reshape(6, 6), 1e-6)
    steps, fitted = np.concatenate(series), catalog(root).columns["series"]
    np.testing.assert_allclose([fitted.mean, fitted.std], [steps.mean(axis=0), steps.std(axis=0)])
    found = [step for row in column(root, "series") for step in row]
    np.testing.assert_allclose(found, (steps - fitted.mean) / fitted.std, 1e-6)
    assert column(root, "plain")[1:3] == [pytest.approx([-3 / 5**0.5, None, -(5**-0.5)]), None]


def test_lists_of_labels_and_missing_ones(tmp_path):
    train = {"tags": [["a", "b", "a"], ["b", "c", "d"], [], ["a"]], "city": ["x", None, None, "y"]}
    test = {"tags": [["e", "a", "f"], ["other"]], "city": [None, "x"]}
    tags = {**FITTED, "min_count": 2, "multiple": True}
    city = {**FITTED, "min_count": 2, "missing": "none"}
    root = in_two_splits(tmp_path, train, test, tags=tags, city=city)
    assert catalog(root).classes == {"tags": ("other", "a", "b"), "city": ("other", "none")}
    assert column(root, "tags") == [[1, 2], [2, 0], [], [1]]
    assert column(root, "tags", "test") == [[0, 1], [0]]
    assert column(root, "city") + column(root, "city", "test") == [0, 1, 1, 0, 1, 0]


def test_steps_holdouts_and_dedup_see_the_sources_own_values(tmp_path):
    table = pa.table({"user": [-5, 7, 7, 900, 1000, 1000], "x": [1, 2, 2, 3, 3, 3]})
    rows = {"where": "x > 0.5", "dedup": True, "holdout": {"splits": {"test": "user >= 900"}}}
    root = shuffled(
        tmp_path, {"a.parquet": table}, columns={"user": FITTED, "x": SCALED}, rows=rows
    )
    assert catalog(root).classes["user"] == ("other", "-5", "7")
    assert column(root, "user", by="x") == [1, 2]
    assert column(root, "user", "test", by="x") == [0, 0]
    assert "Raise min_count" in catalog(root).warnings[0]


@pytest.mark.parametrize("dedup", [{"by": "text"}, {"by": "text", "near": 0.8}])
@pytest.mark.parametrize("memory", ["1GB", "40kB"])
def test_only_the_rows_that_dedup_leaves_in_train_are_fitted(tmp_path, dedup, memory):
    draw = np.random.default_rng(3)

    def table(rows):
        texts = [f"text {n}" for n in draw.integers(0, 150, rows)]
        return jsonl(text=texts, item=draw.integers(0, 60, rows).tolist(), x=draw.random(rows))

    files = {"train/a.jsonl": table(120), "train/b.jsonl": table(120), "test/a.jsonl": table(60)}
    columns = {"item": FITTED | {"min_count": 2}, "x": SCALED}
    rows = {"dedup": dedup, "holdout": {"fraction": 0.2, "by": "item"}}
    runtime = {"memory": memory}
    root = shuffled(
        tmp_path, files, sources=TWO_SPLITS, columns=columns, rows=rows, runtime=runtime
    )

    counts = np.bincount(column(root, "item"), minlength=len(catalog(root).classes["item"]))
    assert len(counts) > 10
    assert counts.min() >= 2
    assert (np.mean(x := column(root, "x")), np.std(x)) == pytest.approx((0, 1), abs=1e-6)


def test_a_class_whose_only_row_in_train_repeats_one_of_test_is_unknown(tmp_path):
    # `code` is text, so its 1 and 1.0 differ, though only the last file shows that.
    files = {
        "train/a.csv": "id,item,code\n1,a,1\n2,b,2\n3,c,1.0\n",
        "test/a.csv": "id,item,code\n2,b,2\n3,c,1\n",
        "test/b.csv": "id,item,code\n4,a,x\n",
    }

    def classes(**rows):
        shuffled(tmp_path, files, sources=TWO_SPLITS, columns={"item": FITTED}, rows=rows)
        return catalog(tmp_path).classes["item"]

    assert classes() == ("other", "a", "b", "c")
    assert classes(dedup=True) == ("other", "a", "c")
    assert column(tmp_path, "item", "test") == [0, 2, 1]


def test_a_derived_revision_keeps_the_moments_and_scales_are_never_mixed(tmp_path):
    parents = [
        build(tmp_path / name, {"a.csv": cells}, columns={"x": SCALED})
        for name, cells in (("a", "x\n1\n3\n"), ("b", "x\n1\n5\n"))
    ]
    tables = {f"{n}.parquet": Dataset(root).to_arrow() for n, root in enumerate(parents)}
    child = shuffled(tmp_path / "child", {"0.parquet": tables["0.parquet"]})
    assert (catalog(child).columns["x"].mean, catalog(child).columns["x"].std) == (2, 1)
    with pytest.raises(Error, match="'x' is not standardized alike in"):
        shuffled(child, tables)
    with pytest.raises(Error, match="is standardized differently"):
        Loader(Mix([Dataset(root) for root in parents], weights=[1, 1]), batch_size=2)
    changes = diff(*(Dataset(root)._revision for root in parents)).schema
    assert changes == {"x": tuple(f"number float32, mean {m}.0, std {m - 1}.0" for m in (2, 3))}


def test_a_fitted_column_cannot_be_the_key(tmp_path):
    with pytest.raises(Error, match="unknown can store different values of it as one"):
        shuffled(tmp_path, {"a.csv": "id\n1\n"}, columns={"id": FITTED}, rows={"key": "id"})


@pytest.mark.parametrize(
    ("keys", "train", "test", "message"),
    [
        ({**SCALED, "dtype": "int32"}, [1], [1], "int32 cannot hold"),
        ({"type": "number", "missing": "mean"}, [1], [1], "needs `standardize: true`"),
        ({"type": "label", "min_count": 2}, [1], [1], "Add `unknown: other`"),
        ({**FITTED, "num_classes": 2}, [1], [1], "Remove it, or num_classes"),
        ({**FITTED, "min_count": 2}, [1, 2], [1], "no class occurs 2 or more times"),
        (SCALED, [None], [1], "it has no value in train"),
        (SCALED, [1e200, -1e200], [1], "values too large"),
        ({**SCALED, "dtype": "float16"}, [1], [1e6], "test/a.jsonl: .* too far from the mean"),
        ({**SCALED, "type": "tensor"}, [[1, None]], [[1, 2]], "its feature 1 has no value"),
        ({**SCALED, "type": "tensor"}, [[1, 2]], [[1, 2, 3]], "3 features, but was fitted with 2"),
    ],
)
def test_what_cannot_be_fitted_is_refused(tmp_path, keys, train, test, message):
    with pytest.raises(Error, match=message):
        in_two_splits(tmp_path, {"x": train}, {"x": test}, x=keys)
    assert not (tmp_path / "columns.lock").exists()


def test_a_misspelt_column_is_named(tmp_path):
    with pytest.raises(Error, match=r"columns\.prise: .* no values .* 'price'"):
        shuffled(tmp_path, {"a.csv": "price\n1\n"}, columns={"prise": SCALED})
