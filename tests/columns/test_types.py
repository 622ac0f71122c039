import json
import re

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from shardmill import Error
from shardmill.columns.cells import cell_traits, parse_cells, traits_of_columns, type_of_cells
from tests.shards.stored import catalog, column, digests, shuffled, types


def lines(*records):
    return "".join(json.dumps({"id": n, **record}) + "\n" for n, record in enumerate(records))


def cells(*values):
    return "id,v\n" + "".join(f'{n},"{value}"\n' for n, value in enumerate(values))


@pytest.mark.parametrize(
    ("given_cells", "expected"),
    [
        (["007", "8"], ["007", "8"]),
        (["null", "NA", ""], ["null", "NA", ""]),
        (["2024-01-02", "2024-01-03"], ["2024-01-02", "2024-01-03"]),
        (["+4412345", "+1"], ["+4412345", "+1"]),
        (["nan", "inf"], ["nan", "inf"]),
        ([2**64 - 1, 3], [2**64 - 1, 3]),
        ([2**64 - 1, -3], [str(2**64 - 1), "-3"]),
        ([2**53 + 1, 0.5], [str(2**53 + 1), "0.5"]),
        ([10**30, 1], [str(10**30), "1"]),
        (["12e456", 123456], ["12e456", "123456"]),
        (["1e-400", 0.5], ["1e-400", "0.5"]),
        (["1.7e308", "5e-324", "0e999", "-0.0"], [1.7e308, 5e-324, 0.0, 0.0]),
        ([1, " 2 ", ""], [1, 2, None]),
        ([1, "2.5", "1e3", "-inf"], [1.0, 2.5, 1000.0, float("-inf")]),
    ],
)
def test_cells_become_numbers_only_when_nothing_is_lost(tmp_path, given_cells, expected):
    assert column(shuffled(tmp_path, {"a.csv": cells(*given_cells)}), "v") == expected


@pytest.mark.parametrize(
    "files",
    [
        {"a.csv": cells(*[0.5] * 39, "inf", "1e400", "")},
        {"a.jsonl": lines(*[{"v": 0.5}] * 40, {"v": float("inf")}) + '{"id": 41, "v": 1e400}\n'},
    ],
)
def test_a_number_too_large_for_a_float_is_a_bad_record(tmp_path, files):
    with pytest.raises(Error, match="line 42: .*too large for"):
        shuffled(tmp_path, files, columns={"v": {"type": "number"}})


@given(st.lists(st.integers(-(2**70), 2**70).map(str) | st.text("0123456789-+e. ", max_size=4)))
def test_inference_ignores_chunking_and_keeps_values(values):
    array = pa.array(values, pa.string())
    kind = type_of_cells(cell_traits(array, "."))
    assert kind == type_of_cells(cell_traits(array[:2], ".") | cell_traits(array[2:], "."))
    for text, value in zip(values, parse_cells(array, ".", kind).to_pylist(), strict=True):
        assert not text.strip() if value is None else type(value)(text) == value
    # Leaving everything as text would lose nothing either.
    if values and all(re.fullmatch(r"0|-?[1-9]\d{0,17}", text) for text in values):
        assert kind == pa.int64()


SPELLINGS = ["", " ", "0", "-0", "7", "-7", "007", "1.5", "1,5", "-0.0", "1.", "1e3", "1.0e-99"]
SPELLINGS += ["1.0e999", "nan", "x", "9" * 15, "9" * 16, "-" + "9" * 19, None]


@given(st.lists(st.tuples(*[st.sampled_from(SPELLINGS)] * 3), max_size=4), st.sampled_from(".,"))
def test_columns_judged_together_are_judged_as_each_alone(columns, decimal):
    arrays = [pa.array(cells, pa.string()) for cells in [("1", "2", "3"), *columns]]
    assert traits_of_columns(arrays, decimal) == [cell_traits(array, decimal) for array in arrays]


