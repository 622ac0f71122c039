"""Local sources that have fallen behind sources.lock, because another copy has moved it."""

import logging
from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

from shardmill.base.errors import GateError
from shardmill.base.wording import first_few
from shardmill.content.store import store_of
from shardmill.formats.sources_lock import SourcesLock
from shardmill.params.sections import WITHHELD, Params
from shardmill.project import SOURCES_LOCK, Project, workspace_of_experiment
from shardmill.sources.keeping.holdings import Holdings
from shardmill.sources.keeping.lock_history import LockHistory, MergedIn
from shardmill.sources.keeping.tracked import ahead_of_lock, tracked_among
from shardmill.sources.keeping.versions import (
    ABSENT,
    Versions,
    holds,
    named_among,
    size_of,
    starts_with,
    versions_in,
)
from shardmill.sources.listing.placement import is_within

log = logging.getLogger(__name__)

State = Literal["missing", "outdated", "withdrawn", "conflict", "replaced"]

_WORDS: dict[State, str] = {
    "missing": "not here",
    "outdated": "replaced by another version",
    "withdrawn": "removed from the data, but still here",
    "conflict": "changed on both sides",
}
_UNSHARED = "0:"  # stands for a version that was never pinned


@dataclass(frozen=True)
class StaleFile:
    """A local source that is not the version which the lock pins.

    `path` is in the project. `version` is the one that it should have, and `held` what it had.

    With `is_merged`, that version comes from a merged branch, and the lock does not have it yet.
    """

    path: str
    state: State
    version: str
    held: str
    is_merged: bool

    @property
    def can_be_read_from_remote(self) -> bool:
        """Whether a build may go by the lock alone, and lose nobody's change."""
        return self.state != "conflict" and not self.is_merged


