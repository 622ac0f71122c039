"""Measuring inside a contender's process."""

import os
import re
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from time import perf_counter, process_time

import psutil

CORES = len(os.sched_getaffinity(0))
LOADING_SECONDS = 1.0

Epoch = Callable[[], Iterable[dict]]


class Stopwatch:
    """Wall time and CPU time since it was made. CPU time includes that of child processes."""

    def __init__(self) -> None:
        self._cpu = family_cpu()
        self._started = perf_counter()

    @property
    def seconds(self) -> float:
        return perf_counter() - self._started

    def times(self) -> dict:
        return {"seconds": self.seconds, "cpu": family_cpu() - self._cpu}

    def rates(self, count: int, name: str) -> dict:
        """The count a second under `name`, and a CPU-second under that name with `_cpu`."""
        times = self.times()
        return {name: count / times["seconds"], f"{name}_cpu": count / times["cpu"]}


@contextmanager
def measured(with_children: bool = False) -> Iterator[dict]:
    """Yields figures that gain the block's `seconds` and `cpu`, and the process's `peak_mb`."""
    figures, done, samples = {}, threading.Event(), [0]

    def sample() -> None:
        while not done.wait(0.5):
            samples.append(_family_bytes())

    if with_children:
        threading.Thread(target=sample, daemon=True).start()
    watch = Stopwatch()
    yield figures
    figures |= watch.times()
    done.set()
    # Unlike ru_maxrss, this does not start from the size of the process that forked this one.
    peak = 1024 * int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1])
    figures["peak_mb"] = max(peak, *samples) / 1e6


def whole_epochs_rate(
    epoch: Epoch, name: str = "rows_s", count: Callable[[dict], int] | None = None
) -> dict:
    """Rates of rows, or of what `count` counts in a batch, over whole epochs and their planning."""
    rows, watch = 0, Stopwatch()
    while not rows or watch.seconds < LOADING_SECONDS:
        for batch in epoch():
            rows += count(batch) if count else len(batch["label"])
    return watch.rates(rows, name)


def running_rate(epoch: Epoch, name: str = "rows_s") -> dict:
    """Rates of rows from the first batch to the first of a later epoch, or for two seconds at most.

    This leaves the first start-up out, and all start-up for a loader too slow to finish.
    """
    rows, watch = 0, None
    while True:
        for position, batch in enumerate(epoch()):
            if watch is None:
                watch = Stopwatch()
                continue
            rows += len(batch["label"])
            if watch.seconds > LOADING_SECONDS * (2 if position else 1):
                return watch.rates(rows, name)


def one_epoch(epoch: Epoch) -> dict:
    """Times to the first batch and to the last, and rates of rows, all from opening the data."""
    rows, first, watch = 0, None, Stopwatch()
    for batch in epoch():
        first = first or watch.seconds
        rows += len(batch["label"])
    return {**watch.times(), **watch.rates(rows, "rows_s"), "first_batch": first}


def family_cpu() -> float:
    """CPU seconds of this process, of children that have ended, and of those that still run."""
    ended = os.times()
    total = process_time() + ended.children_user + ended.children_system
    for process in psutil.Process().children(recursive=True):
        with suppress(psutil.Error):
            total += sum(process.cpu_times()[:4])
    return total


def _family_bytes() -> int:
    total, this = 0, psutil.Process()
    for process in [this, *this.children(recursive=True)]:
        with suppress(psutil.Error):
            total += process.memory_full_info().pss
    return total
