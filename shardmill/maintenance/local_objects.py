"""Hashing this machine's copies of objects: in DVC's cache, the workspace and the store."""

import os
from collections import defaultdict
from collections.abc import Collection, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from shardmill.base.errors import Error
from shardmill.content.store import store_of
from shardmill.formats.dvc_files import LISTING_SUFFIX, md5_of_file, object_key
from shardmill.jobs.progress import progress
from shardmill.params.parser import load_params
from shardmill.project import Project
from shardmill.revisions.objects import Objects
from shardmill.sources.listing.placement import local_paths

# Where `verify --repair` puts what it cannot mend, as most of such a file is usually sound.
DAMAGED = ".shardmill/damaged"

_THREADS = 4


class Copies:
    """This machine's copies of each object.

    `workspace` holds the path and address of each file that the working build names.
    """

    def __init__(
        self, project: Project, objects: Objects, workspace: Collection[tuple[str, str]]
    ) -> None:
        self._project, self._objects, self._store = project, objects, store_of(project)
        self._md5s: dict[tuple[int, int], str] = {}  # hard links are hashed once
        self._in_workspace = {
            project / path: address
            for path, address in workspace
            if not address.endswith(LISTING_SUFFIX)
        }
        self._others: dict[str, list[Path]] = defaultdict(list)
        for path, address in self._in_workspace.items():
            self._others[address].append(path)

    def home(self, address: str) -> Path:
        """The one copy that has to exist."""
        cache = self._objects.dvc_cache
        return cache / object_key(address) if cache else self._others[address][0]

    def present(self, address: str) -> list[Path]:
        home = self.home(address)
        others = [p for p in self._others.get(address, ()) if p != home and not p.is_symlink()]
        return [p for p in (home, *others, Path(self._store.path(address))) if p.is_file()]

    def hash_all(self, addresses: Collection[str]) -> int:
        """Hash every copy of these objects. Returns the bytes read."""
        paths = {inode_of(p): p for address in addresses for p in self.present(address)}
        sizes = [path.stat().st_size for path in paths.values()]
        with ThreadPoolExecutor(_THREADS) as pool, progress("verify", sum(sizes), "B") as advance:
            for size, _ in zip(sizes, pool.map(self._md5, paths.values()), strict=True):
                advance(size)
        return sum(sizes)

    def damaged(self, address: str) -> list[Path]:
        """The copies whose bytes are wrong."""
        return [
            path
            for path in self.present(address)
            if self._md5(path) != address[:32] and not self._is_another_build(path)
        ]

    def sound(self, address: str, name: str) -> Path | None:
        """A file with the right bytes, anywhere on this machine."""
        return next((p for p in self._candidates(address, name) if self._has(p, address)), None)

    def forget(self, paths: Collection[Path]) -> None:
        """Drop the MD5s of files that are about to be replaced, as inodes are used again."""
        for path in paths:
            self._md5s.pop(inode_of(path), None)

    def _candidates(self, address: str, name: str) -> Iterator[Path]:
        yield from self.present(address)
        yield Path(self._objects.cache.path(address))
        yield from self._by_name.get(name.rpartition("/")[2], ())

    def _has(self, path: Path, address: str) -> bool:
        return path.is_file() and self._md5(path) == address[:32]

    def _md5(self, path: Path) -> str:
        inode = inode_of(path.resolve())
        if inode not in self._md5s:
            try:
                self._md5s[inode] = md5_of_file(path)
            except PermissionError:
                raise
            except OSError:
                self._md5s[inode] = "unreadable"  # as from a bad sector
        return self._md5s[inode]

    def _is_another_build(self, path: Path) -> bool:
        """Whether this is a workspace file that `git checkout` left behind, whole."""
        if path not in self._in_workspace or self._objects.dvc_cache is None:
            return False
        return self.home(self._md5(path)).is_file()

    @cached_property
    def _by_name(self) -> dict[str, list[Path]]:
        """The user's own source files, by their last name."""
        folders = []
        with suppress(Error):
            folders += local_paths(self._project, load_params(self._project))
        found = defaultdict(list)
        for folder in folders:
            for path in files_below((self._project / folder).resolve()):
                found[path.name].append(path)
        return found


def files_below(path: Path) -> Iterator[Path]:
    """A file, or the files in a folder, without following links."""
    if path.is_symlink() or path.is_file():
        yield path
    else:
        yield from (Path(folder, name) for folder, _, names in os.walk(path) for name in names)


def inode_of(path: Path) -> tuple[int, int]:
    status = path.lstat()
    return status.st_dev, status.st_ino
