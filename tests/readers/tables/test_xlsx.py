import datetime
import io
import zipfile

import pytest

from shardmill import Error
from tests.readers.reading import read_all
from tests.readers.samples import xlsx, zip_of

TABLE = [["shop", "units"], ["a", 1], ["b", 2]]


def edited(book, old, new):
    """The workbook with its first sheet's XML changed, as another program would write it."""
    with zipfile.ZipFile(io.BytesIO(book)) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    sheet = "xl/worksheets/sheet1.xml"
    assert old in members[sheet]
    return zip_of(members | {sheet: members[sheet].replace(old, new)})


def test_a_report_gives_its_table_with_the_sheets_row_numbers(tmp_path):
    noon = datetime.datetime(2024, 2, 29, 12)
    rows = [
        ["Sales"],
        [],
        ["note", "code", "price", "day", "open"],
        ['two\nlines,\t"C:\\new" \\', "007", 0.1 + 0.7, noon.date(), True],
        [],
        ["é", None, 1250, noon],
        ["Total", None, 1250.8],
    ]
    result = read_all(tmp_path, {"a.xlsx": xlsx(Empty=[], Sales=[[None, *row] for row in rows])})
    assert [list(row.values()) for row in result.rows] == [
        ['two\nlines,\t"C:\\new" \\', "007", str(0.1 + 0.7), "2024-02-29", "true"],
        ["é", "", "1250", "2024-02-29 12:00:00", ""],
    ]
    assert list(result.rows[0]) == rows[2]
    assert result.places == ["a.xlsx, line 4", "a.xlsx, line 6"]


def test_a_cell_merged_over_rows_is_in_each_as_pandas_reads_it(tmp_path):
    import pandas

    rows = [("north", "a", 1), ("north", "b", 7), ("south", "a", 3), ("west", "c", 9)] * 2
    frame = pandas.DataFrame(rows, columns=["region", "shop", "units"])
    frame.set_index(["region", "shop"]).to_excel(book := io.BytesIO())
    assert b"mergeCell" in zipfile.ZipFile(book).read("xl/worksheets/sheet1.xml")
    result = read_all(tmp_path, {"a.xlsx": book.getvalue()})
    assert result.rows == frame.astype(str).to_dict("records")


def test_one_of_several_sheets_must_be_chosen(tmp_path):
    files = {"a.zip": zip_of({"a.xlsx": xlsx(North=TABLE, South=TABLE[:2])})}
    with pytest.raises(Error, match="'North', 'South'. Set options.sheet"):
        read_all(tmp_path, files)
    with pytest.raises(Error, match="Did you mean 'South'"):
        read_all(tmp_path, files, sheet="Sout")
    assert read_all(tmp_path, files, sheet="South").column("shop") == ["a"]


def test_a_formula_gives_its_saved_result_and_is_refused_without_one(tmp_path):
    book = xlsx(Sheet=[*TABLE, ["c", "=B3*2"]])
    with pytest.raises(Error, match="a.xlsx: the formula in cell B4 was never calculated"):
        read_all(tmp_path, {"a.xlsx": book})
    saved = edited(book, b"</f>", b"</f><v>4</v>")
    assert read_all(tmp_path, {"a.xlsx": saved}).column("units") == ["1", "2", "4"]


def test_rows_beyond_the_stated_size_are_read(tmp_path):
    book = edited(xlsx(Sheet=TABLE), b'ref="A1:B3"', b'ref="A1:A1"')
    assert read_all(tmp_path, {"book": book}, format="xlsx").column("units") == ["1", "2"]


def test_a_damaged_workbook_is_named(tmp_path):
    book = xlsx(Sheet=TABLE)
    for content in (book[:-99], edited(book, b"</sheetData>", b""), zip_of({"a.txt": "a"})):
        with pytest.raises(Error, match="a.xlsx cannot be read as xlsx"):
            read_all(tmp_path, {"a.xlsx": content})
