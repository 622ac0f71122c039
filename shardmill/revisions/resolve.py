"""From a project and a name for a revision to that revision, with no checkout."""

import os
import posixpath
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from shardmill.base.errors import Error, suggest
from shardmill.base.git import commit_of, git
from shardmill.base.sizes import parse_size
from shardmill.formats.dvc_files import read_addresses
from shardmill.formats.manifest import Manifest, revision_of
from shardmill.project import DVC_LOCK, INDEX, MANIFEST, Project
from shardmill.revisions.cache import DEFAULT_CACHE_SIZE, Cache, default_cache_folder
from shardmill.revisions.in_use import recorded_builds
from shardmill.revisions.objects import Objects
from shardmill.revisions.repository import Repository
from shardmill.revisions.revision import Revision
from shardmill.revisions.tags import tag_number
from shardmill.storage.interface import MissingObject

_MAX_MANIFEST_BYTES = 256_000_000


def open_repository(
    path_or_url: str | os.PathLike[str],
    *,
    remote: str | None = None,
    cache_dir: str | os.PathLike[str] | None = None,
    cache_size: int | str = DEFAULT_CACHE_SIZE,
) -> Repository:
    """Open a project's history, in a folder or behind a Git URL."""
    if not isinstance(path_or_url, str | os.PathLike):
        raise Error(
            f"Dataset opens a project's folder or Git URL, not {type(path_or_url).__name__}. To "
            'make a project of data in memory, call shardmill.build(data, "project").'
        )
    try:
        limit = parse_size(cache_size)
    except ValueError as error:
        raise Error(f"cache_size: {error}") from None
    folder = Path(cache_dir).expanduser() if cache_dir else default_cache_folder()
    return Repository.open(os.fspath(path_or_url), Cache(folder.absolute(), limit), remote)


def open_revision(path_or_url: str | os.PathLike[str], rev: str | None = None) -> Revision:
    return resolve(open_repository(path_or_url), rev)


def open_workspace(project: Project) -> Revision:
    """The build that is in data/ now, which dvc.lock does not name until its stage has ended."""
    repository = open_repository(project.root)
    return _working(repository, {}, repository.objects())


def workspace_objects(project: Project) -> Objects:
    """The places where the files of the project's builds may be."""
    return open_repository(project.root).objects()


def resolve(repository: Repository, rev: str | None) -> Revision:
    """Open one revision of a repository.

    `rev` is a tag, any other Git revision, a manifest's digest, or None for the latest.
    """
    if rev is None:
        if repository.url is None:
            return _working(repository, repository.working_outs(), repository.objects())
        rev = (repository.tags() or ["HEAD"])[-1]
    if not isinstance(rev, str):
        raise Error(f"rev is {rev!r}, but should be text, such as 'data-v1'.")
    if commit := commit_of(repository.folder, rev):
        return _committed(repository, rev, commit)
    if re.fullmatch("[0-9a-f]{8,64}", rev):
        for revision in _known(repository):
            if revision.digest.startswith(rev):
                return revision
    tags = repository.tags()
    if not tags:
        advice = "It has no tags: `shardmill refresh` makes them, and `git fetch --tags` gets them."
    elif tag_number(rev):
        advice = f"Its tags run from {tags[0]} to {tags[-1]}; `git fetch --tags` gets newer ones."
    else:
        advice = suggest(rev, tags[:-11:-1])
    raise Error(f"{repository.name} has no revision {rev!r}. {advice}")


def read_manifest(objects: Objects, index_address: str) -> bytes:
    """The manifest that an address of the index folder stands for."""
    address = objects.listing(index_address, INDEX).get(posixpath.basename(MANIFEST))
    if address is None:
        raise MissingObject(f"{INDEX} ({index_address}) holds no manifest. Run `dvc repro`.")
    return objects.read(address, MANIFEST)


def _working(repository: Repository, outs: dict[str, str], objects: Objects) -> Revision:
    path = repository.folder / MANIFEST
    if INDEX in outs:
        content = read_manifest(objects, outs[INDEX])
    elif path.is_file():
        if path.stat().st_size > _MAX_MANIFEST_BYTES:
            raise Error(f"{path} is over the limit of 256 MB. {Manifest.REMEDY}")
        content = path.read_bytes()
    else:
        raise MissingObject(
            f"{repository.name} has no complete build: neither {DVC_LOCK} nor {MANIFEST} records "
            "one. Give a data project's own folder, and run `dvc repro` or `shardmill refresh` "
            "there."
        )
    manifest = Manifest.from_bytes(content, str(path))
    return Revision(manifest, revision_of(content), outs, None, None, repository, objects)


def _committed(repository: Repository, rev: str, commit: str) -> Revision:
    outs = repository.outs_at(commit, rev)
    tag = _own_tag(repository, rev, commit, outs.get(INDEX))
    if INDEX not in outs:
        raise MissingObject(
            f"{repository.name} has no build at {rev}: no {DVC_LOCK} there records {INDEX}. "
            "`shardmill revisions` lists the revisions."
        )
    objects = repository.objects(commit)
    content = read_manifest(objects, outs[INDEX])
    manifest = Manifest.from_bytes(content, f"{MANIFEST} at {rev}")
    return Revision(manifest, revision_of(content), outs, commit, tag, repository, objects)


def _own_tag(repository: Repository, rev: str, commit: str, build: str | None) -> str | None:
    """The tag that `rev` names, if any. One that another project published is refused."""
    tag = rev.removeprefix("refs/").removeprefix("tags/")
    if not tag_number(tag):
        return None
    if (owner := repository.other_owner(commit)) is None:
        return tag
    # Before commits named their project, `record()` could give any tag that held the same build.
    if not owner.is_declared:
        for own, lock in reversed(repository.tagged_locks().items()):
            if read_addresses(lock, own).get(INDEX) == build:
                return own
    refusal = (
        f"{tag} is a revision of the project in {owner.folder!r}, not of {repository.name}. Open "
        f"it there, or at the repository's URL with #{owner.folder}. `shardmill revisions` lists "
        "this project's own."
    )
    if build is None:
        raise MissingObject(refusal)
    raise Error(f"{refusal} For the unpublished build that it had then, give rev={commit[:12]!r}.")


def _known(repository: Repository) -> Iterator[Revision]:
    """The latest build, the tags, recorded builds, then all commits, if they can be read."""
    for rev in [None, *reversed(repository.tags())]:
        with suppress(MissingObject):
            yield resolve(repository, rev)
    for outs in recorded_builds(repository):
        with suppress(MissingObject):
            yield _working(repository, outs, repository.objects())
    if commit_of(repository.folder, "HEAD"):
        search = ("rev-list", "--all", "--full-history", "--", f"*{DVC_LOCK}")
        for commit in git(repository.folder, *search).split():
            with suppress(MissingObject):
                yield resolve(repository, commit)
