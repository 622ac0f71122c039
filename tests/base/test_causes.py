import json

import pyarrow as pa
import pytest

from shardmill.base.causes import cause_of

CELL = "ada@example.invalid"


def throw(error):
    raise error


def formatted(cell):
    raise ValueError(f"no domain in {cell}, sorry")


def filled_in(cell):
    raise ValueError("no domain in %s" % cell)  # noqa: UP031


def constant(cell):
    raise ValueError("100% wrong")


@pytest.mark.parametrize(
    ("fail", "cause"),
    [
        (formatted, "no domain in …"),
        (filled_in, "no domain in …"),
        (constant, "100% wrong"),
        (lambda cell: throw(ValueError(cell.upper())), "ValueError"),
        (lambda cell: {}[cell], "KeyError"),
        (lambda cell: {}["txt"], "'txt'"),
        (int, "invalid literal for int() …"),
        (open, "No such file or directory"),
        (json.loads, "Expecting value …"),
        (lambda cell: cell.lowr(), "'str' object has no attribute 'lowr'"),
        (lambda cell: pa.array([cell]).cast("double"), "it cannot be read as double"),
        (lambda cell: pa.array([300]).cast("uint8"), "it is not in the range 0 to 255"),
        (lambda cell: pa.array([1, cell]), "str among int64"),
    ],
)
def test_a_cause_keeps_the_fixed_wording_and_no_value(fail, cause):
    with pytest.raises(Exception) as raised:
        fail(CELL)
    assert cause_of(raised.value) == cause