class LocalSources:
    """The source files inside one copy of the project, beside the lock as it is on disk."""

    def __init__(self, project: Project, params: Params) -> None:
        self._project, self._params, self._history = project, params, LockHistory(project)
        lock = (project / SOURCES_LOCK).read_bytes() if (project / SOURCES_LOCK).exists() else None
        self._is_committed = lock == self._history.committed
        pinned = versions_in(project, lock)
        self._holdings = Holdings.load(project, self._history, pinned)
        self._merged = MergedIn([], {}, {})
        if self._is_committed:
            self._merged = self._history.merged_in(except_for=self._holdings.declined_heads)
        self.wanted = pinned | self._merged.changes

    @property
    def stale(self) -> list[StaleFile]:
        return [file for file in self._differing if file.state != "replaced"]

    @property
    def read_from_remote(self) -> list[StaleFile]:
        """The stale files that need no pull, because their pinned bytes are read on the remote."""
        if store_of(self._project).remote is None:
            return []
        return [file for file in self.stale if file.can_be_read_from_remote]

    @property
    def replaced(self) -> list[StaleFile]:
        """New content under the name of a pinned file that this copy never had. It is an edit."""
        return [file for file in self._differing if file.state == "replaced"]

    @cached_property
    def _differing(self) -> list[StaleFile]:
        """The files that differ from their pins, among those whose pin has moved."""
        if workspace_of_experiment(self._project):
            return []  # it borrows the workspace's files, and publishes nothing
        found = [*self._behind()]
        found += [
            StaleFile(path, "conflict", version, self.wanted.get(path, ABSENT), True)
            for path, version in self._merged.contested.items()
        ]
        paths = self._untracked([file.path for file in found])
        return sorted((file for file in found if file.path in paths), key=lambda file: file.path)

    def deleted(self) -> list[StaleFile]:
        """The pinned files that are not here, whether this copy had them or not."""
        gone = (p for p, v in self.wanted.items() if v and not (self._project / p).is_file())
        paths = sorted(self._untracked(list(gone)))
        return [StaleFile(path, "missing", self.wanted[path], ABSENT, False) for path in paths]

    def require_dvc_pull(self) -> None:
        """A refresh records what is here, which would undo a `dvc add` that was run elsewhere."""
        if unpulled := sorted(path for path, is_here in self._added_anew.items() if not is_here):
            raise GateError(
                f"`dvc add` has recorded new content for {first_few(unpulled)} since the last "
                f"refresh, and this copy does not have it. Run `dvc pull {unpulled[0]}`, or, to "
                f"keep the files as they are here, `dvc add {unpulled[0]}`."
                + (f" {WITHHELD}" if self._params.withholds_sources else "")
            )

    def check(self, *, accept: bool, except_for: Collection[StaleFile] = ()) -> list[str]:
        """Apply the stale-sources gate. Returns its objection, if `accept` overrode one."""
        if self._params.gates.allow_stale_sources:
            return []
        if not accept:
            self.require_dvc_pull()
        if self.replaced:
            log.warning(
                "Taking %s as edited, though this copy never had what %s pins under that name. "
                "The pinned rows will be left out of this build.",
                first_few([file.path for file in self.replaced]),
                SOURCES_LOCK,
            )
        if not (stale := set(self.stale).difference(except_for)):
            return []
        causes = [
            f"{words}: {first_few(sorted({f.path for f in stale if f.state == state}))}"
            for state, words in _WORDS.items()
            if any(file.state == state for file in stale)
        ]
        if not accept:
            listed = "".join(f"\n  - {cause}" for cause in causes)
            behind = "a merged branch" if any(f.is_merged for f in stale) else SOURCES_LOCK
            remedy = "Run `shardmill pull`."
            if self._params.withholds_sources:
                remedy = f"{WITHHELD} Copy the pinned files here, and run `shardmill pull`."
            raise GateError(
                f"This copy's local sources are behind {behind}, so a build would undo changes "
                f"that were made elsewhere. These files are{listed}\n"
                f"{remedy} To build from the files as they are here, run "
                "`shardmill refresh --accept` once, or set gates.allow_stale_sources."
            )
        self._holdings = self._holdings.model_copy(
            update={"declined_heads": (*self._merged.heads,)}
        )
        return [f"local sources were stale ({'; '.join(causes)}) (gates.allow_stale_sources)"]

    def note_held(
        self, lock: SourcesLock | None = None, except_for: Collection[StaleFile] = ()
    ) -> None:
        """Record that this copy has the files of the next `lock`, or else those that are wanted."""
        holdings, project = self._holdings, self._project
        held = versions_in(project, lock.to_bytes()) if lock else dict(self.wanted)
        held = (
            dict.fromkeys([*holdings.committed, *holdings.uncommitted, *self.wanted], ABSENT) | held
        )
        for file in except_for:
            held.pop(file.path, None)
        committed = self.wanted
        if self._is_committed:
            holdings.uncommitted.clear()
        else:
            committed = versions_in(project, self._history.committed)
        holdings.add(held, committed)
        holdings.committed.update({file.path: file.held for file in except_for})
        holdings.model_copy(update={"commit": self._history.head}).save(project)

    def _behind(self) -> Iterator[StaleFile]:
        holdings = self._holdings
        earlier: dict[str, set[str]] = defaultdict(set)
        if holdings.commit != self._history.head:
            for lock in self._history.since(holdings.commit, "HEAD"):
                for path in lock.keys() - holdings.committed.keys():
                    earlier[path].add(lock[path])
        is_pending = earlier or any(holdings.uncommitted.values())
        if not is_pending and self.wanted == holdings.committed:
            return
        for path in self.wanted.keys() | holdings.committed.keys() | earlier.keys():
            version = self.wanted.get(path, ABSENT)
            last = holdings.last(path, version)
            if last != version and (found := self._judge(path, version, last, earlier[path])):
                yield StaleFile(path, found[0], version, found[1], path in self._merged.changes)

    def _judge(
        self, path: str, version: str, last: str | None, earlier: set[str]
    ) -> tuple[State, str] | None:
        """Tell how a file differs from `version`, if it does, and which version it holds.

        `earlier` has the versions that were pinned since this copy last looked.
        """
        file = self._project / path
        if holds(file, version):
            return None
        if not file.is_file():
            return "missing", ABSENT
        known = earlier if last is None else {last}
        if held := next((old for old in known if holds(file, old)), None):
            return "withdrawn" if version == ABSENT else "outdated", held
        if version == ABSENT:
            return None if last is None else ("conflict", last)
        if all(size_of(old) <= size_of(version) for old in known) and starts_with(file, version):
            return None  # it has all that was pinned, and more
        if last is None and self._at_last_look.get(path) == version:
            return "replaced", ABSENT
        return "conflict", last or _UNSHARED

    def _untracked(self, paths: Collection[str]) -> set[str]:
        """Find the paths that params.yaml still names, and that neither Git nor DVC looks after."""
        named = named_among(self._project, self._params, paths)
        named = {path for path in named if not is_within(path, set(self._added_anew))}
        return named and named - tracked_among(self._project, named, self._history.last_change)

    @cached_property
    def _added_anew(self) -> dict[str, bool]:
        if workspace_of_experiment(self._project):
            return {}
        return ahead_of_lock(self._project, self._params, self._history.last_change)

    @cached_property
    def _at_last_look(self) -> Versions:
        return self._history.at(commit) if (commit := self._holdings.commit) else self.wanted
