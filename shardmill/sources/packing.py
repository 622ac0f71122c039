"""Bringing the small files of large entries into the store, a pack at a time."""

import hashlib
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

from shardmill.base.digests import digest_of
from shardmill.base.disk import require_space
from shardmill.base.errors import TransientError
from shardmill.sources.fetching.obtain import Obtainer
from shardmill.sources.jobs import map_here
from shardmill.sources.keeping.downloads import Content
from shardmill.sources.keeping.impostors import refuse_impostor_bytes
from shardmill.sources.keeping.local_copies import COPYING, LocalCopies
from shardmill.sources.listing.needed import NeededFile
from shardmill.sources.pins.next_lock import PlannedPack
from shardmill.sources.plan import SourcePlan

# Remote files lie loose on this machine until they are packed, about this many bytes at a time.
_MOST_LOOSE_BYTES = 1_000_000_000
_UNKNOWN_ADDRESS = "0" * 32

Contents = dict[NeededFile, Content]


class Packed(NamedTuple):
    """The address of each pack, the content of their files, and the files that were downloaded."""

    addresses: dict[PlannedPack, str]
    contents: Contents
    fetched: list[NeededFile]


@dataclass(frozen=True)
class Packer:
    """Makes the packs that the store lacks. The files with MD5s in `loose` must also lie alone."""

    obtainer: Obtainer
    copies: LocalCopies
    loose: Collection[str]

    @property
    def _plan(self) -> SourcePlan:
        return self.obtainer.plan

    def pack(self, packs: Sequence[PlannedPack]) -> Packed:
        packed = Packed({}, self._foreseen(packs), [])
        packed.addresses.update(self._stored(packs, packed.contents))
        for batch in _batches([pack for pack in packs if pack not in packed.addresses]):
            self._pack_batch(batch, packed)
        return packed

    def _foreseen(self, packs: Sequence[PlannedPack]) -> Contents:
        """The content of the files that need not be read to know it."""
        contents = {}
        for file in (file for pack in packs for file in pack.files):
            if file.local and (content := self.copies.unchanged(file.local)):
                contents[file] = content
            elif file.pin and (file.is_behind or not self._plan.force):
                contents[file] = Content.pinned(file.pin)
        return contents

    def _stored(self, packs: Sequence[PlannedPack], contents: Contents) -> dict[PlannedPack, str]:
        """The addresses of the packs that the store has already."""
        known = {pack: md5 for pack in packs if (md5 := _address_of(self._plan, pack, contents))}
        lacking = self._plan.store.lacking(known.values())
        return {pack: address for pack, address in known.items() if address not in lacking}

    def _pack_batch(self, packs: list[PlannedPack], packed: Packed) -> None:
        store, workers = self._plan.store, self._plan.params.runtime.workers
        elsewhere = [file for pack in packs for file in pack.files if not file.local]
        obtained, fetched = replace(self.obtainer, keeps_here=True).obtain(elsewhere)
        packed.fetched.extend(fetched)
        require_space(store.folder, store.space_for([p.size for p in packs], workers), COPYING)
        write = partial(self._write, obtained=obtained)
        results = map_here(self.obtainer.runner, "download", write, packs, workers)
        for pack, (address, contents) in zip(packs, results, strict=True):
            packed.addresses[pack] = address
            packed.contents.update(zip(pack.files, contents, strict=True))
        unpacked = {content.md5 for content in obtained.values()}
        # A pack of one file has that file's MD5.
        for md5 in unpacked.difference(self.loose, packed.addresses.values()):
            Path(store.path(md5)).unlink(missing_ok=True)

    def _write(self, pack: PlannedPack, obtained: Contents) -> tuple[str, list[Content]]:
        """Make one pack. Returns its address, and the content of each file."""
        md5, contents = hashlib.md5(usedforsecurity=False), []
        with self._plan.store.incoming() as temporary:
            with open(temporary, "wb") as out:
                for file in pack.files:
                    data, content = self._read(file, obtained)
                    if content.digest not in self._plan.pinned_digests:
                        refuse_impostor_bytes(file, data, file.address)
                    out.write(data)
                    md5.update(data)
                    contents.append(content)
            self._plan.packs.add(temporary, md5.hexdigest(), [(c.md5, c.size) for c in contents])
        return md5.hexdigest(), contents

    def _read(self, file: NeededFile, obtained: Contents) -> tuple[bytes, Content]:
        if file.local:
            return self.copies.read(file.local)
        store, content = self._plan.store, obtained[file]
        with store.reading(content.md5) as path:
            data = Path(path).read_bytes()
        if digest_of(data) != content.digest:
            store.discard_if_damaged(content.md5)
            raise TransientError(f"The stored copy of {file.address} is damaged. Run again.")
        return data, content


def forecast_addresses(
    plan: SourcePlan, packs: Sequence[PlannedPack], contents: Contents
) -> dict[PlannedPack, str]:
    """Give each pack its address, or a stand-in if only writing it would tell."""
    return {pack: _address_of(plan, pack, contents) or _UNKNOWN_ADDRESS for pack in packs}


def _address_of(
    plan: SourcePlan, pack: PlannedPack, contents: Mapping[NeededFile, Content]
) -> str | None:
    if plan.force or not all(file in contents for file in pack.files):
        return None
    return plan.packs.address_of([contents[file].md5 for file in pack.files])


def _batches(packs: list[PlannedPack]) -> Iterator[list[PlannedPack]]:
    start = size = 0
    for stop, pack in enumerate(packs, 1):
        size += sum(file.size or 0 for file in pack.files if not file.local)
        if size >= _MOST_LOOSE_BYTES or stop == len(packs):
            yield packs[start:stop]
            start, size = stop, 0
