import json

import pyarrow as pa
import pytest
import torch

import shardmill
from shardmill import Error
from tests.building import build
from tests.shards.stored import catalog, column, rows, shuffled, types

DROP = {"drop": True}
MULTIPLE = {"v": {"type": "label", "multiple": True}}


def cells(*values):
    quoted = (str(value).replace('"', '""') for value in values)
    return "id,v\n" + "".join(f'{n},"{value}"\n' for n, value in enumerate(quoted))


def lines(*values):
    return "".join(json.dumps({"id": n, "v": value}) + "\n" for n, value in enumerate(values))


def test_a_dropped_column_reaches_no_stored_file(tmp_path):
    files = {
        "a.csv": 'id,E-mail,price\n0,ann@secret,"1,5"\n',
        "b.jsonl": '{"id": 1, "email": {"to": "bob@secret"}}\n{"price": 3}\n',
    }
    root = build(tmp_path, files, columns={"email": DROP, "price": DROP})
    data = shardmill.Dataset(root)
    assert sorted(data, key=str) == [{"id": 0}, {"id": 1}, {"id": None}]
    stored = [path for name in ("shards", "index") for path in (root / "data" / name).rglob("*.*")]
    assert not [path for path in stored if b"secret" in path.read_bytes()]


def test_a_holdout_can_go_by_a_dropped_column(tmp_path):
    text = "id,v,user\n" + "".join(f"{n},x,u{n % 20}\n" for n in range(100))
    policy = {"holdout": {"fraction": 0.3, "by": "user"}}
    kept = shuffled(tmp_path / "kept", {"a.csv": text}, rows=policy)
    root = shuffled(tmp_path / "dropped", {"a.csv": text}, rows=policy, columns={"user": DROP})
    for split in ("train", "validation"):
        assert rows(root, split) == [{"id": row["id"], "v": "x"} for row in rows(kept, split)]


def test_a_dropped_column_plays_no_part_in_a_rows_side(tmp_path):
    text = "id,user\n" + "".join(f"{n % 50},u{n}\n" for n in range(100))
    policy = {"holdout": {"fraction": 0.3}}
    root = shuffled(tmp_path, {"a.csv": text}, rows=policy, columns={"user": DROP})
    train, held = ({row["id"] for row in rows(root, split)} for split in ("train", "validation"))
    assert held and not train & held


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"vv": DROP}, "columns.vv: no source has this column. Did you mean 'v'"),
        ({"email": DROP}, "columns.email: no source has this column. Check its spelling"),
        ({"vv": {"type": "label", "missing": "x"}}, "columns.vv: no source .* Did you mean 'v'"),
        ({"v": DROP, "id": DROP}, "drops every column"),
        ({"v": {"type": "label", "multiple": True, **DROP}}, "multiple has no effect"),
        ({"v": {"type": "number", "missing": "none"}}, "Give a number"),
        ({"v": {"type": "label", "classes": ["a"], "missing": "b"}}, "not among classes"),
        ({"v": {"type": "label", "num_classes": 2, "missing": 2}}, "from 0 to"),
        ({"v": {"type": "image", "missing": "x"}}, "missing does not apply to type image"),
        ({"v": {"type": "label", "separator": " "}}, "Add `multiple: true`"),
    ],
)
def test_a_key_that_could_not_work_is_refused(tmp_path, columns, message):
    with pytest.raises(Error, match=message):
        shuffled(tmp_path, {"a.csv": cells("a")}, columns=columns)


def test_a_missing_label_is_a_class_however_it_is_missing(tmp_path):
    files = {
        "a.csv": cells("rome", "", " "),
        "b.jsonl": '{"id": 3}\n{"id": 4, "v": null}\n{"id": 5, "v": ""}\n{"id": 6, "v": "oslo"}\n',
        "c.parquet": {"id": [7]},
    }
    root = shuffled(tmp_path, files, columns={"v": {"type": "label", "missing": "unknown"}})
    assert catalog(root).classes == {"v": ("oslo", "rome", "unknown")}
    assert column(root, "v") == [1, 2, 2, 2, 2, 2, 0, 2]


def parquet(values, kind):
    return {"a.parquet": {"id": range(len(values)), "v": pa.array(values, kind)}}


