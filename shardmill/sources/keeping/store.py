"""The store: write-once files named by their digest, which data/downloads links to."""

import logging
import os
import tempfile
import time
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path

from shardmill.base.digests import READ_BYTES, Hasher, hash_file
from shardmill.base.errors import Error
from shardmill.base.values import Count
from shardmill.formats.document import Document
from shardmill.formats.sources_lock import Digest, SourcesLock
from shardmill.params.addresses import local_path
from shardmill.params.sections import Params
from shardmill.project import DOWNLOAD_STORE, SOURCES_LOCK, Project
from shardmill.sources.keeping.md5s import Md5Journal
from shardmill.storage.remote_objects import remote_objects

log = logging.getLogger(__name__)

UNKNOWN_DIGEST = "sha256:" + "0" * 64  # of what a dry run would have to download

_BILLION = 10**9
_serial = count()


@dataclass(frozen=True)
class Content:
    """`version` is what the server called these bytes: an ETag, or a date."""

    digest: str
    size: int
    version: str | None = None
    md5: str | None = field(default=None, compare=False)  # of a download that has just arrived


class LastDownload(Document):
    """What an address held when it was last fetched."""

    digest: Digest
    size: Count
    version: str | None

    @classmethod
    def encode(cls, content: Content) -> bytes:
        return cls(digest=content.digest, size=content.size, version=content.version).to_bytes()

    @classmethod
    def decode(cls, read: Callable[[], bytes]) -> Content | None:
        try:
            return Content(**dict(cls.from_bytes(read(), "the record of a download")))
        except (OSError, Error):
            return None  # it only saves a download


@dataclass(frozen=True)
class Store:
    folder: Path

    def path(self, digest: str) -> str:
        # Text, because pathlib is most of the cost of handling a small file.
        return f"{self.folder}/sha256/{digest[7:9]}/{digest[7:]}"

    @property
    def journal(self) -> Md5Journal:
        return Md5Journal(f"{self.folder}/md5s")

    def md5s(self, digests: Collection[str], workers: int) -> dict[str, str]:
        """The MD5 of each of these stored files. Only one that arrived without it is read."""

        def learn(digest: str) -> str:
            hasher = hash_file(self.path(digest), with_md5=True)
            assert hasher.md5
            if mismatch := hasher.mismatch([digest]):
                self.discard(digest)
                raise Error(f"{self.path(digest)} was damaged: {mismatch}. Run again.")
            self.journal.add(digest, hasher.md5)
            return hasher.md5

        known = self.journal.read(digests)
        unknown = [digest for digest in digests if digest not in known]
        with ThreadPoolExecutor(workers, "md5") as pool:
            return known | dict(zip(unknown, pool.map(learn, unknown), strict=True))

    def has(self, digest: str) -> bool:
        """Whether the file is here and whole. It is hashed only if something wrote to it."""
        path = self.path(digest)
        try:
            if is_sealed(os.stat(path), digest):
                return True
            mismatch = hash_file(path).mismatch([digest])
        except (FileNotFoundError, NotADirectoryError):
            return False
        if mismatch:
            log.warning("%s is damaged: %s. It is not used.", path, mismatch)
        else:
            _seal(path, digest)
        return not mismatch

    def space_for(self, sizes: Sequence[int], workers: int) -> int:
        """The free disk that it takes to admit files of these sizes, `workers` at a time."""
        return sum(sizes)

    def size(self, digest: str) -> int:
        return os.path.getsize(self.path(digest))

    def place(self, digest: str) -> str:
        """Its path if it is here, or else its key for an exchange."""
        return self.path(digest)

    @contextmanager
    def reading(self, digest: str) -> Iterator[str]:
        """A path that holds a file of the store for the length of the block."""
        yield self.path(digest)

    def discard(self, digest: str) -> bool:
        """Whether there was a file to remove."""
        try:
            os.unlink(self.path(digest))
        except FileNotFoundError:
            return False
        return True

    def admit(self, temporary: Path | str, digest: str, md5: str | None = None) -> None:
        """Move in a finished file of our own, which the caller has hashed."""
        if md5:
            self.journal.add(digest, md5)
        _seal(temporary, digest)
        try:
            os.replace(temporary, self.path(digest))
        except FileNotFoundError:
            os.makedirs(os.path.dirname(self.path(digest)), exist_ok=True)
            os.replace(temporary, self.path(digest))

    @contextmanager
    def incoming(self) -> Iterator[str]:
        """A name for a file to admit. After a kill, the next download clears these away."""
        temporary = f"{self.folder}/incoming/{os.getpid()}-{next(_serial)}"
        try:
            yield temporary
        finally:
            with suppress(FileNotFoundError):
                os.unlink(temporary)

    def take(self, path: Path | str, expected: Iterable[str] = (), link: bool = False) -> Hasher:
        """Hash a file, and keep it if it is as expected. Only write-once files may be linked."""
        with self.incoming() as temporary:
            if link and _linked(path, temporary):
                hasher = hash_file(temporary, expected, with_md5=True)
            else:
                hasher = _copy(path, temporary, Hasher(expected, with_md5=True))
            if not hasher.mismatch(expected) and not self.has(hasher.digest()):
                self.admit(temporary, hasher.digest(), hasher.md5)
        return hasher

    def adopt(self, path: Path | str, digest: str) -> str | None:
        """Keep a write-once file, or say how it differs from `digest`."""
        return self.take(path, [digest], link=True).mismatch([digest])

    def prepare(self) -> None:
        """Make the folders, which also shows early whether the store can be written."""
        for name in ("incoming", "partial", "locks", "seen"):
            (self.folder / name).mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=self.folder / "incoming").close()

    def partial(self, key: str) -> Path:
        """Where the holder of `key`'s lock keeps an unfinished download."""
        return self.folder / "partial" / key

    @contextmanager
    def locked(self, key: str) -> Iterator[None]:
        from filelock import FileLock

        # Keys share 4,096 lock files, which can never be deleted safely.
        with FileLock(self.folder / "locks" / key[:3]):
            yield

    def recall(self, key: str) -> Content | None:
        return LastDownload.decode((self.folder / "seen" / key).read_bytes)

    def forget(self, key: str) -> None:
        (self.folder / "seen" / key).unlink(missing_ok=True)

    def remember(self, key: str, content: Content) -> None:
        temporary = self.partial(key).with_suffix(".seen")
        temporary.write_bytes(LastDownload.encode(content))
        temporary.replace(self.folder / "seen" / key)


