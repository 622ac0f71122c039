"""The step that downloads remote files, on this machine or on a cluster's worker."""

import hashlib
import shutil
import tempfile
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from shardmill.base.digests import hash_file
from shardmill.base.errors import Error, TransientError
from shardmill.params.addresses import reveal
from shardmill.running.exchange import Exchange
from shardmill.sources.fetching.mirrors import from_first_that_works
from shardmill.sources.fetching.origin import Origin
from shardmill.sources.fetching.partial import discard, journal_of
from shardmill.sources.fetching.transfer import transfer
from shardmill.sources.jobs import label_of
from shardmill.sources.keeping.store import Content, Sighting, Store
from shardmill.sources.listing.needed import NeededFile
from shardmill.storage.retry import with_retries

EXCHANGE_FOLDER = "downloads"


@dataclass(frozen=True)
class FetchJob:
    """Files go to `target`. With `is_looking`, an earlier download must prove to be current."""

    wants: tuple[NeededFile, ...]
    root: Path
    target: Store | Exchange
    is_looking: bool
    force: bool

    @property
    def label(self) -> str:
        return label_of(self.wants[0].name, len(self.wants))


def key_of(want: NeededFile) -> str:
    """Names an address in a store, the same in every project, without giving it away."""
    url = want.address
    with suppress(Error):  # a build that has its files needs no url_env
        url = reveal(url)
    return hashlib.sha256(f"{want.entry.endpoint_url} {url}".encode()).hexdigest()


def fetch_files(job: FetchJob) -> list[Content]:
    if len(job.wants) == 1:
        return [_fetch(job, job.wants[0])]
    # Each file has its own retries, or a few failures among thousands would use them all up.
    try:
        return [with_retries(partial(_fetch, job, want)) for want in job.wants]
    except TransientError as error:
        raise Error(str(error)) from None


def _fetch(job: FetchJob, want: NeededFile) -> Content:
    if isinstance(job.target, Store):
        return _into_store(job, want, job.target)
    return _into_exchange(job, want, job.target)


def _into_store(job: FetchJob, want: NeededFile, store: Store) -> Content:
    key = key_of(want)
    path = store.partial(key)
    with store.locked(key):
        seen = store.recall(key)
        if job.force:
            discard(path)
        elif seen and store.has(seen.digest) and _will_do(job, want, seen, store.path):
            return seen
        content = from_first_that_works(want, job.root, partial(transfer, want=want, path=path))
        store.remember(key, content)
        journal_of(path).unlink(missing_ok=True)
        store.admit(path, content.digest)
        return content


def _will_do(
    job: FetchJob, want: NeededFile, seen: Content, path_of: Callable[[str], str] | None = None
) -> bool:
    """Whether the last download from this address, perhaps another process's, is the one."""
    if want.digest:
        return seen.digest == want.digest
    if want.declared:
        return bool(
            path_of and not hash_file(path_of(seen.digest), want.expected).mismatch(want.expected)
        )
    size, version = want.size, want.version
    if not job.is_looking and version is None:
        size, version = from_first_that_works(want, job.root, _size_and_version)
    if size not in (None, seen.size):
        return False
    return version == seen.version and (version is not None or not job.is_looking)


def _size_and_version(remote: Origin) -> tuple[int | None, str | None]:
    stamp = remote.stamp()
    return stamp.size, stamp.lasting_version


def exchange_key(digest: str) -> str:
    return f"{EXCHANGE_FOLDER}/{digest.removeprefix('sha256:')}"


def _into_exchange(job: FetchJob, want: NeededFile, exchange: Exchange) -> Content:
    # The note lets a retry or a later run skip the files that were finished.
    asked = hashlib.sha256(f"{key_of(want)} {want.expected} {want.version}".encode()).hexdigest()
    note = f"{EXCHANGE_FOLDER}/{asked}.json"
    if not job.force and exchange.exists(note):
        with suppress(Error):
            noted = Sighting.from_bytes(exchange.read(note).to_pybytes(), note)
            seen = Content(noted.digest, noted.size, noted.version)
            is_current = want.expected or _will_do(job, want, seen)
            if is_current and exchange.exists(exchange_key(seen.digest)):
                return seen
    with tempfile.TemporaryDirectory(prefix="shardmill-download-") as folder:
        path = Path(folder) / "file"
        content = from_first_that_works(want, job.root, partial(transfer, want=want, path=path))
        with exchange.writing(exchange_key(content.digest)) as shared:
            shutil.move(path, shared)
    with exchange.writing(note) as shared:
        noted = Sighting(digest=content.digest, size=content.size, version=content.version)
        shared.write_bytes(noted.to_bytes())
    return content
