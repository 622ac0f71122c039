"""One JSON record as the values of named columns."""

import re
from collections.abc import Mapping
from contextlib import suppress
from functools import cache
from typing import Any

from shardmill.base.errors import Error
from shardmill.readers.column_names import fold, twins
from shardmill.readers.json.json_records import as_json_text, nan_as_null, parse_value
from shardmill.readers.reading import MISSING_NUMBERS, Reading
from shardmill.readers.text.lines import Spans

_NAN = re.compile(b"NaN")
_NO_NUMBER = ("", "nan", "NaN", *MISSING_NUMBERS)


class FieldNamer:
    """Turns a record into named values.

    An object names its own columns. `names` are for an array's items, or a lone value.
    """

    def __init__(self, place: str, reading: Reading) -> None:
        self._place, self._options, self._declared = place, reading.source.options, reading.declared
        self.names = self._options.column_names
        self.is_at_start = True
        apart = twins(self._declared)
        by_fold = {fold(n): kind for n, kind in self._declared.items() if fold(n) not in apart}
        self._type_of = cache(lambda name: self._declared.get(name) or by_fold.get(fold(name)))

    def is_declared(self, name: str) -> bool:
        return self._type_of(name) is not None

    def is_json(self, name: str) -> bool:
        return self._type_of(name) == "json"

    def without_header(self, records: Spans) -> Spans:
        """Takes off the file's first array if it names the columns, as a CSV header does."""
        if not (self.is_at_start and len(records)):
            return records
        self.is_at_start, first, header = False, None, self._options.header
        if header or self.names:
            with suppress(ValueError):  # a bad record, which is reported in its turn
                first = parse_value(next(iter(records))[0])
        if not isinstance(first, list) or header is False:
            return records
        if header and not self.names:
            if not all(type(name) is str for name in first) or len(set(first)) < len(first):
                raise Error(
                    f"{self._place}, line {records.lines[0]} does not give each column a name of "
                    "its own. Give options.column_names, and remove `header` if this row is data."
                )
            self.names = tuple(first)
        return records[1:] if header or tuple(first) == self.names else records

    def fields(self, text: bytes | memoryview, known: Mapping[str, object]) -> dict[str, Any]:
        """Parses a record, or raises ValueError. A `json` column's value is its JSON text.

        `known` has the types so far. A word such as NA gives none to a declared number.
        """
        value = parse_value(nan_as_null(bytes(text)) if _NAN.search(text) else text)
        if not isinstance(value, dict):
            is_whole = not self._options.header and len(self.names or ()) == 1
            value = self._named(value if isinstance(value, list) and not is_whole else [value])
        elif self._options.column_names:
            raise Error(f"{self._place} names its own columns. Remove options.column_names.")
        for name, item in value.items():
            is_gap = type(item) is str and self._type_of(name) == "number" and item in _NO_NUMBER
            if is_gap and known.get(name) != "text":
                value[name] = None
        return value | {name: as_json_text(value[name]) for name in filter(self.is_json, value)}

    def _named(self, items: list) -> dict[str, Any]:
        if not self.names:
            raise ValueError(
                'a record must be an object, such as {"text": "..."}. If each record is an array '
                "or a single value, give options.column_names with a name for each item or one "
                "for the whole, or set `header: true` in options if the first array names them"
            )
        if len(items) != len(self.names):
            raise ValueError(f"expected {len(self.names)} values, one a column, found {len(items)}")
        return dict(zip(self.names, items, strict=True))
