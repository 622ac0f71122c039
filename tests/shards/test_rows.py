"""The `rows` params: quarantine, de-duplication and holdouts."""

import json

import pytest

from shardmill import Dataset, Error
from tests.building import build
from tests.shards.stored import catalog, column, digests, rows, shuffled

TWO_SPLITS = {"train": [{"url": "raw/train"}], "test": [{"url": "raw/test"}]}
LABELS = {"y": {"type": "label", "num_classes": 3}}
WITH_BAD = {"a.csv": "id,y\n0,1\n1,3\n2,2\n3,x\n4,0,extra\n5,0\n"}


def table(numbers):
    return "id,group\n" + "".join(f"{n},g{n % 200}\n" for n in numbers)


def test_a_bad_record_stops_the_build_with_its_file_and_line(tmp_path):
    with pytest.raises(Error, match=r"a\.csv, line 3: .*label is outside 0 to 2.*rows\.max_bad"):
        shuffled(tmp_path, {"a.csv": "id,y\n0,1\n1,3\n"}, columns=LABELS)


def test_tolerated_records_are_listed_with_reasons_and_counted(tmp_path):
    root = shuffled(tmp_path, WITH_BAD, columns=LABELS, rows={"max_bad": 3})
    generation = catalog(root).splits["train"].generations[0]
    listed = list(map(json.loads, (root / generation.quarantine.path).read_text().splitlines()))
    assert [record["place"][-6:] for record in listed] == ["line 3", "line 5", "line 6"]
    assert "outside 0 to 2" in listed[0]["reason"]
    assert (generation.quarantined, column(root, "id")) == (3, [0, 2, 5])
    with pytest.raises(Error, match=r"more bad records than rows\.max_bad \(2\)"):
        shuffled(root, columns=LABELS, rows={"max_bad": 2})


@pytest.mark.parametrize("memory", ["10kB", "1GB"])
@pytest.mark.parametrize(
    ("name", "head", "form"),
    [("a.csv", "id,y\n", "{},{}\n"), ("a.jsonl", "", '{{"id": {}, "y": {}}}\n')],
)
def test_a_rows_position_counts_the_bad_records_before_it(tmp_path, memory, name, head, form):
    labels = {n: "1,2" if n % 100 == 50 else 7 if n % 100 == 70 else 1 for n in range(600)}
    files = {name: head + "".join(form.format(*pair) for pair in labels.items())}
    build(tmp_path, files, columns=LABELS, rows={"max_bad": 12}, runtime={"memory": memory})
    data = Dataset(tmp_path)
    assert [data.trace(row).position for row in range(588)] == data.to_arrow()["id"].to_pylist()


@pytest.mark.parametrize("memory", ["10kB", "1GB"])
def test_duplicates_go_within_a_split_and_train_loses_those_of_other_splits(tmp_path, memory):
    files = {
        "train/a.csv": table([*range(300), *range(100)]),
        "train/b.parquet": {"group": ["g5", "g100"], "id": [5, 300]},
        "test/a.csv": table(range(290, 320)),
        "dev/a.csv": table([0, 319]),
    }
    sources = TWO_SPLITS | {"dev": [{"url": "raw/dev"}]}
    root = shuffled(
        tmp_path, files, sources=sources, rows={"dedup": True}, runtime={"memory": memory}
    )
    assert column(root, "id") == list(range(1, 290))
    assert column(root, "id", "test") == list(range(290, 320))
    assert catalog(root).splits["train"].generations[0].duplicates == 113
    assert catalog(root).overlap == {"train": {"dev": 0, "test": 0}, "dev": {"test": 1}}


def test_a_held_out_copy_wins_over_an_earlier_one_in_train(tmp_path):
    files = {"a.csv": "id,year\n1,2020\n2,2020\n1,2026\n3,2026\n"}
    policy = {"dedup": True, "holdout": {"splits": {"test": "year > 2025"}}}
    root = shuffled(tmp_path, files, rows=policy, columns={"year": {"drop": True}})
    assert (column(root, "id"), column(root, "id", "test")) == ([2], [1, 3])


