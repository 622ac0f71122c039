"""Columns that shardmill described as it wrote them, in the readers' own terms."""

import json
import math

import pyarrow as pa

from shardmill.base.errors import Error
from shardmill.compute.lists import is_listlike, leaf_type
from shardmill.formats.column_description import DESCRIPTION, ColumnDescription, parse_description
from shardmill.readers.reading import CLASSES, SHAPE, TYPE


def described_metadata(field: pa.Field, place: str) -> dict[bytes, str | bytes] | None:
    """The metadata for a column that has a description, and values that still fit it."""
    if not (text := (field.metadata or {}).get(DESCRIPTION)):
        return None
    try:
        description = parse_description(text)
    except Error as error:
        raise Error(f"{place}, column {field.name!r}: {error}") from None
    if not _fits(description, field.type):
        return None
    metadata: dict[bytes, str | bytes] = {DESCRIPTION: text}
    if description.type:
        metadata[TYPE] = description.type
    if description.shape:
        metadata[SHAPE] = json.dumps(description.shape)
    if description.classes and not description.is_plain_numbers:
        metadata[CLASSES] = json.dumps(list(map(str, description.classes)))
    return metadata


def _fits(description: ColumnDescription, arrow_type: pa.DataType) -> bool:
    """Whether the type can be the described column's. A field may be given other values."""
    if description.shape:
        flat = arrow_type.value_type if pa.types.is_list(arrow_type) else arrow_type
        return getattr(flat, "list_size", None) == math.prod(description.shape)
    is_sequence = bool(description.tokenizer or description.follows or description.multiple)
    if is_sequence and not is_listlike(arrow_type):
        return False
    if description.tokenizer or description.type == "label":
        leaf = leaf_type(arrow_type)
        return pa.types.is_integer(leaf) or pa.types.is_null(leaf)
    return True
