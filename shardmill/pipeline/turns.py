"""Taking turns at a project, by file locks. The system frees those of a killed process."""

import logging
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager

from filelock import FileLock, Timeout

from shardmill.base.errors import Error
from shardmill.project import WORKING_STORE, Project, make_working_store

log = logging.getLogger(__name__)


def one_stage(project: Project) -> AbstractContextManager[None]:
    """Wait for any other stage, such as one that a killed command left to wind down."""
    return only_one("stage", project, wait=True)


@contextmanager
def only_one(name: str, project: Project, *, wait: bool) -> Iterator[None]:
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
