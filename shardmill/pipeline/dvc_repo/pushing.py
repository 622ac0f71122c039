"""Which outs DVC would push, and its own push, for the remotes that shardmill cannot reach."""

import logging
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple

from dvc.exceptions import DvcException, UploadError

from shardmill.base.errors import Error, TransientError
from shardmill.base.git import redact
from shardmill.pipeline.dvc_repo.patches import stopping_at_a_failure
from shardmill.pipeline.dvc_repo.repository import explain, open_repo
from shardmill.project import DVC_YAML, STAGES, Project


class PushedOut(NamedTuple):
    """An out that `dvc push` would send. It has no address until its stage has run."""

    path: str  # in the project
    address: str | None
    remote: str | None  # the name of its own, if that is not the default one
    is_by_md5: bool  # DVC 2 named files by another hash


def pushed_outs(project: Project, added: Sequence[str] = ()) -> list[PushedOut]:
    """List the outs to push: those of the four stages, and of the .dvc files in `added`."""
    with open_repo(project) as repo:
        stages = [repo.stage.load_one(DVC_YAML, name) for name in STAGES]
        stages += [stage for name in added for stage in repo.stage.load_file(name)]
        default = repo.config["core"].get("remote")
        return [
            PushedOut(
                os.path.relpath(out.fs_path),
                out.hash_info.value,
                None if out.remote == default else out.remote,
                out.hash_name == "md5" or not out.hash_info,
            )
            for stage in stages
            for out in stage.outs
            if out.use_cache and out.can_push
        ]


def push_by_dvc(project: Project, outs: Sequence[PushedOut]) -> int:
    """Have DVC send outs to a remote that only it can reach. Returns the number of files."""
    if not outs:
        return 0
    # Some S3-compatible stores refuse the checksums that botocore adds unasked.
    for name in ("AWS_REQUEST_CHECKSUM_CALCULATION", "AWS_RESPONSE_CHECKSUM_VALIDATION"):
        os.environ.setdefault(name, "when_required")
    with open_repo(project) as repo, _collected_errors() as causes:
        try:
            return _push_all(repo, [out.path for out in outs])
        except Exception as error:  # each kind of remote raises its own library's errors
            cause = causes[0] if causes else explain(error)
            kind = TransientError if _may_pass(error, cause) else Error
            raise kind(f"{cause}. Check the remote with `dvc push`, and refresh again.") from None


def _push_all(repo: Any, targets: list[str]) -> int:
    """Push the targets, and check that the remote then has them.

    DVC can report success for a part: it skips files that its cache lacks, and trusts the list of
    files that a killed push left half made.
    """
    with suppress(KeyError):  # there is no list yet
        repo.drop_data_index()
    with stopping_at_a_failure():
        pushed = repo.push(targets, run_cache=False)
    if repo.cloud.get_remote().fs.version_aware:
        return pushed  # DVC has looked up each file's version there, and has no status for it
    states = repo.status(targets, cloud=True)
    if left := sorted(name for name, state in states.items() if state != "deleted"):
        raise TransientError(f"it still lacks {left[0]} ({len(left):,} files in all)")
    return pushed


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
    """Collect the errors that DVC logs.

    DVC logs why each transfer failed, and then raises only a count.
    """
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
