"""No message, and no file that a build writes beside the shards, quotes a record."""

import json
import logging
import traceback

import pyarrow as pa
import pytest

from shardmill import Error
from shardmill.columns import prepare
from shardmill.compute import rejected
from shardmill.formats.quoted_records import without_cells
from shardmill.params.parser import load_params
from shardmill.project import INDEX, SHARDS, Project
from shardmill.report.page import render_page
from shardmill.revisions.resolve import open_revision
from shardmill.shards.reuse import is_outdated
from tests.building import build
from tests.readers.samples import tar_of, zip_of
from tests.shards.stored import catalog, digests

TEXT, NUMBER = "canary", 7391573
DROP = {"email": {"drop": True}}


def csv(good, bad):
    return {"a.csv": f"id,email,x\n1,a,{good}\n2,{TEXT},{bad}\n"}


def jsonl(good, bad):
    rows = [{"id": 1, "email": "a", "x": good}, {"id": 2, "email": TEXT, "x": bad}]
    return {"a.jsonl": "".join(json.dumps(row) + "\n" for row in rows)}


def second_line(line):
    return {"a.jsonl": b'{"id": 1, "email": {"canary": 1}, "x": 1.5}\n' + line + b"\n"}


def parquet(good, bad):
    return {"a.parquet": {"id": [1, 2], "email": ["a", TEXT], "x": pa.array([good, bad])}}


def typed(kind, **keys):
    return {"columns": {"x": {"type": kind, **keys}, **DROP}}


def ruled(**rows):
    return {"columns": DROP, "rows": rows}


BAD_RECORDS = {
    "too many cells": (csv(1, "1,2"), ruled(), "expected 3 cells"),
    "open quote": (csv(1, f'"{TEXT}'), ruled(), "quote"),
    "not UTF-8": ({"a.csv": b"id,email\n1,a\n2,canary\xe9\n"}, ruled(), "not UTF-8"),
    "text not UTF-8": ({"a.txt": b"good\ncanary\xe9\n"}, {}, "not UTF-8"),
    "no number": (csv(1, TEXT), typed("number"), "cannot be read as double"),
    "decimal mark": (csv(1, f'"{TEXT},5"'), typed("number"), "decimal mark"),
    "no flag": (csv(1, TEXT), typed("number", dtype="bool"), "neither true nor false"),
    "too large": (parquet(1, NUMBER), typed("number", dtype="int8"), "-128 to 127"),
    "fraction": (parquet(1.0, NUMBER + 0.5), typed("number", dtype="int32"), "fit int32"),
    "tensor": (csv("1 2", f"1 {TEXT}"), typed("tensor"), "cannot be read as double"),
    "keys for a list": (jsonl(None, {TEXT: 1}), typed("sequence"), "holds struct"),
    "class": (csv("a", TEXT), typed("label", classes=["a"]), "not a declared class"),
    "class number": (csv(1, NUMBER), typed("label", num_classes=2), "outside 0 to 1"),
    "huge label": (csv(1, NUMBER), typed("label"), "outside 0 to 999999"),
    "labels": (csv("a", f"['{TEXT}\\x']"), typed("label", multiple=True), "not a list of labels"),
    "JSON cell": (csv(1, TEXT), typed("json"), "not JSON"),
    "bytes as text": (parquet(b"a", b"canary\xff"), typed("text"), "not UTF-8"),
    "image": (parquet(None, b"P6 canary 1 255 "), typed("image"), "cannot be decoded"),
    "audio": (parquet(None, b"canary"), typed("audio"), "cannot be decoded"),
    "not JSON": (second_line(b'{"email": canary}'), ruled(), "at character 11"),
    "key twice": (second_line(b'{"email": {"canary": 1, "canary": 2}}'), ruled(), "twice"),
    "key's type": (second_line(b'{"email": {"canary": "a"}}'), ruled(), "'email' is text here"),
    "huge float": (second_line(b'{"x": 7391573e999}'), ruled(), "too large"),
    "inexact": (second_line(b'{"x": 739157300000000001}'), ruled(), "no number type"),
    "JSON array": ({"a.json": '[{"id": 1},\n{"id": canary}]'}, {}, "not JSON"),
    "in a zip": ({"a.zip": zip_of(second_line(b"{canary}"))}, ruled(), "not JSON"),
    "sample": (
        {"a.tar": tar_of({"0.txt": "a", "0.json": "1", "1.txt": "b", "1.json": TEXT})},
        {"sources": {"train": [{"url": "raw", "format": "webdataset"}]}},
        "not JSON",
    ),
    "where": (csv(1, TEXT), ruled(where="x > 0"), "cannot be read as DOUBLE"),
    "where date": (csv("2020-01-01", TEXT), ruled(where="year(x::DATE) > 0"), "date"),
    "holdout": (csv(1, TEXT), ruled(holdout={"splits": {"test": "x > 5"}}), "DOUBLE"),
}

