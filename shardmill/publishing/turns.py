"""Taking turns at writing a project, and mending what a killed writer left.

A turn is a file lock, which the system frees when its process dies. It also keeps plain DVC off
the stages' outs, by DVC's own locks. Nobody waits for those while holding the file lock, since a
stage under `dvc repro` takes the two in the other order.
"""

import logging
import os
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress
from contextvars import ContextVar
from pathlib import Path

from filelock import FileLock, Timeout

from shardmill.base.collector import collecting_young_garbage
from shardmill.base.disk import remove
from shardmill.base.errors import BusyError
from shardmill.base.lifetime import PARENT_VARIABLE
from shardmill.content.migration import migrate_store
from shardmill.pipeline.command import LENT_TURN
from shardmill.pipeline.spare_lock import keep_spare_lock
from shardmill.project import WORKING_STORE, Project, make_working_store
from shardmill.publishing.leftovers import CHECKPOINT, clear_leftovers

log = logging.getLogger(__name__)

TURN_LOCK = f"{WORKING_STORE}/turn.lock"
# The writer's process and name. It stays behind unless the writer ends well.
_WRITER = f"{WORKING_STORE}/writer"
_STAGE = "stage"
_GRACE_SECONDS = 1  # a waiter looks in, and a killed DVC's stage ends, within this time
_POLL_SECONDS = 0.2

_held: ContextVar[tuple[Path, ...]] = ContextVar("held", default=())


@contextmanager
def turn(
    project: Project, writer: str, *, wait: bool = False, whole_repository: bool = False
) -> Iterator[None]:
    """Be the project's only writer for the length of the block. Turns may be nested.

    `writer` names the command to those that come meanwhile. With `whole_repository`, any stage
    that runs in the DVC repository counts as a writer, and not only the project's own.
    """
    from shardmill.pipeline.dvc_repo.locks import keeping_dvc_out

    def guard() -> AbstractContextManager[bool]:
        unfinished = _last_writer(project)
        return keeping_dvc_out(project, unfinished[0] if unfinished else None, whole_repository)

    if project.root in _held.get() or (PARENT_VARIABLE in os.environ and _is_lent(project)):
        yield
        return
    with _turn(project, writer, guard, wait):
        yield


def stage_turn(project: Project) -> AbstractContextManager[None]:
    """The turn of a stage's command. The DVC that runs it holds DVC's locks already."""
    if _is_lent(project):
        return nullcontext()
    return _turn(project, _STAGE, lambda: nullcontext(True), wait=True)


def require_no_writer(project: Project) -> None:
    """Stop if it is another command's turn, without keeping a later one out."""
    if (project / TURN_LOCK).exists():
        with _locked(project):
            pass


@contextmanager
def _turn(
    project: Project, writer: str, guard: Callable[[], AbstractContextManager[bool]], wait: bool
) -> Iterator[None]:
    """Take the lock, mend what the last writer left, and hold the lock for the block.

    `guard` takes DVC's locks, and says whether this process is part of a `dvc repro`.
    """
    with ExitStack() as stack:
        told = ""
        while True:
            try:
                stack.enter_context(_locked(project))
                is_under_dvc = stack.enter_context(guard())
                break
            except BusyError as busy:
                stack.close()
                if not wait:
                    raise
                if busy.cause != told:
                    log.info("%s Waiting for it to finish.", told := busy.cause)
                time.sleep(_POLL_SECONDS)

        stack.callback(_held.reset, _held.set((*_held.get(), project.root)))
        stack.enter_context(collecting_young_garbage())
        unfinished = _last_writer(project)
        remove(project / LENT_TURN)
        with suppress(OSError):  # `gc` must work on a full disk
            (project / _WRITER).write_text(f"{os.getpid()} {writer}")
            make_working_store(project)
        _mend(project, unfinished is not None, is_under_dvc)
        with suppress(OSError):  # as above; the next turn tries again
            migrate_store(project)
        keep_spare_lock(project)
        yield
        keep_spare_lock(project)
        if is_under_dvc and unfinished and unfinished[1] != _STAGE:
            # Clearing DVC's cache takes DVC's lock, so that is left to the next whole turn.
            (project / _WRITER).write_text(f"0 {unfinished[1]}")
        else:
            remove(project / _WRITER)


@contextmanager
def _locked(project: Project) -> Iterator[None]:
    lock = FileLock(project / TURN_LOCK)
    try:
        lock.acquire(timeout=_GRACE_SECONDS)
    except Timeout:
        pid, writer = _last_writer(project) or (0, "")
        who = f"shardmill {writer} (process {pid})" if pid else "Another command"
        raise BusyError(f"{who} is writing to {project.root}.") from None
    try:
        yield
    finally:
        lock.release()


def _last_writer(project: Project) -> tuple[int, str] | None:
    """The process and name of the writer that has the turn, or that did not finish its turn."""
    try:
        pid, _, writer = (project / _WRITER).read_text(errors="replace").partition(" ")
    except FileNotFoundError:
        return None
    return int(pid) if pid.isdecimal() else 0, writer


def _is_lent(project: Project) -> bool:
    """Whether the writer that has the turn is having DVC run a stage's command."""
    if (project / LENT_TURN).exists():
        try:
            require_no_writer(project)
        except BusyError:
            return True
    return False


def _mend(project: Project, is_unfinished: bool, is_under_dvc: bool) -> None:
    has_checkpoint = (project / CHECKPOINT).exists()
    if is_unfinished or has_checkpoint:
        clear_leftovers(project)
    if has_checkpoint:
        from shardmill.publishing.checkpoint import recover  # which imports DVC

        # `dvc repro` has planned by the locks as they are, so it carries that refresh's build on.
        recover(project, restore=not is_under_dvc)
