"""An exception's cause, in words that hold none of a record's text.

Messages reach logs, Prefect and the remote, where a record, and above all a dropped column, must
not. Libraries and the user's code put values anywhere in theirs, so nothing is filtered out of a
message. Instead, only the wording that is known to be fixed is taken from it.
"""

import os
import re
import traceback
from collections.abc import Iterable

_SHORTEST_WORDING = 4
_TYPE = r"(u?int\d+|(half)?float|double|bool|string|binary)"

# Compiled code has no literals to look at. These give its wording, or plainer words for it.
_REWORDED = {
    rf"Failed to parse string: .* as a scalar of type {_TYPE}\Z": r"it cannot be read as \1",
    r".*Invalid UTF8 (payload|sequence)": "it is not UTF-8",
    r"Failed to parse value": "it is neither true nor false",
    r"Integer value -?\d+ not in range: (-?\d+ to \d+)\Z": r"it is not in the range \1",
    rf"Float value \S+ was truncated converting to {_TYPE}\Z": r"it does not fit \1 exactly",
    rf"Could not convert .* with type (\w+): tried to convert to {_TYPE}\Z": r"\1 among \2",
    r"Conversion Error: Could not convert string .* to ([A-Z]+\d*|DECIMAL\(38,15\))(\n|\Z| when)": (
        r"a text cannot be read as \1"
    ),
}
_FIXED = (
    # Python, and Jinja
    r"name '\w+' is not defined",
    r"No module named '[\w.]+'",
    r"(module )?'[\w. ]+'( object)? has no attribute '\w+'",
    r"'[\w.]+' object is not (subscriptable|iterable|callable)",
    r"object of type '[\w.]+' has no len\(\)",
    r"unsupported operand type\(s\) for \S+: '[\w.]+' and '[\w.]+'",
    r"'[<>]=?' not supported between instances of '[\w.]+' and '[\w.]+'",
    r'can only concatenate \w+ \(not "[\w.]+"\) to \w+',
    r"[\w.<>]+\(\) (got an unexpected keyword argument|missing \d+ required [\w -]+:) '\w+'",
    r"(float |integer )?(division|modulo)( or modulo)? by zero",
    r"(list|tuple|string) index out of range",
    r"(not enough|too many) values to unpack",
    r"invalid literal for int\(\)",
    r"could not convert string to float",
    r"'[\w-]+' codec can't (de|en)code",
    r"Python int too large to convert",
    r"Object of type \w+ is not JSON serializable",
    # Arrow
    r"Unsupported cast from \w+",
    r"Expected \w+, got a '\w+' object",
    r"cannot mix \w+ and non-\w+, non-null values",
    r"Integer value",
    r"Parquet file size is \d+ bytes",
    r"Expected to read \d+ metadata bytes",
    # DuckDB
    r"Conversion Error: (invalid \w+ field format|\w+ field value out of range)",
    r"Out of Range Error: (Overflow in \w+|cannot take [a-z ]+)",
    r"Invalid Input Error: (Malformed JSON|Could not parse string)",
)


class BadValue(ValueError):
    """A fault in a record, with a message of ours that does not quote it."""


def cause_of(error: BaseException, literals: Iterable[str] = ()) -> str:
    """The fixed wording of an exception's message, or else the name of its type."""
    return fixed_wording(error, literals) or type(error).__name__


def fixed_wording(error: BaseException, literals: Iterable[str] = ()) -> str:
    """The start of a message, as far as no value can be in it. It may be empty.

    That is a literal of the function which raised it, one of `literals`, or a known phrase.
    """
    message = str(error)
    if isinstance(error, BadValue):
        return message
    if isinstance(error, OSError) and error.errno:
        return os.strerror(error.errno)
    for pattern, words in _REWORDED.items():
        if match := re.match(pattern, message, re.DOTALL):
            return match.expand(words)
    starts = [match[0] for pattern in _FIXED if (match := re.match(pattern, message))]
    for literal in (*literals, *_literals_of_raiser(error)):
        if message in (literal, repr(literal)):  # a KeyError gives its key's repr
            return message
        opening = re.split("[{%]", literal)[0]
        if len(opening) >= _SHORTEST_WORDING and message.startswith(opening):
            starts.append(opening)
    start = max(starts, key=len, default="")
    return start if start in ("", message) else start.rstrip(" :('\"") + " …"


def _literals_of_raiser(error: BaseException) -> list[str]:
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    constants = frames[-1].f_code.co_consts if frames else ()
    return [constant for constant in constants if isinstance(constant, str)]
