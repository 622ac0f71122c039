"""Which of DVC's objects are this project's, and which of them something still needs."""

import logging
import posixpath
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path

from shardmill.base.errors import Error
from shardmill.base.git import git, read_blobs
from shardmill.formats.claim import Claim
from shardmill.formats.dvc_files import LISTING_SUFFIX, OBJECTS_FOLDER, object_key, read_addresses
from shardmill.project import CACHED_OUTS, DVC_LOCK, INDEX, METRICS, SHARDS, WORKING_STORE, Project
from shardmill.revisions.build_files import files_of_out
from shardmill.revisions.in_use import is_open
from shardmill.revisions.objects import Objects
from shardmill.revisions.ownership import other_owners
from shardmill.revisions.tags import tag_number
from shardmill.storage.interface import MissingObject

log = logging.getLogger(__name__)

_FETCH_SECONDS = 600
# Git holds the metrics, but DVC's record of a run keeps a copy in its cache.
_OWN_OUTS = (*CACHED_OUTS, METRICS)

Out = tuple[str, str]  # a path and its address
Ref = tuple[str, str]  # a name, such as refs/tags/data-v1, and its commit


class References:
    """What Git's history and the working tree say about the objects in DVC."""

    def __init__(self, project: Project, objects: Objects) -> None:
        self._project, self._objects = project, objects
        self._top = Path(git(project.root, "rev-parse", "--show-toplevel"))
        self._own_lock = git(project.root, "rev-parse", "--show-prefix") + DVC_LOCK
        self._members = cache(self._read_members)

    def refs(self, fetch: bool) -> set[Ref]:
        """Every ref's name and commit: this clone's and, with `fetch`, its Git remotes'."""
        lines = git(self._top, "for-each-ref", "--format=%(objectname) %(refname)").splitlines()
        for line in git(self._top, "worktree", "list", "--porcelain").splitlines():
            if line.startswith("HEAD ") and line[5:].strip("0"):
                lines.append(f"{line[5:]} HEAD")
        stashes = git(self._top, "stash", "list", "--format=%H refs/stash").splitlines()
        if fetch:
            for remote in git(self._top, "remote").split():
                lines += self._fetch_refs(remote)
        named = [line.split() for line in lines + stashes]
        peel = ("cat-file", "--batch-check=%(objectname)")  # an annotated tag to its commit
        targets = git(self._top, *peel, request="".join(f"{t}^{{}}\n" for t, _ in named))
        return set(zip((name for _, name in named), targets.splitlines(), strict=True))

    def own_tags(self, refs: Iterable[Ref]) -> dict[Ref, str]:
        """The refs that are this project's revisions, each with the address of its index."""
        tags = [ref for ref in refs if _number(ref)]
        folder = posixpath.dirname(self._own_lock) or "."
        foreign = other_owners(self._top, folder, [commit for _, commit in tags])
        own = [(name, commit) for name, commit in tags if commit not in foreign]
        locks = read_blobs(self._top, [f"{commit}:{self._own_lock}" for _, commit in own])
        builds = (read_addresses(lock or b"", DVC_LOCK).get(INDEX) for lock in locks)
        return {ref: build for ref, build in zip(own, builds, strict=True) if build}

    def claimed_by(self, claim: Claim) -> set[str]:
        return self._expand(claim.outs.items()) | set(claim.files)

    def open_builds(self, addresses: Iterable[str]) -> set[str]:
        """All the addresses of those builds among `addresses` that a process has open."""
        cache = self._objects.dvc_cache
        listings = (address for address in addresses if address.endswith(LISTING_SUFFIX))
        return self._expand(
            (INDEX, a) for a in listings if cache and is_open(cache / object_key(a))
        )

    def files_at(self, targets: Iterable[str], name: str) -> list[bytes]:
        """The distinct contents of one of the project's files at these Git objects."""
        path = posixpath.join(posixpath.dirname(self._own_lock), name)
        contents = read_blobs(self._top, [f"{target}:{path}" for target in set(targets)])
        # A killed refresh leaves the files that the next one will restore in the working store.
        for local in (self._project / name, *(self._project / WORKING_STORE).glob(f"*/{name}")):
            if local.is_file():
                contents.append(local.read_bytes())
        return list({content for content in contents if content})

    def needed_at(self, targets: Iterable[str], but: str | None = None) -> set[str]:
        """The addresses that the working build and the builds at these Git objects need.

        `but` is an out to leave out.
        """
        locks = self.files_at(targets, DVC_LOCK)
        outs = {out for lock in locks for out in read_addresses(lock, DVC_LOCK).items()}
        return self._expand(out for out in outs if out[0] in _OWN_OUTS and out[0] != but)

    def ever_used(
        self, targets: Iterable[str], added: Collection[str] = ()
    ) -> tuple[set[str], set[str]]:
        """The addresses in all of history: those of shardmill's outs, and those of any other.

        The outs of the project's .dvc files in `added` count as shardmill's.
        """
        adopted = {self._own_lock.removesuffix(DVC_LOCK) + name for name in added}
        ours: set[Out] = set()
        others: set[Out] = set()
        for path, content in self._dvc_files(targets):
            try:
                outs = read_addresses(content, path)
            except Error as error:
                log.warning("Skipping a version of %s. %s", path, error)
                continue
            for out in outs.items():
                is_ours = path in adopted or (path == self._own_lock and out[0] in _OWN_OUTS)
                (ours if is_ours else others).add(out)
        return self._expand(ours), self._expand(others)

    def _fetch_refs(self, remote: str) -> list[str]:
        """Bring a remote's commits here without making or moving any ref of the user's."""
        try:
            listing = ("ls-remote", "--refs", "--heads", "--tags", "--", remote)
            lines = git(self._top, *listing, timeout_seconds=_FETCH_SECONDS).splitlines()
            quietly = ("--quiet", "--no-tags", "--no-write-fetch-head", "--refmap=")
            names = [line.split()[1] for line in lines]
            for start in range(0, len(names), 1000):
                fetch = ("fetch", *quietly, "--", remote, *names[start : start + 1000])
                git(self._top, *fetch, timeout_seconds=_FETCH_SECONDS)
        except Error as error:
            raise Error(
                f"The Git remote {remote!r} may have tags that this clone lacks, and cannot be "
                f"reached. Try again, or go by this clone's tags alone with --no-fetch. {error}"
            ) from None
        return lines

    def _dvc_files(self, targets: Iterable[str]) -> Iterator[tuple[str, bytes]]:
        """Every version of every dvc.lock and .dvc file, committed or not."""

        def is_dvc_file(path: str) -> bool:
            return path.endswith(".dvc") or posixpath.basename(path) == DVC_LOCK

        every = ("rev-list", "--objects", "--all", "--reflog", "--indexed-objects", "--stdin")
        listed = git(self._top, *every, request="".join(f"{t}\n" for t in set(targets)))
        named = (line.partition(" ")[::2] for line in listed.split("\n"))
        blobs = [(blob, path) for blob, path in named if is_dvc_file(path)]
        contents = read_blobs(self._top, [blob for blob, _ in blobs])
        yield from ((path, c) for (_, path), c in zip(blobs, contents, strict=True) if c)
        present = git(self._top, "ls-files", "-z", "--cached", "--others", "--exclude-standard")
        for path in filter(is_dvc_file, present.split("\0")):
            if (self._top / path).is_file():
                yield path, (self._top / path).read_bytes()

    def left_in_cache(self, kept: Path) -> set[str]:
        """The addresses of every build in a DVC cache, even one that was never committed."""
        outs: set[Out] = set()
        for path in kept.glob("runs/*/*/*"):
            with suppress(Error, OSError):
                if b"shardmill stage " in (content := path.read_bytes()):
                    found = read_addresses(content, str(path), ("deps", "outs"))
                    outs |= {out for out in found.items() if out[0] in _OWN_OUTS}
        # DVC records no run for shards that a gate stopped, but their listing gives them away.
        for path in kept.glob(f"{OBJECTS_FOLDER}*/*{LISTING_SUFFIX}"):
            if b'"catalog.json"' in (content := path.read_bytes()) and b'/blocks.bin"' in content:
                outs.add((SHARDS, path.parent.name + path.name))
        return self._expand(outs)

    def _expand(self, outs: Iterable[Out]) -> set[str]:
        return {address for out in outs for address in self._members(*out)}

    def _read_members(self, path: str, address: str) -> set[str]:
        members = set()
        # What is missing everywhere was removed before. Any other failure must stop gc.
        with suppress(MissingObject):
            for _, member in files_of_out(self._objects, path, address):
                members.add(member)
        return members


def drop_old_tags(refs: set[Ref], own_tags: Iterable[Ref], keep: int | None) -> set[Ref]:
    """The refs without all but the newest `keep` of the project's own tags.

    Another project's tag is no revision of this one, so it does not count and keeps nothing.
    """
    if keep is None:
        return refs
    own = set(own_tags)
    newest = sorted({_number(ref) for ref in own})[-keep:]
    return {ref for ref in refs if not _number(ref) or (ref in own and _number(ref) in newest)}


def _number(ref: Ref) -> int:
    """Give the number in a revision's tag, or 0 for any other ref."""
    folder, _, name = ref[0].rpartition("/")
    return (tag_number(name) or 0) if folder == "refs/tags" else 0
