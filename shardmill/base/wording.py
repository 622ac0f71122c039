"""Counts and lists of names, as messages give them."""

from collections.abc import Sequence

from shardmill.base.text import visible


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def first_few(names: Sequence[str], most: int = 5) -> str:
    """Lists the first names on one line, whatever they hold, and counts the others."""
    return abridged([*map(visible, names[:most]), *names[most:]], most, ", ")


def abridged(items: Sequence[str], most: int, separator: str) -> str:
    more = f" and {len(items) - most:,} more" if len(items) > most else ""
    return separator.join(items[:most]) + more
