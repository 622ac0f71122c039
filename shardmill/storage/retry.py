"""The one retry policy, for threads and for Prefect alike."""

import logging
import time
from collections.abc import Callable
from typing import TypeVar

from shardmill.base.errors import Error, TransientError

T = TypeVar("T")
log = logging.getLogger(__name__)

RETRY_DELAYS_SECONDS = (0.5, 1.0, 2.0, 4.0, 8.0)
MAX_RETRY_AFTER_SECONDS = 300.0


def wait_as_asked(error: TransientError) -> None:
    """Honour a server's Retry-After, on top of the policy's own delay."""
    time.sleep(min(error.retry_after or 0, MAX_RETRY_AFTER_SECONDS))


def spent(error: TransientError) -> Error:
    """What to raise after the last try, so that no step around this one tries again."""
    return Error(f"{error} The retries are used up; a new run resumes.")


def with_retries(attempt: Callable[[], T]) -> T:
    for delay in RETRY_DELAYS_SECONDS:
        try:
            return attempt()
        except TransientError as error:
            log.warning("%s Trying again.", error)
            wait_as_asked(error)
            time.sleep(delay)
    return attempt()
