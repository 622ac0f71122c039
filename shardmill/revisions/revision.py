"""A revision: a manifest, and the means to reach the files that it names."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from shardmill.base.errors import Error, suggest
from shardmill.formats.dvc_files import read_addresses
from shardmill.formats.manifest import File, Generation, Manifest, SourceList, SourceRecord
from shardmill.project import INDEX
from shardmill.revisions.objects import Objects
from shardmill.revisions.reader import SplitReader
from shardmill.revisions.repository import Repository
from shardmill.storage.retry import OUTAGE_SECONDS


@dataclass(frozen=True)
class Revision:
    """One build of the data: its manifest, and the objects that hold its files.

    `outs` holds dvc.lock's addresses by path. `commit` is None for the working build.
    """

    manifest: Manifest
    digest: str
    outs: dict[str, str]
    commit: str | None
    named_tag: str | None
    repository: Repository
    objects: Objects

    def __post_init__(self) -> None:
        # Opening gives up soon, as the address may be wrong. From now on a failure is an outage.
        if self.objects.remote:
            self.objects.remote.patience_seconds = OUTAGE_SECONDS

    @cached_property
    def tag(self) -> str | None:
        """The tag that it was opened by, or else the newest one with the same content."""
        if self.named_tag or INDEX not in self.outs:
            return self.named_tag
        try:
            locks = self.repository.tagged_locks()
        except Error:
            return None  # Git is not needed to train on the working build
        address = self.outs[INDEX]
        for tag, lock in reversed(locks.items()):
            if address.encode() in lock and read_addresses(lock, tag).get(INDEX) == address:
                return tag
        return None

    @property
    def name(self) -> str:
        return self.tag or self.digest[:12]

    def path(self, file: File) -> Path:
        return self.objects.path(file)

    def read(self, file: File) -> bytes:
        return self.objects.read(file.md5, file.path)

    def sources(self, generation: Generation) -> tuple[SourceRecord, ...]:
        return SourceList.from_bytes(self.read(generation.sources), generation.sources.path).sources

    def split(self, name: str) -> SplitReader:
        if name not in self.manifest.splits:
            raise Error(
                f"{self.repository.name} has no split {name!r} in revision {self.name}. "
                f"{suggest(name, self.manifest.splits)}"
            )
        return SplitReader(self.manifest, name, self.objects)
