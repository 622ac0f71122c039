"""A data project's history and objects, in a folder or behind a Git URL."""

import os
import posixpath
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from shardmill.base.errors import Error
from shardmill.base.git import read_blobs, remote_url, without_secrets
from shardmill.formats.dvc_files import read_addresses
from shardmill.project import DVC_LOCK, INDEX, Project, dvc_root, workspace_of_experiment
from shardmill.revisions.cache import Cache
from shardmill.revisions.mirror import is_git_url, local_folder, update_mirror
from shardmill.revisions.objects import Objects
from shardmill.revisions.ownership import (
    Owner,
    folder_in_repository,
    lock_name,
    other_owners,
    projects_at,
)
from shardmill.revisions.tags import tagged_commits
from shardmill.storage.dvc_config import DvcConfig
from shardmill.storage.remote import Remote


@dataclass(frozen=True)
class Repository:
    """A data project's Git history, and the way to its stored files.

    `folder` is where Git runs: the project itself, or the mirror of `url`.
    """

    folder: Path
    cache: Cache
    remote_choice: str | None = None
    url: str | None = None  # without credentials
    subfolder: str | None = None

    @classmethod
    def open(cls, location: str, cache: Cache, remote: str | None) -> "Repository":
        url, _, subfolder = (
            (location, "", "") if os.path.exists(location) else location.partition("#")
        )
        if is_git_url(url):
            url = os.path.abspath(url) if os.path.exists(url) else url
            mirror = update_mirror(url, cache.folder)
            return cls(mirror, cache, remote, without_secrets(url), subfolder.strip("/") or None)
        if not os.path.isdir(folder := os.path.expanduser(location)):
            raise Error(f"{location} is not a folder. Give a data project's folder or Git URL.")
        return cls(Path(folder).resolve(), cache, remote)

    @property
    def name(self) -> str:
        if self.url is None:
            return str(self.folder)
        return f"{self.url}#{self.subfolder}" if self.subfolder else self.url

    def lasting_addresses(self) -> tuple[str, str | None]:
        """Returns where to open the project later on this machine, and on any other."""
        if self.url:
            return self.name, self.name
        here = Project(self.folder)
        folder = (workspace_of_experiment(here) or here).root
        return str(folder), remote_url(folder)

    def tags(self) -> list[str]:
        """The project's own tags, oldest first."""
        return list(self.tagged_locks())

    def tagged_locks(self) -> dict[str, bytes]:
        """The dvc.lock at each of the project's own tags. Others may share the repository."""
        if not (commits := tagged_commits(self.folder) if self._is_in_git() else {}):
            return {}
        folder = self._project_folder([*commits.values()][-1])
        foreign = other_owners(self.folder, folder, commits.values())
        own = {tag: commit for tag, commit in commits.items() if commit not in foreign}
        locks = read_blobs(self.folder, [lock_name(commit, folder) for commit in own.values()])
        named = zip(own, locks, strict=True)
        return {tag: lock for tag, lock in named if lock and INDEX.encode() in lock}

    def other_owner(self, commit: str) -> Owner | None:
        """The project that published a tagged commit, if that is not this one."""
        return other_owners(self.folder, self._project_folder(commit), [commit]).get(commit)

    def lock_at(self, commit: str, name: str = DVC_LOCK) -> bytes:
        """One of the project's locks, which is empty if the commit has none."""
        [lock] = read_blobs(self.folder, [lock_name(commit, self._project_folder(commit), name)])
        return lock or b""

    def outs_at(self, commit: str, rev: str) -> dict[str, str]:
        return read_addresses(self.lock_at(commit), f"{DVC_LOCK} at {rev}")

    def working_outs(self) -> dict[str, str]:
        """The outs in the working dvc.lock."""
        path = self.folder / DVC_LOCK
        if not path.is_file():
            return {}
        # DVC rewrites the file in place, so a fault in a fresh one may be a write in progress.
        for _ in range(5):
            with suppress(Error):
                if INDEX in (outs := read_addresses(path.read_bytes(), str(path))):
                    return outs
            if abs(time.time() - path.stat().st_mtime) > 0.2:
                break
            time.sleep(0.05)
        return read_addresses(path.read_bytes(), str(path))

    def objects(self, commit: str | None = None) -> Objects:
        """Returns where the files are found. A URL's remote is the one recorded at `commit`."""
        if self.url:
            return self._objects_of_url(self.url, commit or "HEAD")
        if root := dvc_root(Project(self.folder)):
            config = DvcConfig.of_repository(root / ".dvc")
            dvc_cache = config.cache_folder(root / ".dvc")
            return Objects(self.folder, dvc_cache, config.remote(self.remote_choice), self.cache)
        remote = DvcConfig.of_machine().remote(self.remote_choice) if self.remote_choice else None
        return Objects(self.folder, None, remote, self.cache)

    def _objects_of_url(self, url: str, commit: str) -> Objects:
        project = Path(self._project_folder(commit))
        homes = [(folder / ".dvc").as_posix() for folder in (project, *project.parents)]
        local = local_folder(url)
        config, dvc_folder = DvcConfig.of_machine(), None
        # The default branch supplies a remote that was added after the revision was made.
        for rev in ("HEAD", commit):
            contents = read_blobs(self.folder, [f"{rev}:{home}/config" for home in homes])
            for home, content in zip(homes, contents, strict=True):
                if content is not None:
                    dvc_folder = local / home if local else None
                    config.add(content, f"{home}/config at {rev} of {url}", dvc_folder)
                    break
        if dvc_folder:
            config.add_file(dvc_folder / "config.local")
        remote = config.remote(self.remote_choice)
        if remote is None and dvc_folder:
            remote = Remote(str(config.cache_folder(dvc_folder)))
        return Objects(None, None, remote, self.cache)

    def _is_in_git(self) -> bool:
        folders = (self.folder, *self.folder.parents)
        return self.url is not None or any((folder / ".git").exists() for folder in folders)

    def _project_folder(self, rev: str) -> str:
        """The project's place in the repository's tree, which is "." at the top."""
        if self.url is None:
            return folder_in_repository(self.folder)
        if self.subfolder:
            return posixpath.normpath(self.subfolder)
        found = projects_at(self.folder, rev)
        if len(found) > 1 and "." not in found:
            raise Error(
                f"{self.url} holds several data projects: {', '.join(found)}. Choose one, as in "
                f"{self.url}#{found[0]}."
            )
        return found[0] if len(found) == 1 else "."
