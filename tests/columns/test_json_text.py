import json

import pyarrow as pa
import pytest

import shardmill
from shardmill import Error
from tests.building import build
from tests.shards.stored import column, shuffled

AS_JSON = {"v": {"type": "json"}}
VALUES = [
    {"hours": 2},
    {"city": "Zürich", "hours": 2.0, "none": None},
    {"z": 1, "a": [1, "two", {}]},
    [],
    "",
    '{"text": "that looks like JSON"}',
    10**30,
    False,
    None,
]


def lines(values, key="v"):
    return "".join(json.dumps({"id": n, key: value}) + "\n" for n, value in enumerate(values))


def spelt(rows):
    """As text, which tells 2 from 2.0 and keeps the order of keys."""
    return [json.dumps(row["v"]) for row in sorted(rows, key=lambda row: row["id"])]


def test_values_come_back_as_they_were_written(tmp_path):
    data = shardmill.Dataset(build(tmp_path, {"a.jsonl": lines(VALUES * 5, "V")}, columns=AS_JSON))
    assert spelt(data) == list(map(json.dumps, VALUES * 5))
    batches = list(shardmill.Loader(data, batch_size=7))
    rows = [{"id": n, "v": v} for b in batches for n, v in zip(b["id"], b["v"], strict=True)]
    assert spelt(rows) == spelt(data)
    assert data.columns["v"].describe() == "json"


def test_cells_structs_and_maps_become_json_too(tmp_path):
    files = {
        "a.csv": 'id,v\n0,"{""a"": [1, 2.0]}"\n1,\n2,7\n',
        "b.parquet": {"id": [3], "v": [{"b": [1]}]},
        "c.parquet": {"id": [4], "v": pa.array([[("k", 1)]], pa.map_(pa.string(), pa.int8()))},
    }
    stored = column(shuffled(tmp_path, files, columns=AS_JSON), "v")
    assert stored == ['{"a":[1,2.0]}', None, "7", '{"b":[1]}', '{"k":1}']


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ({"a.csv": "id,v\n0,1\n1,{'a': 1}\n"}, "line 3: json column 'v': it is not JSON"),
        ({"a.parquet": {"v": [{"b": b"x"}]}}, "row 1: json column 'v': .*bytes"),
        ({"a.jsonl": '{"v": ' + "[" * 40 + "]" * 40 + "}"}, "line 1: .*nested more than 32"),
    ],
)
def test_what_is_not_json_is_a_bad_record(tmp_path, files, cause):
    with pytest.raises(Error, match=cause):
        shuffled(tmp_path, files, columns=AS_JSON)


@pytest.mark.parametrize("memory", ["4kB", "1GB"])
@pytest.mark.parametrize(
    ("values", "warns"),
    [
        ([{"hours": 2}, {"city": "Rome", "hours": 3}], True),
        ([{"a": 1}] * 99 + [{"a": 0.5}], True),
        ([{"a": 1, "b": None}] * 99 + [{"a": 1}], True),
        ([[{"a": {"b": 0.5}}], None, []] * 33 + [[{"a": {"b": 1}}]], True),
        ([None, {"a": None, "b": 2.0}, {"b": 0.5, "a": [1]}] * 40, False),
        ([[1, 2], [0.5]], False),
    ],
)
def test_merging_is_reported_where_it_changes_a_value(tmp_path, caplog, values, warns, memory):
    shuffled(tmp_path, {"a.jsonl": lines(values)}, runtime={"memory": memory})
    said = [message for message in caplog.messages if "{type: json}" in message]
    assert ["'v' differ (first in train/a.jsonl)" in message for message in said] == [True] * warns


@pytest.mark.parametrize(
    "values",
    [[1, "one"], [{"a": 1}, {"a": [1]}], [{f"{n}-{k}": 1 for k in range(900)} for n in range(5)]],
    ids=["a type changes", "a nested type changes", "keys are data"],
)
def test_the_advice_to_declare_json_gives_the_values(tmp_path, values):
    with pytest.raises(Error, match="declare columns.v as {type: json}"):
        shuffled(tmp_path, {"a.jsonl": lines(values)})
    assert spelt(shardmill.Dataset(build(tmp_path, columns=AS_JSON))) == list(
        map(json.dumps, values)
    )
