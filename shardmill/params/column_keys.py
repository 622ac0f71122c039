"""The keys under `columns` in params.yaml."""

import re
from typing import Annotated, Literal, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    StrictBool,
    StrictFloat,
    StrictInt,
    StrictStr,
    model_validator,
)

from shardmill.base.values import Positive, Value


def _length_limit(limit: object) -> object:
    percentile = isinstance(limit, str) and re.fullmatch(r"p(100|[1-9]\d?(\.\d+)?)", limit)
    if not (limit is None or percentile or (type(limit) is int and 0 < limit < 2**31)):
        raise ValueError(f"{limit!r} is neither a length, such as 512, nor a percentile, as p99.")
    return limit


ColumnType = Literal[
    "number", "tensor", "sequence", "text", "bytes", "label", "image", "audio", "json", "chat",
]  # fmt: skip
Dtype = Literal[
    "bool", "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64",
    "float16", "float32", "float64",
]  # fmt: skip


class Bpe(Value):
    vocab_size: Annotated[int, Field(strict=True, ge=256, le=2**22)] = 8000
    special_tokens: tuple[str, ...] = ()


class LogMel(Value):
    sample_rate: Positive = 16000
    mels: Annotated[int, Field(strict=True, ge=1, le=1024)] = 80
    window_ms: Annotated[float, Field(ge=1, le=1000)] = 25
    hop_ms: Annotated[float, Field(ge=1, le=1000)] = 10


_Text = Annotated[str, Field(min_length=1)]
_LENGTH_KEYS = {"max_length", "overflow", "truncate_side"}
_KEYS_BY_TYPE = {
    "number": {"dtype", "missing"},
    "tensor": {"dtype", "shape"},
    "sequence": {"dtype", "shape", "classes", "stack", *_LENGTH_KEYS},
    "chat": {"tokenizer", "tools", *_LENGTH_KEYS},
    "text": {"tokenizer", "bpe", "eos", "pair", "tags", "missing", *_LENGTH_KEYS},
    "label": {"classes", "num_classes", "missing", "multiple", "separator"},
    "audio": {"log_mel", "stack", *_LENGTH_KEYS},
}


