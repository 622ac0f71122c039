"""`type: text`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Self

from pydantic import model_validator

from shardmill.kinds.kind import LENGTH_KEYS, ColumnKind, Conversions, Name

if TYPE_CHECKING:
    import pyarrow as pa


class Text(ColumnKind):
    """A string in each row or, with `tokenizer`, the sequence of its token ids."""

    STORED_AS = "text"
    SHARED_KEYS = (
        "tokenizer",
        "bpe",
        "eos",
        "control_tokens",
        "pair",
        "tags",
        "missing",
        *LENGTH_KEYS,
    )

    src_lang: Name | None = None
    tgt_lang: Name | None = None

    @model_validator(mode="after")
    def _language_suits_the_keys(self) -> Self:
        if self.src_lang and self.tgt_lang:
            raise ValueError("a column has one language. Give src_lang or tgt_lang, not both.")
        if self.language and self.tokenizer in (None, "bytes", "bpe"):
            raise ValueError(f"{self.language[0]} needs a translation model's tokenizer. Name one.")
        return self

    @model_validator(mode="after")
    def _tokenizer_suits_the_keys(self) -> Self:
        if self.tokenizer is None:
            self.refuse_length_keys(needed="tokenizer")
        if self.bpe and self.tokenizer != "bpe":
            raise ValueError("bpe applies only with `tokenizer: bpe`. Set that, or remove it.")
        if self.control_tokens and self.tokenizer in (None, "bytes"):
            raise ValueError("control_tokens needs a tokenizer that has special tokens. Remove it.")
        if self.eos and not self.tokenizer:
            raise ValueError("eos is a token. Add tokenizer, or remove it.")
        if self.eos and self.tokenizer == "bytes" and len(self.eos.encode()) > 1:
            raise ValueError('with `bytes`, eos is one ASCII character, such as "\\0".')
        return self

    @model_validator(mode="after")
    def _partner_suits_the_keys(self) -> Self:
        if self.pair and self.tags:
            raise ValueError("give pair or tags, not both.")
        if self.pair and self.tokenizer in (None, "bytes"):
            raise ValueError("pair needs a tokenizer other than `bytes`. Name one.")
        if self.tags and self.tokenizer in (None, "bytes", "bpe"):
            raise ValueError("tags needs a pretrained tokenizer. Name a model, a folder or a file.")
        if self.tags and self.missing is not None:
            raise ValueError("missing does not apply to a list of words. Remove it.")
        return self

    def convert(self, values: pa.Array, conversions: Conversions) -> pa.Array:
        # A dropped column that was given no type has this one, whatever its values are.
        return values if self.drop else conversions.to_text(values)

    @property
    def language(self) -> tuple[str, str] | None:
        if self.tgt_lang:
            return "tgt_lang", self.tgt_lang
        return ("src_lang", self.src_lang) if self.src_lang else None

    @property
    def partners(self) -> dict[str, str]:
        if self.tags:
            return {self.tags: "label"}
        return {self.pair: "text"} if self.pair else {}

    def follower(self, name: str) -> str | None:
        return f"{name}_type_ids" if self.pair else self.tags

    @classmethod
    def is_padded(cls, dimensions: int) -> bool:
        return True
