"""The table of column kinds."""

from functools import cache
from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from shardmill.formats.manifest import Column
    from shardmill.kinds.kind import ColumnKind

# Each `type` of params.yaml, with its module and class. A module is imported on first use.
KINDS = {
    "number": "number.Number",
    "tensor": "tensor.Tensor",
    "sequence": "sequence.Sequence",
    "text": "text.Text",
    "bytes": "bytes.Bytes",
    "label": "label.Label",
    "image": "image.Image",
    "audio": "audio.Audio",
    "json": "json.Json",
    "chat": "chat.Chat",
}
# A stored type that nobody declares.
_OTHER = {"other": "other.Other"}


@cache
def kind_named(name: str) -> "type[ColumnKind]":
    """Import the kind that has this name, which is a declared type or a stored one."""
    module, _, attribute = (KINDS | _OTHER)[name].partition(".")
    return getattr(import_module(f"shardmill.kinds.{module}"), attribute)


def kind_of(column: "Column") -> "type[ColumnKind]":
    """Find the kind that reads a stored column. A later release's is read as its stored type."""
    return kind_named(column.kind if column.kind in KINDS else column.type)
