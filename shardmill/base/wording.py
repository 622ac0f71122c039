"""Counts, durations and lists of names, as messages give them."""

from collections.abc import Sequence

from shardmill.base.text import visible


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def duration(seconds: float) -> str:
    if seconds < 60:
        return f"{seconds:.2f} s"
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes} min {rest} s" if minutes < 60 else f"{minutes // 60:,} h {minutes % 60} min"


def first_few(names: Sequence[str], most: int = 5) -> str:
    """Lists the first names on one line, whatever they hold, and counts the others."""
    return abridged([*map(visible, names[:most]), *names[most:]], most, ", ")


def abridged(items: Sequence[str], most: int, separator: str) -> str:
    more = f" and {len(items) - most:,} more" if len(items) > most else ""
    return separator.join(items[:most]) + more
