"""The store: every file that a build keeps, once, under its MD5. data/ is a checkout of it.

Behind the store lies a second tier, which takes each stage's outs and gives back what the store
lacks. That is DVC's cache, whose files the store shares by hard links. Under `--remote-only` it is
the DVC remote, and the store then keeps a file only while there is room. Steps ask the store for a
file, and need not know which it is.
"""

import logging
import os
import shutil
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from itertools import count
from pathlib import Path

from shardmill.base.digests import READ_BYTES, Hasher, hash_file
from shardmill.base.disk import link_or_copy, remove
from shardmill.base.file_state import is_sealed, seal
from shardmill.content.tier import REMOTE_KEY, Tier
from shardmill.formats.dvc_files import OBJECTS_FOLDER, md5_of_file, object_key
from shardmill.project import STORE, Project, dvc_root
from shardmill.storage.dvc_config import DvcConfig
from shardmill.storage.remote import Remote

log = logging.getLogger(__name__)

_serial = count()


@dataclass(frozen=True)
class Store:
    """Write-once files by MD5, laid out as in DVC's cache. It has at most one of the two tiers.

    `unpack` gives the bytes of a file that lies in a pack, which `has` then takes out. With
    `keeps_here`, new files stay on this machine even if the data is kept on the remote.
    """

    folder: Path
    cache: Tier | None = None
    remote: Tier | None = None
    unpack: Callable[[str], bytes | None] | None = None
    keeps_here: bool = False

    @property
    def second_tier(self) -> Tier | None:
        return self.remote or self.cache

    # Finding files.

    def path(self, md5: str) -> str:
        """Where the file lies if it is here. Text, as pathlib costs more than a small file."""
        return f"{self.folder}/{object_key(md5)}"

    def addresses(self) -> set[str]:
        """List the MD5s of all the files on this machine."""
        return {p.parent.name + p.name for p in self.folder.glob(f"{OBJECTS_FOLDER}*/*")}

    def is_here(self, md5: str) -> bool:
        """Whether the file is in this folder and whole. It is read only if it was written to."""
        path = self.path(md5)
        try:
            if is_sealed(os.stat(path), md5):
                return True
            is_whole = md5_of_file(Path(path)) == md5[:32]
        except (FileNotFoundError, NotADirectoryError):
            return False
        if is_whole:
            _try_to_seal(path, md5)
        else:
            log.warning("%s is damaged: its MD5 differs. It is not used.", path)
        return is_whole

    def has(self, md5: str | None, digest: str | None = None) -> bool:
        """Whether the store can give the file. One that it takes from DVC's cache is checked, also
        against `digest`. An MD5 that is not known names nothing."""
        if not md5:
            return False
        if self._has_locally(md5, digest) or self._unpacks(md5):
            return True
        return bool(self.remote and self.remote.holds([md5]))

    def _unpacks(self, md5: str) -> bool:
        if not self.unpack or (content := self.unpack(md5)) is None:
            return False
        with self.incoming() as temporary:
            Path(temporary).write_bytes(content)
            self.admit(temporary, md5)
        return True

    def has_or_adopts(self, md5: str, checked_out: Path) -> bool:
        """Whether the store has the file, once it has taken in any earlier checkout of it."""
        return self.has(md5) or (checked_out.is_file() and self.adopt(checked_out, md5))

    def lacking(self, md5s: Collection[str]) -> set[str]:
        """Find the MD5s that the store does not have, with one look at the remote for them all."""
        absent = {md5 for md5 in md5s if not self._has_locally(md5)}
        return absent - self.remote.sizes(absent).keys() if self.remote else absent

    def seems_to_have(self, md5s: Collection[str]) -> bool:
        """Whether each has a file in either tier. This reads and writes none, for a dry run."""
        absent = [md5 for md5 in md5s if not os.path.exists(self.path(md5))]
        return self.second_tier.holds(absent) if self.second_tier else not absent

    def _has_locally(self, md5: str, digest: str | None = None) -> bool:
        if self.is_here(md5):
            return True
        if not (self.cache and os.path.isfile(cached := self.cache.place.place(md5))):
            return False
        if self.adopt(cached, md5, digest):
            return True
        with suppress(OSError):  # DVC trusts its cache, and would hand the damage on
            if md5_of_file(Path(cached)) != md5[:32]:
                os.unlink(cached)
        return False

    def size(self, md5: str) -> int:
        if self.remote and not self.is_here(md5):
            return self.remote.sizes([md5])[md5]
        return os.path.getsize(self.path(md5))

    # Reading files that the store has.

    def locate(self, md5: str | None, checked_out: str) -> str:
        """Where a step finds a file of data/: at its path, or else by a key of its exchange."""
        if not (self.remote and md5):
            return checked_out
        return self.path(md5) if self.is_here(md5) else REMOTE_KEY + md5

    @contextmanager
    def reading(self, md5: str) -> Iterator[str]:
        """A path that holds the file for the length of the block."""
        if not self.remote or self.is_here(md5):
            yield self.path(md5)
            return
        with self.incoming() as temporary:
            self.remote.fetch(md5, Path(temporary))
            yield temporary

    def local_path(self, md5: str) -> Path:
        """A path that holds the file until the build ends. For small files."""
        with self.reading(md5) as path:
            if path != self.path(md5):
                self._move_in(path, md5)
        return Path(self.path(md5))

    def check_out(self, folder: Path, md5s: Mapping[str, str]) -> None:
        """Link files into a new folder by these names, if this machine is to keep the data."""
        if self.remote:
            return
        for name, md5 in md5s.items():
            try:
                os.link(self.path(md5), f"{folder}/{name}")
            except FileExistsError:
                raise
            except OSError:  # the first file of a folder, or no links on this file system
                link_or_copy(Path(self.path(md5)), folder / name)

    # Adding files.

    @contextmanager
    def incoming(self) -> Iterator[str]:
        """A name for a file on its way in. After a kill, `clear_incoming` removes these."""
        if not os.path.isdir(folder := f"{self.folder}/incoming"):
            os.makedirs(folder, exist_ok=True)
        temporary = f"{folder}/{os.getpid()}-{next(_serial)}"
        try:
            yield temporary
        finally:
            with suppress(FileNotFoundError):
                os.unlink(temporary)

    def clear_incoming(self) -> None:
        remove(self.folder / "incoming")

    def admit(self, temporary: Path | str, md5: str) -> None:
        """Take away a finished file of our own, which the caller has hashed."""
        if self._has_locally(md5):
            os.unlink(temporary)
        elif self.remote and not self._may_stay(self.remote, os.path.getsize(temporary)):
            self.remote.send(md5, Path(temporary))
            os.unlink(temporary)
        else:
            self._move_in(os.fspath(temporary), md5)

    def keep(self, path: Path | str, md5: str) -> None:
        """Link in a finished file of our own, which the caller has hashed and found room for."""
        if not self._has_locally(md5):
            with self.incoming() as temporary:
                link_or_copy(Path(path), Path(temporary))
                self._move_in(temporary, md5)

    def take(self, path: Path | str, expected: Iterable[str] = (), link: bool = False) -> Hasher:
        """Hash a file, and admit it if it is as expected. Only write-once files may be linked."""
        with self.incoming() as temporary:
            if link and _link(path, temporary):
                hasher = hash_file(temporary, expected, with_md5=True)
            else:
                hasher = _copy(path, temporary, Hasher(expected, with_md5=True))
            if not hasher.mismatch(expected):
                self.admit(temporary, hasher.md5)
        return hasher

    def adopt(self, path: Path | str, md5: str, digest: str | None = None) -> bool:
        """Link in a write-once file if it has this MD5 and `digest`. Returns whether it has."""
        with self.incoming() as temporary:
            if not _link(path, temporary):
                shutil.copyfile(path, temporary)
            if digest:
                is_right = not hash_file(temporary, with_md5=True).mismatch([digest, f"md5:{md5}"])
            else:
                is_right = md5_of_file(Path(temporary)) == md5[:32]
            if is_right:
                self._move_in(temporary, md5)
        return is_right

    def _move_in(self, temporary: str, md5: str) -> None:
        if not is_sealed(os.stat(temporary), md5):  # a new time makes DVC hash its links again
            _try_to_seal(temporary, md5)
        try:
            os.replace(temporary, self.path(md5))
        except FileNotFoundError:
            os.makedirs(os.path.dirname(self.path(md5)), exist_ok=True)
            os.replace(temporary, self.path(md5))

    # Room on this machine.

    def _may_stay(self, remote: Tier, size: int) -> bool:
        return self.keeps_here or remote.has_room(self.folder, size)

    def space_for(self, sizes: Sequence[int], workers: int) -> int:
        """The free disk that it takes to admit files of these sizes, `workers` at a time."""
        return sum(sorted(sizes)[-workers:] if self.remote and not self.keeps_here else sizes)

    def discard_if_damaged(self, md5: str) -> None:
        """Read this machine's copies of a file, sealed or not, and remove those that differ."""
        for path in (self.path(md5), *([self.cache.place.place(md5)] if self.cache else [])):
            with suppress(FileNotFoundError):
                if md5_of_file(Path(path)) != md5[:32]:
                    os.unlink(path)

    def clear(self) -> None:
        """Remove the files that are here. The second tier keeps its own."""
        remove(self.folder / OBJECTS_FOLDER)


