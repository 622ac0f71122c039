"""The streaming cache: fetched bytes on disk, bounded in size and shared between processes.

An entry is a file named for its content. It appears by rename, and readers check it on every
use, so reading takes no lock and any entry may vanish at any time. The cache also has a note for
each local file that was hashed, because the project itself may be read-only.
"""

import fcntl
import hashlib
import logging
import os
import time
import zlib
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from shardmill.base.disk import TEMPORARY_SUFFIX

log = logging.getLogger(__name__)

DEFAULT_CACHE_SIZE = 20_000_000_000

# Eviction frees a tenth at once, so that its scan of the folder is paid for rarely.
_FILL_AFTER_EVICTION = 0.9
_ABANDONED_SECONDS = 3600
_FETCH_LOCKS = 1024
_PATIENCE_SECONDS = 30.0


def default_cache_folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "shardmill"


@contextmanager
def locked(path: Path, patience_seconds: float = _PATIENCE_SECONDS) -> Iterator[None]:
    """Take turns with other threads and processes, but never hang on one that is stopped."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o666)
    except OSError:
        descriptor = None  # a read-only cache, in which there is nothing to protect
    if descriptor is None:
        yield
        return
    try:
        deadline = time.monotonic() + patience_seconds
        while not _try_lock(descriptor, fcntl.LOCK_EX) and time.monotonic() < deadline:
            time.sleep(0.005)
        yield
    finally:
        # Closing is not enough: a child forked meanwhile would keep the lock.
        _try_lock(descriptor, fcntl.LOCK_UN)
        os.close(descriptor)


def _try_lock(descriptor: int, operation: int) -> bool:
    try:
        fcntl.flock(descriptor, operation | fcntl.LOCK_NB)
    except OSError as error:
        return not isinstance(error, BlockingIOError)  # some network file systems have no locks
    return True


def _note_name(path: str) -> str:
    return f"{hashlib.sha256(os.fsencode(os.path.abspath(path))).hexdigest()}.note"


def _write(path: str, content: memoryview) -> None:
    descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o666)
    try:
        while content:
            content = content[os.write(descriptor, content) :]
    finally:
        os.close(descriptor)


@dataclass
class Cache:
    """A folder of entries that evicts the least recently used when it exceeds `limit` bytes."""

    folder: Path
    limit: int = DEFAULT_CACHE_SIZE

    def __post_init__(self) -> None:
        self._root = os.path.join(self.folder, "v1")
        self._uncounted: list[int] = []
        self._has_warned = False

    @property
    def capacity(self) -> int:
        """The most bytes that can be relied on to be here together."""
        return int(self.limit * _FILL_AFTER_EVICTION)

    def path(self, name: str) -> str:
        return f"{self._root}/objects/{name[:2]}/{name}"

    def touch(self, name: str) -> None:
        with suppress(OSError):
            os.utime(self.path(name))

    def get(self, name: str) -> bytes | None:
        try:
            with open(self.path(name), "rb", buffering=0) as file:
                content = file.read()
        except OSError:
            return None
        self.touch(name)
        return content

    def read_into(self, name: str, place: memoryview) -> bool:
        """Fills `place` from an entry's start. Returns whether there was enough to fill it."""
        try:
            with open(self.path(name), "rb", buffering=0) as file:
                size = file.readinto(place)
        except OSError:
            return False
        self.touch(name)
        return size == len(place)

    def put(self, name: str, content: bytes | memoryview) -> None:
        """Keep `content` if possible. A full or read-only disk does not stop training."""
        if len(content) > self.capacity:
            return
        try:
            # Each call of the system passes the GIL to another fetching thread, so there are few.
            with self.writing(name, len(content)) as temporary:
                _write(temporary, memoryview(content))
        except OSError as error:
            if not self._has_warned:
                self._has_warned = True
                log.warning("Streaming without the cache in %s: %s.", self.folder, error.strerror)

    def note_on(self, path: str) -> str:
        """What any process last noted about a file elsewhere on this machine."""
        return (self.get(_note_name(path)) or b"").decode(errors="replace")

    def put_note(self, path: str, note: str) -> None:
        with suppress(OSError), self.writing(_note_name(path), len(note)) as temporary:
            Path(temporary).write_text(note)

    @contextmanager
    def writing(self, name: str, size: int) -> Iterator[str]:
        """Yields a path to write `size` bytes to, which becomes the entry if the block succeeds."""
        path = self.path(name)
        temporary = f"{path}.{os.urandom(4).hex()}{TEMPORARY_SUFFIX}"
        if not os.path.isdir(folder := os.path.dirname(path)):
            os.makedirs(folder, exist_ok=True)
        try:
            yield temporary
            os.replace(temporary, path)
        except BaseException:
            with suppress(OSError):
                os.unlink(temporary)
            raise
        self._uncounted.append(size)
        if len(self._uncounted) >= 256 or sum(self._uncounted) > self.limit // 20:
            self.settle()

    def fetch_lock(self, name: str) -> AbstractContextManager[None]:
        """Returns the lock to hold for a large fetch, so that a node's ranks make it once."""
        return locked(Path(self._root, "claims", str(zlib.crc32(name.encode()) % _FETCH_LOCKS)))

    def settle(self) -> None:
        """Add what was written to the shared count, and evict if that is over the limit."""
        uncounted, self._uncounted = self._uncounted, []
        if not uncounted:
            return
        count = Path(self._root, "bytes")
        with locked(count), suppress(OSError), count.open("r+b", buffering=0) as file:
            text = file.read(20)
            total = int(text) + sum(uncounted) if text.isdigit() else None
            if total is None or total > self.limit:
                total = self._evict()
            os.pwrite(file.fileno(), b"%020d" % total, 0)

    def _evict(self) -> int:
        """Remove the entries unused for longest, and return the bytes that are left."""
        entries = []
        for folder in list(os.scandir(f"{self._root}/objects")):
            if not folder.is_dir():
                continue
            for entry in list(os.scandir(folder)):
                with suppress(OSError):
                    status = entry.stat()
                    if not entry.name.endswith(TEMPORARY_SUFFIX):
                        entries.append((status.st_mtime_ns, status.st_size, entry.path))
                    elif time.time() - status.st_mtime > _ABANDONED_SECONDS:
                        os.unlink(entry)
        total = sum(size for _, size, _ in entries)
        for _, size, path in sorted(entries):
            if total <= self.capacity:
                break
            with suppress(OSError):
                os.unlink(path)
            total -= size
        return total
