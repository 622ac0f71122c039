"""The keys under `columns` in params.yaml."""

import re
from typing import Annotated, Literal, Self

from pydantic import (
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
    "number", "tensor", "sequence", "text", "bytes", "label", "image", "audio", "json",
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


_LENGTH_KEYS = {"max_length", "overflow", "truncate_side"}
_KEYS_BY_TYPE = {
    "number": {"dtype", "missing"},
    "tensor": {"dtype", "shape"},
    "sequence": {"dtype", "shape", "stack", *_LENGTH_KEYS},
    "text": {"tokenizer", "bpe", "missing", *_LENGTH_KEYS},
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
    log_mel: LogMel | None = None
    stack: Positive = 1
    max_length: Annotated[int | str | None, BeforeValidator(_length_limit)] = None
    overflow: Literal["truncate", "split"] = "truncate"
    truncate_side: Literal["right", "left"] = "right"
    drop: StrictBool = False
    missing: StrictStr | StrictInt | StrictFloat | None = None
    multiple: StrictBool = False
    separator: Annotated[str, Field(min_length=1)] | None = None

    @property
    def is_sequence(self) -> bool:
        return self.type == "sequence" or self.tokenizer is not None or self.log_mel is not None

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
