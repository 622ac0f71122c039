"""The name of a run that has failed. Prefect's list of runs shows names, and no messages."""

import re
from textwrap import shorten

from shardmill.base.errors import GateError
from shardmill.tasks.abandoned import INTERRUPTED

_LENGTH = 100
_FOLDERS = re.compile(r"[^\s'\"(]*/(?=[^\s/'\"])")
_SENTENCE_END = re.compile(r"[.?](\s|$)|; |\n")


def name_of_failure(error: BaseException) -> str:
    """Name a run for its error's cause, with as much of the place before that as there is room."""
    if not isinstance(error, Exception):
        return INTERRUPTED
    verdict = "Stopped at a gate" if isinstance(error, GateError) else "Failed"
    clauses = _first_statement(str(error) or type(error).__name__).split(": ")
    while len(clauses) > 1 and len(": ".join([verdict, *clauses])) > _LENGTH:
        del clauses[0]
    return shorten(": ".join([verdict, *clauses]), _LENGTH, placeholder=" …")


def _first_statement(message: str) -> str:
    """Take the first sentence, or the first item if that heads a list, without paths' folders."""
    heading, _, items = message.partition("\n")
    text = items.lstrip(" -") if items and heading.endswith(":") else heading
    return _FOLDERS.sub("", _SENTENCE_END.split(text)[0])
