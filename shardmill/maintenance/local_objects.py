"""Hashing this machine's copies of objects: in DVC's cache, the workspace and the working store."""

from collections import defaultdict
from collections.abc import Collection, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from shardmill.base.digests import hash_file
from shardmill.base.errors import Error
from shardmill.formats.dvc_files import LISTING_SUFFIX, md5_of_file, object_key
from shardmill.formats.sources_lock import SourcesLock
from shardmill.jobs.progress import progress
from shardmill.maintenance.inventory import built_files, built_folders, files_below, inode_of
from shardmill.params.parser import load_params
from shardmill.project import DOWNLOAD_STORE, DOWNLOADS, INDEXED, SOURCES_LOCK, Project
from shardmill.revisions.objects import Objects
from shardmill.sources.keeping.store import own_store
from shardmill.sources.listing.placement import local_paths

_THREADS = 4


class Copies:
    """`workspace` holds the path and address of each file that the working build names."""

    def __init__(
        self, project: Project, objects: Objects, workspace: Collection[tuple[str, str]]
    ) -> None:
        self._project, self._objects = project, objects
        self._md5s: dict[tuple[int, int], str] = {}  # hard links are hashed once
        self._in_workspace = {
            project / path: address
            for path, address in workspace
            if not address.endswith(LISTING_SUFFIX)
        }
        self._others: dict[str, list[Path]] = defaultdict(list)
        for path, address in self._in_workspace.items():
            self._others[address].append(path)
        for folder in built_folders(project):
            for path, address in built_files(folder).items():
                self._others[address].append(path)

    def home(self, address: str) -> Path:
        """The one copy that has to exist."""
        cache = self._objects.dvc_cache
        return cache / object_key(address) if cache else self._others[address][0]

    def present(self, address: str) -> list[Path]:
        home = self.home(address)
        others = [p for p in self._others.get(address, ()) if p != home and not p.is_symlink()]
        return [path for path in (home, *others) if path.is_file()]

    def hash_all(self, addresses: Collection[str]) -> int:
        """Hash every copy of these objects. Returns the bytes read."""
        paths = {inode_of(p): p for address in addresses for p in self.present(address)}
        sizes = [path.stat().st_size for path in paths.values()]
        with ThreadPoolExecutor(_THREADS) as pool, progress("verify", sum(sizes), "B") as advance:
            for size, _ in zip(sizes, pool.map(self._md5, paths.values()), strict=True):
                advance(size)
        return sum(sizes)

    def damaged(self, address: str) -> list[Path]:
        """The copies whose bytes are wrong, with every hard link of theirs in the working store."""
        paths = [
            path
            for path in self.present(address)
            if self._md5(path) != address[:32] and not self._is_another_build(path)
        ]
        if self._objects.dvc_cache and (home := self.home(address)) in paths:
            paths += self._unrecorded_links.get(inode_of(home), ())
        return list(dict.fromkeys(paths + self._damaged_downloads.get(address, [])))

    def sound(self, address: str, name: str) -> Path | None:
        """A file with the right bytes, anywhere on this machine."""
        return next((p for p in self._candidates(address, name) if self._has(p, address)), None)

    def forget(self, paths: Collection[Path]) -> None:
        """Call before replacing files, since the system hands their inodes out again."""
        for path in paths:
            self._md5s.pop(inode_of(path), None)

    def _candidates(self, address: str, name: str) -> Iterator[Path]:
        yield from self.present(address)
        yield Path(self._objects.cache.path(address))
        yield from self._by_name.get(name.rpartition("/")[2], ())
        if digest := self._pins.get(address):
            yield self._stored_download(digest)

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

    def _stored_download(self, digest: str) -> Path:
        return Path(own_store(self._project).path(digest))

    @cached_property
    def _unrecorded_links(self) -> dict[tuple[int, int], list[Path]]:
        links = defaultdict(list)
        for store in (DOWNLOAD_STORE, INDEXED):
            for path in files_below(self._project / store):
                links[inode_of(path)].append(path)
        return links

    @cached_property
    def _pins(self) -> dict[str, str]:
        """The digest that sources.lock gives each download of the working build, by address."""
        pins = {}
        with suppress(Error):
            for name, pin in SourcesLock.load(self._project / SOURCES_LOCK).by_path().items():
                if address := self._in_workspace.get(self._project / DOWNLOADS / name):
                    pins[address] = pin.digest
        return pins

    @cached_property
    def _damaged_downloads(self) -> dict[str, list[Path]]:
        """Files of the download store that are damaged apart from DVC's copy."""
        damaged = {}
        for address, digest in self._pins.items():
            stored = self._stored_download(digest)
            if not stored.is_file() or self._has(stored, address):
                continue
            # After a failed build the two locks disagree, so only this proves the pairing.
            sound = next((p for p in self.present(address) if self._has(p, address)), None)
            if sound and hash_file(sound).digest() == digest:
                damaged[address] = [stored]
        return damaged

    @cached_property
    def _by_name(self) -> dict[str, list[Path]]:
        """The user's own source files and the stored index files, by their last name."""
        folders = [INDEXED]
        with suppress(Error):
            folders += local_paths(self._project, load_params(self._project))
        found = defaultdict(list)
        for folder in folders:
            for path in files_below((self._project / folder).resolve()):
                found[path.name].append(path)
        return found
