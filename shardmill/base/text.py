"""Showing the user's text, whatever it holds."""

import json
import re

# Controls, line breaks, invisible spaces, the marks that reverse the text around them, and what
# UTF-8 or XML cannot hold. `str.isprintable` also refuses no-break spaces, joiners and new emoji.
_UNSAFE = re.compile(
    r"[\x00-\x1f\x7f-\x9f\u200b\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufeff\ufffe\uffff]"
)


def visible(value: object, limit: int = 200) -> str:
    """One line of about `limit` characters at most, with what would not print spelt out."""
    text = str(value)
    shown = _UNSAFE.sub(lambda match: ascii(match[0])[1:-1], text[:limit])
    return shown + "…" * (len(text) > limit)


def escape_in_json(line: str) -> str:
    """The same line of JSON, with escapes for what would not print."""
    return _UNSAFE.sub(lambda match: json.dumps(match[0])[1:-1], line)


def percent(share: float) -> str:
    return "<0.1%" if 0 < share < 0.0005 else f"{share:.1%}"
