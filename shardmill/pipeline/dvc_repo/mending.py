"""Mending the files that a killed DVC leaves. The caller holds the DVC repository's lock."""

import logging
import re
from contextlib import suppress
from pathlib import Path

from dvc.exceptions import DvcException
from dvc.schema import COMPILED_LOCKFILE_SCHEMA
from dvc.utils import strictyaml

from shardmill.base.disk import remove, temporaries, write_bytes
from shardmill.base.errors import Error
from shardmill.formats.dvc_files import read_addresses
from shardmill.pipeline.dvc_repo.patches import corrected_dvc
from shardmill.pipeline.spare_lock import earlier_locks
from shardmill.project import CACHED_OUTS, DVC_LOCK, WORKING_STORE, Project

log = logging.getLogger(__name__)

DVC_TEMPORARY = f"*.{'?' * 22}.tmp"
_LOCK_START = b"schema: '2.0'\n"
_CUT_LOCK = f"{WORKING_STORE}/cut-lock.yaml"


def restore_cut_lock(project: Project) -> None:
    """Put an earlier dvc.lock in place of one that a kill cut short.

    Any earlier dvc.lock is true of what it records, so DVC builds again what has changed.
    """
    path = project / DVC_LOCK
    if not path.is_file() or not _is_cut(path):
        return
    path.replace(project / _CUT_LOCK)
    for content in earlier_locks(project):
        write_bytes(path, content)
        if not _is_cut(path):
            break
        path.unlink()
    log.warning(
        "%s was cut short, as by a killed DVC command, so %s. What was left of it is in %s.",
        DVC_LOCK,
        "the last whole one is back" if path.exists() else "it will be written anew",
        _CUT_LOCK,
    )


def _is_cut(path: Path) -> bool:
    """Whether it starts as DVC writes one, and cannot be read. A conflict is the user's to mend."""
    content = path.read_bytes().rstrip(b"\0")  # which a power failure can leave
    if not _LOCK_START.startswith(content[: len(_LOCK_START)]) or b"\n<<<<<<< " in content:
        return False
    try:
        with corrected_dvc():  # which remembers the parsing for the refresh that follows
            strictyaml.load(str(path), schema=COMPILED_LOCKFILE_SCHEMA)
        read_addresses(content, DVC_LOCK)
    except (DvcException, Error):
        return True
    return bool(re.search(rb"\n +hash: (m|md)?\Z", content))  # any name passes DVC's schema


def clear_run_cache(cache: Path) -> None:
    """Remove the half-written entries of DVC's run cache.

    `dvc repro` fails on a run's folder that is empty, or whose newest file is not whole.
    """
    for folder in (cache / "runs").glob("*/*"):
        with suppress(OSError):  # a shared cache holds other users' runs
            for path in folder.iterdir():
                content = path.read_bytes()
                is_whole = b"outs:" in content and content.endswith(b"\n")
                if path.match(DVC_TEMPORARY) or not is_whole:
                    path.unlink()
            folder.rmdir()


def clear_temporary_files(project: Project, dvc_folder: Path) -> None:
    """Remove the temporary files in the project and in its own DVC cache.

    Not those of a cache that lies elsewhere, which another repository may be writing.
    """
    found = [*(dvc_folder / "tmp").glob(DVC_TEMPORARY)]
    for folder in (project.root, project / "data"):
        found += folder.glob(DVC_TEMPORARY)
    for folder in (dvc_folder / "cache", *(project / out for out in CACHED_OUTS)):
        found += folder.rglob(DVC_TEMPORARY)
    found += temporaries(dvc_folder / "cache", deep=True)
    for path in found:
        remove(path)
