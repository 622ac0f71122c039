"""Getting remote files into the project's store, from nearby if possible."""

import logging
import os
import shutil
from collections.abc import Container, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path

from shardmill.base.disk import require_space
from shardmill.base.errors import Error, TransientError
from shardmill.base.wording import abridged
from shardmill.formats.sources_lock import SourcesLock
from shardmill.jobs.runner import Runner
from shardmill.params.sections import Params
from shardmill.project import DOWNLOADS, Project
from shardmill.sources.fetching.fetch import EXCHANGE_FOLDER, Fetcher, exchange_key, fetch_files
from shardmill.sources.fetching.mirrors import local_mirrors
from shardmill.sources.fetching.partial import bytes_present
from shardmill.sources.jobs import jobs_for
from shardmill.sources.keeping.cached import CachedDownloads
from shardmill.sources.keeping.remote_store import RemoteStore
from shardmill.sources.keeping.store import Content, Store, own_store, shared_store
from shardmill.sources.listing.needed import NeededFile
from shardmill.storage.retry import spent, with_retries

log = logging.getLogger(__name__)

_LEAST_PARALLEL_FILES = 4  # downloads wait on the network, not on a core
_MOST_LISTED = 100


@dataclass(frozen=True)
class Obtainer:
    project: Project
    params: Params
    lock: SourcesLock

    @cached_property
    def store(self) -> Store:
        return own_store(self.project)

    @cached_property
    def shared(self) -> Store | None:
        return shared_store(self.project, self.params)

    @cached_property
    def cached(self) -> CachedDownloads:
        return CachedDownloads(self.project)

    @cached_property
    def _paths_by_address(self) -> dict[str, str]:
        return {pin.address: path for path, pin in self.lock.by_path().items()}

    def discard_damaged(self) -> None:
        """An edit in data/downloads reaches the store and DVC's cache too, by their links."""
        pins = self.lock.by_path()
        digests = {pin.digest for pin in pins.values()}
        damaged = {d for d in digests if not self.store.has(d) and self.store.discard(d)}
        for name, pin in pins.items():
            if pin.digest in damaged:
                self.cached.discard_if_damaged(name)

    def nearby(self, want: NeededFile, unclear: Container[str] = ()) -> Content | None:
        """The file from anywhere that takes no request, but not under an `unclear` name."""
        if want.digest and self.store.has(want.digest):
            return Content(want.digest, self.store.size(want.digest))
        if not (want.expected or self.params.runtime.offline):
            return None
        for path, is_write_once in self._candidates(want, unclear):
            if os.path.isfile(path):
                hasher = self.store.take(path, want.expected, link=is_write_once)
                if not (mismatch := hasher.mismatch(want.expected)):
                    return Content(hasher.digest(), hasher.size)
                log.warning("%s is not the %s that is needed: %s.", path, want.name, mismatch)
        if name := self._last_path(want):
            self.cached.discard_if_damaged(name)
        return None

    def _candidates(
        self, want: NeededFile, unclear: Container[str]
    ) -> Iterator[tuple[Path | str, bool]]:
        stores = [store for store in (self.store, self.shared) if store]
        if want.digest and self.shared:
            yield self.shared.path(want.digest), True
        for store in stores:
            for placed in _placed_names(want):
                if want.expected or placed not in unclear:
                    yield store.folder / placed, False
            if not want.digest and (seen := store.recall(want.key)) and store.has(seen.digest):
                yield store.path(seen.digest), True
        if name := self._last_path(want):
            yield self.project / DOWNLOADS / name, False
            if path := self.cached.path(name):
                yield path, True
        if self.params.runtime.offline:
            yield from ((path, False) for path in local_mirrors(want, self.project.root))

    def _last_path(self, want: NeededFile) -> str | None:
        if want.pin:
            return f"{want.split}/{want.pin.name}"
        return self._paths_by_address.get(want.address)

    def obtain(
        self, wants: Sequence[NeededFile], runner: Runner, *, is_looking: bool, force: bool
    ) -> tuple[dict[NeededFile, Content], list[NeededFile]]:
        """Each file's content, and the files that were not at hand."""
        unclear = _shared_names(wants) if self.params.runtime.offline else set()
        contents = {w: found for w in wants if not force and (found := self.nearby(w, unclear))}
        missing = [want for want in wants if want not in contents]
        if missing and self.params.runtime.offline:
            raise Error(self._list_missing(missing, unclear))
        # Two splits may read one archive.
        keys = {want: (want.key, *want.expected) for want in missing}
        distinct = list({key: want for want, key in keys.items()}.values())
        if distinct:
            fetched = self._fetch(distinct, runner, Fetcher(self.project.root, is_looking, force))
            by_key = {keys[want]: content for want, content in zip(distinct, fetched, strict=True)}
            contents |= {want: by_key[keys[want]] for want in missing}
        for want in distinct:
            # Without a version, nothing could show later that this download is still current.
            if not want.expected and contents[want].version is None:
                self.store.forget(want.key)
        return contents, distinct

    def _fetch(self, wants: list[NeededFile], runner: Runner, fetcher: Fetcher) -> list[Content]:
        store = self._writable_shared() or self.store
        if self.shared and store is not self.shared and not fetcher.force:
            self._borrow(self.shared, wants)
        exchange, workers = runner.exchange, max(self.params.runtime.workers, _LEAST_PARALLEL_FILES)
        if exchange.is_local or not exchange.remote:
            needed = store.space_for([want.size or 0 for want in wants], workers)
            begun = sum(bytes_present(store.partial(want.key)) for want in wants)
            require_space(store.folder, needed - begun, "downloading the sources")
        here, there = partial(fetcher.into_store, store), partial(fetcher.into_exchange, exchange)
        jobs = jobs_for(wants, here if exchange.is_local else there)

        def attempt() -> list[Content]:
            try:
                results = runner.map("download", fetch_files, jobs, workers)
            except TransientError as error:
                raise spent(error) from None
            contents = [content for result in results for content in result]
            if isinstance(self.store, RemoteStore) and not exchange.is_local:
                self.store.note_sent(zip((want.key for want in wants), contents, strict=True))
                return contents
            for want, content in zip(wants, contents, strict=True):
                if not exchange.is_local:
                    self._collect(runner, store, want, content)
                if not self.store.has(content.digest) and (
                    mismatch := self.store.adopt(store.path(content.digest), content.digest)
                ):
                    store.discard(content.digest)
                    raise TransientError(f"{want.name} was damaged in {store.folder}: {mismatch}.")
            return contents

        contents = with_retries(attempt)
        if not exchange.is_local:
            exchange.remove(EXCHANGE_FOLDER)
        return contents

    def _collect(self, runner: Runner, store: Store, want: NeededFile, content: Content) -> None:
        key, name = exchange_key(content.digest), want.key
        with self.store.incoming() as temporary:
            runner.exchange.collect(key, Path(temporary))
            mismatch = self.store.adopt(temporary, content.digest)
        if mismatch:
            runner.exchange.remove(key)
            raise TransientError(f"{want.name} was damaged in the cluster's exchange: {mismatch}.")
        with store.locked(name):
            store.remember(name, content)
            if not store.has(content.digest):
                shutil.copyfile(self.store.path(content.digest), store.partial(name))
                store.admit(store.partial(name), content.digest)

    def _borrow(self, shared: Store, wants: list[NeededFile]) -> None:
        """Take a read-only store's last downloads, for the step to check against the server."""
        for want in wants:
            seen = shared.recall(want.key)
            if seen and not want.expected and shared.has(seen.digest):
                self.store.adopt(shared.path(seen.digest), seen.digest)
                self.store.remember(want.key, seen)

    def _writable_shared(self) -> Store | None:
        if self.shared is None:
            return None
        try:
            self.shared.prepare()
        except OSError as error:
            if not self.shared.folder.is_dir():
                raise Error(
                    f"runtime.store: {self.shared.folder} cannot be made ({error.strerror}). "
                    "Name a folder that exists or can be made."
                ) from None
            log.info("%s is read-only, so downloads stay in the project.", self.shared.folder)
            return None
        return self.shared

    def _list_missing(self, missing: list[NeededFile], unclear: Container[str]) -> str:
        lines = [
            f"  {_placed_names(want)[want.name not in unclear]}  {want.address}  "
            f"{want.digest or want.declared or 'not pinned'}"
            for want in missing
        ]
        listed = abridged(lines, _MOST_LISTED, "\n")
        return (
            f"runtime.offline is set, and these files are missing:\n{listed}\n"
            f"Put them under these names in {(self.shared or self.store).folder}, "
            "or turn runtime.offline off."
        )


def _placed_names(want: NeededFile) -> tuple[str, str]:
    return f"{want.split}/{want.name}", want.name


def _shared_names(wants: Sequence[NeededFile]) -> set[str]:
    """Names under which a file placed by hand could be meant for either of two addresses."""
    addresses: dict[str, str] = {}
    return {
        name
        for want in wants
        for name in _placed_names(want)
        if addresses.setdefault(name, want.address) != want.address
    }
