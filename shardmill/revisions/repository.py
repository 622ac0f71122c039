"""A data project's history and objects, in a folder or behind a Git URL."""

import os
import posixpath
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from shardmill.base.errors import Error
from shardmill.base.git import attempt, read_blobs, remote_url, without_secrets
from shardmill.project import DVC_LOCK, INDEX, Project, dvc_root, workspace_of_experiment
from shardmill.revisions.cache import Cache
from shardmill.revisions.mirror import is_git_url, local_folder, update_mirror
from shardmill.revisions.objects import Objects
from shardmill.revisions.tags import list_tags, tags_in
from shardmill.storage.dvc_config import DvcConfig
from shardmill.storage.remote import Remote
from shardmill.stored.dvc_files import read_addresses


@dataclass(frozen=True)
class Repository:
    """`folder` is where Git runs: the project itself, or the mirror of `url`."""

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
        """Where to open it later on this machine, and on any other."""
        if self.url:
            return self.name, self.name
        here = Project(self.folder)
        folder = (workspace_of_experiment(here) or here).root
        return str(folder), remote_url(folder)

    def tags(self) -> list[str]:
        return tags_in(self.folder) if self.url else list_tags(Project(self.folder))

    def locks(self, revs: list[str]) -> list[bytes | None]:
        """The project's dvc.lock at each Git revision, taken to be in one folder in all."""
        folder = self._project_folder(revs[-1]) if revs else ""
        return read_blobs(
            self.folder, [f"{rev}:{posixpath.join(folder, DVC_LOCK)}" for rev in revs]
        )

    def tagged_locks(self) -> dict[str, bytes]:
        """The tags at which this project has a build. Another may share the repository."""
        tags = self.tags()
        locks = zip(tags, self.locks([f"refs/tags/{tag}" for tag in tags]), strict=True)
        return {tag: lock for tag, lock in locks if lock and INDEX.encode() in lock}

    def outs_at(self, commit: str, rev: str) -> dict[str, str]:
        return read_addresses(self.locks([commit])[0] or b"", f"{DVC_LOCK} at {rev}")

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
        """Where to find files. A URL's remote is the one recorded at `commit`."""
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

    def _project_folder(self, rev: str) -> str:
        """The project's place in the tree, as Git's `REV:PATH` takes it."""
        if self.url is None:
            return "./"
        if self.subfolder:
            return self.subfolder
        search = ("grep", "-lzF", f"path: {INDEX}", rev, "--", f":(glob)**/{DVC_LOCK}")
        paths = (attempt(self.folder, *search) or "").split("\0")[:-1]
        found = [posixpath.dirname(path.removeprefix(f"{rev}:")) for path in paths]
        if len(found) > 1 and "" not in found:
            raise Error(
                f"{self.url} holds several data projects: {', '.join(found)}. Choose one, as in "
                f"{self.url}#{found[0]}."
            )
        return min(found, default="")