REFUSED = {
    "no header": ({"a.csv": f"{NUMBER},a\n1,b\n"}, "cell 1 looks like data"),
    "title": ({"a.csv": f"a,b\n\n{TEXT},c\nd,e\n"}, "may be a title"),
    "units": ({"a.csv": f"a,b\n{TEXT},{TEXT}\n" + "1,2\n" * 5}, "cell 1 of the next row"),
    "comma": ({"a.csv": f'a,b\n"{NUMBER},5",c\n'}, "decimal mark"),
    "broken JSON": ({"a.json": '{"canary\\x": []}'}, "not JSON"),
    "no array": ({"a.npy": f"{TEXT} and so on"}, "cannot be read as npy"),
}

MAPS = {
    "int(row['email'])": r"ValueError: invalid literal for int\(\) … \(prep.py, line 2\)",
    "{}[row['email'].upper()]": r"KeyError \(prep.py, line 2\)",
    "{'x': [1, row['email']]}": "fit no one type",
}


def said(error):
    return "".join(traceback.format_exception(error))


def stored(root):
    paths = [*(root / SHARDS).rglob("*.json*"), *(root / INDEX).rglob("*.json")]
    page = render_page("data", open_revision(root, None), None, samples=0)
    return "".join(path.read_text() for path in paths) + page


def assert_unquoted(text):
    assert TEXT not in text.lower()
    assert str(NUMBER) not in text


@pytest.fixture(autouse=True)
def _every_log_line(caplog):
    caplog.set_level(logging.DEBUG, "shardmill")


@pytest.mark.parametrize("case", BAD_RECORDS)
def test_a_bad_record_is_named_by_place_and_cause(tmp_path, caplog, case):
    files, params, cause = BAD_RECORDS[case]
    with pytest.raises(Error, match=rf"{min(files)}.*{cause}") as raised:
        build(tmp_path, files, **params)
    build(tmp_path, **params | {"rows": {**params.get("rows", {}), "max_bad": 1}})
    assert cause in (tmp_path / SHARDS / "train/0/quarantine.jsonl").read_text()
    assert_unquoted(said(raised.value) + caplog.text + stored(tmp_path))


@pytest.mark.parametrize("case", REFUSED)
def test_a_refused_file_is_not_quoted(tmp_path, caplog, case):
    files, cause = REFUSED[case]
    with pytest.raises(Error, match=cause) as raised:
        build(tmp_path, files)
    assert_unquoted(said(raised.value) + caplog.text)


@pytest.mark.parametrize("result", MAPS)
def test_a_failure_of_rows_map_is_not_quoted(tmp_path, capfd, result):
    (tmp_path / "prep.py").write_text(f"def clean(row):\n    return {result}\n")
    with pytest.raises(Error, match=MAPS[result]) as raised:
        build(tmp_path, {"a.csv": f"id,email\n1,{TEXT}\n"}, **ruled(map="prep:clean"))
    assert_unquoted(said(raised.value) + capfd.readouterr().err)


def test_warnings_name_a_cell_by_its_place(tmp_path, caplog):
    build(tmp_path, {"a.csv": f"email,x\na,1\n\n{TEXT},{TEXT}\nb,2\nc,3\n"}, columns={})
    odd, title = catalog(tmp_path).warnings
    assert "because of the cell in a.csv, line 4" in odd
    assert "may be a title" in title
    assert_unquoted(caplog.text + stored(tmp_path))


@pytest.mark.parametrize(
    ("then", "now"),
    [
        (
            'stays text because of "it\'s (a)" (a.csv, line 4). Declare it',
            "stays text because of the cell in a.csv, line 4. Declare it",
        ),
        (
            "a row that could name the columns, starting 'a\\'. \"b'. Set options",
            "a row that could name the columns. Set options",
        ),
        (
            "by their base names, as b/1.png is for a/1.png. If those are the files meant",
            "by their base names, as b/1.png is. If those are the files meant",
        ),
    ],
)
def test_a_warning_of_an_earlier_release_loses_its_cell(then, now):
    assert without_cells(then) == without_cells(now) == now


@pytest.mark.parametrize("drops", [True, False])
def test_quoting_reasons_are_written_again_only_if_a_column_is_dropped(
    tmp_path, monkeypatch, drops
):
    params = {"columns": {"x": {"type": "number"}, **(DROP if drops else {})}}
    params["rows"] = {"max_bad": 1}
    with monkeypatch.context() as earlier_release:
        earlier_release.setattr(prepare, "note_part", lambda _: None)
        earlier_release.setattr(rejected, "cause_of", str)
        root = build(tmp_path, csv(1, TEXT), **params)
    before, project = digests(root), Project(root)
    assert TEXT in stored(root)
    assert is_outdated(project, load_params(project)) == drops

    build(root, **params)
    assert not is_outdated(project, load_params(project))
    assert (TEXT in stored(root)) == (digests(root) == before) == (not drops)
    assert digests(root)["train/0/00000.arrow"] == before["train/0/00000.arrow"]
