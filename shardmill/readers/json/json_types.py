"""The type of a file's JSON records, which widens as they are read and never guesses."""

import json
from collections.abc import Mapping
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardmill.readers.limits import MAX_JSON_FIELDS, MAX_NESTING

# A scalar's name, a list holding the items' type, or an object's types by field.
JsonType: TypeAlias = "str | list[JsonType] | dict[str, JsonType]"

EXACT_IN_A_FLOAT = 2**53
_SCALARS = {
    "null": pa.null(),
    "bool": pa.bool_(),
    "int": pa.int64(),
    "uint": pa.uint64(),
    "float": pa.float64(),
    "text": pa.string(),
}
_WORDS = {"bool": "true or false", "text": "text"}


class TypeConflict(ValueError):
    """A value has another type than the earlier ones in its column. Either may be the slip."""

    def __init__(self, column: str, found: JsonType, known: JsonType, is_nested: bool) -> None:
        self._column, self._is_nested = column, is_nested
        self._found, self._known = _in_words(found), _in_words(known)

    def reason(self, first_lines: Mapping[str, int]) -> str:
        """Words the conflict. `first_lines` gives the line of each column's first value."""
        column, line = self._column, first_lines.get(self._column)
        before = f"on line {line}" if line and not self._is_nested else "before"
        reason = (
            f"a value in {column!r} is {self._found} here, but {self._known} {before}. Give it "
            f"one type throughout, or declare columns.{column} as {{type: json}}"
        )
        if not self._is_nested and {self._found, self._known} == {"text", "a number"}:
            reason += ". Under {type: number}, text such as NA is a missing number"
        return reason


def widen(known: JsonType, value: Any, column: str = "", depth: int = 0) -> JsonType:
    """The narrowest type that holds `known` and `value`. Raises ValueError if none does.

    That names only the column, because the keys within it may be data.
    """
    if value is None:
        return known
    if depth > MAX_NESTING:
        raise ValueError(f"values are nested more than {MAX_NESTING} deep")
    if isinstance(value, dict) and (known == "null" or isinstance(known, dict)):
        fields = dict(known) if isinstance(known, dict) else {}
        for key, item in value.items():
            fields[key] = widen(fields.get(key, "null"), item, column or key, depth + 1)
        return fields
    if isinstance(value, list) and (known == "null" or isinstance(known, list)):
        items = known[0] if isinstance(known, list) else "null"
        if len(value) > 2 and set(map(type, value)) == {int}:
            value = [max(value), min(value)]
        for item in value:
            items = widen(items, item, column, depth + 1)
        return [items]
    found = _kind_of(value, column)
    if known in ("null", found) and isinstance(found, str):
        return found
    if known in ("int", "uint", "float") and found in ("int", "uint", "float"):
        return _wider_number(known, value, column)
    raise TypeConflict(column, found, known, is_nested=depth > 1)


def _kind_of(value: Any, column: str) -> JsonType:
    if type(value) is int:
        if not -(2**63) <= value < 2**64:
            raise ValueError(f"a number in {column!r} does not fit in 64 bits. Write it as text")
        return "int" if value < 2**63 else "uint"
    kinds: dict[type, JsonType] = {bool: "bool", float: "float", str: "text", list: [], dict: {}}
    return kinds[type(value)]


def _wider_number(known: JsonType, value: float, column: str) -> JsonType:
    if isinstance(value, float):
        return "float"
    if known == "float" and abs(value) <= EXACT_IN_A_FLOAT:
        return "float"
    if known != "float" and value >= 0:
        return "uint"
    raise ValueError(
        f"no number type holds both this and the earlier values in {column!r} exactly. "
        "Write them as text"
    )


def _in_words(kind: JsonType) -> str:
    if isinstance(kind, str):
        return _WORDS.get(kind, "a number")
    return "a list" if isinstance(kind, list) else "an object"


def has_too_many_fields(kind: JsonType) -> bool:
    return count_fields(kind) > MAX_JSON_FIELDS


def count_fields(kind: JsonType) -> int:
    if isinstance(kind, str):
        return 1
    return sum(map(count_fields, kind.values() if isinstance(kind, dict) else kind)) or 1


def holds_objects(kind: JsonType) -> bool:
    return holds_objects(kind[0]) if isinstance(kind, list) else isinstance(kind, dict)


def to_arrow(kind: JsonType) -> pa.DataType:
    if isinstance(kind, str):
        return _SCALARS[kind]
    if isinstance(kind, list):
        return pa.list_(to_arrow(kind[0]))
    return pa.struct([(name, to_arrow(field)) for name, field in kind.items()])


def may_be_changed(values: pa.Array, is_within: bool = False) -> np.ndarray:
    """Marks the rows whose objects hold a null or a whole float.

    A column's objects share one type, so these may stand for an absent key or an integer.
    """
    found = np.zeros(len(values), bool)
    if pa.types.is_struct(values.type):
        for field in values.flatten():
            found |= may_be_changed(field, True) | _mask(field.is_null())
        return found & _mask(values.is_valid())
    if pa.types.is_list(values.type):
        found[
            values.value_parent_indices().to_numpy()[may_be_changed(values.flatten(), is_within)]
        ] = 1
    elif is_within and pa.types.is_floating(values.type):
        return _mask(pc.equal(pc.floor(values), values).fill_null(False))
    return found


def _mask(flags: pa.Array) -> np.ndarray:
    return flags.to_numpy(zero_copy_only=False)


def is_changed(written: object, stored: pa.Scalar) -> bool:
    """Whether an object reads back otherwise than it was written."""
    return json.dumps(written, sort_keys=True) != json.dumps(stored.as_py(), sort_keys=True)
