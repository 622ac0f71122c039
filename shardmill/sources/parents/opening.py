"""Opening the revision that a `dataset` source names."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from shardmill.base.errors import Error
from shardmill.params.addresses import is_git_address, local_path
from shardmill.params.entry import Entry
from shardmill.revisions.cache import Cache
from shardmill.revisions.in_use import lock_build
from shardmill.revisions.resolve import open_repository, resolve
from shardmill.revisions.revision import Revision
from shardmill.sources.plan import SourcePlan


@contextmanager
def opened_parent(plan: SourcePlan, entry: Entry, rev: str | None) -> Iterator[Revision]:
    """The parent at `rev`, or else at its latest tag, or else at its working build."""
    location = entry.dataset or ""
    if not is_git_address(location):
        location = str(local_path(plan.project.root.absolute(), location))
    elif plan.params.runtime.offline:
        raise Error("its rows are not on this machine. Turn runtime.offline off once.")
    repository = open_repository(location, remote=entry.remote)
    if repository.folder == plan.project.root.resolve():
        raise Error("a project cannot be its own parent. Make the new one in another folder.")
    with tempfile.TemporaryDirectory(prefix="shardmill-parent-") as folder:
        # Each block is read once, so keeping it would only push others out of the user's cache.
        repository = replace(repository, cache=Cache(Path(folder), limit=0))
        revision = resolve(repository, rev or next(reversed(repository.tags()), None))
        _held = lock_build(revision)  # the parent's gc spares it meanwhile
        yield revision
