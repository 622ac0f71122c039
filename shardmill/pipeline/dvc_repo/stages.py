"""Asking whether a stage is out of date, and recording what it made."""

import logging
import os
import sys
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from dvc.exceptions import DvcException
from dvc.repo import lock_repo
from dvc.rwlock import rwlock
from dvc.stage.exceptions import StageCmdFailedError
from dvc_data.hashfile.hash_info import HashInfo
from dvc_data.hashfile.meta import Meta

from shardmill.base.git import git
from shardmill.pipeline.command import command_failure, running_command
from shardmill.pipeline.dvc_repo.local_deps import measure
from shardmill.pipeline.dvc_repo.repository import explain, open_repo, targets_of
from shardmill.pipeline.graph import is_as_written
from shardmill.pipeline.outs import HashedFile, StoredOut
from shardmill.project import CACHED_OUTS, DVC_YAML, STAGES, Project
from shardmill.sources.keeping.known_files import KnownFiles

log = logging.getLogger(__name__)


class DvcStage:
    """One of the four stages, as dvc.yaml and dvc.lock have it."""

    def __init__(self, project: Project, repo: Any, name: str) -> None:
        self.name, self._project, self._repo = name, project, repo
        self._stage = repo.stage.load_one(DVC_YAML, name)
        self._holder_at_start: bytes | None = None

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
        """The address of each out in dvc.lock, by its path."""
        return {out.def_path: out.hash_info.value for out in self._stage.outs if out.hash_info}

    @property
    def cached_outs(self) -> list[str]:
        return [
            out.def_path
            for out in self._stage.outs
            if out.def_path in CACHED_OUTS and out.use_cache
        ]

    @property
    def deps(self) -> dict[str, str | None]:
        """The address that each dep had when the stage last ran, by its path."""
        files = (dep for dep in self._stage.deps if dep not in self._stage.params)
        return {dep.def_path: dep.hash_info.value for dep in files}

    def has_changed(self, apart_from: Container[str] = ()) -> bool:
        """Whether DVC would run it again, if it did not look at the paths in `apart_from`."""
        stage = self._stage
        with lock_repo(self._repo):
            if stage.changed_stage() or (stage.always_changed and not stage.frozen):
                return True
            files = stage.outs if stage.frozen else (*stage.deps, *stage.outs)
            if self.name == "download" and any(out.files for out in stage.outs):
                # A push to a `version_aware` remote drops the hash of each dep that is a folder.
                # Those hold local sources, whose changes the refresh has just pinned.
                files = [f for f in files if f.hash_info or f in stage.params or not f.isdir()]
            return any(self._differs(file) for file in files if file.def_path not in apart_from)

    def _differs(self, file: Any) -> bool:
        if measured := self._measure(file):
            return measured.address != file.hash_info.value
        return bool(file.status())

    def _measure(self, file: Any) -> StoredOut | None:
        """Hash a dep that holds local sources. Any other file is left to DVC."""
        stage = self._stage
        if self.name != "download" or file not in stage.deps or file in stage.params:
            return None
        return measure(file, KnownFiles.load(self._project).md5_of)

    @contextmanager
    def running(self) -> Iterator[None]:
        """Keep other DVC commands off the stage's files, as `dvc repro` does while it runs."""
        repo, stage = self._repo, self._stage
        for params in stage.params:  # a missing section is better found before the work than after
            params.save()
        deps, outs = ([file.fs_path for file in files] for files in (stage.deps, stage.outs))
        by_hardlink = repo.config["core"].get("hardlink_lock", False)
        with rwlock(repo.tmp_dir, repo.fs, " ".join(sys.argv), deps, outs, by_hardlink):
            with lock_repo(repo):
                self._holder_at_start = self._last_holder()
            yield

    @contextmanager
    def locked(self) -> Iterator[bool]:
        """Keep all DVC commands out. Yields whether one has run since `running` began.

        `dvc checkout` and `dvc pull` replace outs even while their stage is running.
        """
        is_disturbed = self._last_holder() != self._holder_at_start
        with lock_repo(self._repo):
            yield is_disturbed

    def _last_holder(self) -> bytes | None:
        """A process writes its number in DVC's lock file as it takes the lock."""
        with suppress(FileNotFoundError):
            return Path(self._repo.lock.lockfile).read_bytes()
        return None

    def prepare_cache(self) -> None:
        """Have DVC make its cache's folder, with the mode that `cache.shared` asks for."""
        cache = self._repo.cache.local
        if not os.path.isdir(cache.path):
            cache.makedirs(cache.path)

    def record(self, stored: Mapping[str, StoredOut], hashed: Iterable[HashedFile]) -> None:
        """Write the stage's entry in dvc.lock, where `stored` has the outs of all the stages.

        DVC hashes its other deps and outs, but for the `hashed` files among them. A dep that is
        not here keeps its entry.
        """
        stage = self._stage
        with lock_repo(self._repo), self._repo.scm_context(quiet=True):
            _remember(self._repo, hashed)
            for file in (*stage.deps, *stage.outs):
                if out := stored.get(file.def_path) or self._measure(file):
                    file.ignore()
                    file.hash_name, file.hash_info = "md5", HashInfo("md5", out.address)
                    file.meta = Meta(size=out.size, nfiles=out.files)
                    file.obj = file.files = None
                elif file.exists or not file.hash_info:
                    file.save()
                    if file in stage.outs:
                        file.commit()  # which matters only if the user has had DVC cache a lock
            stage.dump(update_pipeline=False)

    def relink(self) -> None:
        """Make the outs the copies or links that `cache.type` asks for, if not hard links."""
        for out in self._stage.outs:
            if out.use_cache and out.cache.cache_types[0] != "hardlink":
                out.checkout(force=True, relink=True)

    def run_command(self) -> str:
        """Have DVC run and record the stage. Returns what the command printed."""
        with running_command(self._project) as (environment, printed):
            try:
                [self._stage] = self._repo.reproduce(
                    targets_of([self.name]), single_item=True, force=True, run_env=environment
                )
            except DvcException as error:
                if not isinstance(failure := error.__cause__, StageCmdFailedError):
                    raise
                status = int(str(failure).rpartition(" ")[2])
                raise command_failure(self.name, status, printed()) from None
            return printed()


