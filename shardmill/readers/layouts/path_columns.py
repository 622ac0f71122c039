"""The label, and other columns, that a file's path gives to its row."""

import posixpath
import re

import pyarrow as pa

from shardmill.readers.input_file import InputFile
from shardmill.readers.reading import TYPE, UNTYPED

LABEL = "label"


def from_name(file: InputFile, pattern: str | None) -> dict[str, str | None]:
    """The folder is the label, unless there is a pattern. Raises ValueError if that fails."""
    if pattern is None:
        folder = posixpath.dirname(file.name)
        return {LABEL: folder} if folder else {}
    subject = file.place if "/" in pattern else posixpath.basename(file.name)
    match = re.search(pattern, subject)
    if not match:
        raise ValueError(
            f"options.name_pattern ({pattern}) does not match {subject!r}. Correct the pattern, "
            "or leave the file out"
        )
    return match.groupdict() or {LABEL: match[1]}


def name_field(name: str) -> pa.Field:
    return pa.field(
        name, pa.string(), metadata={TYPE: "label"} if name == LABEL else {UNTYPED: "."}
    )
