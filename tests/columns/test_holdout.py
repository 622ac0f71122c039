"""`rows.holdout.splits`: several splits, by share and by condition."""

import json

import pyarrow as pa
import pytest

from shardmill import Dataset, Error
from tests.building import build
from tests.readers.samples import parquet
from tests.shards.stored import catalog, column, digests, shuffled

JUNE = "day >= '2026-06-01'"


def visits(numbers, customers=1000):
    """Rows from 900 on are in June."""
    lines = (f"{n},c{n % customers},2026-0{5 + (n >= 900)}-{n % 28 + 1:02}\n" for n in numbers)
    return "".join(["id,customer,day\n", *lines])


def ids(root):
    return {split: set(column(root, "id", split)) for split in catalog(root).splits}


def held_out(folder, files, **holdout):
    return ids(shuffled(folder, files, rows={"holdout": holdout}))


def test_validation_holds_the_rows_that_fraction_does_whatever_the_order_of_keys(tmp_path):
    files = {"a.csv": visits(range(1000))}
    alone = held_out(tmp_path, files, fraction=0.1)
    three = held_out(tmp_path, files, splits={"test": 0.2, "dev": 0.05, "validation": 0.1})
    assert three["validation"] == alone["validation"]
    assert three["train"] | three["test"] | three["dev"] == alone["train"]
    assert sum(map(len, three.values())) == 1000
    assert 160 < len(three["test"]) < 240 and 30 < len(three["dev"]) < 70
    other = held_out(tmp_path / "b", files, splits={"validation": 0.1, "dev": 0.05, "test": 0.2})
    assert other == three


def test_conditions_come_before_shares_and_bytes_ignore_the_budget(tmp_path):
    files = {"a.csv": visits(range(1000))}
    rows = {"holdout": {"by": "customer", "splits": {"validation": 0.1, "test": JUNE}}}
    root = build(tmp_path / "a", files, rows=rows)
    by_share = held_out(tmp_path / "b", files, fraction=0.1, by="customer")
    june = set(range(900, 1000))
    assert ids(root) == {"test": june} | {name: found - june for name, found in by_share.items()}
    assert len(Dataset(root, "test")) == 100
    small = shuffled(tmp_path / "c", files, rows=rows, runtime={"memory": "100kB"})
    assert digests(small) == digests(root)


def test_a_row_that_meets_two_conditions_goes_to_the_first(tmp_path):
    splits = {"test": "id >= 2", "validation": "id >= 4"}
    found = held_out(tmp_path, {"a.csv": visits(range(6))}, splits=splits)
    assert found == {"train": {0, 1}, "test": {2, 3}, "validation": {4, 5}}


def test_a_group_that_a_later_file_would_part_is_refused_with_two_of_its_rows(tmp_path):
    holdout = {"by": "customer", "splits": {"test": JUNE}}
    held_out(tmp_path, {"a.csv": visits(range(10))}, **holdout)
    both = r"same 'customer' would go to train \(a.csv, row 4\) and to test \(b.csv, row 2\)"
    with pytest.raises(Error, match=both):
        held_out(tmp_path, {"b.csv": visits([950, 1003])}, **holdout)


def test_a_cell_that_a_condition_cannot_cast_is_a_bad_record(tmp_path):
    files, holdout = {"a.csv": "id,age\n0,9\n1,old\n2,70\n3,\n"}, {"splits": {"test": "age > 65"}}
    with pytest.raises(
        Error, match=r"a.csv, line 3: rows.holdout.splits.test.*read as DOUBLE.*max_bad"
    ):
        shuffled(tmp_path, files, rows={"holdout": holdout})
    root = shuffled(tmp_path, rows={"holdout": holdout, "max_bad": 1})
    assert ids(root) == {"train": {0, 3}, "test": {2}}


