"""The last steps of a refresh: commit the build and, if it is new, tag it."""

import logging
from collections.abc import Mapping

from shardmill.base.wording import first_few
from shardmill.formats.claim import Claim
from shardmill.project import Project
from shardmill.publishing.commit import (
    commit_own_files,
    create_tag,
    has_uncommitted_dvc_files,
    head_message,
    require_committable,
)
from shardmill.publishing.custody import Custody
from shardmill.publishing.durability import sync_build
from shardmill.publishing.git_remote import GitRemote
from shardmill.publishing.tagged_builds import (
    is_shallow,
    is_tagged,
    last_tag,
    stage_entries,
    warn_of_later_tag,
)
from shardmill.revisions.claimant import declared_repository
from shardmill.revisions.ownership import REFRESH_SUBJECT, declared_project
from shardmill.revisions.resolve import open_repository
from shardmill.revisions.tags import tagged_commits
from shardmill.storage.retry import with_retries

log = logging.getLogger(__name__)


def open_custody(project: Project, remote: GitRemote | None, *, offline: bool) -> Custody:
    """The project's claims, with one for each of its earlier revisions."""
    # Until a commit gives the repository's id, its clones agree on that by their first commit.
    if remote and is_shallow(project) and not declared_repository(project):
        with_retries(remote.fetch_history)
    custody = Custody(project, offline=offline)
    custody.claim_tags()
    return custody


def commit_and_tag(
    project: Project,
    custody: Custody,
    summary: str,
    remote: GitRemote | None,
    built: Mapping[str, bytes],
) -> str:
    """Commit and tag the build. Returns its tag, which is the last one if nothing changed.

    `built` has the content that the commit must hold, for the files that fix the revision. With
    `remote`, the tag is made there too.
    """
    require_committable(project)
    outs = open_repository(project.root).working_outs()
    message = f"{REFRESH_SUBJECT}\n\n{summary}\n\n{custody.claimant.trailers}"
    if tag := _standing_tag(project, custody, remote, outs):
        # The same rows may now have another address. Otherwise there is nothing to record, and
        # the user's own edits to params.yaml are no reason for a commit.
        has_moved = stage_entries(project) != stage_entries(project, "HEAD")
        if has_moved or has_uncommitted_dvc_files(project):
            sync_build(project)
            commit_own_files(project, message, built)
        return tag

    claim = custody.claim_number(outs)
    try:
        sync_build(project)
        # The tagged commit says whose revision it is, so it is never one that another has made.
        is_ours = declared_project(head_message(project)) == custody.claimant.project
        commit = commit_own_files(project, message, built, allow_empty=not is_ours)
    except BaseException:
        custody.withdraw(claim)
        raise
    return _tag_commit(project, custody, remote, commit, claim)


def _standing_tag(
    project: Project, custody: Custody, remote: GitRemote | None, outs: Mapping[str, str]
) -> str | None:
    """The last tag, if it names this build for everyone."""
    tag = last_tag(project)
    if not (tag and is_tagged(project, tag) and custody.is_undisputed(tag, outs)):
        return None
    # A tag made without --push-tag reaches the remote now, unless its number has gone there.
    return tag if remote is None or remote.push_tag(tag, f"refs/tags/{tag}") else None


def _tag_commit(
    project: Project, custody: Custody, remote: GitRemote | None, commit: str, claim: Claim
) -> str:
    """Give the commit the claimed tag or, if another machine has that after all, a later one."""
    while True:
        if remote and remote.fetch_tags():
            if tag := _standing_tag(project, custody, remote, claim.outs):
                custody.withdraw(claim)
                return tag
            warn_of_later_tag(project)
        # The Git remote gets the tag first. Had it been made here first, losing its number would
        # mean changing a revision that a reader might have opened.
        is_free = claim.name not in tagged_commits(project.root) and custody.holds(claim)
        if is_free and (remote is None or remote.push_tag(claim.name, commit)):
            _warn_of_unseen(custody.unseen_tags(claim))
            create_tag(project, claim.name, commit)
            return claim.name
        log.info("Another machine has taken %s.", claim.name)
        custody.withdraw(claim)
        claim = custody.claim_number(claim.outs)


def _warn_of_unseen(tags: list[str]) -> None:
    if tags:
        log.warning(
            "Another copy has published %s and not pushed the tag, so this build may lack its "
            "changes. To build on it, merge that copy's branch and run `shardmill pull`.",
            first_few(tags),
        )
