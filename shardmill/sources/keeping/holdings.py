"""The record of which pinned version of each local file this copy of the project had last.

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
    """A record of the pinned version that each local file had last, made at `commit`.

    `committed` has the version, once a commit pins it. `uncommitted` has those that were pinned
    here since, oldest first. A failed refresh or a `git checkout` takes them back, and they are
    then edits again. `declined_heads` are the merged branches whose changes `--accept` declined.
    """

    commit: str | None = None
    committed: Versions = Field(default_factory=dict, alias="had")
    uncommitted: dict[str, list[str]] = Field(default_factory=dict, alias="tried")
    declined_heads: tuple[str, ...] = Field(default=(), alias="overruled")

    @classmethod
    def load(cls, project: Project, history: LockHistory, pinned: Versions) -> Self:
        """Read the record, and settle the versions that have been committed since."""
        try:
            holdings = cls.from_bytes((project / _RECORD).read_bytes(), _RECORD)
        except (OSError, Error):
            return cls(had=_in_store(project, pinned))
        if not holdings.uncommitted:
            return holdings
        # Tags do not count: a commit that a reset or a rebase dropped was not taken by the team.
        tips = ("HEAD", "--branches", "--remotes")
        for lock in history.since(holdings.commit, *tips):
            for path, uncommitted in holdings.uncommitted.items():
                if (version := lock.get(path, ABSENT)) in uncommitted:
                    holdings.committed[path] = version
                    del uncommitted[: uncommitted.index(version) + 1]
        return holdings

    def last(self, path: str, pinned: str) -> str | None:
        """The version that the file's present content stems from, if that is known."""
        return pinned if pinned in self.uncommitted.get(path, ()) else self.committed.get(path)

    def add(self, held: Versions, committed: Versions) -> None:
        """Note that this copy now has the versions `held`, while HEAD's lock pins `committed`."""
        for path, version in held.items():
            uncommitted = self.uncommitted.get(path, [])
            if version == committed.get(path, ABSENT):
                self.committed[path] = version
            if version != committed.get(path, ABSENT) or uncommitted:
                others = [other for other in uncommitted if other != version]
                self.uncommitted[path] = [*others, version]

    def save(self, project: Project) -> None:
        committed = {path: version for path, version in self.committed.items() if version != ABSENT}
        uncommitted = {path: versions for path, versions in self.uncommitted.items() if versions}
        content = self.model_copy(
            update={"committed": committed, "uncommitted": uncommitted}
        ).to_compact_bytes()
        if not (record := project / _RECORD).exists() or record.read_bytes() != content:
            write_bytes(record, content)


def _in_store(project: Project, pinned: Versions) -> Versions:
    """The pinned versions that the store itself has, which were therefore pinned here."""
    if not pinned:
        return {}
    store, objects = store_of(project), load_pins(project).objects()
    here = {pin.digest for one in objects if one.md5 and store.is_here(one.md5) for pin in one.pins}

    def is_stored(digest: str) -> bool:
        return digest in here or was_stored(project, digest)

    return {p: v for p, v in pinned.items() if all(is_stored(d) for *_, d in pieces_of(v))}
