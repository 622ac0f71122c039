"""Naming a revision `data-vN`, in step with other machines that share the Git remote."""

import logging
import re
from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any, Self

from shardmill.base.errors import Error, TransientError
from shardmill.base.git import attempt, commit_of, git, read_blobs, remote_name
from shardmill.base.wording import first_few
from shardmill.formats.dvc_files import read_stages
from shardmill.project import DVC_LOCK, INDEX, STAGES, Project
from shardmill.publishing.git_writes import taking_locks, writing_environment
from shardmill.revisions.resolve import open_repository
from shardmill.revisions.tags import TAG_PREFIX, tag_number

log = logging.getLogger(__name__)

_REMOTE_SECONDS = 600


def stage_entries(project: Project, rev: str | None = None) -> dict[str, Any]:
    """What dvc.lock says of the four stages, at `rev` or in the working tree."""
    if rev:
        [content] = read_blobs(project.root, [f"{rev}:./{DVC_LOCK}"])
    else:
        content = (project / DVC_LOCK).read_bytes() if (project / DVC_LOCK).exists() else None
    return _stages_in(content or b"")


def _stages_in(lock: bytes) -> dict[str, Any]:
    try:
        stages = read_stages(lock, DVC_LOCK)
    except Error:
        return {}
    return {name: stages[name] for name in STAGES if name in stages}


def address_of(project: Project, path: str, rev: str | None = None) -> str | None:
    return _address_in(stage_entries(project, rev), path)


def _address_in(stages: dict[str, Any], path: str) -> str | None:
    outs = (out for entry in stages.values() for out in entry.get("outs", []))
    return next((out.get("md5") for out in outs if out["path"] == path), None)


def build_of(project: Project, rev: str | None = None) -> str | None:
    """The index's DVC address. It holds the manifest, which names all the rest by content."""
    return address_of(project, INDEX, rev)


def is_tagged(project: Project, tag: str | None) -> bool:
    """Whether `tag` names the build as it stands."""
    return tag is not None and build_of(project, tag) == build_of(project)


def last_tag(project: Project) -> str | None:
    """The project's highest tag that is an ancestor or a descendant of HEAD, or names HEAD's build.

    A rebase, a squash or a shallow clone hides the ancestry, but keeps the build.
    """
    in_line = _tags_that_are(project, "--merged") | _tags_that_are(project, "--contains")
    at_head, highest = build_of(project, "HEAD"), None
    for name, build in _builds(project):
        if name in in_line or build == at_head:
            return name
        highest = highest or name
    return highest if is_shallow(project) else None


def is_shallow(project: Project) -> bool:
    return attempt(project.root, "rev-parse", "--is-shallow-repository") == "true"


def warn_of_later_tag(project: Project) -> None:
    """A URL opens the highest tag, so the next one would hide what HEAD does not have of it."""
    name, build = next(_builds(project), (None, None))
    if name is None or name in _tags_that_are(project, "--merged"):
        return
    if build != build_of(project, "HEAD"):
        is_descendant = name in _tags_that_are(project, "--contains")
        log.warning(
            "%s was published from %s, so this build may lack its changes, and a new tag would "
            "take its place as the latest. To build on it, merge it and run `shardmill pull`.",
            name,
            "a later commit than this one" if is_descendant else "another branch or copy",
        )


def _builds(project: Project) -> Iterator[tuple[str, str]]:
    """The project's own tags with their builds, newest first."""
    for name, lock in reversed(open_repository(project.root).tagged_locks().items()):
        if build := _address_in(_stages_in(lock), INDEX):
            yield name, build


def _tags_that_are(project: Project, relation: str) -> set[str]:
    listing = ("for-each-ref", "--format=%(refname:strip=2)", f"{relation}=HEAD")
    return set((attempt(project.root, *listing, f"refs/tags/{TAG_PREFIX}*") or "").split())


def create_tag(project: Project, name: str, commit: str) -> None:
    with taking_locks(project, ref := f"refs/tags/{name}"):
        git(project.root, "update-ref", ref, commit, "", env=writing_environment(project.root))


@dataclass(frozen=True)
class GitRemote:
    project: Project
    name: str

    @classmethod
    def find(cls, project: Project) -> Self | None:
        return cls(project, name) if (name := remote_name(project.root)) else None

    def fetch_tags(self) -> bool:
        """Fetch the revisions that this clone lacks, if any. A tag that it has is never moved."""
        theirs = self._tags()
        listing = attempt(self.project.root, "show-ref", "--tags", "--dereference")
        known = _revision_tags(listing or "")
        if clashes := [ref for ref in theirs if ref in known and known[ref] != theirs[ref]]:
            log.warning(
                "This copy and the Git remote %r have given the same name to different commits, so "
                "a run that pins it may get other data here. To take the remote's, run "
                "`git fetch --force --tags`. The tags: %s.",
                self.name,
                first_few([ref.removeprefix("refs/tags/") for ref in clashes]),
            )
        if missing := [ref for ref in theirs if ref not in known]:
            flags = ("--quiet", "--no-tags", "--no-write-fetch-head", "--no-auto-gc")
            refs = (f"{ref}:{ref}" for ref in missing)
            self._git("fetch", *flags, self.name, *refs, locks=missing)
        return bool(missing)

    def push_tag(self, tag: str, commit: str) -> bool:
        """Make the remote's `tag` name `commit`. False if it names another already."""
        ref = f"refs/tags/{tag}"
        try:
            self._git("push", "--quiet", "--no-follow-tags", self.name, f"{commit}:{ref}")
        except Error:
            if ref not in (tags := self._tags()):
                raise
            return tags[ref] == commit_of(self.project.root, commit)
        return True

    def fetch_history(self) -> None:
        """Make a shallow clone whole."""
        quietly = ("--quiet", "--no-tags", "--no-write-fetch-head", "--no-auto-gc")
        self._git("fetch", "--unshallow", *quietly, self.name, locks=["shallow"])

    def _tags(self) -> dict[str, str]:
        return _revision_tags(self._git("ls-remote", "--tags", self.name, f"{TAG_PREFIX}*"))

    def _git(self, *args: str, locks: Sequence[str] = ()) -> str:
        noting = taking_locks(self.project, *locks, seconds=_REMOTE_SECONDS)
        try:
            with noting if locks else nullcontext():
                return git(self.project.root, *args, timeout_seconds=_REMOTE_SECONDS)
        except Error as error:
            passing = re.search(
                r"timed out|no answer|resolve|connect|hung up|error: 5\d\d", str(error), re.I
            )
            kind = TransientError if passing else Error
            raise kind(f"The Git remote {self.name!r} did not answer as needed: {error}") from None


def _revision_tags(listing: str) -> dict[str, str]:
    """Commits by ref. An annotated tag's commit follows it, as `name^{}`, and so replaces it."""
    found = re.findall(r"^(\w+)\srefs/tags/([\w-]+)(?:\^\{\})?$", listing, re.MULTILINE)
    return {f"refs/tags/{name}": commit for commit, name in found if tag_number(name)}