@contextmanager
def open_stage(project: Project, name: str) -> Iterator[DvcStage]:
    with open_repo(project) as repo:
        yield DvcStage(project, repo, name)


def remember_hashes(project: Project, files: Iterable[HashedFile]) -> None:
    """Spare the hashing to the DVC command that is running this stage."""
    with open_repo(project) as repo:
        _remember(repo, files)


def _remember(repo: Any, files: Iterable[HashedFile]) -> None:
    known = [
        (path, HashInfo("md5", md5), {"ino": s.st_ino, "mtime": s.st_mtime, "size": s.st_size})
        for path, md5, s in files
    ]
    repo.state.save_many(known, repo.fs)


def outdated_feeders(project: Project) -> list[str]:
    """The user's own stages that are out of date, among those that the four depend on."""
    with open_repo(project) as repo:
        try:
            if _has_only_our_stages(repo, project):
                return []  # which spares a search of every folder, and the library for graphs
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


def _has_only_our_stages(repo: Any, project: Project) -> bool:
    listing = ("ls-files", "-z", "--cached", "--others", "--exclude-standard", "--")
    names = git(Path(repo.root_dir), *listing, f":(glob)**/{DVC_YAML}").split("\0")[:-1]
    if any(Path(repo.root_dir, name).resolve() != (project / DVC_YAML).resolve() for name in names):
        return False
    return all(stage.name in STAGES for stage in repo.stage.load_all(DVC_YAML))


def _has_changed(stage: Any) -> bool:
    try:
        return stage.changed()
    except Exception as error:  # a dep may be at any address, and each has errors of its own
        log.warning("Your stage %s cannot be checked: %s.", stage.addressing, explain(error))
        return False


def check_out(project: Project, stages: Sequence[str]) -> None:
    """Make the stages' outs what dvc.lock says, as far as the cache holds them."""
    with open_repo(project) as repo:
        repo.checkout(targets_of(stages), force=True, allow_missing=True)
