"""The files of a `dataset` source: which of the pinned ones stand, and making the others."""

import logging
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial

from shardmill.base.errors import Error
from shardmill.base.text import visible
from shardmill.content.store import Store
from shardmill.formats.parent import PinnedParent
from shardmill.formats.sources_lock import PinnedEntry
from shardmill.revisions.resolve import workspace_objects
from shardmill.revisions.revision import Revision
from shardmill.revisions.streaming import fetch_object
from shardmill.sources.fetching.obtain import Obtainer
from shardmill.sources.keeping.downloads import UNKNOWN_DIGEST, Content
from shardmill.sources.listing.needed import NeededFile
from shardmill.sources.listing.placement import PlacedEntry
from shardmill.sources.parents.opening import opened_parent
from shardmill.sources.parents.parent_rows import ParentRows
from shardmill.sources.plan import SourcePlan

log = logging.getLogger(__name__)

Files = dict[NeededFile, Content]

_SHORTEST_DIGEST = 8
_FILE_NAME = re.compile(r"rows-(\d+)-(\d+)\.arrow$")


def derive(obtainer: Obtainer, placed: PlacedEntry) -> Files:
    """The entry's files, in the store. The parent is read only where they are not at hand."""
    return _Deriver(obtainer.plan, placed, obtainer).files()


def forecast_derived(plan: SourcePlan, placed: PlacedEntry) -> Files:
    """The files that `derive` would give. A new one counts as large as its parent's shards."""
    return _Deriver(plan, placed, None).files()


class _Deriver:
    """Finds the files of one entry. Without an obtainer it reads no row and writes nothing."""

    def __init__(self, plan: SourcePlan, placed: PlacedEntry, obtainer: Obtainer | None) -> None:
        self._plan, self._placed, self._obtainer = plan, placed, obtainer
        self._entry = placed.entry
        pinned = plan.last_lock.entry(placed.split, placed.source)
        self._parent = pinned.parent if pinned else None
        self._pinned = self._pinned_files(pinned) if pinned else {}

    def files(self) -> Files:
        parent = self._parent
        if parent is None or self._may_move(parent):
            return self._follow()
        if self._is_at_hand(self._pinned):
            return self._pinned
        return self._restore(parent)

    def _may_move(self, parent: PinnedParent) -> bool:
        """Whether to ask the parent what `rev` stands for now. A tag or a digest stays put."""
        rev = self._entry.rev
        if rev != parent.rev or self._plan.force:
            return True
        is_digest = len(rev or "") >= _SHORTEST_DIGEST and parent.revision.startswith(rev or "")
        is_fixed = is_digest or (rev is not None and rev == parent.tag)
        return self._plan.reruns_generators and not is_fixed

    def _follow(self) -> Files:
        """The files of the revision that the entry names now."""
        with self._opened(self._entry.rev, remedy="") as revision:
            files, parent = self._files_of(revision), self._pin_of(revision)
        if self._parent and _addresses(files) == _addresses(self._pinned):
            # A revision that changes nothing of ours leaves the lock at the tag that it has.
            moved = self._parent.model_copy(update={"revision": parent.revision, "tag": parent.tag})
            parent = self._parent if moved == parent and self._parent.tag else parent
        return {replace(file, parent=parent): content for file, content in files.items()}

    def _restore(self, parent: PinnedParent) -> Files:
        """The pinned files, of which those that are missing are made from the pinned revision."""
        remedy = (
            " The pinned rows are neither here nor on this project's DVC remote. Run `dvc push` in "
            "a copy that has them, or `shardmill refresh` with another `rev` or none."
        )
        with self._opened(parent.revision, remedy) as revision:
            files = self._files_of(revision)
            if not self._plan.is_update and [*files.values()] != [*self._pinned.values()]:
                raise Error("it no longer gives the bytes that were pinned.")
        return {replace(file, parent=parent): content for file, content in files.items()}

    @contextmanager
    def _opened(self, rev: str | None, remedy: str) -> Iterator[Revision]:
        try:
            with opened_parent(self._plan, self._entry, rev) as revision:
                yield revision
        except Error as error:
            place = f"{self._placed.place}: dataset {self._entry.dataset}"
            raise Error(f"{place}: {error}{remedy}") from None

    def _files_of(self, revision: Revision) -> Files:
        reader = revision.split(self._entry.split)
        rows, files = ParentRows(reader, self._entry), Files()
        for g, generation in enumerate(reader.generations):
            address = f"dataset {self._entry.dataset} {rows.version(g)}"
            needed = partial(self._needed, address, generation.number)
            kept = {f: c for f, c in self._pinned.items() if f.address == address}
            kept = {f: c for f, c in kept.items() if f.parent_generation == generation.number}
            if kept and not self._plan.force and self._is_at_hand(kept):
                files |= kept
            elif self._obtainer is None:
                size = sum(shard.size for shard in generation.shards)
                files[needed(0, rows=None)] = Content(UNKNOWN_DIGEST, size)
            else:
                name = visible(f"{self._entry.dataset} at {revision.name}")
                log.info("Reading generation %d of %s", generation.number, name)
                made = enumerate(rows.write(g, self._obtainer.store))
                files |= {needed(part, count): content for part, (content, count) in made}
        if self._entry.where and all(file.rows == 0 for file in files):
            log.warning("%s: `where` chooses none of the parent's rows.", self._placed.place)
        return files

    def _needed(self, address: str, generation: int, part: int, rows: int | None) -> NeededFile:
        name = f"rows-{generation:05}-{part:05}.arrow"
        file = NeededFile(self._placed.split, self._entry, None, name, address, rows=rows)
        return replace(file, parent_generation=generation)

    def _pinned_files(self, pinned: PinnedEntry) -> Files:
        files = {}
        for pin in pinned.files:
            if numbers := _FILE_NAME.search(pin.name):
                file = self._needed(pin.address, int(numbers[1]), int(numbers[2]), pin.rows)
                files[replace(file, pin=pin, parent=pinned.parent)] = Content.pinned(pin)
        return files

    def _is_at_hand(self, files: Files) -> bool:
        """Bring pinned files into the store, from this machine or else from our own remote."""
        if (obtainer := self._obtainer) is None:
            return True
        return all(obtainer.nearby(file) or self._pull(file, obtainer.store) for file in files)

    def _pull(self, file: NeededFile, store: Store) -> bool:
        """Fetch a pinned file, which may be a small part of what the parent would have to send."""
        if self._plan.params.runtime.offline or not (file.pin and file.pin.md5):
            return False
        with suppress(Error), store.incoming() as path:
            if remote := workspace_objects(self._plan.project).remote:
                with open(path, "wb") as content:
                    fetch_object(remote, file.pin.md5, file.name, content)
                store.admit(path, file.pin.md5)
                return True
        return False

    def _pin_of(self, revision: Revision) -> PinnedParent:
        entry, manifest = self._entry, revision.manifest
        return PinnedParent(
            project=entry.dataset or "",
            revision=revision.digest,
            tag=revision.tag,
            split=entry.split,
            where=entry.where,
            rev=entry.rev,
            classes=manifest.classes,
            key=manifest.key,
            length=manifest.length,
        )


def _addresses(files: Files) -> list[str]:
    return [file.address for file in files]
