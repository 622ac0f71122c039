"""The loop that runs inside a worker process."""

import gc
import mmap
import pickle
import signal
import socket
import time
import traceback
from contextlib import suppress
from typing import NamedTuple, cast

import torch

from shardmill.base.lifetime import end_with
from shardmill.loading.workers import messages
from shardmill.loading.workers.transforms import WHOLE_BATCH, Cursor, Item, Work, WorkError

CURSOR_BYTES = 24
NO_BATCH = -1


class Failure(NamedTuple):
    """A WorkError with its cause and traceback, which pickling an exception would lose."""

    error: WorkError
    cause: bytes
    trace: str

    @classmethod
    def of(cls, error: WorkError) -> "Failure":
        cause = b""
        with suppress(Exception):
            cause = pickle.dumps(error.__cause__)
        return cls(error, cause, "".join(traceback.format_exception(error.__cause__)))

    def rebuild(self) -> WorkError:
        try:
            cause = pickle.loads(self.cause)
        except Exception:
            cause = RuntimeError(self.error.cause)
        cause.add_note(f"In the worker:\n{self.trace}")
        self.error.__cause__ = cause
        return self.error


class Reply(NamedTuple):
    """A worker's answer: the finished batches, its time, and what stopped it, if anything."""

    batches: list[messages.Parts]
    seconds: float
    failure: Failure | None


def map_cursor(descriptor: int) -> Cursor:
    """[batch, row, whether the worker has started], readable after the worker's death."""
    return cast(Cursor, memoryview(mmap.mmap(descriptor, CURSOR_BYTES)).cast("q"))


def serve(channel: socket.socket, inherited: Work | None, parent: int) -> None:
    """Answer each list of items with a Reply, until the other end hangs up."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the training process's to handle
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    gc.freeze()  # collecting what a fork inherited would copy its pages and run its finalisers
    torch.set_num_threads(1)
    end_with(parent)
    channel.setblocking(True)
    with suppress(EOFError, ConnectionError):
        _, descriptors, _, _ = socket.recv_fds(channel, 1, 1)
        if not descriptors:
            return
        cursor = map_cursor(descriptors[0])
        work = inherited or pickle.loads(messages.receive(channel)[0])
        cursor[2] = True
        while True:
            request = messages.receive(channel)
            messages.send(channel, messages.pack(_answer(work, request, cursor)))


def _answer(work: Work, request: messages.Parts, cursor: Cursor) -> Reply:
    start = time.perf_counter()
    items = [Item(*fields) for fields in messages.unpack(request)]
    batches, failure = [], None
    try:
        for position, item in enumerate(items):
            cursor[0], cursor[1] = position, WHOLE_BATCH
            # A transform may fill the same array again for the next batch.
            batches.append(_pack(work.apply(item, cursor), item, copy=item is not items[-1]))
    except WorkError as error:
        failure = Failure.of(error)
    cursor[0] = NO_BATCH
    return Reply(batches, time.perf_counter() - start, failure)


def _pack(batch: object, item: Item, copy: bool) -> messages.Parts:
    try:
        return messages.pack(batch, copy=copy)
    except Exception as error:
        cause = f"The batch cannot leave its worker: {error}. Return only what pickle accepts."
        raise WorkError.at(cause, item, WHOLE_BATCH) from error