@pytest.mark.parametrize(
    ("declared", "files", "expected"),
    [
        ({"type": "number", "missing": -1}, {"a.csv": cells(3, "", "NA", "nan")}, [3, -1, -1, -1]),
        ({"type": "number", "missing": 0.5}, {"a.csv": "id;v\n0;1,5\n1;\n"}, [1.5, 0.5]),
        ({"type": "number", "missing": 0.5}, {"a.jsonl": lines(None, 1, None)}, [0.5, 1.0, 0.5]),
        ({"type": "number", "missing": -1}, parquet([200, None], pa.uint8()), [200, -1]),
        ({"type": "number", "missing": 0}, parquet([float("nan"), None], pa.float32()), [0.0, 0.0]),
        ({"type": "text", "missing": "-"}, {"a.jsonl": lines("NA", None, "")}, ["NA", "-", "-"]),
        ({"type": "label", "missing": 0}, {"a.jsonl": lines(None, 2, None)}, [0, 2, 0]),
        ({"type": "label", "missing": 0}, parquet([float("nan"), 2.0], pa.float64()), [0, 2]),
        ({"type": "label", "missing": "c", "classes": ["a", "c"]}, {"a.csv": cells("")}, [1]),
    ],
)
def test_missing_fills_what_is_empty_and_nothing_else(tmp_path, declared, files, expected):
    assert repr(column(shuffled(tmp_path, files, columns={"v": declared}), "v")) == repr(expected)


NAMES = [["b c", "a"], [], ["a"]]


@pytest.mark.parametrize(
    ("files", "keys", "expected"),
    [
        ({"a.jsonl": lines([], None, ["b c", "a", "b c"])}, {}, [[], [], ["b c", "a"]]),
        ({"a.jsonl": lines("b c|a", None, "a")}, {}, NAMES),
        ({"a.csv": cells("b c, a", "", "a;")}, {}, NAMES),
        ({"a.csv": cells(["b c", "a"], [], '["a"]')}, {}, NAMES),
        ({"a.csv": cells("['b c' 'a']", " ", "[a]")}, {}, NAMES),
        ({"a.csv": cells("b,c a")}, {"separator": " "}, [["b,c", "a"]]),
        ({"a.csv": cells("10,2", "[1 0]", "[3, 4]")}, {}, [[10, 2], [1, 0], [3, 4]]),
        ({"a.jsonl": lines("10,2")}, {}, [[10, 2]]),
        (parquet([[2, 0], None], pa.list_(pa.int8())), {"classes": list("xyz")}, [["z", "x"], []]),
        (parquet([2, None], pa.int8()), {}, [[2], []]),
        ({"a.jsonl": lines([], None, ["a"], [])}, {"missing": "?"}, [["?"], ["?"], ["a"], ["?"]]),
        ({"a.jsonl": lines([], [])}, {}, [[], []]),
    ],
)
def test_lists_of_labels_are_read_as_they_are_written(tmp_path, files, keys, expected):
    root = shuffled(tmp_path, files, columns={"v": MULTIPLE["v"] | keys})
    classes = catalog(root).classes["v"]
    assert [[classes[number] for number in row] for row in column(root, "v")] == expected
    assert types(root)["v"] == "labels"


@pytest.mark.parametrize(
    ("bad", "cause"), [([1, 7], "label is outside 0 to 2"), ([0, 1, 0], "flag"), ([None], "empty")]
)
def test_a_bad_label_in_a_list_is_named_by_its_line(tmp_path, bad, cause):
    columns = {"v": MULTIPLE["v"] | {"num_classes": 3}}
    with pytest.raises(Error, match=f"a.jsonl, line 3: .*{cause}"):
        shuffled(tmp_path, {"a.jsonl": lines([0, 1], [1, 2], bad, [0])}, columns=columns)


@pytest.mark.parametrize(
    ("how", "dtype"),
    [
        ({}, torch.bool),
        ({"transform": dict}, torch.bool),
        ({"cast": {"v": "float32"}}, torch.float),
    ],
)
def test_a_batch_has_a_flag_for_each_class_of_every_generation(tmp_path, how, dtype):
    build(tmp_path, {"a.csv": cells("b|c", "", "c")}, columns=MULTIPLE)
    root = build(tmp_path, {"b.csv": "id,v\n3,a|b\n"}, columns=MULTIPLE)
    data = shardmill.Dataset(root)
    assert data.classes == {"v": ["b", "c", "a"]} and data[3] == {"id": 3, "v": [2, 0]}
    assert catalog(root).splits["train"].generations[0].class_counts == {"v": (1, 2)}
    [batch] = shardmill.Loader(data, batch_size=4, **how)
    assert batch["v"].dtype == dtype
    assert batch["v"][batch["id"].argsort()].tolist() == [
        [1, 1, 0],
        [0, 0, 0],
        [0, 1, 0],
        [1, 0, 1],
    ]
    assert "a, b" in data._repr_html_()