def test_pandas_row_numbers_neither_hide_a_copy_nor_choose_its_side(tmp_path):
    texts = [f"t{n % 40}" for n in range(80)]
    lines = "".join(f"{n},{text}\n" for n, text in enumerate(texts))
    files = {
        "a.csv": f",text\n{lines}",
        "b.csv": f"Unnamed: 0,text\n{lines}",
        "c.parquet": {"text": texts, "__index_level_0__": range(80)},
    }
    root = shuffled(tmp_path, files, rows={"holdout": {"fraction": 0.3}})
    train, held = ({row["text"] for row in rows(root, split)} for split in ("train", "validation"))
    assert held and not train & held
    assert len(rows(shuffled(root, rows={"dedup": True}))) == 40


@pytest.mark.parametrize(
    ("text", "columns"),
    [
        (",y\nmonday,a\ntuesday,a\n", {}),
        ("column_1,y\n0,a\n1,a\n", {}),
        (",y\n0,a\n1,a\n", {"column_1": {"type": "number"}}),
    ],
)
def test_a_first_column_that_is_data_tells_rows_apart(tmp_path, text, columns):
    assert (
        len(rows(shuffled(tmp_path, {"a.csv": text}, rows={"dedup": True}, columns=columns))) == 2
    )


def test_a_later_copy_takes_over_when_the_first_is_removed(tmp_path):
    root = shuffled(tmp_path, {"b.csv": table(range(500))}, rows={"dedup": True})
    first = {name: md5 for name, md5 in digests(root).items() if name != "catalog.json"}
    shuffled(root, {"a.csv": table([1, 2, 500])}, rows={"dedup": True})
    assert first.items() < digests(root).items()
    assert [g.rows for g in catalog(root).splits["train"].generations] == [500, 1]
    (root / "raw" / "b.csv").unlink()
    assert column(shuffled(root, rows={"dedup": True}), "id") == [1, 2, 500]


def test_rows_that_differ_only_inside_lists_or_by_column_are_not_duplicates(tmp_path):
    records = [{"a": [1, 2]}, {"a": [2, 1]}, {"b": [1, 2]}, {"a": [1.0, 2.0]}, {"c": {"d": 1}}]
    files = {"a.jsonl": "\n".join(map(json.dumps, records * 2))}
    assert len(rows(shuffled(tmp_path, files, rows={"dedup": True}))) == 4


def test_no_row_changes_side_as_data_grows_or_the_seed_changes(tmp_path):
    holdout = {"holdout": {"fraction": 0.2}}
    root = shuffled(tmp_path, {"a.csv": table(range(2000))}, rows=holdout)
    held = column(root, "id", "validation")
    assert 330 < len(held) < 470
    assert sorted(held + column(root, "id")) == list(range(2000))
    more = {"b.csv": "id,group,extra\n2000.5,g,x\n", "a.csv": table(range(1999, -1, -1))}
    shuffled(root, more, rows=holdout, shuffle={"seed": 9})
    assert [n for n in column(root, "id", "validation") if n < 2000] == held


@pytest.mark.parametrize("spelling", ["{}", "{}.0", "n{}"])
@pytest.mark.parametrize("columns", [{}, {"group": {"type": "label"}}])
def test_dedup_moves_no_row_to_another_side(tmp_path, spelling, columns):
    lines = (f"{spelling.format(n)}, g{n % 3}\n" for n in range(300))
    files = {"a.csv": "id,group\n" + "".join(lines)}

    def held(dedup):
        policy = {"holdout": {"fraction": 0.3}, "dedup": dedup}
        root = shuffled(tmp_path / str(dedup), files, rows=policy, columns=columns)
        return column(root, "id", "validation")

    assert held(True) == held(False) != []


def test_a_group_stays_on_one_side(tmp_path):
    holdout = {"holdout": {"fraction": 0.3, "by": "group", "split": "dev"}}
    root = shuffled(tmp_path, {"a.csv": table(range(1000))}, rows=holdout)
    train, dev = set(column(root, "group")), set(column(root, "group", "dev"))
    assert not train & dev and len(train | dev) == 200 and 40 < len(dev) < 80
    with pytest.raises(Error, match="no column 'grup'. Did you mean 'group'"):
        shuffled(root, rows={"holdout": {"fraction": 0.3, "by": "grup"}})
