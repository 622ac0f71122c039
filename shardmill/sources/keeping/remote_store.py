"""The store of a remote-only project: a file is here, on the DVC remote, or both."""

import os
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from shardmill.base.errors import Error
from shardmill.formats.dvc_files import md5_of_file
from shardmill.jobs.exchange import remote_key
from shardmill.sources.keeping.store import Content, Store
from shardmill.storage.remote_objects import RemoteObjects


@dataclass(frozen=True)
class RemoteStore(Store):
    objects: RemoteObjects

    def has(self, digest: str) -> bool:
        return super().has(digest) or self._size_on_remote(digest) is not None

    def space_for(self, sizes: Sequence[int], workers: int) -> int:
        return sum(sorted(sizes)[-workers:])

    def size(self, digest: str) -> int:
        size = None if super().has(digest) else self._size_on_remote(digest)
        return super().size(digest) if size is None else size

    def _size_on_remote(self, digest: str) -> int | None:
        md5 = self.objects.md5s.get(digest)
        return self.objects.sizes([md5]).get(md5) if md5 else None

    def place(self, digest: str) -> str:
        md5 = self.objects.md5s.get(digest)
        return remote_key(md5) if md5 and not super().has(digest) else self.path(digest)

    @contextmanager
    def reading(self, digest: str) -> Iterator[str]:
        if super().has(digest):
            yield self.path(digest)
            return
        with self.incoming() as temporary:
            self.objects.fetch(self.objects.md5s[digest], Path(temporary))
            yield temporary

    def admit(self, temporary: Path | str, digest: str, md5: str | None = None) -> None:
        """While there is room the file stays here, which spares the reshuffle a fetch."""
        md5 = md5 or md5_of_file(Path(temporary))
        if self.objects.has_room(self.folder, os.path.getsize(temporary)):
            super().admit(temporary, digest)
        else:
            self.objects.send(md5, Path(temporary))
            os.unlink(temporary)
        self.note_md5(digest, md5)

    def note_sent(self, downloads: Iterable[tuple[str, Content]]) -> None:
        """Take note of what a cluster's workers have downloaded and sent, each with its key."""
        md5s = []
        for key, content in downloads:
            assert content.md5
            self.note_md5(content.digest, content.md5)
            self.remember(key, content)
            md5s.append(content.md5)
        if not self.objects.holds(md5s):
            raise Error(
                f"The workers have sent downloads to {self.objects.remote.url}, but this machine "
                "does not find them there. Give every machine the same endpoint or mount."
            )

    def note_md5(self, digest: str, md5: str) -> None:
        self.journal.add(digest, md5)
        self.objects.md5s[digest] = md5

    def md5s(self, digests: Collection[str], workers: int) -> dict[str, str]:
        known = self.objects.md5s
        for digest in (digest for digest in digests if digest not in known):
            self.note_md5(digest, md5_of_file(Path(self.path(digest))))
        return {digest: known[digest] for digest in digests}
