"""The job that downloads remote files, on this machine or on a cluster's worker."""

import hashlib
import tempfile
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from shardmill.jobs.exchange import Exchange
from shardmill.jobs.job_parts import run_part
from shardmill.sources.fetching.mirrors import from_first_that_works
from shardmill.sources.fetching.partial import discard, journal_of
from shardmill.sources.fetching.spans import transfer_piece
from shardmill.sources.fetching.transfer import transfer
from shardmill.sources.jobs import FilesJob
from shardmill.sources.keeping.downloads import Content, Downloads, LastDownload
from shardmill.sources.listing.needed import NeededFile

EXCHANGE_FOLDER = "downloads"


def fetch_files(job: FilesJob[NeededFile, Content]) -> list[Content]:
    if len(job.files) == 1:
        return [job.work(job.files[0])]
    return [run_part(file.name, partial(job.work, file)) for file in job.files]


def exchange_key(digest: str) -> str:
    return f"{EXCHANGE_FOLDER}/{digest.removeprefix('sha256:')}"


@dataclass(frozen=True)
class Fetcher:
    """Downloads one file at a time. In an update, an earlier download must prove to be current."""

    root: Path
    is_update: bool
    force: bool

    def into_store(self, downloads: Downloads, file: NeededFile) -> Content:
        """Download on this machine, unless an earlier download will do."""
        key = file.key
        path = downloads.partial(key)
        with downloads.locked(key):  # another process may have just fetched it
            last = downloads.recall(key)
            if self.force:
                discard(path)
            elif (
                last
                and self._may_do(file, last)
                and (kept := downloads.recover(last, file.expected))
            ):
                return kept
            content = self.download(file, path)
            downloads.remember(key, content)
            journal_of(path).unlink(missing_ok=True)
            downloads.finish(key, content)
            return content

    def into_exchange(self, exchange: Exchange, file: NeededFile) -> Content:
        """Download on a cluster's worker, and hand the file to the driving machine."""
        # The note lets a retry or a later run skip the files that were finished.
        asked = hashlib.sha256(f"{file.key} {file.expected} {file.version}".encode()).hexdigest()
        note = f"{EXCHANGE_FOLDER}/{asked}.json"
        if not self.force and exchange.exists(note):
            last = LastDownload.decode(partial(exchange.read_bytes, note))
            is_there = last and exchange.was_handed_over(last.md5, exchange_key(last.digest))
            if last and is_there and (file.expected or self._is_current(file, last)):
                return last
        with tempfile.TemporaryDirectory(prefix="shardmill-download-") as folder:
            content = self.download(file, Path(folder, "file"))
            exchange.hand_over(Path(folder, "file"), content.md5, exchange_key(content.digest))
        with exchange.writing(note) as shared:
            shared.write_bytes(LastDownload.encode(content))
        return content

    def download(self, file: NeededFile, path: Path) -> Content:
        bring = partial(transfer_piece if file.piece else transfer, file=file, path=path)
        return from_first_that_works(file, self.root, bring)

    def _may_do(self, file: NeededFile, last: Content) -> bool:
        """Whether an earlier download will do, if it has the digests that are expected."""
        if file.digest:
            return last.digest == file.digest
        return bool(file.expected) or self._is_current(file, last)

    def _is_current(self, file: NeededFile, last: Content) -> bool:
        size, version = file.size, file.version
        if not self.is_update and version is None:
            stamp = from_first_that_works(file, self.root, lambda origin: origin.stamp())
            size, version = stamp.size, stamp.lasting_version
        is_same = size in (None, last.size) and version == last.version
        return is_same and (version is not None or not self.is_update)
