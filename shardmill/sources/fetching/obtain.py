"""Getting remote files into the project's store, from nearby if possible."""

import logging
import os
from collections.abc import Container, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path

from shardmill.base.disk import require_space
from shardmill.base.errors import Error, TransientError
from shardmill.base.wording import abridged
from shardmill.content.store import Store
from shardmill.formats.sources_lock import Pin
from shardmill.jobs.exchange import Exchange
from shardmill.jobs.runner import Runner
from shardmill.params.sections import Params
from shardmill.project import DOWNLOADS, SOURCES_LOCK, Project
from shardmill.sources.fetching.fetcher import EXCHANGE_FOLDER, Fetcher, exchange_key, fetch_files
from shardmill.sources.fetching.mirrors import local_mirrors
from shardmill.sources.fetching.partial import bytes_present
from shardmill.sources.jobs import jobs_for
from shardmill.sources.keeping.downloads import Content, Downloads
from shardmill.sources.listing.needed import NeededFile
from shardmill.sources.plan import SourcePlan
from shardmill.storage.retry import out_of_retries, with_retries

log = logging.getLogger(__name__)

_LEAST_PARALLEL_FILES = 4  # downloads wait on the network, not on a core
_MOST_LISTED = 100


@dataclass(frozen=True)
class Obtainer:
    """Gets a plan's remote files: from this machine if it has them, and else by download.

    With `keeps_here`, they are on their way into packs, and so are never sent to the remote.
    """

    plan: SourcePlan
    runner: Runner
    keeps_here: bool = False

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
        return replace(self.plan.store, keeps_here=self.keeps_here)

    @cached_property
    def downloads(self) -> Downloads:
        return Downloads(self.store.folder, self.store)

    @cached_property
    def shared(self) -> Downloads | None:
        shared = Downloads.shared(self.project, self.params)
        return shared and replace(shared, store=self.store)

    @cached_property
    def _exchange(self) -> Exchange:
        exchange = self.runner.exchange
        return replace(exchange, remote=None) if self.keeps_here else exchange

    @cached_property
    def _pins(self) -> dict[str, Pin]:
        return self.plan.last_lock.by_path()

    @cached_property
    def _md5s(self) -> dict[str, str]:
        return self.plan.last_lock.md5s()

    @cached_property
    def _paths_by_address(self) -> dict[str, str]:
        return {pin.address: path for path, pin in self._pins.items()}

    def nearby(self, file: NeededFile, unclear: Container[str] = ()) -> Content | None:
        """The file from anywhere that takes no request, but not under an `unclear` name."""
        if file.digest and self.store.has(md5 := self._md5s.get(file.digest, ""), file.digest):
            return Content(file.digest, self.store.size(md5), md5=md5)
        if not (file.expected or self.params.runtime.offline):
            return None
        return next(filter(None, self._tries(file, unclear)), None)

    def _tries(self, file: NeededFile, unclear: Container[str]) -> Iterator[Content | None]:
        """What each place on this machine gives for the file, in the order of preference."""
        if file.digest and self.shared:
            yield self._take(file, self.shared.path(file.digest), is_write_once=True)
        for downloads in filter(None, (self.downloads, self.shared)):
            for placed in _placed_names(file):
                if file.expected or placed not in unclear:
                    yield self._take(file, downloads.folder / placed)
            if (seen := downloads.recall(file.key)) and file.digest in (None, seen.digest):
                yield downloads.recover(replace(seen, version=None), file.expected)
        if name := self._last_path(file):
            yield self._take(file, self.project / DOWNLOADS / name)
            if not file.digest and (pin := self._pins.get(name)):
                yield self.downloads.recover(Content.pinned(pin), file.expected)
        if self.params.runtime.offline:
            yield from (self._take(file, path) for path in local_mirrors(file, self.project.root))

    def _take(
        self, file: NeededFile, path: Path | str, is_write_once: bool = False
    ) -> Content | None:
        if not os.path.isfile(path):
            return None
        hasher = self.store.take(path, file.expected, link=is_write_once)
        if mismatch := hasher.mismatch(file.expected):
            log.warning("%s is not the %s that is needed: %s.", path, file.name, mismatch)
            return None
        return Content.hashed(hasher)

    def _last_path(self, file: NeededFile) -> str | None:
        if file.pin:
            return f"{file.split}/{file.pin.name}"
        return self._paths_by_address.get(file.address)

    def obtain(
        self, files: Sequence[NeededFile]
    ) -> tuple[dict[NeededFile, Content], list[NeededFile]]:
        """Bring the files into the store. Returns their contents, and those downloaded."""
        unclear = _shared_names(files) if self.params.runtime.offline else set()
        contents = {}
        for file in files:
            if file.is_behind and file.pin:
                contents[file] = self._behind(file, file.pin)
            elif not self.plan.force and (found := self.nearby(file, unclear)):
                contents[file] = found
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
                self.downloads.forget(file.key)
        return contents, distinct

    def _behind(self, file: NeededFile, pin: Pin) -> Content:
        """The pinned content of a local file that this copy does not have."""
        if not self.store.has(pin.md5):
            raise Error(
                f"{file.address} is pinned in {SOURCES_LOCK}, but that content is neither here "
                "nor on the DVC remote. Run `dvc push` in the copy that pinned it."
            )
        return Content.pinned(pin)

    def _download(self, files: list[NeededFile]) -> list[Content]:
        """Download the files into the store, on this machine or on the cluster."""
        runner, fetcher = self.runner, self.fetcher
        downloads = self._writable_shared() or self.downloads
        if self.shared and downloads is not self.shared and not fetcher.force:
            self._borrow(self.shared, files)
        exchange, workers = self._exchange, max(self.params.runtime.workers, _LEAST_PARALLEL_FILES)
        if not exchange.bypasses_driver:
            _require_space_for(files, downloads, workers)
        here = partial(fetcher.into_store, downloads)
        jobs = jobs_for(
            files, here if exchange.is_local else partial(fetcher.into_exchange, exchange)
        )

        def attempt() -> list[Content]:
            try:
                results = runner.map("download", fetch_files, jobs, workers)
            except TransientError as error:
                raise out_of_retries(error) from None
            contents = [content for result in results for content in result]
            if not exchange.is_local:
                self._take_from_cluster(files, contents, downloads)
            return contents

        contents = with_retries(attempt)
        if not exchange.is_local:
            exchange.remove(EXCHANGE_FOLDER)
        return contents

    def _take_from_cluster(
        self, files: list[NeededFile], contents: list[Content], downloads: Downloads
    ) -> None:
        """Bring into the store what a cluster's jobs downloaded, unless it is there already."""
        lacking = self.store.lacking([content.md5 for content in contents])
        for file, content in zip(files, contents, strict=True):
            if content.md5 in lacking:
                self._collect(file, content)
            downloads.note_arrival(file.key, content)

    def _collect(self, file: NeededFile, content: Content) -> None:
        """Bring a worker's download into the store."""
        exchange, key = self._exchange, exchange_key(content.digest)
        with self.store.incoming() as temporary:
            exchange.take_over(key, Path(temporary))
            hasher = self.store.take(temporary, [content.digest], link=True)
        if mismatch := hasher.mismatch([content.digest]):
            exchange.remove(key)
            raise TransientError(f"{file.name} was damaged in the cluster's exchange: {mismatch}.")

    def _borrow(self, shared: Downloads, files: list[NeededFile]) -> None:
        """Take a read-only folder's last downloads, for the step to check against the server."""
        for file in files:
            seen = shared.recall(file.key)
            if seen and not file.expected and (kept := shared.recover(seen)):
                self.downloads.remember(file.key, kept)

    def _writable_shared(self) -> Downloads | None:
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


def _require_space_for(files: list[NeededFile], downloads: Downloads, workers: int) -> None:
    needed = downloads.space_for([file.size or 0 for file in files], workers)
    begun = sum(bytes_present(downloads.partial(file.key)) for file in files)
    require_space(downloads.folder, needed - begun, "downloading the sources")
