"""Which pinned version of each local file this copy of the project had last.

That tells an edit made here from a file that the lock has left behind.
"""

from typing import Self

from pydantic import Field

from shardmill.base.disk import write_bytes
from shardmill.base.errors import Error
from shardmill.content.migration import load_pins, was_stored
from shardmill.content.store import store_of
from shardmill.formats.document import Document
from shardmill.project import WORKING_STORE, Project
from shardmill.sources.keeping.lock_history import LockHistory
from shardmill.sources.keeping.versions import ABSENT, Versions, pieces_of

_RECORD = f"{WORKING_STORE}/holdings.json"


class Holdings(Document):
    """The version of each local file that this copy `had`, as of `commit`.

    `overruled` are the heads of merged branches whose changes were declined.
    `tried` has the versions that were pinned here but not yet committed, oldest first. A failed
    refresh or a `git checkout` takes those back, and they are then edits again.
    """

    commit: str | None = None
    had: Versions = Field(default_factory=dict)
    tried: dict[str, list[str]] = Field(default_factory=dict)
    overruled: tuple[str, ...] = ()

    @classmethod
    def load(cls, project: Project, history: LockHistory, pinned: Versions) -> Self:
        """Read the record, and settle the versions that have been committed since."""
        try:
            holdings = cls.from_bytes((project / _RECORD).read_bytes(), _RECORD)
        except (OSError, Error):
            return cls(had=_in_store(project, pinned))
        if not holdings.tried:
            return holdings
        # Tags do not count: a commit that a reset or a rebase dropped was not taken by the team.
        tips = ("HEAD", "--branches", "--remotes")
        for lock in history.since(holdings.commit, *tips):
            for path, tried in holdings.tried.items():
                if (version := lock.get(path, ABSENT)) in tried:
                    holdings.had[path] = version
                    del tried[: tried.index(version) + 1]
        return holdings

    def last(self, path: str, pinned: str) -> str | None:
        """The version that the file's present content stems from, if that is known."""
        return pinned if pinned in self.tried.get(path, ()) else self.had.get(path)

    def add(self, held: Versions, committed: Versions) -> None:
        for path, version in held.items():
            tried = self.tried.get(path, [])
            if version == committed.get(path, ABSENT):
                self.had[path] = version
            if version != committed.get(path, ABSENT) or tried:
                self.tried[path] = [*(other for other in tried if other != version), version]

    def save(self, project: Project) -> None:
        had = {path: version for path, version in self.had.items() if version != ABSENT}
        tried = {path: versions for path, versions in self.tried.items() if versions}
        content = self.model_copy(update={"had": had, "tried": tried}).to_bytes()
        if not (record := project / _RECORD).exists() or record.read_bytes() != content:
            write_bytes(record, content)


def _in_store(project: Project, pinned: Versions) -> Versions:
    """The pinned versions that the store itself has, which were therefore pinned here."""
    store, md5s = store_of(project), load_pins(project).md5s() if pinned else {}

    def is_stored(digest: str) -> bool:
        return was_stored(project, digest) or (digest in md5s and store.is_here(md5s[digest]))

    return {p: v for p, v in pinned.items() if all(is_stored(d) for *_, d in pieces_of(v))}
