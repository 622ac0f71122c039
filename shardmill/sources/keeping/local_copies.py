"""Following local files: copying into the store those that changed since the last look."""

import os
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property

from shardmill.base.digests import hash_file
from shardmill.base.disk import require_space
from shardmill.base.errors import Error, TransientError
from shardmill.base.file_state import settled_state, state_of
from shardmill.content.store import store_of
from shardmill.jobs.runner import Runner
from shardmill.sources.jobs import map_here
from shardmill.sources.keeping.downloads import Content
from shardmill.sources.keeping.known_files import KnownFiles, Mark
from shardmill.sources.listing.local import LocalFile
from shardmill.sources.plan import SourcePlan

COPYING = "copying the local sources"


class LocalCopies:
    """One look at a plan's local files, which reads only those that have changed since the last."""

    def __init__(self, plan: SourcePlan, *, dry_run: bool = False) -> None:
        self._plan, self._dry_run, self._store = plan, dry_run, store_of(plan.project)
        self._before = KnownFiles(files={}) if plan.force else KnownFiles.load(plan.project)
        self._known: dict[str, tuple[str, str, str]] = {}

    def unchanged(self, file: LocalFile) -> Content | None:
        """The file's content, if it is as it was when it was last read."""
        known = self._before.files.get(file.path)
        if known is None or known[0] != file.state:
            return None
        self._known[file.path] = known
        return Content(known[1], file.size, md5=known[2])

    def copy_changed(self, files: Sequence[LocalFile], runner: Runner) -> dict[str, Content]:
        """Each file's content, by path. Only what the store lacks is copied."""
        store, workers = self._store, self._plan.params.runtime.workers
        contents, unread = {}, {}
        for file in files:
            if (content := self.unchanged(file)) and (self._dry_run or store.has(content.md5)):
                contents[file.path] = content
            else:
                unread[file.path] = file
        if unread:
            if not self._dry_run:
                sizes = [f.size for f in unread.values() if f.size not in self._pinned_sizes]
                require_space(store.folder, store.space_for(sizes, workers), COPYING)
            copied = map_here(runner, "download", self._copy, list(unread.values()), workers)
            contents.update(zip(unread, copied, strict=True))
        return contents

    def read(self, file: LocalFile) -> tuple[bytes, Content]:
        """Read a small file whole, and leave the store as it is."""
        with _steady(file) as state, open(file.path, "rb", buffering=0) as stream:
            data = stream.read()
        return data, self._noted(file, state, Content.of(data))

    def save_so_far(self) -> None:
        """Record the files that have been read, beside those that were known."""
        if not self._known.items() <= self._before.files.items():
            self._save(self._before.files | self._known, None)

    def save(self, mark: Mark | None) -> None:
        """Record a complete look, which forgets the files that it has not met.

        `mark` is left out if any file was read in another state than it was listed in, or so soon
        after a write that its state might not show the next.
        """
        listed = (file.local for _, files in self._plan.listing for file in files if file.local)
        if mark and any(self._known[file.path][0] != file.state for file in listed):
            mark = None
        if (self._known, mark) != (self._before.files, self._before.mark):
            self._save(dict(self._known), mark)

    def _save(self, files: dict[str, tuple[str, str, str]], mark: Mark | None) -> None:
        self._before = KnownFiles.model_construct(files=files, mark=mark)
        self._before.save(self._plan.project)

    @cached_property
    def _pinned_sizes(self) -> set[int]:
        return {stored.size for stored in self._plan.last_lock.objects()}

    def _copy(self, file: LocalFile) -> Content:
        """A file of a size that is pinned is probably there, so it is hashed first."""
        store = self._store
        with _steady(file) as state:
            if not self._dry_run and file.size not in self._pinned_sizes:
                hasher = store.take(file.path)
            else:
                hasher = hash_file(file.path, with_md5=True)
                if not (self._dry_run or store.has(hasher.md5)):
                    require_space(store.folder, file.size, COPYING)
                    hasher = store.take(file.path)
        return self._noted(file, state, Content.hashed(hasher))

    def _noted(self, file: LocalFile, state: str, content: Content) -> Content:
        self._known[file.path] = state, content.digest, content.md5
        return content


@contextmanager
def _steady(file: LocalFile) -> Iterator[str]:
    """Refuse a file that changes during the block. Yields the state to remember it by."""
    started = time.time_ns()
    try:
        status = os.stat(file.path)
        yield settled_state(status, started)
        changed = state_of(os.stat(file.path)) != state_of(status)
    except FileNotFoundError:
        raise Error(f"{file.address} was removed while it was being read. Run again.") from None
    if changed:
        raise TransientError(
            f"{file.address} changed while it was being read. Let its writer finish first."
        )
