"""Measuring inside a contender's process."""

import os
import re
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from time import perf_counter

CORES = len(os.sched_getaffinity(0))
LOADING_SECONDS = 1.0

Epoch = Callable[[], Iterable[dict]]


@contextmanager
def measured(with_children: bool = False) -> Iterator[dict]:
    """Yields figures that gain the block's `seconds` and the process's `peak_mb`."""
    figures, done, samples = {}, threading.Event(), [0]

    def sample() -> None:
        while not done.wait(0.5):
            samples.append(_family_bytes())

    if with_children:
        threading.Thread(target=sample, daemon=True).start()
    started = perf_counter()
    yield figures
    figures["seconds"] = perf_counter() - started
    done.set()
    # Unlike ru_maxrss, this does not start from the size of the process that forked this one.
    peak = 1024 * int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1])
    figures["peak_mb"] = max(peak, *samples) / 1e6


def whole_epochs_rate(epoch: Epoch, count: Callable[[dict], int] | None = None) -> float:
    """Rows/s, or what `count` counts in a batch, over whole epochs with their planning."""
    rows, started = 0, perf_counter()
    while not rows or perf_counter() - started < LOADING_SECONDS:
        for batch in epoch():
            rows += count(batch) if count else len(batch["label"])
    return rows / (perf_counter() - started)


def running_rate(epoch: Epoch) -> float:
    """Rows/s from the first batch to the first of a later epoch, or for two seconds at most.

    This leaves the first start-up out, and all start-up for a loader too slow to finish.
    """
    rows, started = 0, None
    while True:
        for position, batch in enumerate(epoch()):
            if started is None:
                started = perf_counter()
                continue
            rows += len(batch["label"])
            if (elapsed := perf_counter() - started) > LOADING_SECONDS * (2 if position else 1):
                return rows / elapsed


def one_epoch(epoch: Epoch) -> dict:
    """Seconds to the first batch, and rows/s to the last, both from opening the data."""
    rows, first, started = 0, None, perf_counter()
    for batch in epoch():
        first = first or perf_counter() - started
        rows += len(batch["label"])
    seconds = perf_counter() - started
    return {"seconds": seconds, "first_batch": first, "rows_s": rows / seconds}


def _family_bytes() -> int:
    import psutil

    total, this = 0, psutil.Process()
    for process in [this, *this.children(recursive=True)]:
        with suppress(psutil.Error):
            total += process.memory_full_info().pss
    return total
