"""A project's revisions, as `shardmill revisions` lists them."""

import logging
from dataclasses import dataclass

from shardmill.base.errors import Error
from shardmill.base.git import git
from shardmill.revisions.repository import Repository
from shardmill.revisions.resolve import resolve
from shardmill.revisions.revision import Revision
from shardmill.storage.interface import MissingObject

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class ListedRevision:
    """One line of `shardmill revisions`.

    `tag` is None for a working build that is not published. `revision` is None if unreadable.
    """

    tag: str | None
    commit: str | None
    date: str | None
    revision: str | None = None
    rows: dict[str, int] | None = None
    bytes: int | None = None


def history(repository: Repository) -> list[ListedRevision]:
    """Lists the revisions, oldest first, ending with the working build if no tag names it."""
    entries = []
    tags = repository.tagged_locks()
    stamps = _stamps(repository) if tags else {}
    for tag in tags:
        try:
            entries.append(_entry(resolve(repository, tag), tag, *stamps[tag]))
        except Error as error:
            if not isinstance(error, MissingObject):
                log.warning("%s: %s", tag, error)
            entries.append(ListedRevision(tag, *stamps[tag]))
    try:
        latest = resolve(repository, None)
    except MissingObject:
        return entries
    if all(entry.revision != latest.digest for entry in entries):
        entries.append(_entry(latest, None, latest.commit, None))
    return entries


def _stamps(repository: Repository) -> dict[str, tuple[str, str]]:
    """Each tag's commit and date."""
    fields = "%(refname:strip=2) %(creatordate:iso-strict) %(*objectname) %(objectname)"
    lines = git(repository.folder, "for-each-ref", f"--format={fields}", "refs/tags").splitlines()
    return {words[0]: (words[2], words[1]) for words in map(str.split, lines) if len(words) > 2}


def _entry(
    revision: Revision, tag: str | None, commit: str | None, date: str | None
) -> ListedRevision:
    rows = {name: split.rows for name, split in revision.manifest.splits.items()}
    size = sum(file.size for file in revision.manifest.files())
    return ListedRevision(tag, commit, date, revision.digest, rows, size)
