import csv
import io
from itertools import chain

import pytest
from hypothesis import given
from hypothesis import strategies as st

from shardmill.base.errors import Error
from shardmill.readers.text import delimited
from tests.readers.reading import read_all


@pytest.fixture(autouse=True)
def small_head(monkeypatch):
    """So that short files reach the streaming loop."""
    monkeypatch.setattr(delimited, "_HEAD_BYTES", 8)
    monkeypatch.setattr(delimited, "_HEAD_LINES", 2)


def values(result):
    assert not result.bad
    return [tuple(row.values()) for row in result.rows]


WORDS = [("a", "O"), ("b", "O")]


@pytest.mark.parametrize("chunk", [16, 1000])
@pytest.mark.parametrize(
    ("delimiter", "rows"),
    [
        ("\t", [('"', "O"), ('"', "O")]),
        ("\t", [('"', "O"), *WORDS, (), *WORDS, ('"', "O")]),
        ("\t", [("O", '"'), *WORDS, ("O", '"')]),
        ("\t", [('"Hi there', "1"), *WORDS, ('size 5"', "0")]),
        ("\t", [('"Hi there', "1"), *WORDS, ("size", '5"')]),
        (" ", [('"', "O"), *WORDS, ('"', "O")]),
        (",", [('"', "O"), *WORDS, ('"', "O")]),
        (",", [("1", '"so it began'), ("2", 'a 12"')]),
        (",", [('"so it began', "0"), ("plain", "1"), ('a 12"', "0")]),
        (";", [("O", '"so it began'), *WORDS, ("O", 'a 12"')]),
    ],
)
def test_quotes_that_would_swallow_rows_are_refused(tmp_path, delimiter, rows, chunk):
    rows = [*WORDS, *rows, *WORDS]
    files = {"a.csv": "".join(delimiter.join(row) + "\n" for row in [("p", "q"), *rows])}
    settings = {"delimiter": delimiter, "chunk": chunk}
    with pytest.raises(Error, match="a.csv, line 4: .*`quote: none`.*`quote: '\"'`"):
        read_all(tmp_path, files, **settings)
    assert values(read_all(tmp_path, files, quote="none", **settings)) == list(filter(None, rows))
    as_one = read_all(tmp_path, files, quote='"', **settings)
    assert len(as_one.rows) + len(as_one.bad) == 5


@pytest.mark.parametrize(
    ("delimiter", "cell", "is_doubted"),
    [
        ("\t", "two\nlines", False),
        ("\t", "one\ntwo\nthree\tfour", False),
        ("\t", "two\nlines\there", True),
        ("\t", "def f():\n\tx = 1\n\treturn x", True),
        (",", "Dear Ann\nThanks, truly\nYours, Bob", False),
        (",", "Roses are red,\nviolets are blue,\nand so, too,\nare, you", False),
    ],
)
def test_a_real_cell_of_several_lines_is_kept(tmp_path, caplog, delimiter, cell, is_doubted):
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter).writerows([("p", "q"), ("x", cell)])
    result = read_all(tmp_path, {"a.csv": text.getvalue()}, delimiter=delimiter)
    assert values(result) == [("x", cell)]
    assert ("a.csv, line 2" in caplog.text) == is_doubted


@pytest.mark.parametrize("cell", ['she said "yes", twice', 'ends with 5"', '"two\nlines"', '", "'])
def test_the_advice_on_escaped_quotes_gives_the_cell(tmp_path, cell):
    files = {"a.csv": 'p,q\nx,y\nx,"{}"\nx,"C:\\dir"\n'.format(cell.replace('"', '\\"'))}
    (bad,) = read_all(tmp_path, files, chunk=4).bad
    assert bad.place == "a.csv, line 3" and "options.escape to backslash" in bad.reason
    assert read_all(tmp_path, files, escape="backslash").column("q") == ["y", cell, "C:\\dir"]


cells = st.text(st.sampled_from(list('an,\t"\r\n é\\')), max_size=6)
tables = st.lists(st.tuples(cells.map("x{}".format), cells), max_size=15)


@given(
    tables, st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL, csv.QUOTE_NONE]), st.integers(1, 99)
)
def test_what_python_escapes_is_read_back(tmp_path, rows, quoting, chunk):
    text = io.StringIO()
    writer = csv.writer(text, quoting=quoting, doublequote=False, escapechar="\\")
    writer.writerows([("p", "q"), *rows])
    options = {"quote": "none" if quoting == csv.QUOTE_NONE else '"', "escape": "backslash"}
    result = read_all(tmp_path, {"a.csv": text.getvalue()}, chunk=chunk, delimiter=",", **options)
    assert values(result) == rows


def test_a_database_dump_gives_its_tabs_line_ends_and_nulls(tmp_path):
    files = {"a.tsv": 'p\tq\n"a\\tb\\nc\\\\n\t\\N\n'}
    result = read_all(tmp_path, files, quote="none", escape="backslash")
    assert values(result) == [('"a\tb\nc\\n', "")]


@pytest.mark.parametrize("chunk", [4, 1000])
@pytest.mark.parametrize("rows", [[("a", "b\rc")], [("a\r", "b")], [("a\rb",), ('"c\n"',)]])
def test_the_advice_on_a_stray_return_in_a_table_gives_the_cell(tmp_path, caplog, rows, chunk):
    top = [("p", "q")[: len(rows[0])]] + [("x", "y")[: len(rows[0])]] * 3
    files = {"a.csv": "".join(",".join(row) + "\r\n" for row in top + rows)}
    read_all(tmp_path, files, chunk=chunk)
    (warning,) = caplog.messages
    assert "a.csv, line 5" in warning and "line_end: lf" in warning
    result = read_all(tmp_path, files, chunk=chunk, line_end="lf")
    assert list(chain(*values(result)[3:])) == [cell.strip('"') for cell in chain(*rows)]


@pytest.mark.parametrize("chunk", [8, 1000])
@pytest.mark.parametrize("end", ["\n", "\r\n", "\r\r\n"])
def test_a_stray_return_does_not_shift_parallel_text(tmp_path, caplog, end, chunk):
    german, english = ["eins\rmehr", "", "drei"], ["one", "two", "three\rmore"]
    files = {"de.txt": end.join([*german, ""]), "en.txt": "\n".join(english)}
    settings = {"roles": {"de.txt": "de", "en.txt": "en"}, "chunk": chunk}
    assert values(read_all(tmp_path, files, **settings)) == list(zip(german, english, strict=True))
    assert "de.txt, line 1 has" in caplog.text and "en.txt, line 3 has" in caplog.text


def test_returns_end_parallel_lines_where_most_do_or_the_option_says(tmp_path):
    roles, rows = {"de.txt": "de", "en.txt": "en"}, [("x", "a"), ("y", "b"), ("z", "c")]
    files = {"de.txt": "x\ry\rz\n", "en.txt": "a\nb\nc\n"}
    assert values(read_all(tmp_path, files, roles=roles)) == rows
    files["de.txt"] = "x\ry\nz\n"
    assert values(read_all(tmp_path, files, roles=roles, line_end="any")) == rows


def test_a_stray_return_in_text_alone_ends_a_line_with_a_warning(tmp_path, caplog):
    files = {"a.txt": "a\nb\rc\n"}
    assert read_all(tmp_path, files).column("text") == ["a", "b", "c"]
    assert "a.txt, line 2" in caplog.text and "line_end: lf" in caplog.text
    assert read_all(tmp_path, files, line_end="lf").column("text") == ["a", "b\rc"]
