import json

import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from shardmill.base.errors import Error
from shardmill.readers.json import json_stream
from tests.readers.reading import read_all


def lines(records):
    return "".join(json.dumps(record) + "\n" for record in records)


def without_nulls(value):
    if isinstance(value, dict):
        return {key: without_nulls(item) for key, item in value.items() if item is not None}
    return list(map(without_nulls, value)) if isinstance(value, list) else value


@pytest.mark.parametrize(("name", "write"), [("a.jsonl", lines), ("a.json", json.dumps)])
def test_dates_large_ids_and_late_fields_survive(tmp_path, name, write):
    records = [{"day": "2024-01-02", "id": 2**53 + i, "late": None} for i in range(300)]
    records[200] = {"id": 2**64 - 1, "day": "007", "late": {"tags": [None, "a"]}, "new": 1.5}
    result = read_all(tmp_path, {name: write(records)})
    assert without_nulls(result.rows) == without_nulls(records)
    assert result.field("id").type == pa.uint64()


def test_regular_records_arrive_in_few_chunks(tmp_path):
    records = [{"ids": [i, i], "text": "x"} for i in range(5000)]
    assert len(read_all(tmp_path, {"a.jsonl": lines(records)}).chunks) <= 2
    assert (
        len(read_all(tmp_path, {"a.json": json.dumps(records, indent=1)}, chunk=1 << 23).chunks) < 8
    )


@pytest.mark.parametrize(
    ("line", "reason"),
    [
        (b'{"a": 1', "not JSON"),
        (b'{"a": 1} {"a": 2}', "not JSON"),
        (b"[1]", "must be an object"),
        (b'{"a": "1"}', "'a' is text here, but a number on line 1"),
        (b'{"a": true}', "true or false"),
        (b'{"a": 1, "a": 2}', "given twice"),
        (b'{"a": 18446744073709551616}', "64 bits"),
        (b'{"f": 9007199254740993}', "exactly"),
        (b'{"s": "caf\xe9"}', "options.encoding"),
        (b'{"s": "\\ud800"}', "surrogate"),
        (b'{"s": "\\udc00"}', "surrogate"),
        (b'{"z": ' + b"[" * 40 + b"1" + b"]" * 40 + b"}", "nested more than 32"),
        (b'{"z": ' + b"[" * 100_000 + b"]" * 100_000 + b"}", "nested more than 32"),
    ],
    ids=range(13),
)
def test_bad_line_among_many_is_named(tmp_path, line, reason):
    good = b'{"a": 1, "f": 0.5, "s": "x"}\n' * 100
    result = read_all(tmp_path, {"a.jsonl": good + line + b"\n" + good})
    (bad,) = result.bad
    assert bad.place == "a.jsonl, line 101" and reason in bad.reason
    assert len(result.rows) == 200 and result.places[100] == "a.jsonl, line 102"


def test_line_far_longer_than_a_chunk(tmp_path):
    records = [{"t": "a"}] * 20 + [{"t": "b,]" * 1_000_000}, {"t": "c"}]
    assert read_all(tmp_path, {"a.jsonl": lines(records)}, chunk=1000).rows == records
    assert (
        read_all(tmp_path, {"a.json": json.dumps(records, indent=40)}, chunk=1000).rows == records
    )


def test_keys_that_are_data_are_refused(tmp_path):
    records = [{"counts": {f"{row}-{key}": 1 for key in range(100)}} for row in range(100)]
    with pytest.raises(Error, match="line 41.*4,096 different fields"):
        read_all(tmp_path, {"a.jsonl": lines(records)})


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.json", '{"a": 1}\n{"a": 2}\n'),
        ("a.jsonl", '[\n{"a": 1},\n{"a": 2}\n]'),
        ("a.jsonl", '\ufeff {"a": 1} \r\n\r\n \r\n{"a": 2}'),
        ("a.json", '[{"a": 1}, {"a": 2},]'.encode("utf-16")),
        ("download", '[{"a": 1}, {"a": 2}]'),
    ],
)
def test_either_form_under_either_name(tmp_path, name, content):
    assert read_all(tmp_path, {name: content}).column("a") == [1, 2]


def test_single_object_is_a_row(tmp_path):
    files = {"a.json": '{\n "a": [1, 2], "b": 3\n}\n'}
    assert read_all(tmp_path, files).rows == [{"a": [1, 2], "b": 3}]


