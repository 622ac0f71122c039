"""Progress of long work: a bar on a terminal, an occasional line in a log."""

import logging
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

log = logging.getLogger(__name__)

_LOG_INTERVAL_SECONDS = 5


@contextmanager
def progress(title: str, total: int, unit: str = "steps") -> Iterator[Callable[[int], object]]:
    """Show progress, by a function to call with each amount done. The unit "B" is a size."""
    if sys.stderr.isatty():
        from tqdm import tqdm

        with tqdm(
            desc=title, total=total, unit=unit, unit_scale=unit == "B", delay=0.5, leave=False
        ) as bar:
            yield bar.update
        return

    done, logged = 0, time.monotonic()

    def advance(amount: int) -> None:
        nonlocal done, logged
        done += amount
        if time.monotonic() - logged > _LOG_INTERVAL_SECONDS:
            logged = time.monotonic()
            log.info("%s: %s of %s %s", title, f"{done:,}", f"{total:,}", unit)

    yield advance
