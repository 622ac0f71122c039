"""The one retry policy, for threads and for Prefect alike."""

import logging
import math
import os
import threading
import time
from collections.abc import Callable
from random import SystemRandom  # not the global generator, which training code seeds
from typing import TypeVar

from shardmill.base.errors import Error, TransientError

T = TypeVar("T")
log = logging.getLogger(__name__)

# These are always tried. They are all that a wrong address costs.
RETRY_DELAYS_SECONDS = (0.5, 1.0, 2.0, 4.0, 8.0)
LATER_DELAY_SECONDS = 10.0
JITTER = 0.25
MAX_RETRY_AFTER_SECONDS = 300.0
OUTAGE_SECONDS = 600.0
PATIENCE_VARIABLE = "SHARDMILL_RETRY_SECONDS"

_NOTICE_SECONDS = 30.0
_last_notice = -math.inf


def patience(default_seconds: float = 0) -> float:
    """How long to keep trying after the first failure."""
    given = os.environ.get(PATIENCE_VARIABLE, "").strip()
    if given and not given.isdecimal():
        raise Error(f"{PATIENCE_VARIABLE} is {given!r}. Set it to whole seconds, such as 1800.")
    return float(given or default_seconds)


def delay_after(failures: int, waited_seconds: float, patience_seconds: float) -> float | None:
    """The wait before the next try, or None to give up. Jitter keeps ranks out of step."""
    if failures <= len(RETRY_DELAYS_SECONDS):
        delay = RETRY_DELAYS_SECONDS[failures - 1]
    elif waited_seconds < patience_seconds:
        delay = LATER_DELAY_SECONDS
    else:
        return None
    return delay * SystemRandom().uniform(1 - JITTER, 1 + JITTER)


def retry_count() -> int:
    """The same policy as a number of retries, which is how Prefect takes it."""
    later = max(patience() - sum(RETRY_DELAYS_SECONDS), 0) / LATER_DELAY_SECONDS
    return len(RETRY_DELAYS_SECONDS) + math.ceil(later)


def wait_as_asked(error: TransientError) -> None:
    """Honour a server's Retry-After, on top of the policy's own delay."""
    time.sleep(min(error.retry_after or 0, MAX_RETRY_AFTER_SECONDS))


def out_of_retries(error: TransientError) -> Error:
    """The error to raise after the last try, so that no step around this one tries again."""
    return Error(f"{error} The retries are used up; a new run resumes.")


def with_retries(attempt: Callable[[], T], patience_seconds: float = 0) -> T:
    """Call `attempt` until it succeeds, fails for good, or has had all its tries."""
    patience_seconds, failures, first_failure = patience(patience_seconds), 0, math.inf
    while True:
        try:
            return attempt()
        except TransientError as error:
            failures, first_failure = failures + 1, min(first_failure, time.monotonic())
            waited = time.monotonic() - first_failure
            if (delay := delay_after(failures, waited, patience_seconds)) is None:
                if not patience_seconds:
                    raise
                raise TransientError(
                    f"{error} It was tried for {waited:.0f} s; {PATIENCE_VARIABLE} sets how long."
                ) from None
            _note(error, failures, waited, patience_seconds)
            wait_as_asked(error)
            if not _sleep_unless_exiting(delay):
                raise


def _note(error: Error, failures: int, waited: float, patience_seconds: float) -> None:
    """Log a retry. In a long outage, one line at a time stands for all the threads that wait."""
    global _last_notice
    if failures <= len(RETRY_DELAYS_SECONDS):
        log.warning("%s Trying again.", error)
    elif abs(time.monotonic() - _last_notice) >= _NOTICE_SECONDS:
        _last_notice = time.monotonic()
        log.warning("%s Still trying after %.0f s, of %.0f.", error, waited, patience_seconds)


def _sleep_unless_exiting(seconds: float) -> bool:
    """Python joins a pool's threads on exit, so Ctrl-C would otherwise wait out the outage."""
    for _ in range(steps := math.ceil(seconds)):
        time.sleep(seconds / steps)
        if getattr(threading, "_SHUTTING_DOWN", False):
            return False
    return True
