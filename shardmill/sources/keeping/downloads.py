"""Downloads on their way into the store, and notes of what each address held."""

import os
import shutil
import tempfile
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Self

from shardmill.base.digests import Hasher, digest_of, hash_file
from shardmill.base.disk import link_or_copy
from shardmill.base.errors import Error
from shardmill.base.values import Count
from shardmill.content.migration import noted_md5s
from shardmill.content.store import Store, store_of
from shardmill.formats.document import Document
from shardmill.formats.dvc_files import md5_of
from shardmill.formats.sources_lock import Digest, Pin
from shardmill.params.addresses import local_path
from shardmill.params.sections import Params
from shardmill.project import Project

UNKNOWN_DIGEST = "sha256:" + "0" * 64  # of what a dry run would have to download


@dataclass(frozen=True)
class Content:
    """A source file's bytes, by their SHA-256. `version` is the server's ETag or date for them.

    `md5` is their address in the store. It is empty only if they are not there.
    """

    digest: str
    size: int
    version: str | None = None
    md5: str = field(default="", compare=False)

    @classmethod
    def of(cls, data: bytes) -> Self:
        return cls(digest_of(data), len(data), md5=md5_of(data))

    @classmethod
    def hashed(cls, hasher: Hasher) -> Self:
        return cls(hasher.digest(), hasher.size, md5=hasher.md5)

    @classmethod
    def pinned(cls, pin: Pin) -> Self:
        return cls(pin.digest, pin.size, md5=pin.md5 or "")


class LastDownload(Document):
    """What an address held when it was last fetched."""

    digest: Digest
    size: Count
    version: str | None
    md5: str = ""

    @classmethod
    def encode(cls, content: Content) -> bytes:
        return cls(**vars(content)).to_bytes()

    @classmethod
    def decode(cls, read: Callable[[], bytes]) -> Content | None:
        try:
            return Content(**dict(cls.from_bytes(read(), "the record of a download")))
        except (OSError, Error):
            return None  # it only saves a download


@dataclass(frozen=True)
class Downloads:
    """A folder in which files are downloaded for a project's store.

    It is the store's own, or a `runtime.store` that projects share. A shared one also keeps each
    file, by its SHA-256, which is what a project may know of a file before it has seen it.
    """

    folder: Path
    store: Store

    @classmethod
    def own(cls, project: Project) -> Self:
        store = store_of(project)
        return cls(store.folder, store)

    @classmethod
    def shared(cls, project: Project, params: Params) -> Self | None:
        place = params.runtime.store
        return cls(local_path(project.root, place).absolute(), store_of(project)) if place else None

    @classmethod
    def all_of(cls, project: Project, params: Params) -> tuple[Self, ...]:
        shared = cls.shared(project, params)
        return (cls.own(project), shared) if shared else (cls.own(project),)

    @property
    def is_shared(self) -> bool:
        return self.folder != self.store.folder

    def path(self, digest: str) -> str:
        """Where a shared folder keeps a file."""
        return f"{self.folder}/sha256/{digest[7:9]}/{digest[7:]}"

    def prepare(self) -> None:
        """Make the folders, which also shows early whether they can be written."""
        for name in ("incoming", "partial", "locks", "seen"):
            (self.folder / name).mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=self.folder / "partial").close()

    def space_for(self, sizes: Sequence[int], workers: int) -> int:
        """The free disk that it takes to download files of these sizes, `workers` at a time."""
        return sum(sizes) if self.is_shared else self.store.space_for(sizes, workers)

    def partial(self, key: str) -> Path:
        """Where the holder of `key`'s lock keeps an unfinished download."""
        return self.folder / "partial" / key

    @contextmanager
    def locked(self, key: str) -> Iterator[None]:
        from filelock import FileLock

        # Keys share 4,096 lock files, which can never be deleted safely.
        with FileLock(self.folder / "locks" / key[:3]):
            yield

    def finish(self, key: str, content: Content) -> None:
        """Move the whole download at `partial(key)` into the store."""
        if not self.is_shared:
            self.store.admit(self.partial(key), content.md5)
            return
        kept = self._keep(key, content)
        with self.store.incoming() as temporary:
            link_or_copy(kept, Path(temporary))
            self.store.admit(temporary, content.md5)

    def note_arrival(self, key: str, content: Content) -> None:
        """Note a file that a cluster's worker has downloaded, and share it if it is here."""
        with self.locked(key):
            self.remember(key, content)
            is_new = self.is_shared and not os.path.isfile(self.path(content.digest))
            if is_new and self.store.is_here(content.md5):
                shutil.copyfile(self.store.path(content.md5), self.partial(key))
                self._keep(key, content)

    def _keep(self, key: str, content: Content) -> Path:
        (kept := Path(self.path(content.digest))).parent.mkdir(parents=True, exist_ok=True)
        self.partial(key).chmod(0o444)
        return self.partial(key).replace(kept)

    def recover(self, last: Content, expected: Collection[str] = ()) -> Content | None:
        """An earlier download, in the store, if it is still at hand and has these digests."""
        md5 = last.md5 or self._noted_md5s.get(last.digest, "")
        if self.store.has(md5, last.digest):
            if not set(expected) <= {last.digest}:
                with self.store.reading(md5) as path:
                    if hash_file(path, expected).mismatch(expected):
                        return None
            return replace(last, md5=md5)
        if not os.path.isfile(path := self.path(last.digest)):
            return None
        hasher = self.store.take(path, digests := [last.digest, *expected], link=True)
        return None if hasher.mismatch(digests) else replace(last, md5=hasher.md5)

    @cached_property
    def _noted_md5s(self) -> dict[str, str]:
        return noted_md5s(self.store)

    def recall(self, key: str) -> Content | None:
        return LastDownload.decode((self.folder / "seen" / key).read_bytes)

    def forget(self, key: str) -> None:
        (self.folder / "seen" / key).unlink(missing_ok=True)

    def remember(self, key: str, content: Content) -> None:
        temporary = self.partial(key).with_suffix(".seen")
        temporary.write_bytes(LastDownload.encode(content))
        temporary.replace(self.folder / "seen" / key)

    def unused(self, kept_digests: Collection[str]) -> list[Path]:
        """The unfinished downloads, and the notes of any content but this, for `gc` to remove."""
        unused = [*self.folder.glob("partial/*"), *self.folder.glob("incoming/*")]
        for path in self.folder.glob("seen/*"):
            if not (seen := self.recall(path.name)) or seen.digest not in kept_digests:
                unused.append(path)
        return sorted(unused)
