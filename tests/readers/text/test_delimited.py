import csv
import gc
import io
import tracemalloc

import pytest
from hypothesis import given
from hypothesis import strategies as st

from shardmill.base.errors import Error
from shardmill.readers.reading import UNTYPED
from shardmill.readers.text import delimited
from tests.readers.reading import read_all

CLEAN = 'id,text,price\n1,"café, please",1.5\n2,"say ""no""",20\n3,plain,-0.25\n'
ROWS = [
    {"id": "1", "text": "café, please", "price": "1.5"},
    {"id": "2", "text": 'say "no"', "price": "20"},
    {"id": "3", "text": "plain", "price": "-0.25"},
]


def separated_by(delimiter):
    return CLEAN.replace(", ", "\0").replace(",", delimiter).replace("\0", ", ")


SAVED_ANOTHER_WAY = {
    "semicolons": separated_by(";"),
    "tabs": separated_by("\t"),
    "bars": separated_by("|"),
    "a space after each comma": separated_by(", "),
    "spaces only before plain cells": separated_by(", ").replace(', "', ',"'),
    "Excel's separator line": "sep=;\r\n" + separated_by(";"),
    "UTF-8 with a mark": CLEAN.encode("utf-8-sig"),
    "UTF-16": CLEAN.encode("utf-16"),
    "UTF-16 without a mark": CLEAN.encode("utf-16-be"),
    "UTF-32": CLEAN.encode("utf-32"),
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "no last line end": CLEAN.rstrip(),
    "blank rows": "\n" + CLEAN.replace("\n2", "\n\n,,\n  \n2") + ",,\n\n",
    "a title": "Sales report\n" + CLEAN,
    "a title with commas": "Sales, by week\n\n" + CLEAN,
    "a padded title": "Sales,,\n,,\n" + CLEAN,
    "comments": "# exported today\n# by a, b, c, d\n" + CLEAN,
    "a header from savetxt": "# " + CLEAN,
    "spaces in the header": CLEAN.replace("id,text,", "id ,text ,"),
    "closing delimiters": CLEAN.replace("\n", ",\n"),
}


@pytest.mark.parametrize("way", SAVED_ANOTHER_WAY)
def test_file_saved_another_way_gives_the_clean_rows(tmp_path, way):
    result = read_all(tmp_path, {"a.csv": SAVED_ANOTHER_WAY[way]})
    assert (result.rows, result.bad) == (ROWS, [])


def test_cells_are_not_interpreted(tmp_path):
    cells = ["007", "null", "NA", "2024-01-02", "18446744073709551615", " x ", "", '5" disk']
    result = read_all(tmp_path, {"a.csv": "a,b\n" + "".join(f"x,{cell}\n" for cell in cells)})
    assert result.column("b") == cells


@pytest.mark.parametrize(
    ("content", "key", "options", "rows"),
    [
        ("a,b;c\nx,y;z\n", "options.delimiter", {"delimiter": ";"}, [{"a,b": "x,y", "c": "z"}]),
        ("5.1,cat\n", "column_names", {"column_names": ["x", "y"]}, [{"x": "5.1", "y": "cat"}]),
        ("5.1,cat\n", "header: false", {"header": False}, [{"column_1": "5.1", "column_2": "cat"}]),
        ("a;b\n1,234;x\n", "options.decimal", {"decimal": ","}, [{"a": "1,234", "b": "x"}]),
        ("a\tb\n8,20\tx\n", "options.decimal", {"decimal": "."}, [{"a": "8,20", "b": "x"}]),
        ("é,b\nx,y\n".encode("cp1252"), "encoding", {"encoding": "cp1252"}, [{"é": "x", "b": "y"}]),
        ("Report, 2024\n\nt,l\na,x\n", "skip_lines", {"skip_lines": 2}, [{"t": "a", "l": "x"}]),
        ("t,l\n\na,x\n", "skip_lines", {"skip_lines": 0}, [{"t": "a", "l": "x"}]),
        ("a;b\n1.234;x\n", "options.decimal", {"decimal": "."}, [{"a": "1.234", "b": "x"}]),
        (
            "a,a\nx,y\n",
            "column_names",
            {"header": True, "column_names": ["a", "b"]},
            [{"a": "x", "b": "y"}],
        ),
        (
            "Size,,Name\nw,h,n\n" + "1,2,x\n" * 3,
            "options.skip_lines",
            {"skip_lines": 1},
            [{"w": "1", "h": "2", "n": "x"}] * 3,
        ),
        (
            "w,n\nkg,\n" + "1,x\n" * 3,
            "row of units",
            {"skip_lines": 2, "column_names": ["w", "n"]},
            [{"w": "1", "n": "x"}] * 3,
        ),
    ],
)
def test_ambiguity_names_the_key_that_settles_it(tmp_path, content, key, options, rows):
    with pytest.raises(Error, match=f"a.csv.*{key}"):
        read_all(tmp_path, {"a.csv": content})
    assert read_all(tmp_path, {"a.csv": content}, **options).rows == rows


