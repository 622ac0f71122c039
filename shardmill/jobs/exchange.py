"""Where steps leave files for each other and for the driving machine."""

import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Self

from shardmill.project import WORK, Project
from shardmill.storage.folder import FolderStorage
from shardmill.storage.interface import MissingObject, Storage
from shardmill.storage.remote_objects import RemoteObjects, remote_objects

if TYPE_CHECKING:
    import pyarrow as pa

SCRATCH = "scratch"
_ON_REMOTE = "md5:"


def remote_key(md5: str) -> str:
    return _ON_REMOTE + md5


@dataclass(frozen=True)
class Exchange:
    """Write-once files by key. With `is_local`, steps may use the driving machine's paths.

    With `remote`, steps send their results there, and a key may be an address on it.
    """

    storage: Storage
    is_local: bool = False
    remote: RemoteObjects | None = None

    @classmethod
    def in_folder(cls, folder: Path, is_local: bool = True) -> Self:
        return cls(FolderStorage(folder, links=True), is_local)

    @classmethod
    def of_project(cls, project: Project) -> Self:
        return replace(cls.in_folder(project / WORK), remote=remote_objects(project))

    def exists(self, key: str) -> bool:
        try:
            self.storage.stat(key)
        except MissingObject:
            return False
        return True

    def read(self, key: str, offset: int = 0, size: int | None = None) -> "pa.Buffer":
        import pyarrow as pa  # here, so that downloading does not wait for it

        # Mapping spares a copy, but would turn a network file system's error into a crash.
        if not self.is_local:
            return pa.py_buffer(self.read_bytes(key, offset, size))
        with self.reading(key) as path, pa.memory_map(os.fspath(path)) as file:
            file.seek(min(offset, file.size()))
            return file.read_buffer(size)

    def read_bytes(self, key: str, offset: int = 0, size: int | None = None) -> bytes:
        if self.remote and key.startswith(_ON_REMOTE):
            return self.remote.remote.read(key.removeprefix(_ON_REMOTE), offset, size)
        return self.storage.read(key, offset, size)

    def verify(self, key: str) -> None:
        """Check a file on the remote that is about to be read in ranges."""
        if self.remote and key.startswith(_ON_REMOTE):
            self.remote.verify(key.removeprefix(_ON_REMOTE))

    def writing(self, key: str) -> AbstractContextManager[Path]:
        return self.storage.writing(key)

    @contextmanager
    def reading(self, key: str) -> Iterator[Path]:
        if self.remote and key.startswith(_ON_REMOTE):
            with self.scratch_file() as path:
                self.remote.fetch(key.removeprefix(_ON_REMOTE), path)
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

    def collect(self, key: str, path: Path) -> None:
        """Bring a step's file to `path` on the driving machine."""
        self.storage.download(key, path)

    def remove(self, prefix: str) -> None:
        """Remove a key, or all the keys below it."""
        self.storage.delete([*self.storage.list(f"{prefix}/"), prefix])
