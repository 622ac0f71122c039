"""Matching a source's glob against names, where there is no folder for `glob` to walk."""

from collections.abc import Sequence
from fnmatch import fnmatchcase


def matches(pattern: Sequence[str], parts: Sequence[str]) -> bool:
    """Whether the pattern takes the file. Both are split at their slashes.

    As on a disk, `**` spans folders, and a folder that matches gives all its files.
    """
    if not pattern:
        return True
    if not parts:
        return False
    if pattern[0] == "" and len(pattern) == 1:  # a last slash asks for a folder
        return True
    if pattern[0] == "**":
        return any(matches(pattern[1:], parts[skip:]) for skip in range(len(parts)))
    return fnmatchcase(parts[0], pattern[0]) and matches(pattern[1:], parts[1:])
