"""The job that downloads remote files, on this machine or on a cluster's worker."""

import hashlib
import shutil
import tempfile
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from shardmill.base.digests import hash_file
from shardmill.jobs.exchange import Exchange
from shardmill.jobs.job_parts import run_part
from shardmill.sources.fetching.mirrors import from_first_that_works
from shardmill.sources.fetching.partial import discard, journal_of
from shardmill.sources.fetching.spans import transfer_piece
from shardmill.sources.fetching.transfer import transfer
from shardmill.sources.jobs import FilesJob
from shardmill.sources.keeping.store import Content, LastDownload, Store
from shardmill.sources.listing.needed import NeededFile

EXCHANGE_FOLDER = "downloads"


def fetch_files(job: FilesJob[NeededFile, Content]) -> list[Content]:
    if len(job.files) == 1:
        return [job.work(job.files[0])]
    return [run_part(file.name, partial(job.work, file)) for file in job.files]


def exchange_key(digest: str) -> str:
    return f"{EXCHANGE_FOLDER}/{digest.removeprefix('sha256:')}"


def _if_still_there(exchange: Exchange, last: Content) -> Content | None:
    key = exchange_key(last.digest)
    if exchange.remote is None:
        return last if exchange.exists(key) else None
    md5 = exchange.read_bytes(f"{key}.md5").decode() if exchange.exists(f"{key}.md5") else None
    return replace(last, md5=md5) if md5 and exchange.remote.holds([md5]) else None


@dataclass(frozen=True)
class Fetcher:
    """Downloads one file at a time. In an update, an earlier download must prove to be current."""

    root: Path
    is_update: bool
    force: bool

    def into_store(self, store: Store, file: NeededFile) -> Content:
        key = file.key
        path = store.partial(key)
        with store.locked(key):  # another process may have just fetched it
            last = store.recall(key)
            if self.force:
                discard(path)
            elif last and store.has(last.digest) and self._will_do(file, last, store):
                return last
            content = self.download(file, path)
            store.remember(key, content)
            journal_of(path).unlink(missing_ok=True)
            store.admit(path, content.digest, content.md5)
            return content

    def into_exchange(self, exchange: Exchange, file: NeededFile) -> Content:
        # The note lets a retry or a later run skip the files that were finished.
        asked = hashlib.sha256(f"{file.key} {file.expected} {file.version}".encode()).hexdigest()
        note = f"{EXCHANGE_FOLDER}/{asked}.json"
        if not self.force and exchange.exists(note):
            last = LastDownload.decode(partial(exchange.read_bytes, note))
            last = last and _if_still_there(exchange, last)
            if last and (file.expected or self._is_current(file, last)):
                return last
        with tempfile.TemporaryDirectory(prefix="shardmill-download-") as folder:
            content = self.download(file, Path(folder, "file"))
            if exchange.remote and content.md5:
                exchange.remote.send(content.md5, Path(folder, "file"))
                with exchange.writing(f"{exchange_key(content.digest)}.md5") as shared:
                    shared.write_text(content.md5)
            else:
                with exchange.writing(exchange_key(content.digest)) as shared:
                    shutil.move(Path(folder, "file"), shared)
        with exchange.writing(note) as shared:
            shared.write_bytes(LastDownload.encode(content))
        return content

    def download(self, file: NeededFile, path: Path) -> Content:
        bring = partial(transfer_piece if file.piece else transfer, file=file, path=path)
        return from_first_that_works(file, self.root, bring)

    def _will_do(self, file: NeededFile, last: Content, store: Store) -> bool:
        if file.digest:
            return last.digest == file.digest
        if file.expected:
            with store.reading(last.digest) as path:
                return not hash_file(path, file.expected).mismatch(file.expected)
        return self._is_current(file, last)

    def _is_current(self, file: NeededFile, last: Content) -> bool:
        size, version = file.size, file.version
        if not self.is_update and version is None:
            stamp = from_first_that_works(file, self.root, lambda origin: origin.stamp())
            size, version = stamp.size, stamp.lasting_version
        is_same = size in (None, last.size) and version == last.version
        return is_same and (version is not None or not self.is_update)
