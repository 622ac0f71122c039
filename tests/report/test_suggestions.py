import io

import yaml
from PIL import Image

from shardmill import Dataset
from shardmill.report.suggestions import suggest_columns
from shardmill.revisions.resolve import open_revision
from tests.building import build

ROWS = range(60)


def test_the_suggested_lines_fit_the_rows_and_build_as_they_stand(tmp_path):
    Image.new("L", (2, 2)).save(png := io.BytesIO(), "PNG")
    columns = {
        "review: text": [f"the mill ground {n} sacks" for n in ROWS],
        "null": [("fine flour", "coarse")[n % 2] for n in ROWS],
        "label": [n % 3 for n in ROWS],
        "photo": [png.getvalue() for _ in ROWS],
        "vector": [[n, 0.5] for n in ROWS],
        "id": [f"u{n}" for n in ROWS],
        "age": [n % 3 for n in ROWS],
        "target": [n * 1000 for n in ROWS],
        "steps": [[1] * (n + 1) for n in ROWS],
        "blob": [b"\0" for _ in ROWS],
    }
    _, *lines = suggest_columns(open_revision(build(tmp_path, {"a.parquet": columns})))

    declared = yaml.safe_load("\n".join(lines))
    assert declared == {
        "review: text": {"type": "text", "tokenizer": "bytes"},
        "null": {"type": "label"},
        "label": {"type": "label"},
        "photo": {"type": "image"},
        "vector": {"type": "tensor"},
    }
    assert Dataset(build(tmp_path, columns=declared)).classes["null"] == ["coarse", "fine flour"]


def test_plain_numbers_get_no_suggestion(tmp_path):
    assert suggest_columns(open_revision(build(tmp_path, {"a.csv": "x\n1.5\n"}))) == []


def test_a_wide_table_is_told_how_many_suggestions_are_not_shown(tmp_path):
    columns = {f"c{c}": [("fine", "coarse")[n % 2] for n in ROWS] for c in range(15)}
    columns["weight"] = [n / 2 for n in ROWS]
    _, *lines = suggest_columns(open_revision(build(tmp_path, {"a.parquet": columns})))

    assert lines[-1] == "# and 3 more columns to declare likewise"
    assert list(yaml.safe_load("\n".join(lines))) == list(columns)[:12]
