"""Stored values as Python's own."""

import json

import pyarrow as pa

from shardmill.base.errors import Error


def python_values(name: str, values: pa.Array, is_json: bool) -> list:
    if is_json:
        return [text and json.loads(text) for text in values.to_pylist()]
    try:
        return values.to_pylist()
    except (ValueError, OverflowError, LookupError) as error:  # such as a date after the year 9999
        raise Error(
            f"Column {name!r} has a value that Python cannot hold ({error}). Leave it out with "
            "Loader's columns=[...], or read it with Dataset.to_arrow()."
        ) from None
