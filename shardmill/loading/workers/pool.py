"""Spreading batches over workers and taking them back in order."""

import multiprocessing
import os
import pickle
import weakref
from collections import deque
from collections.abc import Iterator
from typing import Any

from shardmill.base.errors import Error
from shardmill.loading.workers.transforms import Item, Work
from shardmill.loading.workers.worker_handle import Worker, WorkRequest

# A message takes as many batches as fit all three, so that light work shares the cost of waking
# a process while heavy work still spreads evenly.
_MESSAGE_SECONDS = 0.01
_MESSAGE_BYTES = 1 << 20
_MESSAGE_BATCHES = 128

_WATCH_SECONDS = 0.2


class Pool:
    """A set of worker processes, which gives batches back in the order that they were sent."""

    def __init__(self, work: Work, count: int, prefetch: int, start_method: str | None) -> None:
        if multiprocessing.current_process().daemon:
            raise Error(
                "This process is a daemon, such as a DataLoader's worker, and cannot start "
                "workers. Iterate the Loader directly, or set num_workers=0."
            )
        method = (
            start_method
            or multiprocessing.get_start_method(allow_none=True)
            or multiprocessing.get_all_start_methods()[0]
        )
        pickled_work = None if method == "fork" else _pickled(work, method)
        self._prefetch = prefetch
        self._batches_per_message = 1
        self._owner = os.getpid()
        self._workers: list[Worker] = []
        self.close = weakref.finalize(self, _stop, self._workers, 0, self._owner)
        try:
            for _ in range(count):
                self._workers.append(Worker(work, pickled_work, method))
            for worker in self._workers:
                worker.connect()
        except BaseException:
            self.close()
            raise

    @property
    def is_open(self) -> bool:
        """Whether the workers can be used, which they cannot in a fork of the training process."""
        return self.close.alive and self._owner == os.getpid()

    def shrink(self, count: int) -> None:
        _stop(self._workers, count, self._owner)

    def run(self, items: Iterator[Item], count: int | None = None) -> Iterator[Any]:
        """Finished batches in the items' order, from the first `count` workers or from all."""
        workers = self._workers[:count]
        sent: deque[tuple[Worker, WorkRequest]] = deque()
        end: Exception | None = None
        while True:
            self._check_open()
            while end is None and len(sent) < self._prefetch * len(workers):
                chunk, end = _take(items, self._batches_per_message)
                if chunk:
                    worker = min(workers, key=lambda worker: len(worker.pending))
                    sent.append((worker, worker.submit(chunk)))
            if not sent:
                break
            request = self._wait(*sent.popleft())
            request.batches.reverse()
            while request.batches:
                yield request.batches.pop()
            if request.error:
                raise request.error
        if end is not None and not isinstance(end, StopIteration):
            raise end

    def _wait(self, worker: Worker, request: WorkRequest) -> WorkRequest:
        """Waits for a request, and learns from it how many batches the next message should take."""
        while not request.done.wait(_WATCH_SECONDS):
            self._check_open()
            if not worker.is_alive:
                death = worker.death()
                if not request.done.is_set():
                    self.close()
                    raise death
        room = min(_MESSAGE_SECONDS / max(request.seconds, 1e-6), _MESSAGE_BYTES / request.size)
        fitting = int(len(request.items) * min(room, 4))
        self._batches_per_message = max(1, min(fitting, _MESSAGE_BATCHES))
        return request

    def _check_open(self) -> None:
        if not self.is_open:
            raise Error("The loader's workers were closed during this pass. Iterate it again.")


def _take(items: Iterator[Item], count: int) -> tuple[list[Item], Exception | None]:
    """Up to `count` items, and what ended them. An error waits until its turn comes."""
    chunk = []
    try:
        for _ in range(count):
            chunk.append(next(items))
    except Exception as end:
        return chunk, end.with_traceback(None) if isinstance(end, StopIteration) else end
    return chunk, None


def _pickled(work: Work, method: str) -> bytes:
    try:
        return pickle.dumps(work)
    except Exception as error:
        raise Error(
            f"Workers started by {method} need a transform that pickle accepts: {error}. Use a "
            "function or class defined at the top level of a module."
        ) from error


def _stop(workers: list[Worker], keep: int, owner: int) -> None:
    if os.getpid() == owner:
        leaving, workers[keep:] = workers[keep:], []
        for worker in leaving:
            worker.hang_up()
        for worker in leaving:
            worker.reap()
