"""What a loader asks of a decoder."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from typing import Any, ClassVar, NamedTuple

import numpy as np

from shardmill.base.errors import Error, suggest
from shardmill.formats.manifest import Column
from shardmill.loading.batches.collate import Collate


class Target(NamedTuple):
    """The column of a batch that decoded rows go into."""

    name: str
    collate_rows: Collate
    has_transform: bool  # which takes the rows one by one, so their shapes may differ
    batch: Mapping[str, Any]  # for a decoder that changes other columns in step with its own
    decode: Mapping[str, "Decoder"]  # all the loader's decoders


class Decoder(ABC):
    """A decoder turns a column of files into arrays. Users pass one as `decode={column: ...}`.

    A subclass sets `KIND` and defines `decode`. It is sent to workers, so pickle must accept it.
    """

    # The kind of column that it decodes. Every decoder also takes plain `bytes`.
    KIND: ClassVar[str] = "bytes"

    def check(  # noqa: B027
        self, name: str, columns: Mapping[str, Column], decode: Mapping[str, "Decoder"]
    ) -> None:
        """Refuse to decode the column `name` beside a loader's other columns and decoders."""

    def for_column(self, column: Column) -> "Decoder":
        """Give the decoder to use for this column, which may fill in what was left open."""
        return self

    @abstractmethod
    def decode(self, content: bytes, seed: int) -> Any:
        """Decode one row's file to an array, or to whatever this class's `collate` takes.

        Random draws must come from `seed` alone. It is the same for all the columns of a row,
        for any number of workers and after a resume, and differs between rows and epochs.
        """

    def collate(self, rows: Iterator[Any], target: Target) -> dict[str, Any]:
        """Join decoded rows into keys of the batch, as those of a transform are joined.

        Rows are decoded as they are taken, so an error names the row that was taken last.
        There may be none, in a rank's last batch.
        """
        if decoded := [{target.name: row} for row in rows]:
            return target.collate_rows(decoded)
        one_row = target.collate_rows([{target.name: np.zeros(1, np.float32)}])
        return {key: values[:0] for key, values in one_row.items()}

    def finish(self, values: Any) -> Any:
        """Give the collated column its final form. Do here what makes it larger.

        This runs after the batch has left its worker, unless a transform needs it sooner.
        """
        return values


def check_decoders(decode: object, columns: Mapping[str, Column]) -> None:
    """Refuse a loader's `decode` unless it gives loaded columns decoders of their kinds."""
    if decode is None:
        return
    if not isinstance(decode, Mapping):
        raise Error('decode maps columns to decoders, as in {"image": shardmill.Image(224)}.')
    for name, decoder in decode.items():
        if name not in columns:
            raise Error(f"decode names {name!r}, which is not loaded. {suggest(name, columns)}")
        if not isinstance(decoder, Decoder):
            raise Error(
                f"decode[{name!r}] is {decoder!r}. Give shardmill.Image() or another decoder."
            )
        column = columns[name]
        if column.type != "bytes" and decoder.KIND not in (column.type, column.kind):
            raise Error(
                f"{type(decoder).__name__} decodes {decoder.KIND} files, and {name!r} is "
                f"{column.describe()}. Remove it from decode; a batch_transform can scale "
                "numbers."
            )
        decoder.check(name, columns, decode)
