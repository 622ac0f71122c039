"""Noticing that a generator's code has changed, though its rows stay pinned."""

import logging
from collections.abc import Iterator

from shardmill.base.git import git
from shardmill.base.wording import first_few
from shardmill.formats.sources_lock import SourcesLock
from shardmill.jobs.user_code import code_digest, code_files
from shardmill.params.sections import Params
from shardmill.project import Project
from shardmill.sources.listing.placement import PlacedEntry, placed_entries

log = logging.getLogger(__name__)


def generator_files(project: Project, params: Params) -> list[str]:
    return sorted({name for _, names in _generators(project, params) for name in names})


def with_code(
    project: Project, params: Params, old: SourcesLock, new: SourcesLock, *, again: bool
) -> SourcesLock:
    """`new` with the digest of the code that gave each generator's rows. `again`: they all ran."""
    splits = dict(new.splits)
    for placed, names in _generators(project, params):
        pinned = None if again else old.entry(placed.split, placed.source)
        code = pinned.code if pinned else code_digest(project.root, names)
        splits[placed.split] = tuple(
            entry.model_copy(update={"code": code}) if entry.source == placed.source else entry
            for entry in splits[placed.split]
        )
    return new.model_copy(update={"splits": splits})


def warn_of_changed_code(project: Project, params: Params, lock: SourcesLock) -> None:
    for placed, names in _generators(project, params):
        pinned = lock.entry(placed.split, placed.source)
        if pinned and pinned.code not in (None, code_digest(project.root, names)):
            log.warning(
                "%s: the code of the generator %s (%s) has changed since its rows were pinned. "
                "This build uses the pinned rows. `shardmill refresh` runs it again.",
                placed.place, placed.entry.generator, first_few(names),
            )  # fmt: skip


def warn_of_uncommitted_code(project: Project, params: Params) -> None:
    def is_committed(name: str) -> bool:
        status = ("status", "--porcelain", "--ignored", "--untracked-files=all")
        return not git(project.root, "--no-optional-locks", *status, "--", f":(literal){name}")

    if loose := [name for name in generator_files(project, params) if not is_committed(name)]:
        log.warning(
            "A generator's code is not committed: %s. The revision will hold its rows, but not "
            "the code that made them. Commit it.", first_few(loose),
        )  # fmt: skip


def _generators(project: Project, params: Params) -> Iterator[tuple[PlacedEntry, list[str]]]:
    """The generators whose code is in the project, each with its files."""
    for placed in placed_entries(params):
        if placed.entry.generator and (names := code_files(project.root, placed.entry.generator)):
            yield placed, names
