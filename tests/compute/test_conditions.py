import datetime
import pickle

import pyarrow as pa
import pytest

from shardmill import Error
from shardmill.compute.conditions import Condition

ROWS = pa.record_batch(
    {
        "lang": ["en", "de", None, "en"],
        "age": ["9", " 12.4", "", "100"],
        "limit": ["10", "12.40", "3", "20"],
        "id": ["12345678901234567", "12345678901234568", "1", "2"],
        "T": [1, 2, 3, 4],
        "t": [4, 3, 2, 1],
        "tags": [["a"], [], ["b", "a"], None],
        "day": [datetime.date(2026, month, 1) for month in (1, 5, 6, 7)],
        "meta": [{"n": n} for n in range(4)],
        "note": ["1", "n/a", "3", "4"],
    }
)
CELLS = dict.fromkeys(["lang", "age", "limit", "id", "note"], ".")


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("lang = 'en'", [0, 3]),
        ("LANG != 'en'", [1]),
        ("age >= 12", [1, 3]),
        ("age = 12", []),
        ("age IN (9, 100)", [0, 3]),
        ("age BETWEEN 9 AND 13", [0, 1]),
        ("age * 2 > length(lang) + 20", [1, 3]),
        ("abs(age) > 50", [3]),
        ("coalesce(age, 0) < 1", [2]),
        ('age > "limit"', [3]),
        ("age > t + 5", [1, 3]),
        ("age IS NULL", [2]),
        ("age = '9' OR age > 99", [0, 3]),
        ("id = 12345678901234568", [1]),
        ("T > t", [2, 3]),
        ("'a' IN tags", [0, 2]),
        ("len(list_filter(tags, lambda tag: tag = 'b')) > 0", [2]),
        ("day >= '2026-06-01' AND year(day) = 2026", [2, 3]),
        ("meta.n = 1 -- a comment", [1]),
        ("true", [0, 1, 2, 3]),
    ],
)
def test_a_condition_chooses_the_rows_that_it_describes(text, expected):
    verdict = pickle.loads(pickle.dumps(Condition(text, "where"))).judge(ROWS, CELLS)
    assert verdict.chosen.nonzero()[0].tolist() == expected
    assert not verdict.failed.any()


def test_a_cell_that_is_no_number_fails_alone_with_its_cause():
    condition = Condition("note > 2", "where")
    verdict = condition.judge(ROWS, CELLS)
    assert verdict.chosen.tolist() == [False, False, True, True]
    assert verdict.failed.tolist() == [False, True, False, False]
    assert "cannot be read as DOUBLE" in condition.failure(ROWS.slice(1, 1), CELLS)


def test_the_decimal_mark_is_the_file_s():
    rows = pa.record_batch({"x": ["1,5", "0,5"]})
    assert Condition("x > 1", "where").judge(rows, {"x": ","}).chosen.tolist() == [True, False]


def test_it_names_only_the_columns_that_it_reads():
    condition = Condition("Lang = 'en' AND meta.n > t", "where")
    assert condition.columns(ROWS.schema.names) == ["lang", "meta", "t"]


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("lnag = 'en'", "Did you mean 'lang'"),
        ('lang = "en"', "single quotes"),
        ("lang = = 1", "syntax error"),
        ("", "not a SQL condition"),
        ("lenght(lang) > 1", "lenght"),
        ("lang", "not true or false"),
        ("true FROM 'a.csv'", "only what follows WHERE"),
        ("true; SELECT 1", "only what follows WHERE"),
        ("t IN (SELECT 1)", "other rows"),
        ("t > avg(t)", "other rows"),
        ("row_number() OVER () = 1", "other rows"),
        ("random() < 0.5", "random"),
        ("day < now()", "now"),
        ("day < current_date", "current_date"),
        ("age(day) > INTERVAL 1 DAY", "age"),
    ],
)
def test_what_is_not_a_function_of_the_row_is_refused(text, said):
    with pytest.raises(Error, match=f"^rows.where: .*{said}"):
        Condition(text, "rows.where").judge(ROWS, CELLS)


NAN = float("nan")
NUMBERS = pa.record_batch(
    {
        "x": [0.1, 0.9, NAN],
        "single": pa.array([0.1, 0.9, NAN], pa.float32()),
        "half": pa.array([0.25, 0.75, NAN], pa.float16()),
        "halves": pa.array([[0.25], [0.75], [NAN]], pa.list_(pa.float16(), 1)),
        "meta": [{"x": x} for x in (0.1, 0.9, NAN)],
        "byte": pa.array([0, 200, 3], pa.uint8()),
        "cell": ["3e-16", "9", "NaN"],
        "low": ["", "2", "1"],
        "high": ["1", "10", "x"],
        "id": ["12345678901234567", "12345678901234568", "1"],
        "other": ["12345678901234568", "12345678901234568", "1.0"],
    }
)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("x > 0.5", [1]),
        ("NOT x * 2 < 1", [1]),
        ("x IS NULL AND isnan(x)", [2]),
        ("single = 0.1 OR single > 5", [0]),
        ("half > 0.5 OR halves[1] > 0.5 OR meta.x > 0.5", [1]),
        ("byte / byte > 0.5", [1, 2]),
        ("byte * 3 > 500 OR byte - 1 < 0", [0, 1]),
        ("cell > 0.0000000000000001", [0, 1]),
        ("cell > 0.0000000000000001 AND id = 12345678901234567", [0]),
        ("cell > low", [1]),
        ("cell BETWEEN low AND high AND byte <> 3", [1]),
        ("id = other", [1, 2]),
    ],
)
def test_numbers_compare_by_value_and_nan_is_missing(text, expected):
    cells = dict.fromkeys(["cell", "low", "high", "id", "other"], ".")
    verdict = Condition(text, "where").judge(NUMBERS, cells)
    assert verdict.chosen.nonzero()[0].tolist() == expected
    assert not verdict.failed.any()
