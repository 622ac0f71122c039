"""The step `join`, in real builds."""

import json
import random

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from shardmill import Dataset, Error
from tests.rows.stepping import rows_of, stepped


@pytest.mark.parametrize("kind", ["csv", "jsonl", "parquet"])
def test_rows_get_what_a_dict_would_give_from_a_table_of_many_chunks(tmp_path, kind):
    keys = random.Random(0).sample(range(4000), 3000)
    table = [{"ID": key, "stars": key % 5, "review": f"{key} " + "x" * 900} for key in keys]
    if kind == "parquet":
        pq.write_table(pa.Table.from_pylist(table), tmp_path / "t.parquet", row_group_size=500)
    elif kind == "jsonl":
        (tmp_path / "t.jsonl").write_text("\n".join(map(json.dumps, table)))
    else:
        lines = [",".join(map(str, row.values())) for row in table]
        (tmp_path / "t.csv").write_text("\n".join(["ID,stars,review", *lines]))
    ids = [*range(0, 4000, 7), 7]
    files = {"a.csv": "id,n\n" + "".join(f"{key},{n}\n" for n, key in enumerate([*ids, ""]))}

    result = stepped(tmp_path, [{"join": f"t.{kind}", "by": "id"}], files)

    partners = {row.pop("ID"): row for row in table}
    absent = {"stars": None, "review": None}
    expected = [{"id": k, "n": n} | partners.get(k, absent) for n, k in enumerate([*ids, None])]
    assert rows_of(tmp_path, by="n") == expected
    alone = sum(key not in partners for key in ids) + 1
    assert f"{alone} rows without a partner in rows.steps.join" in result.describe()


def test_a_folder_is_one_table_and_an_edit_to_it_builds_the_rows_again(tmp_path):
    (tmp_path / "extra").mkdir()
    (tmp_path / "extra/a.jsonl").write_text(
        '{"id": 1, "day": "mo", "x": 1}\n{"id": null, "day": "mo", "x": 9}'
    )
    (tmp_path / "extra/b.jsonl").write_text('{"id": 1.0, "day": "tu", "x": 2.5, "y": [1]}')
    files = {"a.csv": "n,id,day\n0,1,mo\n1,1,tu\n2,,mo\n"}
    steps = [{"join": "extra", "by": ["id", "day"]}]

    def added():
        stepped(tmp_path, steps, files)
        return [(row["x"], row["y"]) for row in rows_of(tmp_path, by="n")]

    assert added() == [(1, None), (2.5, [1]), (None, None)]
    (tmp_path / "extra/a.jsonl").write_text('{"id": 1, "day": "mo", "x": 4}')
    assert added() == [(4, None), (2.5, [1]), (None, None)]


def test_columns_chooses_what_to_add_and_labels_keep_their_names(tmp_path):
    features = {"kind": {"_type": "ClassLabel", "names": ["dog", "cat"]}}
    metadata = {"huggingface": json.dumps({"info": {"features": features}})}
    table = pa.table({"id": [1, 0], "kind": [0, 1], "text": ["x", "y"]}, metadata=metadata)
    pq.write_table(table, tmp_path / "t.parquet")
    step, files = {"join": "t.parquet", "by": "id"}, {"a.csv": "id,text\n0,a\n1,b\n"}

    with pytest.raises(Error, match="both have a column 'text'.*`columns`"):
        stepped(tmp_path, [step], files)
    stepped(tmp_path, [step | {"columns": "kind"}])

    assert [(row["text"], row["kind"]) for row in rows_of(tmp_path)] == [("a", 1), ("b", 0)]
    assert Dataset(tmp_path).classes == {"kind": ["dog", "cat"]}


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ("id,x\n71,a\n2,b\n71,c\n", r"t\.csv, line 2 and t\.csv, line 4 have the same id, so"),
        ("id,x\n1,a\n2,b,c\n3,d\n", r"t\.csv, line 3: .*Correct or remove that record"),
        ("id,x\n", "has no rows"),
    ],
)
def test_a_table_that_gives_no_one_partner_is_refused(tmp_path, table, message):
    (tmp_path / "t.csv").write_text(table)
    with pytest.raises(Error, match=message):
        stepped(tmp_path, [{"join": "t.csv", "by": "id"}], {"a.csv": "id,y\n1,a\n"})