def is_sealed(status: os.stat_result, digest: str) -> bool:
    """Whether nothing has written to the file since it was found to have this digest."""
    return status.st_mtime_ns % _BILLION == _seal_of(digest)


def _seal_of(digest: str) -> int:
    """Never a whole millisecond, which a write on a disk with a coarse clock could also leave."""
    microseconds = int(digest[7:15], 16) % 10**6
    return (microseconds if microseconds % 1000 else microseconds + 1) * 1000


def _seal(path: Path | str, digest: str) -> None:
    """Set the microseconds of the file's time from its digest, so that any later write shows."""
    moment = (int(time.time()) - 1) * _BILLION + _seal_of(digest)
    with suppress(OSError):  # a read-only store's files are hashed each time instead
        os.utime(path, ns=(moment, moment))
        os.chmod(path, 0o444)


def _linked(path: Path | str, target: str) -> bool:
    try:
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


def own_store(project: Project) -> Store:
    folder = (project / DOWNLOAD_STORE).absolute()
    if objects := remote_objects(project):
        from shardmill.sources.keeping.remote_store import RemoteStore

        return RemoteStore(folder, objects)
    return Store(folder)


def shared_store(project: Project, params: Params) -> Store | None:
    place = params.runtime.store
    return Store(local_path(project.root, place).absolute()) if place else None


def prunable(project: Project, params: Params, keep_digests: Collection[str]) -> list[Path]:
    """What `gc` may remove. A shared store is left alone, since other projects rely on it."""
    store = own_store(project)
    pins = SourcesLock.load(project / SOURCES_LOCK).by_path().values()
    keep = {*keep_digests, *(pin.digest for pin in pins)}
    unused = [p for p in store.folder.glob("sha256/*/*") if f"sha256:{p.name}" not in keep]
    for path in store.folder.glob("seen/*"):
        if not (seen := store.recall(path.name)) or seen.digest not in keep:
            unused.append(path)
    return sorted([*unused, *store.folder.glob("partial/*"), *store.folder.glob("incoming/*")])
