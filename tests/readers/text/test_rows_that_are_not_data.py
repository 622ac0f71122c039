"""Headers, rows of units and rows of totals, each told from the rows of data."""

import random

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
        "ann,1,2,3\nbob,2,2,5\n",
        "text,noun\nname,noun\nrun,verb\n",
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
        "text,spam\nwin now,spam\nsee you,ham\n",
        "leaf,400,410,420\na,.01,.02,.03\nb,.11,.12,.13\n",
        "id,1,2,3\nann,1,5,3\nbob,2,2,4\n",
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
        SALES + "All,7,\n",
        SALES + "Norway,7,1003.75\n",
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


@pytest.mark.parametrize("chunk", [8, 1000])
@pytest.mark.parametrize(
    "content",
    [
        "brand,pumps\nBP,2\nEsso,3\nTotal,5\nBP,4\nTotal,9\nTotal,1\nEsso,6\n",
        "shop,sales,returns\nBP,10,0\nEsso,14,0\nTotal,17,0\nQ8,4,0\nAral,5,1\n",
        "shop,a,b\nx,1,10\ny,2,20\nz,3,30\n",
        "size,a,b\n" + "".join(f"s{n},{2**n},{2**n}\n" for n in range(20)),
    ],
)
def test_a_chance_sum_loses_no_row(tmp_path, caplog, monkeypatch, content, chunk):
    monkeypatch.setattr("shardmill.readers.text.delimited._HEAD_BYTES", 8)
    monkeypatch.setattr("shardmill.readers.text.delimited._HEAD_LINES", 2)
    assert len(read_all(tmp_path, {"a.csv": content}, chunk=chunk).rows) == content.count("\n") - 1
    assert not caplog.text


@pytest.mark.parametrize("seed", range(5))
def test_a_shop_named_total_is_data_and_counts_in_the_grand_total(tmp_path, seed):
    rng = random.Random(seed)
    rows = [(rng.choice(["BP", "Esso", "Total"]), rng.randint(1, 6)) for _ in range(300)]
    table = "brand,pumps\n" + "".join(f"{brand},{pumps}\n" for brand, pumps in rows)
    for footer in ("", f"Grand Total,{sum(pumps for _, pumps in rows)}\n"):
        assert len(read_all(tmp_path, {"a.csv": table + footer}).rows) == 300


@pytest.mark.parametrize(
    ("body", "cause", "kept"),
    [
        ("a,1\nb,2\nTotal,3\nc,4\nd,5\nTotal,8\n", "line 7 is labelled", "abcd"),
        ("a,4\nb,4\nTotal,8\nc,6\n", "line 4 holds the sum", "abc"),
        ("a,1\nb,2\nc,3\nd,4\ne,5\nNorway,15\n", "line 7 holds the sum", "abcde"),
    ],
)
def test_a_row_that_may_be_totals_or_data_is_refused(tmp_path, body, cause, kept):
    files = {"a.csv": "shop,units\n" + body}
    with pytest.raises(Error, match=f"{cause}.*`totals: drop`"):
        read_all(tmp_path, files)
    assert read_all(tmp_path, files, totals="drop").column("shop") == list(kept)
    assert len(read_all(tmp_path, files, totals="keep").rows) == body.count("\n")


def test_a_last_total_that_does_not_add_up_is_refused(tmp_path):
    files = {"a.csv": "shop,units,price\n" + SALES + "Total,9,\n"}
    with pytest.raises(Error, match="line 5 is labelled as a Total.*`totals: drop`"):
        read_all(tmp_path, files)
    assert read_all(tmp_path, files, totals="drop").column("shop") == ["a", "b", "c"]
