"""The last steps of a refresh: commit the build and, if it is new, tag it."""

import logging
from collections.abc import Mapping

from shardmill.base.errors import Error
from shardmill.project import Project
from shardmill.publishing.commit import (
    commit_own_files,
    has_uncommitted_dvc_files,
    require_committable,
)
from shardmill.publishing.durability import sync_build
from shardmill.publishing.tagging import GitRemote, create_tag, is_tagged, last_tag, stage_entries
from shardmill.storage.retry import with_retries

log = logging.getLogger(__name__)


def git_remote(project: Project, *, push_tag: bool, offline: bool) -> GitRemote | None:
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


def commit_and_tag(
    project: Project, summary: str, remote: GitRemote | None, built: Mapping[str, bytes]
) -> str:
    """The tag that names the build, which is the last one if the build has not changed.

    `built` has the content that the commit must hold, for the files that fix the revision.
    """

    def commit() -> str:
        sync_build(project)
        return commit_own_files(project, f"Refresh the data\n\n{summary}", built)

    require_committable(project)
    tag = last_tag(project)
    # A tag made without --push-tag reaches the remote now, unless its number has gone there.
    if tag and is_tagged(project, tag) and (not remote or remote.claim(tag, f"refs/tags/{tag}")):
        # The same rows may now have another address. Otherwise there is nothing to record, and
        # the user's own edits to params.yaml are no reason for a commit.
        has_moved = stage_entries(project) != stage_entries(project, "HEAD")
        if has_moved or has_uncommitted_dvc_files(project):
            commit()
        return tag
    return create_tag(project, commit(), remote)
