"""The ways in which sources write a column's values, such as a class by name or by number.

A holdout of whole rows goes by values as they are written. Where a column has two notations, equal
rows could thus take different sides. Each notation is recorded as a trait of its column.
"""

import json
import re
from collections.abc import Mapping
from itertools import combinations

import pyarrow as pa
import pyarrow.compute as pc

from shardmill.base.errors import Error
from shardmill.columns.labels import class_name, is_integer_name
from shardmill.columns.numbering import Numbering
from shardmill.compute.lists import is_listlike
from shardmill.kinds.kind import ColumnKind

NOTATION = "written "
_BY_NAME, _BY_NUMBER = "written with classes by name", "written with classes by number"
_BY_OWN_NUMBER = "written with its own numbers for classes"  # followed by those, in JSON
_AS_LIST, _AS_TEXT = "written as lists", "written as text"
_POSITION = re.compile(r"[0-9]+(\.0)?")


def class_notations(labels: pa.Array, params: ColumnKind, numbering: Numbering) -> set[str]:
    """Tell how these labels, as their source has them, give their classes."""
    if labels.null_count == len(labels):
        return set()
    if numbering.goes_by_name(params) and numbering.names != list(map(str, numbering.numbers)):
        return {f"{_BY_OWN_NUMBER}\n{numbering.text}"}
    if params.classes is None or any(map(is_integer_name, params.classes)):
        return {_BY_NAME}
    names = set(map(class_name, params.classes))
    distinct = pc.unique(labels).drop_null().cast(pa.string()).to_pylist()
    cells = {class_name(cell) for cell in distinct}
    cells = {cell if cell in names else cell.strip() for cell in cells}
    found = {_BY_NAME} if cells & names else set()
    return found | {_BY_NUMBER} if any(map(_POSITION.fullmatch, cells - names)) else found


def list_notations(values: pa.Array) -> set[str]:
    """Tell whether values that are stored as lists came as lists or as their text."""
    if values.null_count == len(values):
        return set()
    if values.type == pa.string():
        return {_AS_TEXT}
    return {_AS_LIST} if is_listlike(values.type) else set()


def require_one_notation(column: str, traits: Mapping[str, str]) -> None:
    """Refuse a column whose traits show that it writes one value in two ways."""
    found = sorted(trait for trait in traits if trait.startswith(NOTATION))
    for pair in combinations(found, 2):
        if _clash(*pair):
            first, second = (f"{trait.splitlines()[0]} in {traits[trait]}" for trait in pair)
            raise Error(
                f"rows.holdout: column {column!r} is {first}, but {second}, so equal rows could "
                "go to different splits. Set `dedup: true` under rows, or name the column that "
                "identifies a row in rows.holdout.by."
            )


def _clash(first: str, second: str) -> bool:
    if first.startswith(_BY_OWN_NUMBER) and second.startswith(_BY_OWN_NUMBER):
        own, other = (json.loads(trait.partition("\n")[2]) for trait in (first, second))
        return any(other.get(name, number) != number for name, number in own.items())
    return (first in (_AS_LIST, _AS_TEXT)) == (second in (_AS_LIST, _AS_TEXT))