@pytest.mark.parametrize(
    "table",
    [
        {"t": {"0": "a", "1": "b"}, "l": {"0": 1, "1": 0}},
        {"t": {"0": "a", "1": "b"}},
        {"t": ["a", "b"], "l": [1, 0]},
        {"first": {"t": "a"}, "second": {"t": "b"}},
        {"columns": ["t"], "index": [0, 1], "data": [["a"], ["b"]]},
        {"data": [{"t": "a"}]},
    ],
)
def test_table_in_one_object_is_a_row_only_if_asked(tmp_path, table):
    files = {"a.json": json.dumps(table)}
    with pytest.raises(Error, match="a.json is one object.*unit: file"):
        read_all(tmp_path, files)
    assert read_all(tmp_path, files, unit="file").rows == [table]


def test_array_under_a_key_needs_the_key(tmp_path):
    document = {"version": "1]", "data": [{"a": 1}], "more": {"n": 2, "rows": [{"a": 2}]}}
    files = {"a.json": json.dumps(document)}
    with pytest.raises(Error, match="options.field to 'data'"):
        read_all(tmp_path, files)
    with pytest.raises(Error, match="Did you mean 'data'"):
        read_all(tmp_path, files, field="date")
    assert read_all(tmp_path, files, field="data", chunk=8).rows == [{"a": 1}]
    assert read_all(tmp_path, files, field="more.rows").rows == [{"a": 2}]


@pytest.mark.parametrize("content", ['[{"a": 1},\n{"a"', '[{"a": 1}\n}', '[{"a": 1}]\n[{"a": 2}]'])
def test_array_cut_short_or_followed_by_more_is_refused(tmp_path, content):
    with pytest.raises(Error, match="a.json, line [12] is not JSON"):
        read_all(tmp_path, {"a.json": content})


def test_bad_item_in_an_array_has_its_line(tmp_path):
    result = read_all(tmp_path, {"a.json": '[\n{"a": 1},\n\n{"a": nope},\n{"a": 3}]'})
    assert result.column("a") == [1, 3]
    assert [bad.place for bad in result.bad] == ["a.json, line 4"]


def nullable(values):
    return st.none() | values


text = st.text(st.sampled_from(list('a"\\,[]{}\n é😀\0')), max_size=5)
record = st.fixed_dictionaries(
    {"t": text},
    optional={
        "i": nullable(st.integers(-(2**63), 2**63 - 1)),
        "f": nullable(st.floats(allow_nan=False)),
        "l": nullable(
            st.lists(nullable(st.lists(nullable(st.integers(0, 9)), max_size=3)), max_size=3)
        ),
        "n": st.lists(st.none(), max_size=3),
        "o": nullable(st.fixed_dictionaries({}, optional={"b": st.booleans(), "t": text})),
    },
)


@given(st.lists(record, max_size=12), st.integers(1, 5000), st.sampled_from([None, 1]))
def test_records_are_read_back_in_any_chunks(tmp_path, monkeypatch, records, chunk, indent):
    monkeypatch.setattr(json_stream, "_SCAN_BYTES", 61)
    records = records * 4
    array = json.dumps(records, indent=indent, ensure_ascii=False)
    for files in ({"a.jsonl": lines(records)}, {"a.json": array}):
        result = read_all(tmp_path, files, chunk=chunk)
        assert without_nulls(result.rows) == without_nulls(records) and not result.bad


@given(
    st.lists(
        st.sampled_from(
            [
                "1",
                "-2",
                "0.5",
                "1e400",
                "-0",
                '"x"',
                "null",
                "[]",
                "[1]",
                "[null]",
                "{}",
                "{",
                "NaN",
                "Inf",
                "01",
            ]
        ),
        max_size=40,
    ),
    st.integers(1, 300),
)
def test_contradictions_are_the_same_in_any_chunks(tmp_path, values, chunk):
    files = {"a.jsonl": "".join(f'{{"a": {value}}}\n' * 3 for value in values)}
    small, large = (read_all(tmp_path, files, chunk=size) for size in (chunk, 1 << 20))
    assert (small.places, small.bad) == (large.places, large.bad)
    written = files["a.jsonl"].splitlines()
    assert len(small.rows) + len(small.bad) == len(written)
    for row, place in zip(small.rows + large.rows, small.places * 2, strict=True):
        assert row == json.loads(written[int(place.split()[-1]) - 1].replace("NaN", "null"))


