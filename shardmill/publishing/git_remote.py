"""The Git remote, through which machines learn of each other's tags."""

import logging
import re
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Self

from shardmill.base.errors import Error, TransientError
from shardmill.base.git import GitFailed, GitTimedOut, attempt, commit_of, git, remote_name
from shardmill.base.wording import first_few
from shardmill.project import Project
from shardmill.publishing.git_locks import taking_locks
from shardmill.revisions.tags import TAG_PREFIX, tag_number
from shardmill.storage.retry import with_retries

log = logging.getLogger(__name__)

_REMOTE_SECONDS = 600
_IN_ENGLISH = {"LANGUAGE": "en"}
_NETWORK_TROUBLE = re.compile(r"(?i)timed out|resolve|connect|hung up|error: 5\d\d")
_QUOTED = re.compile(r"'[^'\s]*'")  # how Git gives a URL, a path or a ref


@dataclass(frozen=True)
class GitRemote:
    """A project's Git remote, by its name there."""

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
                return git(
                    self.project.root, *args, env=_IN_ENGLISH, timeout_seconds=_REMOTE_SECONDS
                )
        except Error as error:
            kind = TransientError if _may_pass(error) else Error
            raise kind(f"The Git remote {self.name!r} did not answer as needed: {error}") from None


def _may_pass(error: Error) -> bool:
    """Whether the network failed, as against the remote refusing.

    Git has one exit status for both, so only its words can tell. Trying every failure again
    would send a wrong password until the server locked the account.
    """
    if isinstance(error, GitFailed):
        return bool(_NETWORK_TROUBLE.search(_QUOTED.sub("", error.said)))
    return isinstance(error, GitTimedOut)


def _revision_tags(listing: str) -> dict[str, str]:
    """Map each revision's tag to its commit, which follows an annotated tag as `name^{}`."""
    found = re.findall(r"^(\w+)\srefs/tags/([\w-]+)(?:\^\{\})?$", listing, re.MULTILINE)
    return {f"refs/tags/{name}": commit for commit, name in found if tag_number(name)}


def find_git_remote(project: Project, *, push_tag: bool, offline: bool) -> GitRemote | None:
    """The Git remote to keep in step with, if there is one."""
    remote = None if offline else GitRemote.find(project)
    if push_tag and remote is None:
        cause = "runtime.offline is set" if offline else "there is no Git remote"
        remedy = "Unset it" if offline else "Run `git remote add origin URL`"
        raise Error(f"The tag cannot be pushed, as {cause}. {remedy}, or leave out --push-tag.")
    return remote


def learn_of_tags(remote: GitRemote, *, required: bool) -> None:
    """Fetch other machines' revisions, so that their numbers are not used again."""
    if required:
        with_retries(remote.fetch_tags)
        return
    try:
        remote.fetch_tags()
    except Error as error:
        log.warning("Going by this clone's tags alone. %s", error)
