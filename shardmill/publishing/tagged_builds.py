"""Which build each `data-vN` tag names, and which tag is the last one."""

import logging
from collections.abc import Iterator
from typing import Any

from shardmill.base.errors import Error
from shardmill.base.git import attempt, read_blobs
from shardmill.formats.dvc_files import read_stages
from shardmill.project import DVC_LOCK, INDEX, STAGES, Project
from shardmill.revisions.resolve import open_repository
from shardmill.revisions.tags import TAG_PREFIX

log = logging.getLogger(__name__)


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
    """The DVC address that dvc.lock has for one of the stages' outs."""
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
    """Warn if HEAD lacks the changes of the highest tag, which the next tag would hide."""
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
