"""`type: chat`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Self

from pydantic import StrictBool, model_validator

from shardmill.kinds.kind import LENGTH_KEYS, ColumnKind, Conversions, Name

if TYPE_CHECKING:
    import pyarrow as pa


class Chat(ColumnKind):
    """A list of messages in each row, stored as token ids and a mark on each that is a reply's."""

    SHARED_KEYS = ("tokenizer", *LENGTH_KEYS)

    tools: Name | None = None
    template: Name | None = None
    control_tokens: StrictBool = False
    drop_reasoning: StrictBool = False

    @model_validator(mode="after")
    def _tokenizer_has_a_template(self) -> Self:
        if self.tokenizer in (None, "bytes", "bpe"):
            raise ValueError("a chat needs a tokenizer with a template. Name a model or a folder.")
        return self

    def convert(self, values: pa.Array, conversions: Conversions) -> pa.Array:
        # It is tokenized later, once its tools are converted too.
        return conversions.to_json(values)

    @property
    def read_as(self) -> str:
        return "json"

    @property
    def has_template(self) -> bool:
        return True

    @property
    def template_file(self) -> str | None:
        return self.template

    @property
    def partner(self) -> str | None:
        return self.tools

    @property
    def partner_type(self) -> str:
        return "json"

    def follower(self, name: str) -> str:
        return f"{name}_loss"
