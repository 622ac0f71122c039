"""The `format` and `options` keys of a source."""

import re
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, StrictBool, model_validator

from shardmill.base.values import Value

Format = Literal[
    "csv", "tsv", "jsonl", "json", "text", "parquet", "arrow", "xlsx", "npy", "npz", "pt",
    "image", "audio", "bytes", "webdataset", "coco", "idx", "cifar",
]  # fmt: skip


def _delimiter(text: str) -> str:
    text = "\t" if text in ("tab", "\\t") else text
    if len(text) != 1 or not text.isascii() or text.isalnum() or text in "\"'\r\n\0":
        raise ValueError(
            f"{text!r} cannot separate cells. Give one character, such as ';', or tab."
        )
    return text


def _encoding(name: str) -> str:
    try:
        "a".encode(name)
    except (LookupError, ValueError):
        raise ValueError(
            f"{name!r} is not a text encoding. Give one such as utf-8, utf-16, cp1252 or shift_jis."
        ) from None
    return name


def _name_pattern(pattern: str) -> str:
    try:
        groups = re.compile(pattern).groups
    except re.error as error:
        raise ValueError(f"{pattern!r} is not a regular expression: {error}.") from None
    if not groups:
        raise ValueError(f"{pattern!r} captures nothing. Put the label in a group, as in (\\d+)_.")
    return pattern


class Options(Value):
    """The `options` of a source's entry. None means that the reader works it out from the file."""

    config: str | None = None
    split: str | None = None
    encoding: Annotated[str, AfterValidator(_encoding)] | None = None
    delimiter: Annotated[str, AfterValidator(_delimiter)] | None = None
    quote: Literal['"', "'", "none"] | None = None
    escape: Literal["backslash"] | None = None
    line_end: Literal["lf", "any"] | None = None
    decimal: Literal[".", ","] | None = None
    header: StrictBool | None = None
    skip_lines: Annotated[int, Field(strict=True, ge=0)] | None = None
    column_names: Annotated[tuple[str, ...], Field(min_length=1)] | None = None
    totals: Literal["drop", "keep"] | None = None
    sheet: str | None = None
    field: str | None = None
    unit: Literal["line", "paragraph", "file"] = "line"
    name_pattern: Annotated[str, AfterValidator(_name_pattern)] | None = None
    members: tuple[str, ...] = ()
    layout: Literal["auto", "plain"] = "auto"
    table: Annotated[str, Field(min_length=1)] | None = None
    file_column: Annotated[str, Field(min_length=1)] | None = None
    segments: Literal["seconds", "milliseconds", "samples", "none"] | None = None
    max_expansion: Annotated[int, Field(strict=True, ge=1)] = 200

    @model_validator(mode="after")
    def _names_differ(self) -> Self:
        if self.column_names and len(set(self.column_names)) < len(self.column_names):
            raise ValueError("column_names gives a name twice. Change one.")
        return self
