"""Processes that do not outlive the one that started them, even if it is killed."""

import math
import os
import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress

import psutil

PARENT_VARIABLE = "SHARDMILL_PARENT"  # names the refresh to a command that it has DVC run

_POLL_SECONDS = 0.1
_CLOCK_SECONDS = 2  # a process's start is counted from the boot, whose time is known to a second


def is_alive(pid: int, since: float = math.inf) -> bool:
    """Returns whether the process `pid` is still running.

    A process that started after the time `since` is another one with the same number.
    """
    try:
        process = psutil.Process(pid)
        is_the_same = process.create_time() <= since + _CLOCK_SECONDS
        return is_the_same and process.status() != psutil.STATUS_ZOMBIE
    except (psutil.Error, ValueError):
        return False


def end_with(pid: int) -> None:
    """End this process and its children as soon as the process `pid` has gone."""

    def end_if_orphaned() -> None:
        if not is_alive(pid):
            kill_all(psutil.Process().children(recursive=True))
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
                kill_all([child, *child.children(recursive=True)])
                child.wait(timeout=5)
        raise


def kill_all(processes: Iterable[psutil.Process]) -> None:
    """Kills those of these processes that are still there."""
    for process in processes:
        with suppress(psutil.Error):
            process.kill()