class ColumnParams(Value):
    type: ColumnType
    dtype: Dtype | None = None
    shape: tuple[Positive, ...] | None = None
    classes: tuple[str | int, ...] | None = None
    num_classes: Positive | None = None
    tokenizer: str | None = None
    bpe: Bpe | None = None
    eos: _Text | None = None
    pair: _Text | None = None
    tags: _Text | None = None
    tools: _Text | None = None
    log_mel: LogMel | None = None
    stack: Positive = 1
    max_length: Annotated[int | str | None, BeforeValidator(_length_limit)] = None
    overflow: Literal["truncate", "split"] = "truncate"
    truncate_side: Literal["right", "left"] = "right"
    drop: StrictBool = False
    missing: StrictStr | StrictInt | StrictFloat | None = None
    multiple: StrictBool = False
    separator: _Text | None = None

    @property
    def is_sequence(self) -> bool:
        return self.type == "sequence" or self.tokenizer is not None or self.log_mel is not None

    @property
    def read_as(self) -> str:
        """The type that the source's values have, before any tokenizing."""
        return "json" if self.type == "chat" else self.type

    @property
    def partner(self) -> str | None:
        """The other column that goes into this one's tokens, or is aligned with them."""
        return self.pair or self.tags or self.tools

    def follower(self, name: str) -> str | None:
        """The column with an item for each token of this one, whose name is `name`."""
        if self.type == "chat":
            return f"{name}_loss"
        return f"{name}_type_ids" if self.pair else self.tags

    @model_validator(mode="before")
    @classmethod
    def _dropped_needs_no_type(cls, keys: object) -> object:
        """As text, its cells raise no doubt about how its numbers are written."""
        return {"type": "text", **keys} if isinstance(keys, dict) and keys.get("drop") else keys

    @model_validator(mode="after")
    def _missing_suits_the_column(self) -> Self:
        if (value := self.missing) is None:
            return self
        if self.type == "number" and isinstance(value, str):
            raise ValueError(f"missing is {value!r}, but the column holds numbers. Give a number.")
        if self.type == "label" and (isinstance(value, float) or value == ""):
            raise ValueError(f"missing is {value!r}. Give the name or the number of a class.")
        if self.classes is not None and str(value) not in map(str, self.classes):
            raise ValueError(f"missing is {value!r}, which is not among classes. Add it there.")
        if self.num_classes and not (isinstance(value, int) and 0 <= value < self.num_classes):
            raise ValueError(f"missing is {value!r}. Give a class from 0 to num_classes - 1.")
        return self

    @model_validator(mode="after")
    def _keys_suit_the_type(self) -> Self:
        given = set(self.model_dump(exclude_defaults=True)) - {"type", "drop"}
        if self.drop and given:
            raise ValueError(f"{min(given)} has no effect on a column that is dropped. Remove it.")
        if self.separator and not self.multiple:
            raise ValueError("separator divides labels. Add `multiple: true`, or remove it.")
        if stray := sorted(given - _KEYS_BY_TYPE.get(self.type, set())):
            raise ValueError(f"{stray[0]} does not apply to type {self.type}. Remove it.")
        if (stray := sorted(given & {"stack", *_LENGTH_KEYS})) and not self.is_sequence:
            needed = "tokenizer" if self.type == "text" else "log_mel"
            raise ValueError(f"{stray[0]} counts tokens or frames. Add {needed}, or remove it.")
        if self.bpe and self.tokenizer != "bpe":
            raise ValueError("bpe applies only with `tokenizer: bpe`. Set that, or remove it.")
        if self.overflow == "split" and self.max_length is None:
            raise ValueError("`overflow: split` needs max_length, the length of a segment.")
        if self.classes is not None and self.num_classes is not None:
            raise ValueError("give classes or num_classes, not both.")
        if self.classes is not None and len(set(map(str, self.classes))) < len(self.classes):
            raise ValueError("classes names a class twice. Remove one.")
        return self

    @model_validator(mode="after")
    def _tokenizer_suits_the_keys(self) -> Self:
        if self.type == "chat" and self.tokenizer in (None, "bytes", "bpe"):
            raise ValueError("a chat needs a tokenizer with a template. Name a model or a folder.")
        if self.pair and self.tags:
            raise ValueError("give pair or tags, not both.")
        if self.pair and self.tokenizer in (None, "bytes"):
            raise ValueError("pair needs a tokenizer other than `bytes`. Name one.")
        if self.tags and self.tokenizer in (None, "bytes", "bpe"):
            raise ValueError("tags needs a pretrained tokenizer. Name a model, a folder or a file.")
        if self.tags and self.missing is not None:
            raise ValueError("missing does not apply to a list of words. Remove it.")
        if self.eos and not self.tokenizer:
            raise ValueError("eos is a token. Add tokenizer, or remove it.")
        if self.eos and self.tokenizer == "bytes" and len(self.eos.encode()) > 1:
            raise ValueError('with `bytes`, eos is one ASCII character, such as "\\0".')
        return self


def _with_partners(columns: dict[str, ColumnParams]) -> dict[str, ColumnParams]:
    """Naming a column under pair, tags or tools declares it too."""
    declared, tagged = dict(columns), set()
    for name, column in sorted(columns.items()):
        if not column.tags and (made := column.follower(name)) in columns:
            raise ValueError(f"{name} makes the column {made}. Remove its declaration.")
        if (partner := column.partner) is None:
            continue
        if partner == name or partner in tagged:
            whose = "the column itself" if partner == name else "another column's tags"
            raise ValueError(f"{name} names {whose}. Name a column of its own.")
        kind: ColumnType = "text" if column.pair else "label" if column.tags else "json"
        own = declared.setdefault(partner, ColumnParams(type=kind))
        if own.drop and not column.tags:
            declared[partner] = own.model_copy(update={"type": kind})
        elif own.type != kind or own.tokenizer or own.multiple or own.drop:
            raise ValueError(
                f"columns.{partner} goes with {name}, so it should have type {kind}, with no "
                "tokenizer or multiple. Correct it, or remove its declaration."
            )
        tagged.update([partner] if column.tags else [])
    return declared


Columns = Annotated[dict[str, ColumnParams], AfterValidator(_with_partners)]