@dataclass(frozen=True)
class OpenProject(Project):
    """A project with the store that all the steps of one refresh share."""

    store: Store


def store_of(project: Project) -> Store:
    """The store of the refresh under way, or else one that keeps everything."""
    if isinstance(project, OpenProject):
        return project.store
    cache = None
    if root := dvc_root(project):
        folder = DvcConfig.of_repository(root / ".dvc").cache_folder(root / ".dvc")
        cache = Tier(Remote(os.path.abspath(folder), links=True))
    return Store((project / STORE).absolute(), cache)


def _try_to_seal(path: str, md5: str) -> None:
    with suppress(OSError):  # a file that cannot be sealed is hashed each time instead
        seal(path, md5)


def _link(path: Path | str, target: str) -> bool:
    """Link a file, unless that fails or the file is another user's, and so cannot be sealed."""
    try:
        if os.stat(path).st_uid != os.geteuid():
            return False
        os.link(os.path.realpath(path), target)
    except OSError:
        return False
    return True


def _copy(path: Path | str, target: str, hasher: Hasher) -> Hasher:
    with open(path, "rb", buffering=0) as source, open(target, "wb") as copy:
        while chunk := source.read(READ_BYTES):
            hasher.update(chunk)
            copy.write(chunk)
    return hasher
