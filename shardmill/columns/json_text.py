"""Values declared as `json`, which are stored as JSON text."""

from collections.abc import Callable
from typing import Any

import pyarrow as pa

from shardmill.base.causes import cause_of
from shardmill.columns.cells import trimmed
from shardmill.compute.rejected import Rejected
from shardmill.readers.json.json_records import as_json_text, parse_value


def to_json(array: pa.Array, read_text: Callable[[str], object] | None = None) -> pa.Array:
    """Convert values to JSON text.

    Text is taken to be JSON already, as in a CSV cell, unless `read_text` says what it means. Any
    other value is written as JSON.
    """
    is_text = array.type in (pa.string(), pa.binary())
    if is_text:
        array = array.cast(pa.string())
        array = array if read_text else trimmed(array).cast(pa.binary())
    try:
        values = array.to_pylist(maps_as_pydicts="strict")
    except (ValueError, OverflowError, LookupError) as error:
        raise Rejected(f"JSON cannot hold it ({cause_of(error)})") from None
    read: Callable[[Any], object] = read_text or parse_value
    texts, bad = [], {}
    for row, value in enumerate(values):
        try:
            texts.append(as_json_text(read(value) if is_text and value else value))
        except (ValueError, TypeError, Rejected) as error:
            bad[row] = str(error)
    if bad:
        raise Rejected(rows=bad)
    return pa.array(texts, pa.string())
