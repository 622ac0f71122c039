"""One JSON value, between its text and Python."""

import json
import math
import re
from typing import Any

from shardmill.readers.limits import MAX_NESTING
from shardmill.readers.text.decoding import not_utf8

_SURROGATE = re.compile(rb"\\u[dD][89a-fA-F]")
_UP_TO_NAN = re.compile(rb'((?:[^"N]++|"(?:[^"\\]++|\\.)*+"?)*+)(NaN)?', re.DOTALL)


def parse_value(text: bytes | memoryview) -> Any:
    """Parses one JSON value, or raises ValueError with a reason that a user can act on."""
    try:
        value = _DECODER.decode(str(text, "utf-8"))
        if _SURROGATE.search(text):
            json.dumps(value, ensure_ascii=False).encode()
    except UnicodeDecodeError:
        raise ValueError(not_utf8(text)) from None
    except json.JSONDecodeError as error:
        cause = error.msg.removesuffix(" at")
        raise ValueError(f"it is not JSON: {cause} at character {error.pos + 1:,}") from None
    except UnicodeEncodeError:
        raise ValueError("its text holds half of a surrogate pair, which is no character") from None
    except RecursionError:
        raise ValueError(f"values are nested more than {MAX_NESTING} deep") from None
    return value


def nan_as_null(text: bytes | bytearray) -> bytes:
    """Respells each NaN, which is how Python writes the gaps in a data frame of any type."""
    return _UP_TO_NAN.sub(lambda found: found[1] + b"null" if found[2] else found[0], text)


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    fields = dict(pairs)
    if len(fields) < len(pairs):
        raise ValueError("a field is given twice. Remove one")
    return fields


def _float(text: str) -> float:
    if math.isinf(value := float(text)):
        raise ValueError("a number is too large for a float. Write it as text")
    return value


_DECODER = json.JSONDecoder(object_pairs_hook=_object, parse_float=_float)
_ENCODER = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"))


def as_json_text(value: Any) -> str | None:
    """Returns what a `json` column stores. Raises ValueError for a value nested too deep."""
    if value is None:
        return None
    text = _ENCODER.encode(value)
    if text.count("[") + text.count("{") > MAX_NESTING:
        level = [value]
        for _ in range(MAX_NESTING + 1):
            nested = (
                v.values() if type(v) is dict else v for v in level if type(v) in (dict, list)
            )
            level = [item for items in nested for item in items]
        if level:
            raise ValueError(f"values are nested more than {MAX_NESTING} deep")
    return text
