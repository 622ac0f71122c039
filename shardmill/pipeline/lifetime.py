"""Processes that do not outlive the one that started them, even if it is killed."""

import os
import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress

import psutil

PARENT_VARIABLE = "SHARDMILL_PARENT"  # names the refresh to a command that it has DVC run

_POLL_SECONDS = 0.1


def is_alive(pid: int) -> bool:
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except (psutil.Error, ValueError):
        return False


def end_with(pid: int) -> None:
    """End this process and its children as soon as the process `pid` has gone."""

    def end_if_orphaned() -> None:
        if not is_alive(pid):
            _kill(psutil.Process().children(recursive=True))
            os._exit(1)

    def watch() -> None:
        while True:
            time.sleep(_POLL_SECONDS)
            end_if_orphaned()

    end_if_orphaned()
    threading.Thread(target=watch, name="end-with-parent", daemon=True).start()


@contextmanager
def ending_new_children() -> Iterator[None]:
    """If the block is interrupted, kill the processes that it started."""
    earlier = set(psutil.Process().children())
    try:
        yield
    except BaseException:
        for child in set(psutil.Process().children()) - earlier:
            with suppress(psutil.Error):
                _kill([child, *child.children(recursive=True)])
                child.wait(timeout=5)
        raise


def _kill(processes: Iterable[psutil.Process]) -> None:
    for process in processes:
        with suppress(psutil.Error):
            process.kill()
