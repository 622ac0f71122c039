"""A worker as the training process sees it."""

import multiprocessing
import os
import pickle
import signal
import socket
import struct
import tempfile
import threading
from collections import deque
from contextlib import suppress
from dataclasses import dataclass, field
from queue import SimpleQueue
from typing import Any

import torch

from shardmill.loading.workers import messages
from shardmill.loading.workers.transforms import WHOLE_BATCH, Item, Work, WorkError
from shardmill.loading.workers.worker_process import (
    CURSOR_BYTES,
    NO_BATCH,
    Reply,
    map_cursor,
    serve,
)

_EXIT_SECONDS = 0.5


@dataclass
class WorkRequest:
    """Items sent to a worker. The other fields are filled in before `done` is set."""

    items: list[Item]
    done: threading.Event = field(default_factory=threading.Event)
    batches: list[Any] = field(default_factory=list)
    error: BaseException | None = None
    seconds: float = 0
    size: int = 0


class Worker:
    """A process, with a thread to feed it and one to drain it so that neither end waits."""

    def __init__(self, work: Work, pickled_work: bytes | None, start_method: str) -> None:
        self._work = work
        self._outbox: SimpleQueue[messages.Parts | None] = SimpleQueue()
        self._threads: list[threading.Thread] = []
        self.pending: deque[WorkRequest] = deque()
        self._channel, far_end = socket.socketpair()
        self._channel.setblocking(True)  # whatever socket.setdefaulttimeout says
        with far_end, tempfile.TemporaryFile(buffering=0) as file:
            file.write(struct.pack("3q", NO_BATCH, WHOLE_BATCH, False).ljust(CURSOR_BYTES))
            socket.send_fds(self._channel, [b"\0"], [file.fileno()])
            context: Any = multiprocessing.get_context(start_method)
            # Spawn's own way of passing a large argument hangs if the child dies while starting.
            inherited = None if pickled_work else work
            self._process = context.Process(
                target=serve,
                args=(far_end, inherited, os.getpid()),
                name="shardmill worker",
                daemon=True,
            )
            self._process.start()
            self._cursor = map_cursor(file.fileno())
        if pickled_work:
            self._outbox.put([pickle.PickleBuffer(pickled_work)])

    def connect(self) -> None:
        """Start the threads. A pool does this last, as forking is safest with few threads."""
        device = torch.accelerator.current_device_index() if self._work.pin_memory else None
        self._threads = [
            threading.Thread(target=self._feed, name="shardmill feed", daemon=True),
            threading.Thread(
                target=self._drain, args=[device], name="shardmill drain", daemon=True
            ),
        ]
        for thread in self._threads:
            thread.start()

    def submit(self, items: list[Item]) -> WorkRequest:
        parts = messages.pack([tuple(item) for item in items])
        request = WorkRequest(items, size=messages.size_of(parts))
        self.pending.append(request)
        self._outbox.put(parts)
        return request

    @property
    def is_alive(self) -> bool:
        return bool(self._threads) and self._threads[1].is_alive() and self._process.is_alive()

    def death(self) -> WorkError:
        """How the worker died, and on which row."""
        self._process.join(_EXIT_SECONDS)
        self.hang_up()
        self._threads[1].join()  # replies that were complete are no longer pending after this
        code = self._process.exitcode
        how = "closed its connection" if code is None else f"exited with code {code}"
        if code is not None and code < 0:
            how = f"was killed by signal {-code} ({signal.strsignal(-code)})"
        batch, row, started = self._cursor
        if not started:
            remedy = (
                "Its own error is printed above. Under spawn, define transforms in a file that "
                'can be imported, and start training below `if __name__ == "__main__":`.'
            )
            return WorkError(f"A worker {how} while starting. {remedy}", [])
        remedy = "Set num_workers=0 to debug the transform."
        if code == -signal.SIGKILL:
            remedy = "If memory ran out, lower num_workers, prefetch or the batch size."
        cause = f"A worker {how}. {remedy}"
        if batch == NO_BATCH or not self.pending:
            return WorkError(cause, [])
        return WorkError.at(cause, self.pending[0].items[batch], row)

    def hang_up(self) -> None:
        """An idle worker exits at this, and both threads end."""
        self._outbox.put(None)
        with suppress(OSError):
            self._channel.shutdown(socket.SHUT_RDWR)

    def reap(self) -> None:
        if not self.pending:
            self._process.join(_EXIT_SECONDS)  # lets it flush what a transform printed
        self._process.kill()
        self._process.join()
        for thread in self._threads:
            if thread is not threading.current_thread():  # garbage is collected on any thread
                thread.join()
        self._threads = []
        self._process.close()
        self._channel.close()
        self._cursor = []

    def _feed(self) -> None:
        with suppress(OSError):
            while parts := self._outbox.get():
                messages.send(self._channel, parts)

    def _drain(self, device: int | None) -> None:
        if device is not None:
            torch.accelerator.set_device_index(device)  # or every rank opens the first GPU
        with suppress(OSError, EOFError):
            while True:
                self._complete(messages.receive(self._channel))

    def _complete(self, parts: messages.Parts) -> None:
        request = self.pending.popleft()
        try:
            reply: Reply = messages.unpack(parts)
            request.seconds = reply.seconds
            request.size = max(request.size, messages.size_of(parts))
            for batch in reply.batches:
                request.batches.append(self._work.finish(messages.unpack(batch)))
            request.error = reply.failure.rebuild() if reply.failure else None
        except Exception as error:
            cause = f"The batch could not be received: {type(error).__name__}: {error}"
            request.error = WorkError.at(cause, request.items[len(request.batches)], WHOLE_BATCH)
            request.error.__cause__ = error
        request.done.set()
