"""`type: chat`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Self

from pydantic import StrictBool, model_validator

from shardmill.kinds.kind import LENGTH_KEYS, ColumnKind, Conversions, Name

if TYPE_CHECKING:
    import pyarrow as pa


class Chat(ColumnKind):
    """A list of messages in each row, stored as token ids and a mark on each that is a reply's.

    With `prompt`, each row is the completion of that column, and both may be plain text.
    """

    SHARED_KEYS = ("tokenizer", "control_tokens", *LENGTH_KEYS)

    prompt: Name | None = None
    tools: Name | None = None
    template: Name | None = None
    drop_reasoning: StrictBool = False

    @model_validator(mode="after")
    def _tokenizer_has_a_template(self) -> Self:
        if self.tokenizer in (None, "bytes", "bpe"):
            raise ValueError("a chat needs a tokenizer with a template. Name a model or a folder.")
        return self

    @model_validator(mode="after")
    def _prompt_suits_the_keys(self) -> Self:
        if self.prompt and self.overflow == "split":
            raise ValueError("a completion cannot be split from its prompt. Use truncate or drop.")
        if self.prompt and self.prompt == self.tools:
            raise ValueError("prompt and tools name one column. Give each its own.")
        return self

    def convert(self, values: pa.Array, conversions: Conversions) -> pa.Array:
        # It is tokenized later, once its prompt and tools are converted too.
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
    def has_prompt(self) -> bool:
        return self.prompt is not None

    @property
    def partners(self) -> dict[str, str]:
        return dict.fromkeys(filter(None, (self.prompt, self.tools)), "json")

    def follower(self, name: str) -> str:
        return f"{name}_loss"
