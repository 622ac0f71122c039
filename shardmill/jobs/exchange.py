"""Where steps leave files for each other and for the driving machine."""

import os
import shutil
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Self

from shardmill.base.errors import Error
from shardmill.content.store import store_of
from shardmill.content.tier import REMOTE_KEY, Tier
from shardmill.project import WORK, Project
from shardmill.storage.folder import FolderStorage
from shardmill.storage.interface import MissingObject, Storage

if TYPE_CHECKING:
    import pyarrow as pa

SCRATCH = "scratch"


@dataclass(frozen=True)
class Exchange:
    """Write-once files by key. With `is_local`, steps may use the driving machine's paths.

    With `remote`, steps send their results there, and a key may be an address on it.
    """

    storage: Storage
    is_local: bool = False
    remote: Tier | None = None

    @classmethod
    def in_folder(cls, folder: Path, is_local: bool = True) -> Self:
        return cls(FolderStorage(folder, links=True), is_local)

    @classmethod
    def of_project(cls, project: Project) -> Self:
        return replace(cls.in_folder(project / WORK), remote=store_of(project).remote)

    def exists(self, key: str) -> bool:
        try:
            self.storage.stat(key)
        except MissingObject:
            return False
        return True

    def read(self, key: str, offset: int = 0, size: int | None = None) -> "pa.Buffer":
        import pyarrow as pa  # here, so that downloading does not wait for it

        # Mapping spares a copy, but would turn a network file system's error into a crash.
        if not self.is_local or key.startswith(REMOTE_KEY):
            return pa.py_buffer(self.read_bytes(key, offset, size))
        with self.reading(key) as path, pa.memory_map(os.fspath(path)) as file:
            file.seek(min(offset, file.size()))
            return file.read_buffer(size)

    def read_bytes(self, key: str, offset: int = 0, size: int | None = None) -> bytes:
        if self.remote and key.startswith(REMOTE_KEY):
            return self.remote.place.read(key.removeprefix(REMOTE_KEY), offset, size)
        return self.storage.read(key, offset, size)

    def verify(self, key: str) -> None:
        """Check a file on the remote that is about to be read in ranges."""
        if self.remote and key.startswith(REMOTE_KEY):
            self.remote.verify(key.removeprefix(REMOTE_KEY))

    def writing(self, key: str) -> AbstractContextManager[Path]:
        return self.storage.writing(key)

    @contextmanager
    def reading(self, key: str) -> Iterator[Path]:
        if self.remote and key.startswith(REMOTE_KEY):
            with self.scratch_file() as path:
                self.remote.fetch(key.removeprefix(REMOTE_KEY), path)
                yield path
        else:
            with self.storage.reading(key) as path:
                yield path

    @contextmanager
    def scratch_file(self) -> Iterator[Path]:
        """A path on the step's own machine, for the length of the block."""
        parent = Path(self.storage.url, SCRATCH) if self.is_local else None
        if parent:
            parent.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(prefix="shardmill-", dir=parent) as folder:
            yield Path(folder, "file")

    def share(self, path: Path, key: str) -> str:
        """Let steps read one of our own write-once files. Returns the key to read it by."""
        if self.is_local:
            return os.fspath(path.absolute())  # joined to the folder, this is itself
        if not self.exists(key):
            self.storage.write(key, path)
        return key

    def share_stored(self, place: str, md5: str | None, key: str) -> str:
        """Let steps read a file that `Store.locate` has found. Returns the key to read it by."""
        if self.remote and md5 and not (self.is_local and os.path.isabs(place)):
            return REMOTE_KEY + md5
        return self.share(Path(place), key)

    def send(self, path: Path, md5: str) -> None:
        """Pass a step's finished file on to the remote at once, if the data is kept there."""
        if self.remote:
            self.remote.send(md5, path)

    def has_sent(self, md5: str) -> bool:
        return bool(self.remote and self.remote.holds([md5]))

    def hand_over(self, path: Path, md5: str, key: str) -> None:
        """Give up a worker's file, to the remote if the data is kept there, or else as `key`."""
        if self.remote:
            self.remote.send(md5, path)
        else:
            with self.writing(key) as shared:
                shutil.move(path, shared)

    def was_handed_over(self, md5: str, key: str) -> bool:
        return bool(md5) and (self.has_sent(md5) if self.remote else self.exists(key))

    def take_over(self, key: str, path: Path) -> None:
        """Bring to `path` a file that a worker has handed over, and that the store lacks."""
        if self.remote:
            raise Error(
                f"The workers have sent files to {self.remote.place.url}, but this machine does "
                "not find them there. Give every machine the same endpoint or mount."
            )
        self.collect(key, path)

    @property
    def bypasses_driver(self) -> bool:
        """Whether the workers' results go to the remote without passing the driving machine."""
        return self.remote is not None and not self.is_local

    @property
    def saves_disk(self) -> bool:
        """Whether the jobs run here, and this disk is to hold as little as it can at a time."""
        return self.remote is not None and self.is_local

    def space_for(self, passing: int, lasting: int) -> int:
        """The driving machine's disk for this many bytes of jobs' own files, and of results."""
        if self.remote is None:
            return passing + lasting
        return passing if self.is_local else 0

    def may_keep(self, size: int) -> bool:
        """Whether files of this size may stay on the driving machine until the build ends."""
        if self.remote is None:
            return True
        folder = Path(self.storage.url)
        return self.is_local and self.remote.has_room(folder.parent, size)

    def collect(self, key: str, path: Path) -> None:
        """Bring a step's file to `path` on the driving machine."""
        self.storage.download(key, path)

    def remove(self, prefix: str) -> None:
        """Remove a key, or all the keys below it."""
        self.storage.delete([*self.storage.list(f"{prefix}/"), prefix])
