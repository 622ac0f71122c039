"""The tokenizer that a revision's text was encoded with."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from shardmill.base.errors import Error, require
from shardmill.revisions.reader import SplitReader


@dataclass(frozen=True)
class ByteEncoding:
    ids: list[int]


class ByteTokenizer:
    """`tokenizer: bytes`, with the methods of `tokenizers.Tokenizer` that training code uses."""

    def encode(self, text: str) -> ByteEncoding:
        return ByteEncoding(list(text.encode()))

    def decode(self, ids: Iterable[int]) -> str:
        # Truncation may have cut a character in two.
        return bytes(int(i) for i in ids).decode(errors="replace")

    def get_vocab_size(self) -> int:
        return 256


def load_tokenizer(reader: SplitReader, column: str | None) -> Any:
    columns = reader.manifest.columns
    tokenizers = {name: c.tokenizer for name, c in columns.items() if c.tokenizer is not None}
    if not tokenizers:
        raise Error("No column is tokenized. Set `tokenizer` on a text column in params.yaml.")
    if column is None and len(tokenizers) == 1:
        [column] = tokenizers
    if column is None or column not in tokenizers:
        raise Error(f"Name a tokenized column, not {column!r}: one of {', '.join(tokenizers)}.")
    stored = tokenizers[column]
    if stored == "bytes":
        return ByteTokenizer()
    library = require("tokenizers", "tokenizers", f"The tokenizer of {column!r}")
    content = reader.read(stored)
    try:
        return library.Tokenizer.from_str(content.decode())
    except Exception as error:  # the library raises nothing narrower
        raise Error(f"{stored.path} cannot be loaded: {error}. Upgrade tokenizers.") from None
