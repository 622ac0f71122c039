"""Storage in a folder."""

import errno
import os
import shutil
import stat
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from shardmill.base.disk import remove, replacing, temporary_beside
from shardmill.base.errors import Error
from shardmill.storage.interface import MissingObject, NoWayToRemote, ObjectInfo, Storage

_NO_HARD_LINKS = (errno.EPERM, errno.ENOTSUP, errno.ENOSYS)


class FolderStorage(Storage):
    """Storage in a folder of this machine.

    With `links`, files go in and out as hard links, which suits only write-once files.
    """

    def __init__(self, folder: Path, *, links: bool = False) -> None:
        self.folder, self.url, self._links = folder, str(folder), links

    def connect(self) -> None:
        if not self.folder.is_dir():
            raise NoWayToRemote(
                f"Data of this revision is missing: the remote's folder {self.url} does not "
                "exist. Mount it or, if nothing was ever pushed, run `dvc push`."
            )

    def stat(self, key: str) -> ObjectInfo:
        with self._finding(key) as path:
            if stat.S_ISDIR((status := os.stat(path)).st_mode):
                raise IsADirectoryError
        return ObjectInfo(status.st_size, f"{status.st_ino} {status.st_mtime_ns}")

    def list(self, folder: str) -> dict[str, ObjectInfo]:
        found = {}
        for path in (self.folder / folder).rglob("*"):
            with suppress(MissingObject):
                key = path.relative_to(self.folder).as_posix()
                found[key] = self.stat(key)
        return found

    def read(self, key: str, offset: int = 0, size: int | None = None) -> bytes:
        with self._finding(key) as path, open(path, "rb") as file:
            file.seek(offset)
            return file.read(size)

    def write(self, key: str, source: Path) -> None:
        self._copy(source, self._with_folder(key))

    def write_new(self, key: str, content: bytes) -> None:
        with temporary_beside(path := self._with_folder(key)) as temporary:
            temporary.write_bytes(content)
            try:
                os.link(temporary, path)
            except OSError as error:
                if error.errno in _NO_HARD_LINKS:
                    raise NotImplementedError from None
                raise

    def delete(self, keys: Collection[str]) -> None:
        for key in keys:
            remove(self.folder / key)

    def download(self, key: str, path: Path) -> None:
        self.stat(key)
        self._copy(self.folder / key, path)

    @contextmanager
    def reading(self, key: str) -> Iterator[Path]:
        yield self.folder / key

    @contextmanager
    def writing(self, key: str) -> Iterator[Path]:
        with replacing(self._with_folder(key)) as path:
            yield path

    def _with_folder(self, key: str) -> Path:
        """Make a key's folders, and return its path. They get their parent's mode, for a team."""
        if (path := self.folder / key).parent.is_dir():
            return path
        if not self.folder.exists():
            self.folder.mkdir(parents=True, exist_ok=True)
        for name in reversed(Path(key).parents[:-1]):
            with suppress(FileExistsError, PermissionError):
                (self.folder / name).mkdir()
                shutil.copymode(self.folder / name.parent, self.folder / name)
        return path

    def _copy(self, source: Path, target: Path) -> None:
        if self._links:
            target.parent.mkdir(parents=True, exist_ok=True)
            with suppress(OSError):  # another disk, or a name that is taken
                os.link(source, target)
                return
        with replacing(target) as temporary:
            shutil.copyfile(source, temporary).chmod(0o444)

    @contextmanager
    def _finding(self, key: str) -> Iterator[str]:
        path = os.path.join(self.url, key)
        try:
            yield path
        except (FileNotFoundError, NotADirectoryError, IsADirectoryError):
            raise MissingObject(f"{path} does not exist.") from None
        except OSError as error:
            raise Error(f"{path} cannot be read: {error.strerror}.") from None