def test_semicolons_with_decimal_commas_mark_their_columns(tmp_path):
    result = read_all(tmp_path, {"a.csv": "a;b\n1,5;2,25\n3;4,0\n"})
    assert result.column("a") == ["1,5", "3"]
    assert result.field("a").metadata[UNTYPED] == b","


def test_declared_names_tell_the_header_from_a_title_as_wide(tmp_path):
    content = "Export, today\ntext,label\nhi,a\n"
    result = read_all(tmp_path, {"a.csv": content}, declared={"text": "text", "label": "label"})
    assert result.rows == [{"text": "hi", "label": "a"}]


def test_only_column_keeps_its_header_when_rows_hold_other_separators(tmp_path):
    result = read_all(tmp_path, {"a.csv": 'text\na;b\nc;d\n""\n\n'})
    assert result.column("text") == ["a;b", "c;d", ""]
    rows = ["plain"] * 5 + ["a;b", "c;d"]
    assert read_all(tmp_path, {"a.csv": "\n".join(["my text", *rows])}).column("my text") == rows


def test_header_narrower_than_the_rows_is_not_taken_for_a_title(tmp_path):
    result = read_all(tmp_path, {"a.csv": "a,b\nx,y,z\nx,y,z\nx,y,z\n"})
    assert not result.rows and len(result.bad) == 3


def test_bad_records_have_their_lines_and_spare_their_neighbours(tmp_path):
    content = b'a,b\nx,"two\nlines"\nshort\n\ny,caf\xe9\n"open,z\nx,"kept"\na,b\nx,y,z\nlast,one'
    result = read_all(tmp_path, {"a.csv": content})
    assert result.column("b") == ["two\nlines", "kept", "one"]
    assert result.places == [f"a.csv, line {line}" for line in (2, 8, 11)]
    expected = {4: "found 1", 6: "options.encoding", 7: "not closed", 9: "repeated", 10: "found 3"}
    assert [bad.place for bad in result.bad] == [f"a.csv, line {line}" for line in expected]
    assert all(word in bad.reason for bad, word in zip(result.bad, expected.values(), strict=True))


def test_quotes_can_be_plain_text(tmp_path):
    files = {"a.tsv": 'a\tb\n"Hi" he said\tx\n'}
    assert "options.quote" in read_all(tmp_path, files).bad[0].reason
    assert read_all(tmp_path, files, quote="none").column("a") == ['"Hi" he said']


@pytest.mark.parametrize(
    "content", ["t,l\n\na,1\nb,2\n", "t,l\r\r\na,x\r\r\nb,y\r\r\n", "t;l\n1.234;0.5\n2;1\n"]
)
def test_blank_lines_and_points_that_leave_no_doubt_pass_quietly(tmp_path, caplog, content):
    assert len(read_all(tmp_path, {"a.csv": content}).rows) == 2
    assert not caplog.text


