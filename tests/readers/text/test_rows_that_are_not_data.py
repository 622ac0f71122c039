"""Headers, rows of units and rows of totals, each told from the rows of data."""

import pytest

from shardmill import Error
from tests.readers.reading import read_all


@pytest.mark.parametrize(
    "content",
    [
        "good,pos\nbad,neg\nfine,pos\n",
        "Ann,ann@mail.example\n",
        "Go.\tVa !\nHi.\tSalut !\nRun!\tCours !\n",
        "cat.jpg,cat\ndog.jpg,dog\n",
        "user_1,Oslo\nuser_2,Rome\n",
        "2024-01-02,rain\n2024-01-03,sun\n",
        "Alien,1979\nHeat,1995\n",
        "my parcel came late and torn\nit was all that I hoped for\n",
    ],
)
def test_a_first_row_of_data_is_refused_without_quoting_it(tmp_path, content):
    with pytest.raises(Error, match="a.csv, line 1 should name.*`header: false`") as refusal:
        read_all(tmp_path, {"a.csv": content})
    assert content[:4] not in str(refusal.value) and "@" not in str(refusal.value)
    assert len(read_all(tmp_path, {"a.csv": content}, header=False).rows) == content.count("\n")


@pytest.mark.parametrize(
    "content",
    [
        "text,label\nIt came late.,neg\nAll is well.,pos\n",
        "sentence1,sentence2\nIt is 5 now.,It is late.\n",
        "word,count\nthe,9\nword,4\n",
        "country,1990,1991\nChad,4,5\n",
        "place,1/22/20,1/23/20\nOslo,4,5\n",
        "What did you like?,Mood\n" + "The soup was hot.,glad\nNot a lot.,sad\n" * 5,
        "name,size\nAnn,unknown\nBob,2\nEve,3\n",
    ],
)
def test_a_header_that_resembles_data_is_a_header(tmp_path, content):
    assert len(read_all(tmp_path, {"a.csv": content}).rows) == content.count("\n") - 1


@pytest.mark.parametrize(
    "below", ["-,kg,m\na,1,2\n", "text,(dry),m/s\na,1,2\n", "who,heavy,tall\na,1,\nb,3,4\n"]
)
def test_a_row_of_units_is_refused_above_a_few_rows(tmp_path, below):
    files = {"a.csv": "name,mass,size\n" + below}
    with pytest.raises(Error, match="row of units.*skip_lines"):
        read_all(tmp_path, files)
    assert read_all(tmp_path, files, skip_lines=2, column_names=list("nms")).rows[0]["n"] == "a"


SALES = 'a,1,"$1,000.50"\nb,2,$2.25\nc,4,$1\n'


@pytest.mark.parametrize("chunk", [8, 1000])
@pytest.mark.parametrize(
    "body",
    [
        SALES + "Total,7,1003.75\n",
        SALES + "\nGrand total:,,1003.75\n\n",
        SALES + "Gesamt,7,334.58\n",
        SALES + "Total of shops,7,\n",
        SALES + ",7,1003.75\n",
        "TOTAL,7,\n" + SALES,
        SALES.replace("c,", "East Total,3,\nc,") + "West Total,4,\nGrand Total,7,\n",
    ],
)
def test_rows_of_totals_are_left_out(tmp_path, caplog, monkeypatch, body, chunk):
    monkeypatch.setattr("shardmill.readers.text.delimited._HEAD_BYTES", 8)
    monkeypatch.setattr("shardmill.readers.text.delimited._HEAD_LINES", 2)
    files = {"a.csv": "shop,units,price\n" + body}
    assert read_all(tmp_path, files, chunk=chunk).column("shop") == ["a", "b", "c"]
    assert "`totals: keep`" in caplog.text
    assert len(read_all(tmp_path, files, totals="keep").rows) == len(
        list(filter(None, body.split("\n")))
    )


@pytest.mark.parametrize(
    "body", ["total,5,1\n" + SALES, SALES + "Total Recall,9,1\n", SALES + ",7,1\n"]
)
def test_a_row_that_only_resembles_totals_is_data(tmp_path, caplog, body):
    assert len(read_all(tmp_path, {"a.csv": "shop,units,price\n" + body}).rows) == 4
    assert not caplog.text


def test_a_last_total_that_does_not_add_up_is_refused(tmp_path):
    files = {"a.csv": "shop,units,price\n" + SALES + "Total,9,\n"}
    with pytest.raises(Error, match="line 5 is labelled as a Total.*`totals: drop`"):
        read_all(tmp_path, files)
    assert read_all(tmp_path, files, totals="drop").column("shop") == ["a", "b", "c"]
