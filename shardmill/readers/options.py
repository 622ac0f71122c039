"""The `format` and `options` keys of a source."""

from typing import Literal

from shardmill.stored import Value

Format = Literal["csv", "jsonl", "parquet", "arrow", "npz"]


class Options(Value):
    delimiter: str | None = None
