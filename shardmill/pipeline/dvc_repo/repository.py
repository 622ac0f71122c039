"""Opening DVC's repository, and putting its failures in our words."""

import logging
import os
import sqlite3
from collections.abc import Iterable, Iterator, Sequence
from contextlib import chdir, contextmanager, suppress
from typing import Any

import diskcache
from dvc.dependency.param import MissingParamsError
from dvc.exceptions import DvcException, PrettyDvcException
from dvc.repo import Repo
from dvc.rwlock import RWLockFileCorruptedError, RWLockFileFormatError

from shardmill.base.errors import Error, TransientError
from shardmill.base.git import redact
from shardmill.pipeline.dvc_repo.patches import corrected_dvc
from shardmill.project import DVC_LOCK, DVC_YAML, Project, dvc_root
from shardmill.storage.dvc_config import DvcConfig


@contextmanager
def open_repo(project: Project) -> Iterator[Any]:
    """DVC's repository, with the project as the working directory."""
    if (root := dvc_root(project)) is None:
        raise Error(f"{project.root} is not in a DVC repository. Run `shardmill init .`")
    logging.getLogger("dvc").setLevel(logging.ERROR)
    # A refresh asks no questions, and leaves Git's index to the user until it commits.
    config = {"core": {"autostage": False, "interactive": False}}
    # Whoever holds DVC's lock lets go of it before running any command of ours, or as it dies.
    can_wait = not locks_by_hardlink(DvcConfig.of_repository(root / ".dvc"))
    try:
        with (
            corrected_dvc(),
            Repo(os.path.abspath(root), config=config, _wait_for_lock=can_wait) as repo,
            chdir(project.root),
        ):
            yield repo
    except DvcException as error:
        raise Error(f"DVC stopped: {explain(error)}. {_remedy(error)}".strip()) from None
    except (sqlite3.Error, diskcache.Timeout) as error:
        raise Error(
            f"DVC cannot write its database ({explain(error)}). Free some space on the disk of "
            "the project and of `site_cache_dir`, which `dvc version` shows, and run again."
        ) from None


def locks_by_hardlink(config: DvcConfig) -> bool:
    """DVC's way for file systems that have no locks. Such a lock outlives a killed process."""
    return config.sections.get("core", {}).get("hardlink_lock", "").lower() == "true"


def _remedy(error: DvcException) -> str:
    if isinstance(error.__cause__ or error, MissingParamsError):
        return "`shardmill init .` adds the missing sections."
    names_the_lock = isinstance(error, PrettyDvcException) and DVC_LOCK in str(error)
    if names_the_lock or isinstance(error, RWLockFileCorruptedError | RWLockFileFormatError):
        return "If a killed command left the file so, `shardmill init .` mends it."
    return ""


def targets_of(stages: Sequence[str]) -> list[str]:
    return [f"{DVC_YAML}:{stage}" for stage in stages]


def explain(error: BaseException) -> str:
    text = redact(str(error)).strip().rstrip(".") or type(error).__name__
    return f"{text}: {explain(error.__cause__)}" if error.__cause__ else text


def require_cached(outs: Iterable[Any]) -> None:
    """Check that DVC cached these outs. After a disk's error it leaves them absent or empty."""
    for out in (out for out in outs if out.use_cache):
        sizes = {out.hash_info.value: None if out.hash_info.isdir else out.meta.size}
        if out.hash_info.isdir:
            sizes |= {md5.value: meta.size for _, meta, md5 in out.obj}
        for address, size in sizes.items():
            path = out.cache.oid_to_path(address)
            with suppress(FileNotFoundError):
                if size in (os.stat(path).st_size, None):
                    continue
                os.remove(path)
            raise TransientError(
                f"DVC could not store {out.def_path} whole: {path} was left missing or cut short. "
                "Check that disk, and run again."
            )
