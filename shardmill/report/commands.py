"""The commands that the report prints, quoted for SQL and for a POSIX shell."""

import re
import shlex
from itertools import groupby
from typing import NamedTuple

from shardmill.revisions.revision import Revision

_LONGEST_LINE = 1000
_SPECIAL_IN_DOUBLE_QUOTES = re.compile(r"[$`\\!]")


class Command(NamedTuple):
    """A line to paste into a shell, and what it gives."""

    caption: str
    line: str


def command(caption: str, *arguments: str) -> list[Command]:
    """Write a call of shardmill, or none if a name in it could not be copied from a page."""
    line = " ".join(map(_shell_word, ["shardmill", *arguments]))
    return [Command(caption, line)] if line.isprintable() and len(line) <= _LONGEST_LINE else []


def rows_command(caption: str, revision: Revision, split: str, *options: str) -> list[Command]:
    return command(caption, "rows", "--rev", revision.name, "--split", split, *options)


def sql_name(column: str) -> str:
    return '"' + column.replace('"', '""') + '"'


def sql_value(value: str | int) -> str:
    """Write a constant. Characters that would not print go by their numbers."""
    if not isinstance(value, str):
        return str(value)
    parts = []
    for prints, characters in groupby(value, str.isprintable):
        if prints:
            parts.append("'" + "".join(characters).replace("'", "''") + "'")
        else:
            parts += [f"chr({ord(character)})" for character in characters]
    return " || ".join(parts) or "''"


def _shell_word(word: str) -> str:
    # shlex spells each of SQL's single quotes with five characters.
    if "'" in word and not _SPECIAL_IN_DOUBLE_QUOTES.search(word):
        return '"' + word.replace('"', '\\"') + '"'
    return shlex.quote(word)
