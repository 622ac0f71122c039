"""Driving DVC: reproducing one stage, pushing, and checking outs back out."""

import logging
import os
import shutil
import sys
import sysconfig
from collections.abc import Iterator, Mapping, Sequence
from contextlib import chdir, contextmanager, suppress
from pathlib import Path
from typing import Any

from dvc.dependency.param import MissingParamsError
from dvc.exceptions import DvcException, UploadError
from dvc.repo import Repo
from dvc.stage.exceptions import StageCmdFailedError

from shardmill.base.errors import Error, TransientError
from shardmill.base.git import redact
from shardmill.pipeline.handover import Handover
from shardmill.pipeline.lifetime import ending_new_children
from shardmill.project import DVC_YAML, STAGES, WORKING_STORE, Project, dvc_root

log = logging.getLogger(__name__)

_INTERRUPTED = (130, -2)


def reproduce(
    project: Project,
    stage: str,
    *,
    force: bool,
    flow_run_id: str | None,
    environment: Mapping[str, str],
) -> str | None:
    """The stage's summary, or None if it was current. No other stage runs."""
    handover = Handover(os.getpid(), str(project / WORKING_STORE / "stage-reply"), flow_run_id)
    handover.take_reply()
    env = {**environment, **handover.environment(), "PATH": _search_path()}
    with _repository(project) as repo, _plain_shell(), ending_new_children():
        _remove_empty_runs(Path(repo.stage_cache.cache_dir))
        try:
            ran = repo.reproduce(_targets([stage]), single_item=True, force=force, run_env=env)
        except DvcException as error:
            if not isinstance(failure := error.__cause__, StageCmdFailedError):
                raise
            status = int(str(failure).rpartition(" ")[2])
            if status in _INTERRUPTED:
                raise KeyboardInterrupt from None
            raise Error(handover.take_reply() or _sudden_end(stage, status)) from None
    return (handover.take_reply() or "taken from DVC's cache") if ran else None


def _remove_empty_runs(run_cache: Path) -> None:
    """A full disk or a kill can leave a run's folder empty, which DVC then fails on for good."""
    for folder in run_cache.glob("*/*"):
        with suppress(OSError):
            folder.rmdir()


def outdated_stages(project: Project) -> list[str]:
    """The stages whose own inputs or outs have changed."""
    with _repository(project) as repo:
        return [name for name in STAGES if repo.status(_targets([name]))]


def push(project: Project, *, offline: bool) -> int | None:
    """The number of files sent to the default remote, or None if there is none to use."""
    with _repository(project) as repo, _collected_errors() as causes:
        if not (remote := repo.config["core"].get("remote")):
            return None
        if offline and "://" in repo.config["remote"].get(remote, {}).get("url", ""):
            log.warning(
                "Not pushing to %s, as runtime.offline is set. Run `dvc push` later.", remote
            )
            return None
        try:
            return _push_all(repo)
        except Exception as error:  # each kind of remote raises its own library's errors
            cause = causes[0] if causes else _explain(error)
            kind = TransientError if _may_pass(error, cause) else Error
            raise kind(
                f"Pushing to the DVC remote {remote!r} failed, so nothing was tagged: {cause}. "
                "Check the remote with `dvc push`, and refresh again."
            ) from None


def _push_all(repo: Any) -> int:
    """DVC can report success for a part: it skips files that its cache lacks, and trusts the list
    of files that a killed push left half made."""
    with suppress(KeyError):  # there is no list yet
        repo.drop_data_index()
    pushed = repo.push(_targets(STAGES), run_cache=False)
    states = repo.status(_targets(STAGES), cloud=True)
    if left := sorted(name for name, state in states.items() if state != "deleted"):
        raise TransientError(f"it still lacks {left[0]} ({len(left):,} files in all)")
    return pushed


def check_out(project: Project, stages: Sequence[str]) -> None:
    """Make the stages' outs what dvc.lock says, as far as the cache holds them."""
    with _repository(project) as repo:
        repo.checkout(_targets(stages), force=True, allow_missing=True)


@contextmanager
def _repository(project: Project) -> Iterator[Any]:
    if (root := dvc_root(project)) is None:
        raise Error(f"{project.root} is not in a DVC repository. Run `shardmill init .`")
    logging.getLogger("dvc").setLevel(logging.ERROR)
    # A refresh asks no questions, and leaves Git's index to the user until it commits.
    config = {"core": {"autostage": False, "interactive": False}}
    try:
        with chdir(project.root), Repo(os.fspath(root), config=config) as repo:
            yield repo
    except DvcException as error:
        lacks_section = isinstance(error.__cause__, MissingParamsError)
        remedy = " `shardmill init .` adds the missing sections." if lacks_section else ""
        raise Error(f"DVC stopped: {_explain(error)}.{remedy}") from None


def _targets(stages: Sequence[str]) -> list[str]:
    return [f"{DVC_YAML}:{stage}" for stage in stages]


def _explain(error: BaseException) -> str:
    text = redact(str(error)).strip().rstrip(".") or type(error).__name__
    return f"{text}: {_explain(error.__cause__)}" if error.__cause__ else text


def _may_pass(error: Exception, cause: str) -> bool:
    lasting = ("denied", "forbidden", "credentials", "not exist", "not a directory", "no space")
    refused = any(words in cause.lower() for words in lasting)
    return not refused and (isinstance(error, UploadError) or not isinstance(error, DvcException))


def _sudden_end(stage: str, status: int) -> str:
    if status in (-9, 137):
        return (
            f"The {stage} stage was killed, perhaps for lack of memory. Run again, with a lower "
            "runtime.memory if so; finished work is kept."
        )
    return f"The {stage} stage ended with status {status}. Its own output, above, says why."


def _search_path() -> str:
    """PATH, led by this installation's scripts: dvc.yaml calls `shardmill` by name."""
    schemes = (sysconfig.get_default_scheme(), sysconfig.get_preferred_scheme("user"))
    folders = [os.path.dirname(sys.argv[0]), *(sysconfig.get_path("scripts", s) for s in schemes)]
    found = [f for f in folders if os.path.isabs(f) and shutil.which("shardmill", path=f)]
    return os.pathsep.join([*found[:1], os.environ.get("PATH", os.defpath)])


@contextmanager
def _plain_shell() -> Iterator[None]:
    """DVC runs commands with $SHELL, which for a service's account is often nologin."""
    shell = os.environ.pop("SHELL", None)
    try:
        yield
    finally:
        if shell is not None:
            os.environ["SHELL"] = shell


@contextmanager
def _collected_errors() -> Iterator[list[str]]:
    """DVC logs why each transfer failed, and then raises only a count."""
    causes: list[str] = []

    class Collector(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            error = record.exc_info[1] if record.exc_info else None
            causes.append(_explain(error) if error else redact(record.getMessage()))

    loggers = [logging.getLogger(name) for name in ("dvc", "dvc_data", "dvc_objects")]
    saved = [(logger.handlers, logger.propagate) for logger in loggers]
    for logger in loggers:
        logger.handlers, logger.propagate = [Collector(logging.ERROR)], False
    try:
        yield causes
    finally:
        for logger, (handlers, propagate) in zip(loggers, saved, strict=True):
            logger.handlers, logger.propagate = handlers, propagate
