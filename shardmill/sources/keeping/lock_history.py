"""What Git knows of sources.lock: its earlier versions, and those that a merge set aside."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

from shardmill.base.git import attempt, commit_of, read_blobs
from shardmill.project import SOURCES_LOCK, Project
from shardmill.sources.keeping.versions import ABSENT, Versions, versions_in

_MOST_BYTES = 64_000_000  # of earlier locks; the oldest are not read
_LEAST_LOCKS = 8


@dataclass(frozen=True)
class MergedIn:
    """What other branches did to the files. `contested` were changed on this branch too."""

    heads: list[str]
    changes: Versions
    contested: Versions


@dataclass(frozen=True)
class LockHistory:
    """The committed versions of sources.lock. Outside Git, there are none."""

    project: Project

    @cached_property
    def head(self) -> str | None:
        return commit_of(self.project.root, "HEAD")

    @cached_property
    def committed(self) -> bytes | None:
        return self._read([self.head])[0] if self.head else None

    @cached_property
    def last_change(self) -> str | None:
        """The commit that HEAD has its lock from."""
        return next(iter(self._commits("-1", "HEAD")), None)

    def at(self, commit: str) -> Versions:
        return versions_in(self.project, self._locks_at([commit])[0])

    def since(self, commit: str | None, *tips: str) -> Iterator[Versions]:
        """The locks that were committed after `commit`, on the way to `tips`, newest first."""
        most = max(_LEAST_LOCKS, _MOST_BYTES // len(self.committed or b" "))
        stop = ["--ignore-missing", f"^{commit}"] if commit else []
        commits = self._commits("--full-history", f"--max-count={most}", *stop, *tips)
        for lock in dict.fromkeys(filter(None, self._locks_at(commits))):
            yield versions_in(self.project, lock)

    def merged_in(self, except_for: tuple[str, ...] = ()) -> MergedIn:
        """The refreshes of other branches, if they were merged and this one's lock was kept."""
        own = self.last_change
        others = self._commits("--full-history", "--no-merges", f"{own}..HEAD") if own else []
        heads = (self._ask("merge-base", "--independent", *others) if others else "").split()
        merged = MergedIn(heads, {}, {})
        for head in (head for head in reversed(heads) if head not in except_for):
            fork = self._ask("merge-base", f"{own}", head)
            before, theirs = self.at(fork) if fork else {}, self.at(head)
            ours = versions_in(self.project, self.committed) | merged.changes
            for path in before.keys() | theirs.keys():
                was, now, here = (side.get(path, ABSENT) for side in (before, theirs, ours))
                if now not in (was, here):
                    (merged.changes if here == was else merged.contested)[path] = now
        return merged

    def _commits(self, *which: str) -> list[str]:
        return self._ask("rev-list", *which, "--", SOURCES_LOCK).split() if self.committed else []

    def _ask(self, *args: str) -> str:
        return attempt(self.project.root, *args) or ""

    def _locks_at(self, commits: list[str]) -> list[bytes | None]:
        """The lock of each commit. Just after a refresh, only HEAD's is asked for, and often."""
        return [self.committed] if commits == [self.head] else self._read(commits)

    def _read(self, commits: list[str]) -> list[bytes | None]:
        return read_blobs(self.project.root, [f"{c}:./{SOURCES_LOCK}" for c in commits])