@pytest.mark.parametrize(
    ("holdout", "message"),
    [
        ({"splits": {"test": "dya > '2026'"}}, "a.csv.*no column 'dya'. Did you mean 'day'"),
        ({"splits": {"test": "day >"}}, "splits.test: 'day >' is not a SQL condition"),
        ({"splits": {"test": 10}}, "neither a share between 0 and 1"),
        ({"splits": {"test": 0.7, "validation": 0.3}}, "leaves train nothing"),
        ({"splits": {"train": 0.5}}, "'train', which sources has already"),
        ({"splits": {"test": 0.1}, "fraction": 0.1}, "Remove fraction"),
        ({"splits": {"test": 0.1}, "split": "dev"}, "Remove split"),
        ({"by": "id"}, "give fraction"),
    ],
)
def test_a_holdout_that_makes_no_sense_is_refused(tmp_path, holdout, message):
    with pytest.raises(Error, match=message):
        held_out(tmp_path, {"a.csv": visits(range(5))}, **holdout)


def labelled(*values):
    return "id,y\n" + "".join(f"{n},{values[n % 2]}\n" for n in range(40))


def numbered(*names):
    """The rows of labelled("cat", "dog"), as `datasets` saves them with these classes."""
    features = {"y": {"_type": "ClassLabel", "names": names}}
    table = pa.table({"id": range(40), "y": [names.index("cat"), names.index("dog")] * 20})
    info = json.dumps({"info": {"features": features}})
    return parquet(table.replace_schema_metadata({"huggingface": info}))


PETS, BY_NAME = {"type": "label", "classes": ["cat", "dog"]}, {"a.csv": labelled("cat", "dog")}
LISTS = "".join(json.dumps({"id": n, "y": [["cat"], ["dog"]][n % 2]}) + "\n" for n in range(40))


@pytest.mark.parametrize(
    ("files", "declared"),
    [
        (BY_NAME | {"b.csv": labelled(0, 1)}, PETS),
        (BY_NAME | {"b.parquet": numbered("cat", "dog")}, {"type": "label"}),
        ({"a.parquet": numbered("dog", "cat"), "b.parquet": numbered("cat", "dog")}, PETS),
        (BY_NAME | {"b.jsonl": LISTS}, PETS | {"multiple": True}),
    ],
    ids=["positions", "a file's classes", "two numberings", "lists"],
)
def test_a_column_written_in_two_ways_needs_dedup_or_by(tmp_path, files, declared):
    columns, holdout = {"y": declared}, {"fraction": 0.5}
    with pytest.raises(Error, match=r"'y' is written .* in train/.*, but written .* in train/"):
        shuffled(tmp_path, files, columns=columns, rows={"holdout": holdout})
    for rows in ({"holdout": holdout, "dedup": True}, {"holdout": holdout | {"by": "id"}}):
        train, validation = ids(shuffled(tmp_path, columns=columns, rows=rows)).values()
        assert sorted([*train, *validation]) == list(range(40))


def test_classes_that_are_written_in_one_way_are_held_out(tmp_path):
    rows = {"holdout": {"fraction": 0.5}}
    cases = [
        ({"a.csv": labelled(0, 1), "b.parquet": numbered("cat", "dog")}, PETS),
        ({"a.csv": labelled(1, "more")}, {"type": "label", "classes": [1, "more"]}),
    ]
    for number, (files, declared) in enumerate(cases):
        root = shuffled(tmp_path / str(number), files, columns={"y": declared}, rows=rows)
        train, validation = ids(root).values()
        assert sorted([*train, *validation]) == list(range(40))


@pytest.mark.parametrize("declared", [{"type": "sequence"}, {"type": "tensor", "dtype": "float32"}])
def test_a_list_takes_one_side_as_text_flat_or_nested(tmp_path, declared):
    def lines(spell):
        return "".join(json.dumps({"id": n, "v": spell(n)}) + "\n" for n in range(40))

    files = {
        "a.csv": "id,v\n" + "".join(f'{n},"[{n}, 0.1]"\n' for n in range(40)),
        "b.jsonl": lines(lambda n: [n, 0.1]),
        "c.jsonl": lines(lambda n: [[n, 0.1]]),
        "d.jsonl": lines(lambda n: [str(n), "0.10"]),
    }
    columns, rows = {"v": declared | {"shape": [2]}}, {"holdout": {"fraction": 0.3}}
    train, validation = ids(shuffled(tmp_path, files, columns=columns, rows=rows)).values()
    assert train and validation and set(train).isdisjoint(validation)
    once = ids(shuffled(tmp_path, columns=columns, rows=rows | {"dedup": True})).values()
    assert [sorted(side) for side in once] == [sorted(set(train)), sorted(set(validation))]
