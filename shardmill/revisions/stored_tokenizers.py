"""The tokenizer and the chat template that a revision's text was encoded with."""

import json
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, TypeVar

from shardmill.base.errors import Error, require
from shardmill.formats.chat_template import ChatTemplate
from shardmill.formats.manifest import File
from shardmill.revisions.reader import SplitReader

T = TypeVar("T")

_USUAL_PAD_TOKENS = ("[PAD]", "<pad>", "<PAD>", "<|pad|>", "<|padding|>")


@dataclass(frozen=True)
class ByteEncoding:
    """What `ByteTokenizer.encode` returns, in the form of `tokenizers.Encoding`."""

    ids: list[int]


class ByteTokenizer:
    """The tokenizer `bytes`, with the methods of `tokenizers.Tokenizer` that training uses."""

    def encode(self, text: str) -> ByteEncoding:
        return ByteEncoding(list(text.encode()))

    def decode(self, ids: Iterable[int]) -> str:
        # Truncation may have cut a character in two.
        return bytes(int(i) for i in ids).decode(errors="replace")

    def get_vocab_size(self) -> int:
        return 256


def load_chat_template(reader: SplitReader, column: str | None) -> str:
    found = {name: c.template for name, c in reader.manifest.columns.items() if c.template}
    if not found:
        raise Error("No column is a chat. Declare one with `type: chat` in params.yaml.")
    stored = _chosen(found, column, "chat")
    return ChatTemplate.from_bytes(reader.read(stored), stored.path).template


def _chosen(found: dict[str, T], column: str | None, kind: str) -> T:
    """Returns the value for `column`. No name is needed where all the columns have the same."""
    first, *others = found.values()
    if column is None and all(other == first for other in others):
        return first
    if column is None or column not in found:
        raise Error(f"Name a {kind} column, not {column!r}: one of {', '.join(found)}.")
    return found[column]


def load_tokenizer(reader: SplitReader, column: str | None) -> Any:
    found = {name: c.tokenizer for name, c in reader.manifest.columns.items() if c.tokenizer}
    if not found:
        raise Error("No column is tokenized. Set `tokenizer` on a text column in params.yaml.")
    stored = _chosen(found, column, "tokenized")
    if stored == "bytes":
        return ByteTokenizer()
    library = require("tokenizers", "tokenizers", "Dataset.tokenizer")
    content = reader.read(stored)
    try:
        return library.Tokenizer.from_str(content.decode())
    except Exception as error:  # the library raises nothing narrower
        raise Error(f"{stored.path} cannot be loaded: {error}. Upgrade tokenizers.") from None


def load_pad_id(reader: SplitReader, name: str) -> int:
    """Returns the id that a column's tokenizer pads with, or 0 if it has none.

    Where the manifest does not say, the chat template's tokens or the tokenizer.json may.
    """
    column = reader.manifest.columns[name]
    if column.pad_id is not None or not isinstance(column.tokenizer, File):
        return column.pad_id or 0
    definition = json.loads(reader.read(column.tokenizer))
    named = [(definition.get("padding") or {}).get("pad_token"), *_USUAL_PAD_TOKENS]
    if stored := column.template:
        template = ChatTemplate.from_bytes(reader.read(stored), stored.path)
        named.insert(0, template.special_tokens.get("pad_token"))
    ids = {token["content"]: token["id"] for token in definition["added_tokens"]}
    return next((ids[token] for token in named if token in ids), 0)
