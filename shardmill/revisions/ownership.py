"""Whose revision a tag names, where several projects share a Git repository.

A refresh names its project in the message of the commit that it tags. For a tag that an earlier
release or a person made, the owner is worked out from what the commit changed.
"""

import posixpath
import re
from collections.abc import Collection
from pathlib import Path
from typing import NamedTuple

from shardmill.base.git import attempt, git, read_blobs
from shardmill.formats.dvc_files import read_addresses
from shardmill.project import BUILD_RECORDS, DVC_LOCK, DVC_YAML, INDEX, PARAMS
from shardmill.revisions.tags import TAG_PREFIX, tagged_commits

REFRESH_SUBJECT = "Refresh the data"
PROJECT_TRAILER = "Shardmill-Project"

_ANY_LOCK = f":(top,glob)**/{DVC_LOCK}"
_PROJECT_FILES = (PARAMS, DVC_YAML, *(name for name in BUILD_RECORDS if "/" not in name))


class Owner(NamedTuple):
    """The project that published a commit. `is_declared` if the commit itself says so."""

    folder: str
    is_declared: bool


class _Commit(NamedTuple):
    """A commit's message, and the folders of the projects whose files it changed."""

    message: str
    changed_projects: set[str]


def folder_in_repository(root: Path) -> str:
    """A project's place in its Git repository, which is "." at the top."""
    return git(root, "rev-parse", "--show-prefix").rstrip("/") or "."


def lock_name(commit: str, folder: str, lock: str = DVC_LOCK) -> str:
    """Git's name for a lock of the project in `folder`."""
    return f"{commit}:{posixpath.normpath(f'{folder}/{lock}')}"


def declared_project(message: str) -> str | None:
    """Returns the project that a commit's message names, if it names one."""
    found = re.findall(rf"^{PROJECT_TRAILER}: (.+)$", message, re.MULTILINE)
    return found[-1] if found else None


def projects_at(repository: Path, commit: str) -> list[str]:
    """The folders of the projects that have a build at `commit`."""
    search = ("grep", "--full-name", "-lzF", f"path: {INDEX}", commit)
    paths = (attempt(repository, *search, "--", _ANY_LOCK) or "").split("\0")[:-1]
    return [posixpath.dirname(path.removeprefix(f"{commit}:")) or "." for path in paths]


def other_owners(repository: Path, folder: str, commits: Collection[str]) -> dict[str, Owner]:
    """Finds those of these tagged commits that a project other than the one in `folder` made."""
    owners = {}
    for name, commit in _read_commits(repository, commits).items():
        declared = declared_project(commit.message)
        if declared == folder:
            continue
        # A project that a rewritten history has moved no longer lies where its commits say.
        if declared and _build_at(repository, name, declared):
            owners[name] = Owner(declared, is_declared=True)
        elif (likely := _likely_owners(repository, name, commit)) and folder not in likely:
            owners[name] = Owner(min(likely), is_declared=False)
    return owners


def former_folder(root: Path) -> str | None:
    """Where the project at `root` lay when it published, if its folder has been moved since."""
    if not (commits := tagged_commits(root).values()):
        return None
    renames = ("log", "--follow", "--diff-filter=R", "--format=", "--name-status", "-z")
    not_yet_committed = ("diff-index", "--diff-filter=D", "--name-only", "-z", "HEAD")
    names = (attempt(root, *renames, "--", DVC_LOCK) or "").split("\0")[1::3]
    names += (attempt(root, *not_yet_committed, "--", _ANY_LOCK) or "").split("\0")[:-1]
    for folder in (posixpath.dirname(name) or "." for name in names):
        if any(read_blobs(root, [lock_name(commit, folder) for commit in commits])):
            return folder
    return None


def _likely_owners(repository: Path, name: str, commit: _Commit) -> set[str]:
    """The project whose files a refresh committed, or else those whose build is new there."""
    if commit.message.startswith(f"{REFRESH_SUBJECT}\n") and len(commit.changed_projects) == 1:
        return commit.changed_projects
    projects = set(projects_at(repository, name))
    if len(projects) < 2:
        return projects
    nearest = ("describe", "--tags", "--abbrev=0", f"--match={TAG_PREFIX}*", f"{name}^")
    if (before := attempt(repository, *nearest)) is None:
        return projects
    rebuilt = {
        project
        for project in projects
        if _build_at(repository, name, project) != _build_at(repository, before, project)
    }
    return rebuilt or projects


def _build_at(repository: Path, commit: str, folder: str) -> str | None:
    [lock] = read_blobs(repository, [name := lock_name(commit, folder)])
    return read_addresses(lock or b"", name).get(INDEX)


def _read_commits(repository: Path, commits: Collection[str]) -> dict[str, _Commit]:
    if not commits:
        return {}
    options = ("--stdin", "--always", "--root", "-r", "--name-only", "-z")
    printed = git(
        repository,
        *("diff-tree", *options, "--format=%x00%x01%H%n%B", "--"),
        *(f":(top,glob)**/{name}" for name in _PROJECT_FILES),
        request="".join(f"{commit}\n" for commit in set(commits)),
    )
    found = {}
    for record in printed.split("\0\1")[1:]:
        head, *paths = record.split("\0")
        name, _, message = head.partition("\n")
        folders = {posixpath.dirname(path.lstrip("\n")) or "." for path in paths if path.strip()}
        found[name] = _Commit(message, folders)
    return found
