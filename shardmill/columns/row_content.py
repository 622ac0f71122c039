"""What counts as a row's content, by which dedup and a holdout tell rows apart."""

import re
from collections.abc import Mapping
from dataclasses import replace

import pyarrow as pa
import pyarrow.compute as pc

from shardmill.columns.fingerprint import ReadColumn
from shardmill.kinds.kind import ColumnKind
from shardmill.readers.reading import NAMELESS

# What pandas calls an index without a name: in Parquet or Arrow, and once read back from a CSV.
_INDEX_NAME = re.compile(r"__index_level_\d+__|Unnamed: 0(\.\d+)*")
_ROW_NUMBER = r"^\s*-?[0-9]+(\.0)?\s*$"


class RowContent:
    """Blanks what makes equal rows look different: dropped columns, and pandas' row numbers."""

    def __init__(self, declared: Mapping[str, ColumnKind]) -> None:
        self._declared = declared
        # A partner reaches the tokens, though it may be dropped itself.
        partners = {name for column in declared.values() for name in column.partners}
        self._dropped = {name for name, column in declared.items() if column.drop} - partners

    def __call__(
        self, columns: Mapping[str, ReadColumn], fields: Mapping[str, pa.Field]
    ) -> dict[str, ReadColumn]:
        content = dict(columns)
        for name, column in columns.items():
            if name in self._dropped:
                blank = pa.nulls(len(column.values), pa.string())
                content[name] = ReadColumn(blank, blank, None, None)
            elif name not in self._declared and _is_index(fields[name]):
                values = _without_row_numbers(column.values)
                content[name] = replace(column, values=values, converted=values)
        return content


def _is_index(field: pa.Field) -> bool:
    return NAMELESS in (field.metadata or {}) or bool(_INDEX_NAME.fullmatch(field.name))


def _without_row_numbers(values: pa.Array) -> pa.Array:
    """An index of dates or names says something of its rows, so only whole numbers go."""
    is_number = pa.types.is_integer(values.type) or pa.types.is_floating(values.type)
    if not (is_number or values.type == pa.string()):
        return values
    return pc.if_else(pc.match_substring_regex(values.cast(pa.string()), _ROW_NUMBER), None, values)
