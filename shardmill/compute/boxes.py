"""Finding the boxes in a row, which must follow whatever moves its image's pixels.

A field is a column, or a part of one, and is named with dots, as `objects.bbox` is.
"""

import re
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import Any

import pyarrow as pa

from shardmill.compute.lists import is_listlike, is_numeric

# The sizes of the lists around a field's numbers, outermost first. None is a size that may vary.
Sizes = tuple[int | None, ...]

_BOX = re.compile(r"box(e?s)?($|[^a-z])", re.IGNORECASE)
_ONLY_BOX = re.compile(r"box(es)?$", re.IGNORECASE)
_CORNER = re.compile(r"(box.*[._][xy]\d?|(^|[._])[xy]_?(min|max))$", re.IGNORECASE)


def column_and_path(field: str, columns: Collection[str]) -> tuple[str, list[str]]:
    """Split a field's name into its column and the keys within that, unless a column has it."""
    column, *path = [field] if field in columns else field.split(".")
    return column, path


def number_fields(
    name: str, arrow_type: pa.DataType, shape: Sizes = (), sizes: Sizes = ()
) -> Iterator[tuple[str, Sizes]]:
    """List the fields of numbers in a column. A tensor is stored flat, and has its `shape`."""
    if pa.types.is_struct(arrow_type):
        for field in arrow_type:
            yield from number_fields(f"{name}.{field.name}", field.type, (), sizes)
    elif is_listlike(arrow_type):
        size = getattr(arrow_type, "list_size", None)
        yield from number_fields(name, arrow_type.value_type, shape, (*sizes, size))
    elif is_numeric(arrow_type):
        yield name, (*sizes[:-1], *shape) if shape else sizes


def json_fields(name: str, value: object, sizes: Sizes = ()) -> Iterator[tuple[str, Sizes]]:
    """List the fields of numbers in JSON. Its lists count as one, as other rows may differ."""
    if isinstance(value, dict):
        for key, item in value.items():
            yield from json_fields(f"{name}.{key}", item, sizes)
    elif isinstance(value, list):
        for item in value[:1]:
            yield from json_fields(name, item, (None,))
    elif isinstance(value, int | float):
        yield name, sizes


def stranded_boxes(fields: Mapping[str, Sizes], named: Collection[str]) -> list[str]:
    """Name the fields that seem to hold boxes, though only those that are `named` will follow.

    The form of boxes is enough, or a name like theirs or their corners'. Where the row has the
    named ones, such fields are more likely their classes or outlines, so the name must be plain.
    """
    if not fields.keys().isdisjoint(named):
        others = sorted(fields.keys() - set(named))
        return [name for name in others if fields[name] and _ONLY_BOX.search(name)]
    return [
        name
        for name, sizes in sorted(fields.items())
        if sizes[-2:] in ((None, 4), (None, None))
        or (sizes and _BOX.search(name))
        or _CORNER.search(name)
    ]


def with_boxes_changed(
    value: Any, path: Sequence[str], change: Callable[[list[Any]], list[Any]]
) -> Any:
    """Copy a row's value, with `change` made to each box below the keys in `path`.

    A list of several boxes' numbers, as a tensor's is, is changed as one. Anything but boxes is a
    ValueError.
    """
    if value is None or value == []:
        return value
    if isinstance(value, dict) and path:
        key, *rest = path
        if key not in value:
            return value
        return value | {key: with_boxes_changed(value[key], rest, change)}
    if not isinstance(value, list):
        raise ValueError
    if path or not any(isinstance(item, int | float) for item in value):
        return [with_boxes_changed(item, path, change) for item in value]
    if len(value) % 4 or not all(isinstance(item, int | float | None) for item in value):
        raise ValueError
    return change(value)
