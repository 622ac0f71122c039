"""One refresh at a time, and one stage at a time. The system frees a killed process's lock."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

from filelock import FileLock, Timeout

from shardmill.base.errors import Error
from shardmill.project import WORKING_STORE, Project, make_working_store

log = logging.getLogger(__name__)


@contextmanager
def exclusive(project: Project, *, wait: bool = False) -> Iterator[None]:
    """Keep refreshes out for the length of the block."""
    with _holding(project, "refresh", wait):
        yield


def require_no_refresh(project: Project) -> None:
    """Stop if a refresh is running, without keeping a later one out."""
    if (project / WORKING_STORE).is_dir():
        with exclusive(project):
            pass


@contextmanager
def one_stage(project: Project) -> Iterator[None]:
    """Wait for any other stage, such as one that a killed command left to wind down."""
    with _holding(project, "stage", wait=True):
        yield


@contextmanager
def _holding(project: Project, name: str, wait: bool) -> Iterator[None]:
    make_working_store(project)
    lock = FileLock(project / WORKING_STORE / f"{name}.lock")
    try:
        lock.acquire(timeout=1 if wait else 0)
    except Timeout:
        if not wait:
            raise Error(
                f"Another refresh is running in {project.root}. Let it finish and run again."
            ) from None
        log.info("Waiting for another %s to finish.", name)
        lock.acquire(poll_interval=0.2)
    try:
        yield
    finally:
        lock.release()