def test_title_of_two_lines_as_wide_as_the_table_is_warned_of(tmp_path, caplog):
    read_all(tmp_path, {"a.csv": "Report, May\nSales, north\n\nt,l\na,x\n"})
    assert "options.skip_lines" in caplog.text


def test_quoted_crlf_across_arrows_block_boundary_keeps_its_lf(tmp_path):
    start = 'a,b\nx,"'
    cell = "y" * (1_048_575 - len(start)) + "\r\nz"
    assert read_all(tmp_path, {"a.csv": f'{start}{cell}"\n'}, chunk=1 << 23).column("b") == [cell]


def test_cell_of_many_lines_far_larger_than_a_chunk(tmp_path):
    cell = "some, prose; here\n\n" * 200_000
    result = read_all(tmp_path, {"a.csv": f'a,b\nx,"{cell}"\ny,z\n'}, chunk=4096)
    assert result.column("b") == [cell, "z"]
    assert result.places[1] == "a.csv, line 400003"


def test_value_in_a_column_that_seemed_empty_is_not_dropped(tmp_path):
    with pytest.raises(Error, match="line 302 has a value"):
        read_all(tmp_path, {"a.csv": "a,b,\n" + "x,y,\n" * 300 + "x,y,z\n"})


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("<!DOCTYPE html>\n<p>Sign in</p>\n", "web page"),
        ("version https://git-lfs.github.com/spec/v1\nsize 5\n", "git lfs pull"),
        ("a,b\nx,y\n".encode("utf-16") + b"\x00\xd8x\0", "line 3.*utf-16.*damaged or cut short"),
    ],
)
def test_file_that_is_not_a_table_says_what_it_is(tmp_path, content, cause):
    with pytest.raises(Error, match=cause):
        read_all(tmp_path, {"a.csv": content})


def test_files_that_cannot_be_decoded_leave_no_memory_behind(tmp_path):
    def refuse():
        with pytest.raises(Error, match="utf-16"):
            read_all(tmp_path, {"a.csv": "a,b\nx,y\n".encode("utf-16") + b"\x00\xd8x\0"})

    refuse()
    tracemalloc.start()
    for _ in range(20):
        refuse()
    gc.collect()
    held = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert held < 200_000


@pytest.fixture
def small_head(monkeypatch):
    """So that short files reach the streaming loop."""
    monkeypatch.setattr(delimited, "_HEAD_BYTES", 8)
    monkeypatch.setattr(delimited, "_HEAD_LINES", 2)


cells = st.text(st.sampled_from(list('ab,;\t"\r\n é\ufeff\0\\')), max_size=6)


@given(
    rows=st.lists(st.tuples(cells.map("x{}".format), cells, cells), max_size=25),
    delimiter=st.sampled_from(",;\t"),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    chunk=st.integers(1, 200),
)
def test_what_python_writes_is_read_back(tmp_path, small_head, rows, delimiter, quoting, chunk):
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter, quoting=quoting).writerows([("p", "q", "r"), *rows])
    result = read_all(
        tmp_path, {"a.csv": text.getvalue()}, chunk=chunk, delimiter=delimiter, quote='"'
    )
    assert [tuple(row.values()) for row in result.rows] == rows and not result.bad


@given(
    body=st.lists(st.sampled_from([*b'a,,"\r\n\n \xe9', *b'"']), max_size=80).map(bytes),
    header=st.sampled_from([b"p,q\nx,y\n", b"p\nx\n"]),
    chunk=st.integers(1, 30),
)
def test_broken_text_reads_the_same_in_any_chunks(tmp_path, small_head, body, header, chunk):
    small, large = (
        read_all(
            tmp_path, {"a.csv": header + body}, chunk=size, delimiter=",", skip_lines=0, quote='"'
        )
        for size in (chunk, 1000)
    )
    assert (small.rows, small.places, small.bad) == (large.rows, large.places, large.bad)
