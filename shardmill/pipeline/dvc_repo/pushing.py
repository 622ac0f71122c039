"""Sending a build to DVC's remote, and making sure that all of it came."""

import logging
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from dvc.exceptions import DvcException, UploadError
from dvc_data.hashfile import transfer

from shardmill.base.errors import Error, TransientError
from shardmill.base.git import redact
from shardmill.pipeline.dvc_repo.repository import explain, open_repo, targets_of
from shardmill.project import STAGES, Project
from shardmill.storage.dvc_config import DvcConfig

log = logging.getLogger(__name__)


def object_folders(project: Project) -> list[Path]:
    """Where this machine's disks hold DVC's objects: its cache, and a remote that is a folder."""
    with open_repo(project) as repo:
        url = _remote_url(repo)
        remote = [Path(url, "files", "md5")] if url and "://" not in url else []
        return [folder for folder in (Path(repo.cache.local.path), *remote) if folder.is_dir()]


def push(project: Project, *, offline: bool, added: Sequence[str] = ()) -> int | None:
    """The number of files sent to the default remote, or None if there is none to use.

    `added` are .dvc files, whose data goes with that of the stages.
    """
    # Some S3-compatible stores refuse the checksums that botocore adds unasked.
    for name in ("AWS_REQUEST_CHECKSUM_CALCULATION", "AWS_RESPONSE_CHECKSUM_VALIDATION"):
        os.environ.setdefault(name, "when_required")
    with open_repo(project) as repo, _collected_errors() as causes:
        if not (remote := repo.config["core"].get("remote")):
            return None
        if offline and "://" in _remote_url(repo):
            log.warning(
                "Not pushing to %s, as runtime.offline is set. Run `dvc push` later.", remote
            )
            return None
        try:
            return _push_all(repo, [*targets_of(STAGES), *added])
        except Exception as error:  # each kind of remote raises its own library's errors
            failed = f"Pushing to the DVC remote {remote!r} failed, so nothing was tagged"
            ours = DvcConfig.of_repository(Path(repo.dvc_dir)).remote()
            if ours and (refusal := ours.refusal()):
                raise Error(f"{failed}: {refusal}") from None
            cause = causes[0] if causes else explain(error)
            kind = TransientError if _may_pass(error, cause) else Error
            advice = "Check the remote with `dvc push`, and refresh again."
            raise kind(f"{failed}: {cause}. {advice}") from None


def _remote_url(repo: Any) -> str:
    return repo.config["remote"].get(repo.config["core"].get("remote"), {}).get("url", "")


def _push_all(repo: Any, targets: list[str]) -> int:
    """DVC can report success for a part: it skips files that its cache lacks, and trusts the list
    of files that a killed push left half made."""
    with suppress(KeyError):  # there is no list yet
        repo.drop_data_index()
    with _stopping_at_a_failure():
        pushed = repo.push(targets, run_cache=False)
    states = repo.status(targets, cloud=True)
    if left := sorted(name for name, state in states.items() if state != "deleted"):
        raise TransientError(f"it still lacks {left[0]} ({len(left):,} files in all)")
    return pushed


@contextmanager
def _stopping_at_a_failure() -> Iterator[None]:
    """DVC would go on to send the listing of another folder that has the file which failed, and
    every later push would take that listing as proof of the file."""
    add = transfer._add

    def add_or_stop(*args: Any, **options: Any) -> set[Any]:
        if failed := add(*args, **options):
            raise UploadError(len(failed))
        return failed

    transfer._add = add_or_stop
    try:
        yield
    finally:
        transfer._add = add


def _may_pass(error: Exception, cause: str) -> bool:
    lasting: tuple[str, ...] = (
        "denied",
        "forbidden",
        "credentials",
        "not exist",
        "not a directory",
        "no space",
    )
    lasting += ("to be installed", "not authorized")
    refused = any(words in cause.lower() for words in lasting)
    return not refused and (isinstance(error, UploadError) or not isinstance(error, DvcException))


@contextmanager
def _collected_errors() -> Iterator[list[str]]:
    """DVC logs why each transfer failed, and then raises only a count."""
    causes: list[str] = []

    class Collector(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            error = record.exc_info[1] if record.exc_info else None
            causes.append(explain(error) if error else redact(record.getMessage()))

    loggers = [logging.getLogger(name) for name in ("dvc", "dvc_data", "dvc_objects")]
    saved = [(logger.handlers, logger.propagate) for logger in loggers]
    for logger in loggers:
        logger.handlers, logger.propagate = [Collector(logging.ERROR)], False
    try:
        yield causes
    finally:
        for logger, (handlers, propagate) in zip(loggers, saved, strict=True):
            logger.handlers, logger.propagate = handlers, propagate