PAIRS = [["hello", "greet"], ["bye", "leave"]]
NAMED = [{"text": "hello", "intent": "greet"}, {"text": "bye", "intent": "leave"}]


@pytest.mark.parametrize("rows", [NAMED, PAIRS, ["hello", "bye"]])
def test_object_of_splits_is_refused_with_each_key(tmp_path, rows):
    files = {"a.json": json.dumps({"test": rows[:1], "oos_train": rows[1:], "train": rows})}
    with pytest.raises(Error, match="splits under 'test', 'oos_train', 'train'.*options.field"):
        read_all(tmp_path, files)
    assert len(read_all(tmp_path, files, unit="file").rows) == 1
    if rows is not NAMED:
        assert "options.column_names" in read_all(tmp_path, files, field="train").bad[0].reason
    names = {list: ["text", "intent"], str: ["text"]}.get(type(rows[0]))
    result = read_all(tmp_path, files, field="train", column_names=names)
    assert (result.column("text"), result.bad) == (["hello", "bye"], [])


@pytest.mark.parametrize(("name", "write"), [("a.jsonl", lines), ("a.json", json.dumps)])
@pytest.mark.parametrize(
    ("top", "options"),
    [
        ([], {"column_names": ["text", "intent"]}),
        ([["text", "intent"]], {"column_names": ["text", "intent"]}),
        ([["text", "intent"]], {"header": True}),
        ([["a", "b"]], {"header": True, "column_names": ["text", "intent"]}),
    ],
)
def test_arrays_are_rows_once_their_items_have_names(tmp_path, name, write, top, options):
    result = read_all(tmp_path, {name: write([*top, *PAIRS * 20, ["short"]])}, chunk=99, **options)
    assert result.rows == NAMED * 20
    assert [bad.reason for bad in result.bad] == ["expected 2 values, one a column, found 1"]


def test_one_name_takes_each_array_whole(tmp_path):
    result = read_all(tmp_path, {"a.jsonl": lines([[1, 2, 3], [4]])}, column_names=["ids"])
    assert result.column("ids") == [[1, 2, 3], [4]]


def test_a_key_for_each_row_does_not_make_a_schema_for_each_row(tmp_path):
    records = [{"m": {f"k{row}": row}} for row in range(600)]
    result = read_all(tmp_path, {"a.jsonl": lines(records)}, chunk=1 << 23)
    assert without_nulls(result.rows) == records
    assert len({chunk.schema for chunk in result.chunks}) < 250


@pytest.mark.parametrize(
    "record",
    [
        {"train_loss": [3, 2, 1], "val_loss": [3]},
        {"name": "run", "train": {"rate": 1}, "test": {"size": 2}},
    ],
)
def test_one_row_that_only_mentions_splits_is_a_row(tmp_path, record):
    assert read_all(tmp_path, {"a.json": json.dumps(record)}).rows == [record]


@pytest.mark.parametrize("chunk", [64, 1 << 20])
def test_nan_is_null_in_a_field_of_any_type(tmp_path, chunk):
    full = {"text": 'a "NaN"', "id": 2**60 + 1, "score": 0.5, "tags": ["NaN"]}
    records = [dict.fromkeys(full, float("nan")), *[full] * 20] * 3
    result = read_all(tmp_path, {"a.jsonl": lines(records)}, chunk=chunk)
    assert result.rows == [dict.fromkeys(full), *[full] * 20] * 3


@pytest.mark.parametrize("name", ["a.json", "a.jsonl"])
@pytest.mark.parametrize(("indent", "between"), [(2, "\n"), (1, ""), (None, ""), (None, " ")])
def test_objects_may_follow_one_another(tmp_path, name, indent, between):
    records = [{"n": n, "in": [{"text": '}{"\\' * n}]} for n in range(99)]
    files = {name: between.join(json.dumps(record, indent=indent) for record in records)}
    assert read_all(tmp_path, files, chunk=99).rows == records
    for end in ('{"n": ', "}", "more"):
        with pytest.raises(Error, match=f"{name}, line .* is not JSON"):
            read_all(tmp_path, {name: files[name] + end})


def test_a_word_for_a_missing_number_on_the_first_line(tmp_path):
    files = {"a.jsonl": lines([{"n": "NA"}, {"n": 1}, {"n": ""}])}
    assert "but text on line 1" in read_all(tmp_path, files).bad[0].reason
    assert read_all(tmp_path, files, declared={"n": "number"}).column("n") == [None, 1, None]
