"""Who makes a claim: the ids of a Git repository, of a project in it, and of one copy of that."""

import hashlib
import re
import secrets
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Literal, Self

from shardmill.base.git import attempt, git
from shardmill.formats.claim import Claim
from shardmill.project import CACHED_OUTS, WORKING_STORE, Project, make_working_store
from shardmill.revisions.ownership import PROJECT_TRAILER, folder_in_repository
from shardmill.revisions.tags import TAG_PREFIX
from shardmill.storage.folder import FolderStorage

REPOSITORY_TRAILER = "Shardmill-Repository"

_CLONE_MARK = f"{WORKING_STORE}/clone"


@dataclass(frozen=True)
class Claimant:
    """One copy of a project, as its claims name it."""

    repository: str
    project: str
    clone: str

    @classmethod
    def of(cls, project: Project) -> Self:
        clone = _clone_id(project)
        repository = declared_repository(project) or _first_commit(project) or clone
        return cls(repository, folder_in_repository(project.root), clone)

    @property
    def trailers(self) -> str:
        """The last lines of a revision's commit message."""
        return f"{PROJECT_TRAILER}: {self.project}\n{REPOSITORY_TRAILER}: {self.repository}"

    def shares_project(self, claim: Claim) -> bool:
        """Whether this or another copy of the same project made the claim."""
        return (claim.repository, claim.project) == (self.repository, self.project)

    def claim(
        self,
        kind: Literal["tag", "push", "record"],
        outs: Mapping[str, str],
        *,
        tag: str | None = None,
        files: Collection[str] = (),
    ) -> Claim:
        """A claim on the build with these outs. Without a tag, it is named after them."""
        outs = {path: outs[path] for path in CACHED_OUTS if path in outs}
        return Claim(
            kind=kind,
            name=tag or f"{kind}-{_digest(self.clone, *outs.values())}",
            repository=self.repository,
            project=self.project,
            clone=self.clone,
            day=datetime.now(UTC).date(),
            outs=outs,
            files=tuple(sorted(files)),
            tag=tag,
        )


def new_id() -> str:
    return secrets.token_hex(16)


def declared_repository(project: Project) -> str | None:
    """Returns the repository's id, from the newest commit that gives one.

    A commit's message outlasts a shallow clone and a rebase.
    """
    search = ("log", "-1", "--format=%B", f"--grep=^{REPOSITORY_TRAILER}: ", "--ignore-missing")
    message = attempt(project.root, *search, f"--tags={TAG_PREFIX}*", "HEAD", "--") or ""
    found = re.findall(rf"^{REPOSITORY_TRAILER}: ([0-9a-f]{{32}})$", message, re.MULTILINE)
    return found[-1] if found else None


def _first_commit(project: Project) -> str | None:
    """Returns the id that a repository's clones agree on before any commit gives one."""
    if attempt(project.root, "rev-parse", "--quiet", "--verify", "HEAD") is None:
        return None
    return git(project.root, "rev-list", "--first-parent", "--max-parents=0", "HEAD", "--")[:32]


def _clone_id(project: Project) -> str:
    """Returns this copy's id. The mark's inode tells it from a copy that was made with `cp`."""
    mark = project / _CLONE_MARK
    if not mark.exists():
        make_working_store(project)
        FolderStorage(project.root).create(_CLONE_MARK, new_id().encode())  # ranks may race
    return _digest(mark.read_text(), str(mark.stat().st_ino))


def _digest(*parts: str) -> str:
    return hashlib.sha256(" ".join(parts).encode()).hexdigest()[:32]
