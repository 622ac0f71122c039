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
from shardmill.jobs.runner import Runner
from shardmill.params.sections import Params
from shardmill.project import DOWNLOADS, Project
from shardmill.sources.fetching.fetcher import EXCHANGE_FOLDER, Fetcher, exchange_key, fetch_files
from shardmill.sources.fetching.mirrors import local_mirrors
from shardmill.sources.fetching.partial import bytes_present
from shardmill.sources.jobs import jobs_for
from shardmill.sources.keeping.cached import CachedDownloads
from shardmill.sources.keeping.remote_store import RemoteStore
from shardmill.sources.keeping.store import Content, Store, own_store, shared_store
from shardmill.sources.listing.needed import NeededFile
from shardmill.sources.plan import SourcePlan
from shardmill.storage.retry import spent, with_retries

log = logging.getLogger(__name__)

_LEAST_PARALLEL_FILES = 4  # downloads wait on the network, not on a core
_MOST_LISTED = 100


@dataclass(frozen=True)
class Obtainer:
    """Gets a plan's remote files: from this machine if it has them, and else by download."""

    plan: SourcePlan
    runner: Runner

    @property
    def project(self) -> Project:
        return self.plan.project

    @property
    def params(self) -> Params:
        return self.plan.params

    @property
    def fetcher(self) -> Fetcher:
        return Fetcher(self.project.root, self.plan.is_update, self.plan.force)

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
        return {pin.address: path for path, pin in self.plan.last_lock.by_path().items()}

    def discard_damaged(self) -> None:
        """An edit in data/downloads reaches the store and DVC's cache too, by their links."""
        pins = self.plan.last_lock.by_path()
        digests = {pin.digest for pin in pins.values()}
        damaged = {d for d in digests if not self.store.has(d) and self.store.discard(d)}
        for name, pin in pins.items():
            if pin.digest in damaged:
                self.cached.discard_if_damaged(name)

    def nearby(self, file: NeededFile, unclear: Container[str] = ()) -> Content | None:
        """The file from anywhere that takes no request, but not under an `unclear` name."""
        if file.digest and self.store.has(file.digest):
            return Content(file.digest, self.store.size(file.digest))
        if not (file.expected or self.params.runtime.offline):
            return None
        for path, is_write_once in self._candidates(file, unclear):
            if os.path.isfile(path):
                hasher = self.store.take(path, file.expected, link=is_write_once)
                if not (mismatch := hasher.mismatch(file.expected)):
                    return Content(hasher.digest(), hasher.size)
                log.warning("%s is not the %s that is needed: %s.", path, file.name, mismatch)
        if name := self._last_path(file):
            self.cached.discard_if_damaged(name)
        return None

    def _candidates(
        self, file: NeededFile, unclear: Container[str]
    ) -> Iterator[tuple[Path | str, bool]]:
        stores = [store for store in (self.store, self.shared) if store]
        if file.digest and self.shared:
            yield self.shared.path(file.digest), True
        for store in stores:
            for placed in _placed_names(file):
                if file.expected or placed not in unclear:
                    yield store.folder / placed, False
            if not file.digest and (seen := store.recall(file.key)) and store.has(seen.digest):
                yield store.path(seen.digest), True
        if name := self._last_path(file):
            yield self.project / DOWNLOADS / name, False
            if path := self.cached.path(name):
                yield path, True
        if self.params.runtime.offline:
            yield from ((path, False) for path in local_mirrors(file, self.project.root))

    def _last_path(self, file: NeededFile) -> str | None:
        if file.pin:
            return f"{file.split}/{file.pin.name}"
        return self._paths_by_address.get(file.address)

    def obtain(
        self, files: Sequence[NeededFile]
    ) -> tuple[dict[NeededFile, Content], list[NeededFile]]:
        """Each file's content, and the files that were not at hand."""
        unclear = _shared_names(files) if self.params.runtime.offline else set()
        contents = {}
        if not self.plan.force:
            contents = {file: found for file in files if (found := self.nearby(file, unclear))}
        missing = [file for file in files if file not in contents]
        if missing and self.params.runtime.offline:
            raise Error(self._list_missing(missing, unclear))
        # Two splits may read one archive.
        keys = {file: (file.key, *file.expected) for file in missing}
        distinct = list({key: file for file, key in keys.items()}.values())
        if distinct:
            fetched = self._download(distinct)
            by_key = {keys[file]: content for file, content in zip(distinct, fetched, strict=True)}
            contents |= {file: by_key[keys[file]] for file in missing}
        for file in distinct:
            # Without a version, nothing could show later that this download is still current.
            if not file.expected and contents[file].version is None:
                self.store.forget(file.key)
        return contents, distinct

    def _download(self, files: list[NeededFile]) -> list[Content]:
        runner, fetcher = self.runner, self.fetcher
        store = self._writable_shared() or self.store
        if self.shared and store is not self.shared and not fetcher.force:
            self._borrow(self.shared, files)
        exchange, workers = runner.exchange, max(self.params.runtime.workers, _LEAST_PARALLEL_FILES)
        if exchange.is_local or not exchange.remote:
            needed = store.space_for([file.size or 0 for file in files], workers)
            begun = sum(bytes_present(store.partial(file.key)) for file in files)
            require_space(store.folder, needed - begun, "downloading the sources")
        here, there = partial(fetcher.into_store, store), partial(fetcher.into_exchange, exchange)
        jobs = jobs_for(files, here if exchange.is_local else there)

        def attempt() -> list[Content]:
            try:
                results = runner.map("download", fetch_files, jobs, workers)
            except TransientError as error:
                raise spent(error) from None
            contents = [content for result in results for content in result]
            if isinstance(self.store, RemoteStore) and not exchange.is_local:
                self.store.note_sent(zip((file.key for file in files), contents, strict=True))
                return contents
            for file, content in zip(files, contents, strict=True):
                if not exchange.is_local:
                    self._collect(runner, store, file, content)
                if not self.store.has(content.digest) and (
                    mismatch := self.store.adopt(store.path(content.digest), content.digest)
                ):
                    store.discard(content.digest)
                    raise TransientError(f"{file.name} was damaged in {store.folder}: {mismatch}.")
            return contents

        contents = with_retries(attempt)
        if not exchange.is_local:
            exchange.remove(EXCHANGE_FOLDER)
        return contents

    def _collect(self, runner: Runner, store: Store, file: NeededFile, content: Content) -> None:
        key, name = exchange_key(content.digest), file.key
        with self.store.incoming() as temporary:
            runner.exchange.collect(key, Path(temporary))
            mismatch = self.store.adopt(temporary, content.digest)
        if mismatch:
            runner.exchange.remove(key)
            raise TransientError(f"{file.name} was damaged in the cluster's exchange: {mismatch}.")
        with store.locked(name):
            store.remember(name, content)
            if not store.has(content.digest):
                shutil.copyfile(self.store.path(content.digest), store.partial(name))
                store.admit(store.partial(name), content.digest)

    def _borrow(self, shared: Store, files: list[NeededFile]) -> None:
        """Take a read-only store's last downloads, for the step to check against the server."""
        for file in files:
            seen = shared.recall(file.key)
            if seen and not file.expected and shared.has(seen.digest):
                self.store.adopt(shared.path(seen.digest), seen.digest)
                self.store.remember(file.key, seen)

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
            f"  {_placed_names(file)[file.name not in unclear]}  {file.address}  "
            f"{file.digest or file.declared or 'not pinned'}"
            for file in missing
        ]
        listed = abridged(lines, _MOST_LISTED, "\n")
        return (
            f"runtime.offline is set, and these files are missing:\n{listed}\n"
            f"Put them under these names in {(self.shared or self.store).folder}, "
            "or turn runtime.offline off."
        )


def _placed_names(file: NeededFile) -> tuple[str, str]:
    return f"{file.split}/{file.name}", file.name


def _shared_names(files: Sequence[NeededFile]) -> set[str]:
    """Names under which a file placed by hand could be meant for either of two addresses."""
    addresses: dict[str, str] = {}
    return {
        name
        for file in files
        for name in _placed_names(file)
        if addresses.setdefault(name, file.address) != file.address
    }
