"""The keys of params.yaml and their defaults."""

import re
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, StrictBool, model_validator

from shardmill.sizes import parse_size
from shardmill.sources.entry import Entry
from shardmill.stored import Value


def _split_name(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9][\w.-]{0,63}", name, re.ASCII):
        raise ValueError(f"{name!r} cannot name a split. Use letters, digits, '_', '-' and '.'.")
    return name


def _length_limit(limit: object) -> object:
    percentile = isinstance(limit, str) and re.fullmatch(r"p(100|[1-9]\d?(\.\d+)?)", limit)
    if not (limit is None or percentile or (type(limit) is int and 0 < limit < 2**31)):
        raise ValueError(f"{limit!r} is neither a length, such as 512, nor a percentile, as p99.")
    return limit


Size = Annotated[int, BeforeValidator(parse_size)]
Count = Annotated[int, Field(strict=True, ge=0, lt=2**63)]
Positive = Annotated[int, Field(strict=True, ge=1, lt=2**31)]
Fraction = Annotated[float, Field(ge=0, le=1)]
SplitName = Annotated[str, AfterValidator(_split_name)]
ColumnType = Literal["number", "tensor", "sequence", "text", "bytes", "label", "image", "audio"]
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
    "number": {"dtype"},
    "tensor": {"dtype", "shape"},
    "sequence": {"dtype", "shape", "stack", *_LENGTH_KEYS},
    "text": {"tokenizer", "bpe", *_LENGTH_KEYS},
    "label": {"classes", "num_classes"},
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

    @property
    def is_sequence(self) -> bool:
        return self.type == "sequence" or self.tokenizer is not None or self.log_mel is not None

    @model_validator(mode="after")
    def _keys_suit_the_type(self) -> Self:
        given = set(self.model_dump(exclude_defaults=True)) - {"type"}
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


class Holdout(Value):
    fraction: Annotated[float, Field(gt=0, lt=1)]
    by: str | None = None
    split: SplitName = "validation"


class Rows(Value):
    max_bad: Count = 0
    dedup: StrictBool = False
    holdout: Holdout | None = None


class Shuffle(Value):
    seed: Count = 0
    shard_size: Size = 64_000_000
    shards: Annotated[int, Field(strict=True, ge=1, le=1_000_000)] | None = None
    compression: Literal["zstd", "lz4"] | None = None


class Index(Value):
    length: str | None = None
    buckets: Annotated[int, Field(strict=True, ge=1, le=1024)] = 64


class Gates(Value):
    max_row_drop: Fraction | None = 0.1
    allow_schema_change: StrictBool = False
    max_quarantined: Fraction | None = 0.01
    allow_empty_source: StrictBool = False


class Cluster(Value):
    address: str
    exchange: str


class Runtime(Value):
    memory: Size = 1_000_000_000
    workers: Annotated[int, Field(strict=True, ge=1, le=1024)] = 2
    offline: StrictBool = False
    store: str | None = None
    cluster: Cluster | None = None


class Params(Value):
    sources: Annotated[dict[SplitName, tuple[Entry, ...]], Field(min_length=1)]
    columns: dict[str, ColumnParams] = Field(default_factory=dict)
    rows: Rows = Rows()
    shuffle: Shuffle = Shuffle()
    index: Index = Index()
    gates: Gates = Gates()
    runtime: Runtime = Runtime()

    @model_validator(mode="after")
    def _sections_agree(self) -> Self:
        if holdout := self.rows.holdout:
            if "train" not in self.sources:
                raise ValueError("rows.holdout takes rows from train. Add sources.train.")
            if holdout.split in self.sources:
                raise ValueError(
                    f"rows.holdout would make the split {holdout.split!r}, which sources has "
                    "already. Set rows.holdout.split to another name."
                )
        if sum(column.overflow == "split" for column in self.columns.values()) > 1:
            raise ValueError("only one of the columns can have `overflow: split`.")
        return self