def test_columns_unify_across_order_width_presence_spelling_and_early_nulls(tmp_path):
    files = {
        "a.parquet": {"id": pa.array([0], pa.int8()), "Item Name": ["a"], "n": pa.nulls(1)},
        "b.parquet": {
            "n": [[1.5]],
            "item_name": pa.array(["b"], pa.large_string()).dictionary_encode(),
            "id": [1],
        },
        "c.csv": "ID\n2\n",
        "d.jsonl": '{"id": 3, "n": [1, 2]}\n',
    }
    root = shuffled(tmp_path, files)
    assert types(root) == {"id": "number int64", "Item Name": "text", "n": "sequence float64"}
    assert column(root, "Item Name") == ["a", "b", None, None]
    assert column(root, "n") == [None, [1.5], None, [1.0, 2.0]]


def test_names_that_one_file_tells_apart_stay_apart(tmp_path):
    root = shuffled(tmp_path, {"a.parquet": {"id": [0], "X": [1], "x": [2]}})
    assert (column(root, "X"), column(root, "x")) == ([1], [2])


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ([1], ["x"]),
        ([2**60 + 1], [0.5]),
        (pa.array([2**63], pa.uint64()), [-1]),
        (pa.array([[1]], pa.list_(pa.int8(), 1)), pa.array([[1, 2]], pa.list_(pa.int8(), 2))),
        ([{"a": 1}], [{"a": "x"}]),
    ],
)
def test_a_real_conflict_names_both_files(tmp_path, first, second):
    with pytest.raises(Error, match=r"'v' is .* in train/a.parquet, but .* in train/b.parquet"):
        shuffled(tmp_path, {"a.parquet": {"v": first}, "b.parquet": {"v": second}})


def test_cells_that_looked_like_numbers_keep_their_spelling_when_text_arrives(tmp_path):
    root = shuffled(tmp_path, {"a.csv": cells("1.50", "2.0")})
    assert column(root, "v") == [1.5, 2.0]
    assert column(shuffled(root, {"b.csv": "id,v\n2,v3\n"}), "v") == ["1.50", "2.0", "v3"]


@pytest.mark.parametrize(
    ("declared", "files", "expected"),
    [
        ({"type": "number"}, {"a.csv": cells("007", "+2", "NA", "-0.5")}, [7, 2, None, -0.5]),
        ({"type": "number", "dtype": "uint8"}, {"a.csv": cells("0", "255", "3.0")}, [0, 255, 3]),
        ({"type": "number", "dtype": "bool"}, {"a.csv": cells("true", "0")}, [True, False]),
        ({"type": "text"}, {"a.csv": cells("1.50", "2")}, ["1.50", "2"]),
        ({"type": "bytes"}, {"a.csv": cells("é")}, ["é".encode()]),
        ({"type": "sequence"}, {"a.csv": cells("[1, 2]", "3 4 5", "[]")}, [[1, 2], [3, 4, 5], []]),
        ({"type": "tensor"}, {"a.jsonl": lines({"v": [[1, 2], [3, 4]]})}, [[1, 2, 3, 4]]),
        ({"type": "sequence"}, {"a.jsonl": lines({"v": []}, {"v": [[1, 2]]})}, [[], [[1, 2]]]),
    ],
)
def test_declared_types_convert(tmp_path, declared, files, expected):
    assert column(shuffled(tmp_path, files, columns={"v": declared}), "v") == expected


@pytest.mark.parametrize(
    ("declared", "good", "bad"),
    [
        ({"type": "number"}, "1", "one"),
        ({"type": "number", "dtype": "uint8"}, 1, 256),
        ({"type": "number", "dtype": "int32"}, 1, 1.5),
        ({"type": "number", "dtype": "float16"}, 1, 1e9),
        ({"type": "number", "dtype": "float16"}, 1, 300_000),
        ({"type": "number", "dtype": "bool"}, 1, 2),
        ({"type": "tensor", "shape": [2]}, [1, 2], [1, 2, 3]),
        ({"type": "tensor"}, [1, 2], [1]),
        ({"type": "tensor", "shape": [2, 3]}, [[1, 2, 3]] * 2, [[1, 2]] * 3),
        ({"type": "sequence", "dtype": "int8"}, [1], [1, 300]),
        ({"type": "sequence", "shape": [2]}, [[1, 2]], [[1], [2]]),
        ({"type": "label"}, 1, -1),
        ({"type": "label"}, "a", None),
        ({"type": "label", "classes": ["cat", "dog"]}, "cat", "dgo"),
    ],
)
def test_a_value_that_breaks_its_declaration_is_named_by_line(tmp_path, declared, good, bad):
    content = lines(*[{"v": good}] * 5, {"v": bad}, {"v": good})
    with pytest.raises(Error, match=r"a\.jsonl, line 6: .*column 'v'"):
        shuffled(tmp_path, {"a.jsonl": content}, columns={"v": declared})


