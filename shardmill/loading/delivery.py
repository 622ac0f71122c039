"""Turning an epoch's planned steps into one rank's batches."""

import logging
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing
from typing import TYPE_CHECKING, Any

import numpy as np
import torch

from shardmill.formats.manifest import ORIGIN
from shardmill.loading.batches.feed import Feed
from shardmill.loading.batches.output import ROW_ID, BatchForm
from shardmill.loading.planning.hashing import derive, hashes
from shardmill.loading.planning.plan import Plan
from shardmill.loading.planning.rank_steps import EpochSteps
from shardmill.loading.planning.selection import Selection

if TYPE_CHECKING:
    from shardmill.loading.workers.transforms import Item
    from shardmill.loading.workers.workers import Pipeline

log = logging.getLogger(__name__)


class Delivery:
    """What reads a loader's batches, and sends them through its pipeline if it has one."""

    def __init__(self, selection: Selection, form: BatchForm, pipeline: "Pipeline | None") -> None:
        self._selection, self._form, self._pipeline = selection, form, pipeline
        self._feed: Feed | None = None

    @property
    def num_workers(self) -> int | None:
        return self._pipeline.num_workers if self._pipeline else 0

    def batches(self, steps: EpochSteps, rank: int, world_size: int) -> Generator[Any, None, None]:
        form = self._form
        if self._feed is None:
            id_key = form.id_key or (ORIGIN if self._pipeline else None)
            self._feed = Feed(self._selection, form.outputs, id_key)
            self._warn_of_shared_lanes(steps.plan, world_size)
        if self._pipeline:
            batches = self._pipeline.run(self._items(self._feed, steps, rank))
        else:
            batches = self._feed.batches(steps, rank, torch.from_numpy)
        return _narrowed(batches, form.bfloat16) if form.bfloat16 else batches

    def prepare(self, rank: int, plan: Plan) -> None:
        """Starts to read for a coming epoch."""
        if feed := self._feed:
            feed.prepare(rank, plan)

    def close(self) -> None:
        self._feed = None
        if self._pipeline:
            self._pipeline.close()

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_feed": None}

    def _warn_of_shared_lanes(self, plan: Plan, world_size: int) -> None:
        is_shared = plan.windows > 1 and plan.lanes % world_size
        if is_shared and any(data.reader.is_remote for data in self._selection.mix.datasets):
            log.warning(
                "Each rank fetches more than its share of the data, as world_size=%d does not "
                "divide the window's lanes (%d). A world size that divides 96 needs shuffle=True "
                "and a window of at least 12 blocks for each rank, and under max_tokens 64 batches "
                "for each (128 under pack). Raise window, or run `dvc pull`.",
                world_size, plan.lanes,
            )  # fmt: skip

    def _items(self, feed: Feed, steps: EpochSteps, rank: int) -> "Iterator[Item]":
        """Yields the batches with their row ids and seeds, for decoding and transforms."""
        from shardmill.loading.workers.transforms import Item

        seed = derive(steps.plan.batching.seed, steps.plan.epoch, "transform")
        repeats = self._selection.repeats
        for batch, place in zip(feed.batches(steps, rank, None), steps.places(rank), strict=True):
            ids = batch.pop(ORIGIN) if ORIGIN in batch else batch[ROW_ID].copy()
            # A row that comes twice is told apart by its place in the plan, which no rank changes.
            keys = hashes(place.batch, place.offset + np.arange(len(ids))) if repeats else None
            yield Item(batch, ids, seed, keys)


def _narrowed(
    batches: Generator[Any, None, None], names: Sequence[str]
) -> Generator[Any, None, None]:
    """Casts the named columns to bfloat16, which NumPy lacks."""
    with closing(batches):
        for batch in batches:
            for name in names:
                if isinstance(batch, dict) and torch.is_tensor(wide := batch.get(name)):
                    narrow = wide.bfloat16()
                    batch[name] = narrow.pin_memory() if wide.is_pinned() else narrow
            yield batch
