"""Where steps leave files for each other and for the driving machine."""

import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Protocol

from shardmill.base.disk import link_or_copy, remove, replacing

if TYPE_CHECKING:
    import pyarrow as pa


class Exchange(Protocol):
    """Write-once files by key, where keys are relative paths. Picklable."""

    @property
    def is_local(self) -> bool:
        """Whether steps run on the driving machine, and so may use its paths directly."""

    def exists(self, key: str) -> bool: ...

    def read(self, key: str, offset: int = 0, size: int | None = None) -> "pa.Buffer": ...

    def writing(self, key: str) -> AbstractContextManager[Path]:
        """A path to write, which appears under `key` if the block succeeds."""

    def reading(self, key: str) -> AbstractContextManager[Path]:
        """A path that holds `key` for the length of the block."""

    def share(self, path: Path, key: str) -> str:
        """Let steps read one of our own write-once files. Returns the key to read it by."""

    def collect(self, key: str, path: Path) -> None:
        """Bring a step's file to `path` on the driving machine."""

    def remove(self, prefix: str) -> None:
        """Remove a key, or all the keys below it."""


@dataclass(frozen=True)
class FolderExchange:
    folder: Path
    is_local: bool = True

    def exists(self, key: str) -> bool:
        return (self.folder / key).exists()

    def read(self, key: str, offset: int = 0, size: int | None = None) -> "pa.Buffer":
        import pyarrow as pa  # here, so that downloading does not wait for it

        # Mapping spares a copy, but would turn a network file system's error into a crash.
        with (pa.memory_map if self.is_local else pa.OSFile)(os.fspath(self.folder / key)) as file:
            file.seek(min(offset, file.size()))
            return file.read_buffer(size)

    def writing(self, key: str) -> AbstractContextManager[Path]:
        return replacing(self.folder / key)

    @contextmanager
    def reading(self, key: str) -> Iterator[Path]:
        yield self.folder / key

    def share(self, path: Path, key: str) -> str:
        if self.is_local:
            return os.fspath(path.absolute())  # joined to the folder, this is itself
        if not self.exists(key):
            link_or_copy(path, self.folder / key)
        return key

    def collect(self, key: str, path: Path) -> None:
        link_or_copy(self.folder / key, path)

    def remove(self, prefix: str) -> None:
        remove(self.folder / prefix)
