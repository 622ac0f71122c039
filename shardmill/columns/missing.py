"""A column's `missing` value, put where a row has none."""

import pyarrow as pa
import pyarrow.compute as pc

from shardmill.compute.lists import is_numeric
from shardmill.kinds.kind import ColumnKind
from shardmill.kinds.number import MEAN

_NO_NUMBER = r"^\s*(NA|N/A|null|NULL|None|nan|NaN|)\s*$"


def filled(array: pa.Array, params: ColumnKind, decimal: str) -> pa.Array:
    """Put the column's `missing` value where a row has none.

    It is spelt as the source might have written it, so that the conversion checks it too.
    """
    value, arrow_type = params.missing, array.type
    if params.STORED_AS == "number" and value == MEAN:
        return array  # it is filled as it is standardized
    if pa.types.is_floating(arrow_type):
        array = pc.if_else(pc.is_nan(array), pa.scalar(None, arrow_type), array)
    if params.STORED_AS == "text" or isinstance(value, str):
        array = array.cast(pa.string())
    elif pa.types.is_decimal(arrow_type) or (
        is_numeric(arrow_type) and not _holds(arrow_type, value)
    ):
        is_whole = isinstance(value, int) and not pa.types.is_decimal(arrow_type)
        array = array.cast(pa.int64() if is_whole else pa.float64())
    if array.type == pa.null():
        return pa.repeat(value, len(array))
    if array.type != pa.string():
        return array.fill_null(pa.scalar(value).cast(array.type))
    is_number = params.STORED_AS == "number"
    absent = pc.match_substring_regex(array, _NO_NUMBER if is_number else r"^\s*$")
    spelt = str(value).replace(".", decimal) if is_number else str(value)
    return pc.if_else(absent.fill_null(True), spelt, array)


def _holds(arrow_type: pa.DataType, value: object) -> bool:
    try:
        return (
            pa.types.is_floating(arrow_type) or pa.scalar(value).cast(arrow_type).as_py() == value
        )
    except pa.ArrowInvalid:
        return False
