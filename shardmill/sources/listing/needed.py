"""A file that the build needs."""

import hashlib
from contextlib import suppress
from dataclasses import dataclass

from shardmill.base.errors import Error
from shardmill.formats.parent import PinnedParent
from shardmill.formats.sources_lock import Piece, Pin
from shardmill.params.addresses import reveal
from shardmill.params.entry import Entry
from shardmill.readers.layouts.kinds import can_grow
from shardmill.sources.listing.local import LocalFile


@dataclass(frozen=True, eq=False, slots=True)
class NeededFile:
    """A file that an entry stands for, with all that is known of it before it is read.

    With `pin`, only that content will do. Without, it is whatever the address holds now.

    `size` and `version` are what the server has said of it, if it was asked. `published`
    is the digest that the Hub gives for it. With `piece`, it is only that part of a growing file.
    """

    split: str
    entry: Entry
    role: str | None
    name: str
    address: str
    pin: Pin | None = None
    size: int | None = None
    version: str | None = None
    published: str | None = None
    local: LocalFile | None = None
    piece: Piece | None = None
    rows: int | None = None
    parent: PinnedParent | None = None
    parent_generation: int | None = None
    is_behind: bool = False  # a local file that this copy does not have, and takes as pinned

    @property
    def grows(self) -> bool:
        """Whether it is pinned in pieces. Beside a log may lie rotated ones, which cannot grow."""
        return self.entry.grows and can_grow(self.name, self.entry.format, self.entry.options)

    @property
    def is_appended(self) -> bool:
        return bool(self.piece and self.piece.number)

    @property
    def key(self) -> str:
        """A name for its address that is the same in every project, and does not give it away."""
        url = self.address
        with suppress(Error):  # a build that has its files needs no url_env
            url = reveal(url)
        part = f" {self.digest}" if self.piece else ""
        return hashlib.sha256(f"{self.entry.endpoint_url} {url}{part}".encode()).hexdigest()

    @property
    def declared(self) -> str | None:
        return self.entry.declared(self.name)

    @property
    def expected(self) -> list[str]:
        """The digests that the bytes must have."""
        pinned = self.pin.digest if self.pin else None
        return [digest for digest in (pinned, self.declared, self.published) if digest]

    @property
    def digest(self) -> str | None:
        """The SHA-256, if it is known ahead."""
        return next((digest for digest in self.expected if digest.startswith("sha256:")), None)
