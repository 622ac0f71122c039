"""The work done on one batch, the same in a worker and in the training process."""

from collections.abc import Callable, Iterator, Mapping, MutableSequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch

from shardmill.base.errors import Error
from shardmill.loading.batches.collate import Collate
from shardmill.loading.decoders.decoder import Decoder, Target
from shardmill.loading.workers.randomness import (
    borrowed_generators,
    decoder_seeds,
    seed_batch,
    seeded_rows,
)
from shardmill.loading.workers.steady_masks import MasksOnDemand

Batch = dict[str, Any]
Row = dict[str, Any]

# A cursor is [batch, row]: where the work stands. A worker's is shared, to explain its death.
Cursor = MutableSequence[int]
WHOLE_BATCH = -1


class Item(NamedTuple):
    """A gathered batch on its way to being worked on, with its row ids and the epoch's seed."""

    batch: Batch
    row_ids: np.ndarray
    seed: int
    keys: np.ndarray | None = None  # what to seed each row from, if not from its id

    @property
    def row_keys(self) -> np.ndarray:
        return self.row_ids if self.keys is None else self.keys


class WorkError(Exception):
    """Work failed on a row of `row_ids`, or on all of them. The pipeline adds their origin."""

    def __init__(self, cause: str, row_ids: list[int]) -> None:
        super().__init__(cause, row_ids)
        self.cause, self.row_ids = cause, row_ids

    @classmethod
    def at(cls, cause: str, item: Item, row: int) -> "WorkError":
        row_ids = item.row_ids if row == WHOLE_BATCH else item.row_ids[row : row + 1]
        return cls(cause, row_ids.tolist())


@dataclass(frozen=True)
class Work:
    """What is done to each gathered batch: decoding, the user's transforms, and pinning."""

    decode: Mapping[str, Decoder]
    transform: Callable[[Row], Mapping[str, Any]] | None
    batch_transform: Callable[[Batch], Any] | None
    collate_rows: Collate
    pin_memory: bool

    @property
    def runs_user_code(self) -> bool:
        return self.transform is not None or self.batch_transform is not None

    def apply(self, item: Item, cursor: Cursor) -> Any:
        """Decodes and transforms a batch, which a worker can do."""
        batch, step = dict(item.batch), ""
        try:
            for name, decoder in self.decode.items():
                step = f"Decoding {name!r}"
                target = Target(
                    name, self.collate_rows, self.transform is not None, batch, self.decode
                )
                batch |= decoder.collate(_decoded_rows(decoder, batch[name], item, cursor), target)
            if self.runs_user_code:
                self._finish_decoding(batch)
            if self.transform is not None and len(item.row_ids):
                step = "transform"
                rows = _transform_rows(self.transform, batch, item, cursor)
                step = "Collating what transform returned"
                self.collate_rows.check_names(rows[0])
                batch = self.collate_rows(rows)
            if self.batch_transform is None:
                return batch
            step = "batch_transform"
            seed_batch(item.seed, item.row_keys)
            batch = to_tensors(batch)
            result = self.batch_transform(MasksOnDemand(batch) if self.transform else batch)
            if result is None:
                raise Error("it returned None. Return the batch.")
            return dict(result) if type(result) is MasksOnDemand else result
        except Exception as error:
            kind = "" if isinstance(error, Error) else f"{type(error).__name__}: "
            raise WorkError.at(f"{step} failed: {kind}{error}", item, cursor[1]) from error

    def finish(self, batch: Any) -> Any:
        """Does the rest, which must be done in the training process."""
        if not self.runs_user_code:
            self._finish_decoding(batch)
        if self.batch_transform is None:
            batch = to_tensors(batch)
        return _pinned(batch) if self.pin_memory else batch

    def run_here(self, items: Iterator[Item]) -> Iterator[Any]:
        for item in items:
            if self.runs_user_code:
                with borrowed_generators():
                    batch = self.apply(item, [0, WHOLE_BATCH])
            else:
                batch = self.apply(item, [0, WHOLE_BATCH])
            yield self.finish(batch)

    def _finish_decoding(self, batch: Batch) -> None:
        for name, decoder in self.decode.items():
            batch[name] = decoder.finish(batch[name])


def to_tensors(batch: Batch) -> Batch:
    return {
        key: torch.from_numpy(value) if type(value) is np.ndarray else value
        for key, value in batch.items()
    }


def _decoded_rows(
    decoder: Decoder, contents: list[bytes | None], item: Item, cursor: Cursor
) -> Iterator[Any]:
    seeds = decoder_seeds(item.seed, item.row_keys)
    for position, (content, seed) in enumerate(zip(contents, seeds, strict=True)):
        cursor[1] = position
        if content is None:
            raise Error("it is null. Remove the row at its source, or decode in a transform.")
        yield decoder.decode(content, seed)
    cursor[1] = WHOLE_BATCH


def _transform_rows(
    transform: Callable[[Row], Mapping[str, Any]], batch: Batch, item: Item, cursor: Cursor
) -> list[Row]:
    rows = _split_rows(batch)
    for position in seeded_rows(item.seed, item.row_keys):
        cursor[1] = position
        row = transform(rows[position])
        if type(row) is not dict:
            if not isinstance(row, Mapping):
                raise Error(f"it returned {type(row).__name__}. Return the row as a dict.")
            row = dict(row)
        rows[position] = row
        if row.keys() != rows[0].keys():
            raise Error(
                f"it returned the keys {list(row)}, but {list(rows[0])} for another row. "
                "Return the same keys for every row."
            )
    cursor[1] = WHOLE_BATCH
    return rows


def _split_rows(batch: Batch) -> list[Row]:
    columns = dict(batch)
    for name, values in batch.items():
        mask = batch.get(f"{name}_mask")
        if f"{name}_length" in batch and isinstance(mask, np.ndarray) and mask.dtype == bool:
            del columns[f"{name}_mask"], columns[f"{name}_length"]
            columns[name] = [row[real] for row, real in zip(values, mask, strict=True)]
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


def _pinned(value: Any) -> Any:
    if isinstance(value, torch.Tensor):
        return value.pin_memory()
    if type(value) is dict:
        return {key: _pinned(member) for key, member in value.items()}
    if type(value) in (list, tuple):
        return type(value)(map(_pinned, value))
    return value