def test_a_declared_column_that_no_source_has_is_named_with_the_nearest(tmp_path):
    with pytest.raises(Error, match="columns.txt: no source .* Did you mean 'text'"):
        shuffled(tmp_path, {"a.csv": "id,text\n1,a\n"}, columns={"txt": {"type": "text"}})


def test_classes_are_sorted_shared_by_splits_and_keep_their_numbers(tmp_path):
    params = {
        "sources": {"train": [{"url": "raw/train"}], "test": [{"url": "raw/test"}]},
        "columns": {"v": {"type": "label"}},
    }
    files = {"train/a.csv": cells(*["pear", "fig"] * 50), "test/a.csv": cells("pear", "kiwi")}
    root = shuffled(tmp_path, files, **params)
    assert catalog(root).classes == {"v": ("fig", "kiwi", "pear")}
    before = {name: md5 for name, md5 in digests(root).items() if name != "catalog.json"}
    shuffled(root, {"train/b.csv": "id,v\n100,apple\n"}, **params)
    assert catalog(root).classes == {"v": ("fig", "kiwi", "pear", "apple")}
    assert (column(root, "v")[-3:], column(root, "v", "test")) == ([2, 0, 3], [2, 1])
    assert catalog(root).splits["train"].generations[0].class_counts == {"v": (50, 0, 50)}
    assert before.items() < digests(root).items()


def test_integer_labels_keep_their_values(tmp_path):
    files = {"a.csv": cells(" 10", "2.0"), "b.parquet": {"id": [2], "v": [7]}}
    root = shuffled(tmp_path, files, columns={"v": {"type": "label"}})
    assert column(root, "v") == [10, 2, 7]
    assert catalog(root).classes["v"] == tuple(range(11))


def test_numbers_in_one_file_and_names_in_another_need_the_class_list(tmp_path):
    files = {"a.csv": cells("dog"), "b.csv": "id,v\n1,1\n"}
    with pytest.raises(Error, match="numbers as labels in train/b.csv and names in train/a.csv"):
        shuffled(tmp_path, files, columns={"v": {"type": "label"}})
    root = shuffled(tmp_path, columns={"v": {"type": "label", "classes": ["dog", "cat"]}})
    assert column(root, "v") == [0, 1]


@pytest.mark.parametrize("odd", ["n/a", "1,234.5", "$5", "007"])
def test_one_odd_cell_among_numbers_is_pointed_out(tmp_path, caplog, odd):
    assert column(shuffled(tmp_path, {"a.csv": cells(1, odd, 2.5)}), "v") == ["1", odd, "2.5"]
    assert ["the cell in a.csv, line 3" in text for text in caplog.messages] == [True] * (
        odd != "007"
    )


def test_a_declared_shape_may_flatten_a_tensor_but_not_scramble_it(tmp_path):
    (tmp_path / "raw").mkdir()
    np.savez(tmp_path / "raw" / "a.npz", id=[0], x=np.arange(6).reshape(1, 2, 3), y=[[4]])
    for shape in ([2, 3], [6], [1, 2, 3]):
        columns = {"x": {"type": "tensor", "shape": shape}, "y": {"type": "label"}}
        root = shuffled(tmp_path, columns=columns)
        assert (column(root, "x"), column(root, "y")) == ([list(range(6))], [4])
    with pytest.raises(Error, match=r"has the shape \[2, 3\], not \[3, 2\]"):
        shuffled(tmp_path, columns={"x": {"type": "tensor", "shape": [3, 2]}})


def test_a_missing_column_is_pointed_out_with_a_file_that_lacks_it(tmp_path, caplog):
    shuffled(tmp_path, {"a.csv": "id,v\n0,a\n", "b.csv": "ID\n1\n", "c.csv": ""})
    assert caplog.messages == ["Column 'v' is missing from train/b.csv, and null in its rows."]
