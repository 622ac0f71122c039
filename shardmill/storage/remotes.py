"""DVC remotes: objects by address, in a folder or on S3."""

import os
import shutil
from collections.abc import Collection
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

from shardmill.base.disk import replacing
from shardmill.base.errors import Error
from shardmill.stored.dvc_files import object_key

if TYPE_CHECKING:
    from shardmill.storage.bucket import Bucket


class MissingObject(Error):
    """No place that was asked holds the object."""


class NoWayToRemote(MissingObject):
    """The remote cannot be asked at all. The message has its own remedy."""


class Remote(Protocol):
    """Picklable, and safe to use from threads and after a fork. Nothing here verifies bytes."""

    @property
    def url(self) -> str: ...

    def connect(self) -> None:
        """Do the set-up that threads would otherwise each repeat."""

    def read(self, address: str, offset: int = 0, size: int | None = None) -> bytes:
        """Fewer than `size` bytes where the object ends early."""

    def sizes(self, addresses: Collection[str]) -> dict[str, int]:
        """The size of each of these objects that is there."""

    def write(self, address: str, source: Path) -> None: ...

    def remove(self, addresses: Collection[str]) -> None: ...


@dataclass(frozen=True)
class FolderRemote:
    """A folder laid out as DVC does, which its own cache is too."""

    folder: Path

    @property
    def url(self) -> str:
        return str(self.folder)

    def path(self, address: str) -> Path:
        return self.folder / object_key(address)

    def connect(self) -> None:
        if not self.folder.is_dir():
            raise MissingObject(f"the remote's folder {self.folder} does not exist")

    def read(self, address: str, offset: int = 0, size: int | None = None) -> bytes:
        try:
            with self.path(address).open("rb") as file:
                file.seek(offset)
                return file.read(size)
        except FileNotFoundError:
            raise MissingObject(f"{self.path(address)} does not exist") from None
        except OSError as error:
            raise Error(f"{self.path(address)} cannot be read: {error.strerror}.") from None

    def sizes(self, addresses: Collection[str]) -> dict[str, int]:
        paths = {address: self.path(address) for address in addresses}
        return {address: path.stat().st_size for address, path in paths.items() if path.is_file()}

    def write(self, address: str, source: Path) -> None:
        with replacing(self.path(address)) as temporary:
            shutil.copyfile(source, temporary)
            temporary.chmod(0o444)

    def remove(self, addresses: Collection[str]) -> None:
        for address in addresses:
            self.path(address).unlink(missing_ok=True)


@dataclass
class S3Remote:
    url: str
    settings: dict[str, str] = field(repr=False)
    # By process id: a forked child must not share its parent's sockets.
    _buckets: dict[int, "Bucket"] = field(default_factory=dict, repr=False, compare=False)

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_buckets": {}}

    def connect(self) -> None:
        if os.getpid() not in self._buckets:
            from shardmill.storage.bucket import Bucket

            self._buckets[os.getpid()] = Bucket(self.url, self.settings)

    def read(self, address: str, offset: int = 0, size: int | None = None) -> bytes:
        return self._bucket().read(object_key(address), offset, size)

    def sizes(self, addresses: Collection[str]) -> dict[str, int]:
        held = self._bucket().sizes("files/md5/")
        return {a: held[object_key(a)] for a in addresses if object_key(a) in held}

    def write(self, address: str, source: Path) -> None:
        self._bucket().write(object_key(address), source)

    def remove(self, addresses: Collection[str]) -> None:
        self._bucket().remove([object_key(address) for address in addresses])

    def _bucket(self) -> "Bucket":
        self.connect()
        return self._buckets[os.getpid()]


@dataclass(frozen=True)
class UnusableRemote:
    """Fails only when asked for bytes, so that data which is already here can be read."""

    url: str
    problem: str

    def connect(self) -> None:
        raise NoWayToRemote(self.problem)

    def read(self, address: str, offset: int = 0, size: int | None = None) -> bytes:
        raise NoWayToRemote(self.problem)

    def sizes(self, addresses: Collection[str]) -> dict[str, int]:
        raise NoWayToRemote(self.problem)

    def write(self, address: str, source: Path) -> None:
        raise NoWayToRemote(self.problem)

    def remove(self, addresses: Collection[str]) -> None:
        raise NoWayToRemote(self.problem)
