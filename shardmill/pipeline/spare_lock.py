"""A spare copy of dvc.lock. Plain DVC writes that file in place, so a kill can cut it short."""

from collections.abc import Iterator
from contextlib import suppress

from shardmill.base.disk import write_bytes
from shardmill.base.errors import Error
from shardmill.base.git import attempt, read_blobs
from shardmill.project import DVC_LOCK, WORKING_STORE, Project

_SPARE = f"{WORKING_STORE}/spare-lock.yaml"


def keep_spare_lock(project: Project) -> None:
    with suppress(OSError):  # there is no lock yet, or no room for a copy
        content = (project / DVC_LOCK).read_bytes()
        spare = _heading(project) + content
        if not (project / _SPARE).exists() or (project / _SPARE).read_bytes() != spare:
            write_bytes(project / _SPARE, spare)


def earlier_locks(project: Project) -> Iterator[bytes]:
    """The spare, unless Git has brought another dvc.lock since, and then the committed one."""
    spare = (project / _SPARE).read_bytes() if (project / _SPARE).exists() else b""
    if spare.startswith(heading := _heading(project)):
        yield spare.removeprefix(heading)
    with suppress(Error):
        yield from filter(None, read_blobs(project.root, [f"HEAD:./{DVC_LOCK}"]))


def _heading(project: Project) -> bytes:
    blob = attempt(project.root, "rev-parse", "--quiet", "--verify", f"HEAD:./{DVC_LOCK}")
    return f"# Committed: {blob or 'none'}\n".encode()
