"""All that shardmill asks of DVC. Much of this is DVC's private API: tests/pipeline pins it."""

import logging
import os
import sqlite3
import sys
from collections import deque
from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence
from contextlib import chdir, contextmanager, suppress
from copy import deepcopy
from functools import lru_cache
from pathlib import Path
from typing import Any

import diskcache
from dvc.dependency.param import MissingParamsError
from dvc.exceptions import DvcException, UploadError
from dvc.repo import Repo, lock_repo
from dvc.rwlock import rwlock
from dvc.stage.exceptions import StageCmdFailedError
from dvc.utils import strictyaml
from dvc.utils.serialize import _common, _yaml
from dvc_data.hashfile import transfer
from dvc_data.hashfile.cache import Cache
from dvc_data.hashfile.db import add_update_tree
from dvc_data.hashfile.hash_info import HashInfo
from dvc_data.hashfile.meta import Meta
from dvc_data.hashfile.tree import Tree
from dvc_objects.fs import system
from dvc_objects.fs.local import FsspecLocalFileSystem, localfs
from dvc_objects.fs.utils import as_atomic

from shardmill.base.errors import Error, TransientError
from shardmill.base.git import redact
from shardmill.pipeline.command import command_failure, running_command
from shardmill.pipeline.graph import is_as_written
from shardmill.pipeline.known_md5s import Address, SentOut
from shardmill.project import CACHED_OUTS, DVC_YAML, STAGES, Project, dvc_root
from shardmill.storage.dvc_config import DvcConfig

log = logging.getLogger(__name__)

# DVC parses and validates its three files some ninety times in a refresh, which would be most of
# a small one.
_parse_yaml, _validate = _yaml.parse_yaml, strictyaml.validate
_parsed = lru_cache(maxsize=16)(_parse_yaml)
_valid = deque[tuple[object, str]](maxlen=16)


def _parse_yaml_once(text: str, path: str, typ: str = "safe") -> Any:
    return deepcopy(_parsed(text, path, typ)) if typ == "safe" else _parse_yaml(text, path, typ)


def _validate_once(data: Any, schema: Any, text: str | None = None, **place: Any) -> Any:
    if text is None:
        return _validate(data, schema, **place)
    if not any(schema is known and text == content for known, content in tuple(_valid)):
        _validate(data, schema, text, **place)
        _valid.append((schema, text))
    return data  # the one caller that gives the text ignores the result


_yaml.parse_yaml = strictyaml.parse_yaml = _parse_yaml_once
strictyaml.validate = _validate_once

# DVC writes dvc.lock and tries a reflink under the file's own name, where a reader or a kill
# would find it empty or cut short.
_dump_data = _common._dump_data


def _dump_whole(path: str, data: Any, dumper: Any, fs: Any = None, **options: Any) -> None:
    with as_atomic(fs or localfs, os.fspath(path)) as temporary:
        _dump_data(temporary, data, dumper, fs, **options)


def _reflink_whole(self: Any, path1: str, path2: str) -> None:
    with as_atomic(localfs, path2) as temporary:
        system.reflink(path1, temporary)


_common._dump_data = _yaml._dump_data = _dump_whole
FsspecLocalFileSystem.reflink = _reflink_whole  # type: ignore[method-assign]


def _transact_once(self: Any, retry: bool = False, filename: str | None = None) -> Any:
    """On a full disk, DVC's database would retry for ever. One try waits a minute for a lock."""
    return diskcache.Cache._transact(self, False, filename)


Cache._transact = _transact_once


