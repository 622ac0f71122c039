"""rows.where, in real builds."""

import json

import pyarrow as pa
import pytest

from shardmill import Dataset, Error
from tests.building import build

PEOPLE = [(n, ("en", "de", "")[n % 3], str(n * 7 % 100), "w" * (n % 25)) for n in range(200)]


def table(kind):
    names = ("id", "lang", "age", "text")
    if kind == "csv":
        return "\n".join(",".join(map(str, row)) for row in [names, *PEOPLE])
    rows = [dict(zip(names, (n, lang, int(age), t), strict=True)) for n, lang, age, t in PEOPLE]
    return "\n".join(map(json.dumps, rows)) if kind == "jsonl" else pa.Table.from_pylist(rows)


@pytest.mark.parametrize("kind", ["csv", "jsonl", "parquet"])
def test_it_keeps_the_rows_that_python_would_and_they_trace_to_their_lines(tmp_path, kind):
    where = "lang = 'en' AND length(text) >= 10 OR age < 9"

    data = Dataset(build(tmp_path, {f"a.{kind}": table(kind)}, rows={"where": where}))

    ids = data.to_arrow()["id"].to_pylist()
    wanted = [n for n, lang, age, t in PEOPLE if (lang == "en" and len(t) >= 10) or int(age) < 9]
    assert sorted(ids) == wanted
    assert [data.trace(i).position for i in range(len(data))] == ids


def test_a_cell_that_is_no_number_is_a_bad_record_and_a_missing_one_is_left_out(tmp_path):
    files = {"a.csv": "id,age\n0,41\n1,forty\n2,\n3,NA\n4,5\n5,50\n"}
    with pytest.raises(Error, match=r"a\.csv, line 3: rows\.where.*read as DOUBLE.*max_bad"):
        build(tmp_path / "strict", files, rows={"where": "age > 18"})

    policy = {"where": "age > 18", "max_bad": 1}
    root = build(tmp_path / "lenient", files, rows=policy, columns={"age": {"type": "number"}})

    assert sorted(Dataset(root).to_arrow()["id"].to_pylist()) == [0, 5]


def test_labels_compare_by_name_and_a_declared_column_may_be_absent_from_a_file(tmp_path):
    features = {"kind": {"_type": "ClassLabel", "names": ["dog", "cat"]}}
    metadata = {"huggingface": json.dumps({"info": {"features": features}})}
    files = {
        "a.parquet": pa.table({"id": [0, 1], "kind": [0, 1]}, metadata=metadata),
        "b.csv": "id,Kind,spam\n2,cat,yes\n3,cat,\n",
    }
    columns = {"kind": {"type": "label"}, "spam": {"type": "text"}}

    root = build(tmp_path, files, rows={"where": "kind = 'cat' AND spam IS NULL"}, columns=columns)

    assert sorted(Dataset(root).to_arrow()["id"].to_pylist()) == [1, 3]


@pytest.mark.parametrize(
    ("where", "message"),
    [
        ("lnag = 'en'", r"a\.csv.*no column 'lnag'\. Did you mean 'lang'"),
        ("lang = ", "rows.where.*is not a SQL condition"),
        ("lenght(text) > 3", 'Did you mean "length"'),
        ("random() < 0.5", "another answer"),
        ("lang = 'fr'", r"rows\.where.* no rows"),
    ],
)
def test_a_condition_that_cannot_be_meant_is_refused(tmp_path, where, message):
    with pytest.raises(Error, match=message):
        build(tmp_path, {"a.csv": table("csv")}, rows={"where": where})
