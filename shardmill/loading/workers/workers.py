"""The pipeline that decodes, transforms and pins a loader's batches, in workers or in place."""

import logging
import multiprocessing
from collections.abc import Callable, Generator, Iterator, Mapping
from itertools import chain
from typing import Any, Literal

import torch

from shardmill.base.errors import Error, suggest
from shardmill.formats.manifest import Column
from shardmill.loading.batches.collate import Collate
from shardmill.loading.decoders.decoder import Decoder, check_decoders
from shardmill.loading.workers.cores import usable_cores
from shardmill.loading.workers.pool import Pool
from shardmill.loading.workers.steady_masks import SteadyMasks
from shardmill.loading.workers.transforms import Batch, Item, Row, Work, WorkError
from shardmill.loading.workers.tuning import TuningSample, choose, measure_speeds

__all__ = ["Item", "Pipeline"]

log = logging.getLogger(__name__)

_MAX_WORKERS = 1024
_ROWS_NAMED = 3


class Pipeline:
    """Runs a loader's `Work` on each batch, in a pool of workers or in this process."""

    def __init__(
        self,
        columns: Mapping[str, Column],
        *,
        transform: Callable[[Row], Mapping[str, Any]] | None,
        batch_transform: Callable[[Batch], Any] | None,
        decode: Mapping[str, Decoder] | None,
        collate_rows: Collate,
        num_workers: int | Literal["auto"],
        pin_memory: bool,
        prefetch: int,
        start_method: str | None,
        describe_row: Callable[[int], str],
    ) -> None:
        for name, function in (("transform", transform), ("batch_transform", batch_transform)):
            if function is not None and not callable(function):
                raise Error(f"{name} is {function!r}, which cannot be called. Pass a function.")
        check_decoders(decode, columns)
        _check_workers(num_workers, prefetch, start_method)
        if pin_memory and not _can_pin():
            log.warning("pin_memory is ignored: there is no accelerator to pin memory for.")
            pin_memory = False
        decoders = {name: own.for_column(columns[name]) for name, own in (decode or {}).items()}
        self.work = Work(decoders, transform, batch_transform, collate_rows, pin_memory)
        self.num_workers = None if num_workers == "auto" else num_workers
        self._prefetch = prefetch
        self._start_method = start_method
        self._describe_row = describe_row
        self._pool: Pool | None = None
        self._steady = SteadyMasks(collate_rows) if transform and not batch_transform else None

    def run(self, items: Iterator[Item]) -> Generator[Any, None, None]:
        """A batch for each item, in order. Workers stay for the next run."""
        try:
            if self.num_workers is None:
                sample = TuningSample.take(items)
                self._tune(sample)
                items = chain(iter(sample.items), items)
                del sample
            if not self.num_workers:
                batches = self.work.run_here(items)
            else:
                if self._pool is None or not self._pool.is_open:
                    self._pool = self.start_pool(self.num_workers)
                batches = self._pool.run(items)
            yield from self._steady(batches) if self._steady else batches
        except WorkError as error:
            raise self.explain(error) from error.__cause__

    def close(self) -> None:
        if self._pool is not None:
            self._pool.close()
            self._pool = None

    def start_pool(self, count: int) -> Pool:
        return Pool(self.work, count, self._prefetch, self._start_method)

    def explain(self, error: WorkError) -> Error:
        """The error with the origin of its rows."""
        named = [self._describe_row(row_id) for row_id in error.row_ids[:_ROWS_NAMED]]
        if len(named) < 2:
            return Error(": ".join([*named, error.cause]))
        more = len(error.row_ids) - len(named)
        rows = "; ".join(named) + (f"; and {more} more" if more else "")
        return Error(f"In the batch of {rows}: {error.cause}")

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_pool": None}

    def _tune(self, sample: TuningSample) -> None:
        if not (self.work.runs_user_code or self.work.decode):
            self.num_workers = 0
        elif sample.items:
            cores = usable_cores()
            self._pool = self.start_pool(cores)
            try:
                self.num_workers = choose(measure_speeds(self.work, sample, self._pool, cores))
            finally:
                self._pool.shrink(self.num_workers or 0)
            log.info("num_workers=auto chose %d of %d usable cores.", self.num_workers, cores)


def _can_pin() -> bool:
    # Apple's GPUs share the processor's memory, and PyTorch does not pin for them.
    return torch.accelerator.is_available() and not torch.backends.mps.is_available()


def _check_workers(num_workers: object, prefetch: object, start_method: str | None) -> None:
    if num_workers != "auto" and not (
        type(num_workers) is int and 0 <= num_workers <= _MAX_WORKERS
    ):
        raise Error(f'num_workers is {num_workers!r}. Give 0 to {_MAX_WORKERS}, or "auto".')
    if type(prefetch) is not int or prefetch < 1:
        raise Error(f"prefetch is {prefetch!r}. Give a whole number above 0.")
    methods = multiprocessing.get_all_start_methods()
    if start_method is not None and start_method not in methods:
        raise Error(f"{start_method!r} is not a start_method. {suggest(start_method, methods)}")