class DvcStage:
    """One of the four stages, as dvc.yaml and dvc.lock have it."""

    def __init__(self, repo: Any, name: str) -> None:
        self.name, self._repo = name, repo
        self._stage = repo.stage.load_one(DVC_YAML, name)

    @property
    def is_frozen(self) -> bool:
        return self._stage.frozen

    @property
    def is_edited(self) -> bool:
        """Whether the user has changed its command or outs, so that only DVC can run it."""
        stage = self._stage
        return not is_as_written(self.name, stage.cmd, [out.def_path for out in stage.outs])

    @property
    def outs(self) -> dict[str, str]:
        return {out.def_path: out.hash_info.value for out in self._stage.outs if out.hash_info}

    @property
    def cached_outs(self) -> list[str]:
        return [out.def_path for out in self._stage.outs if out.def_path in CACHED_OUTS]

    @property
    def deps(self) -> dict[str, str | None]:
        files = (dep for dep in self._stage.deps if dep not in self._stage.params)
        return {dep.def_path: dep.hash_info.value for dep in files}

    def has_changed(self) -> bool:
        with lock_repo(self._repo):
            return self._stage.changed()

    def has_changed_apart_from(self, paths: Container[str]) -> bool:
        stage = self._stage
        with lock_repo(self._repo):
            files = (file for file in (*stage.deps, *stage.outs) if file.def_path not in paths)
            return stage.always_changed or stage.changed_stage() or any(f.status() for f in files)

    @contextmanager
    def running(self) -> Iterator[None]:
        """Keep other DVC commands off the stage's files, as `dvc repro` does while it runs."""
        repo, stage = self._repo, self._stage
        for params in stage.params:  # a missing section is better found before the work than after
            params.save()
        deps, outs = ([file.fs_path for file in files] for files in (stage.deps, stage.outs))
        by_hardlink = repo.config["core"].get("hardlink_lock", False)
        with rwlock(repo.tmp_dir, repo.fs, " ".join(sys.argv), deps, outs, by_hardlink):
            yield

    def record(self, addresses: Iterable[Address]) -> None:
        """Fill DVC's cache and write dvc.lock. DVC hashes only the files without an address."""
        repo, stage = self._repo, self._stage
        with self._recording(addresses):
            # A full disk or a kill can leave a run's folder empty, which `dvc repro` fails on.
            for folder in Path(repo.stage_cache.cache_dir).glob("*/*"):
                with suppress(OSError):
                    folder.rmdir()
            stage.save()
            stage.commit()
            _require_cached(stage.outs)

    def record_sent(self, addresses: Iterable[Address], sent: Mapping[str, SentOut]) -> None:
        """Write dvc.lock alone. A dep that is neither `sent` nor here keeps its entry."""
        with self._recording(addresses):
            for file in (*self._stage.deps, *self._stage.outs):
                if out := sent.get(file.def_path):
                    file.ignore()
                    file.hash_name, file.hash_info = "md5", HashInfo("md5", out.address)
                    file.meta = Meta(size=out.size, nfiles=out.files)
                elif file.exists or not file.hash_info:
                    file.save()

    @contextmanager
    def _recording(self, addresses: Iterable[Address]) -> Iterator[None]:
        with lock_repo(self._repo), self._repo.scm_context(quiet=True):
            _remember(self._repo, addresses)
            yield
            self._stage.dump(update_pipeline=False)

    def run_command(self) -> str:
        """Have DVC run and record the stage. Returns what the command printed."""
        with running_command() as (environment, printed):
            try:
                [self._stage] = self._repo.reproduce(
                    _targets([self.name]), single_item=True, force=True, run_env=environment
                )
            except DvcException as error:
                if not isinstance(failure := error.__cause__, StageCmdFailedError):
                    raise
                status = int(str(failure).rpartition(" ")[2])
                raise command_failure(self.name, status, printed()) from None
            return printed()


@contextmanager
def open_stage(project: Project, name: str) -> Iterator[DvcStage]:
    with _repository(project) as repo:
        yield DvcStage(repo, name)


def remember_addresses(project: Project, addresses: Iterable[Address]) -> None:
    """Spare the hashing to the DVC command that is running this stage."""
    with _repository(project) as repo:
        _remember(repo, addresses)


def _remember(repo: Any, addresses: Iterable[Address]) -> None:
    known = [
        (path, HashInfo("md5", md5), {"ino": s.st_ino, "mtime": s.st_mtime, "size": s.st_size})
        for path, md5, s in addresses
    ]
    repo.state.save_many(known, repo.fs)


def _require_cached(outs: Iterable[Any]) -> None:
    """After a disk's error DVC carries on, without the object or with an empty one in its place."""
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


def outdated_feeders(project: Project) -> list[str]:
    """The user's own stages that are out of date, among those that the four depend on."""
    with _repository(project) as repo:
        try:
            if all(stage.addressing in STAGES or not stage.cmd for stage in repo.index.stages):
                return []  # which spares importing the library for graphs
            graph = repo.index.graph  # in which a stage points to those that feed it
        except DvcException:
            return []  # a fault in some other pipeline, which need not stop this one
        ours = {stage for stage in graph if stage.addressing in STAGES}
        seen, unvisited, outdated = set(ours), list(ours), []
        with lock_repo(repo):
            while unvisited:
                stage = unvisited.pop()
                if stage not in ours and stage.cmd and _has_changed(stage):
                    outdated.append(stage.addressing)
                feeders = set() if stage.frozen else set(graph[stage]) - seen
                seen |= feeders
                unvisited += feeders
        return sorted(outdated)


def _has_changed(stage: Any) -> bool:
    try:
        return stage.changed()
    except Exception as error:  # a dep may be at any address, and each has errors of its own
        log.warning("Your stage %s cannot be checked: %s.", stage.addressing, _explain(error))
        return False


def record_added(
    project: Project, name: str, amend: Callable[[str, str, dict[str, str]], dict[str, str]]
) -> bool:
    """Do what `dvc add` would for the .dvc file `name`, but leave the user's files unlinked.

    For a folder, `amend` gets its path, its old address and each file's MD5, and returns the
    listing to record. The result is False for an import, which is not ours to change or push.
    """
    with _repository(project) as repo, lock_repo(repo), repo.scm_context(quiet=True):
        [stage] = repo.stage.load_file(name)
        if stage.deps:
            return False
        before = [out.hash_info for out in stage.outs]
        for out in stage.outs:
            if not out.exists or not (out.changed_checksum() or out.changed_cache()):
                continue
            old = out.hash_info
            out.save()
            out.commit(relink=False)
            _require_cached([out])
            if out.use_cache and old.isdir and out.hash_info.isdir:
                here = {"/".join(key): md5.value for key, _, md5 in out.obj}
                if (listing := amend(os.path.relpath(out.fs_path), old.value, here)) != here:
                    tree = Tree.from_list([{"relpath": p, "md5": m} for p, m in listing.items()])
                    tree.digest()
                    out.obj, out.hash_info = add_update_tree(out.cache, tree), tree.hash_info
                    out.meta = Meta(isdir=True, nfiles=len(listing))
        if [out.hash_info for out in stage.outs] != before:
            stage.dump()
        return True


def object_folders(project: Project) -> list[Path]:
    """Where this machine's disks hold DVC's objects: its cache, and a remote that is a folder."""
    with _repository(project) as repo:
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
    with _repository(project) as repo, _collected_errors() as causes:
        if not (remote := repo.config["core"].get("remote")):
            return None
        if offline and "://" in _remote_url(repo):
            log.warning(
                "Not pushing to %s, as runtime.offline is set. Run `dvc push` later.", remote
            )
            return None
        try:
            return _push_all(repo, [*_targets(STAGES), *added])
        except Exception as error:  # each kind of remote raises its own library's errors
            failed = f"Pushing to the DVC remote {remote!r} failed, so nothing was tagged"
            ours = DvcConfig.of_repository(Path(repo.dvc_dir)).remote()
            if ours and (refusal := ours.refusal()):
                raise Error(f"{failed}: {refusal}") from None
            cause = causes[0] if causes else _explain(error)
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
        with Repo(os.path.abspath(root), config=config) as repo, chdir(project.root):
            yield repo
    except DvcException as error:
        lacks_section = isinstance(error.__cause__ or error, MissingParamsError)
        remedy = " `shardmill init .` adds the missing sections." if lacks_section else ""
        raise Error(f"DVC stopped: {_explain(error)}.{remedy}") from None
    except (sqlite3.Error, diskcache.Timeout) as error:
        raise Error(
            f"DVC cannot write its database ({_explain(error)}). Free some space on the disk of "
            "the project and of `site_cache_dir`, which `dvc version` shows, and run again."
        ) from None


def _targets(stages: Sequence[str]) -> list[str]:
    return [f"{DVC_YAML}:{stage}" for stage in stages]


def _explain(error: BaseException) -> str:
    text = redact(str(error)).strip().rstrip(".") or type(error).__name__
    return f"{text}: {_explain(error.__cause__)}" if error.__cause__ else text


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
