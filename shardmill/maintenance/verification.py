"""Hashing revisions' bytes, here or on the remote, and mending them from a good copy."""

import shutil
import tempfile
from collections import defaultdict
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Literal

from shardmill.base.disk import TEMPORARY_SUFFIX, link_or_copy, replacing
from shardmill.base.errors import Error
from shardmill.base.git import commit_of
from shardmill.formats.dvc_files import LISTING_SUFFIX
from shardmill.jobs.progress import progress
from shardmill.maintenance.local_objects import DAMAGED, Copies, inode_of
from shardmill.params.parser import load_params
from shardmill.pipeline.outs import working_lock
from shardmill.pipeline.withholding import is_withheld
from shardmill.project import DOWNLOADS, INDEX, WORKING_STORE, Project
from shardmill.revisions.build_files import files_of_build
from shardmill.revisions.repository import Repository
from shardmill.revisions.resolve import resolve
from shardmill.revisions.streaming import CorruptObject, fetch_object, hash_object
from shardmill.storage.interface import MissingObject
from shardmill.storage.remote import Remote

_CONNECTIONS = 8


@dataclass
class Problem:
    """A file that is missing or corrupt, and the places where it is so."""

    file: str
    md5: str
    state: Literal["missing", "corrupt"]
    places: list[str]
    repaired: bool = False


@dataclass
class Verdict:
    """How much was checked, and the problems that were found."""

    files: int
    bytes: int = 0
    problems: list[Problem] = field(default_factory=list)
    sources_withheld: bool = False  # whether some were passed over, as they are meant to be absent

    @property
    def is_sound(self) -> bool:
        return all(problem.repaired for problem in self.problems)


class Verifier:
    """Checks all that DVC stores for some revisions, where None is the latest build."""

    def __init__(self, repository: Repository, revs: Sequence[str | None]) -> None:
        self._project = Project(repository.folder)
        self._objects = repository.objects()
        builds = {rev: _files(repository, rev) for rev in revs}
        working, files = builds.get(None, set()), set().union(*builds.values())
        self._withheld = _withheld_sources(repository, builds)
        if None not in revs:
            with suppress(Error):  # the workspace's hard links are copies of older files too
                working = _files(repository, None)
        # Listings go last: DVC takes one as proof that its files are there.
        ordered = sorted(files, key=lambda file: (file[1].endswith(LISTING_SUFFIX), file))
        self._names = {address: name for name, address in ordered}
        self._copies = Copies(self._project, self._objects, working)

    def check_local(self, repair: bool) -> Verdict:
        """Hash every copy on this machine and, with `repair`, mend it from a good one."""
        # Without the listing of withheld sources, this is not the copy that built from them.
        listings = (address for address in self._withheld if address.endswith(LISTING_SUFFIX))
        absent = {address for address in listings if not self._copies.home(address).is_file()}
        names = {address: name for address, name in self._names.items() if address not in absent}
        verdict = Verdict(len(names), self._copies.hash_all(names), sources_withheld=bool(absent))
        damage = {address: self._copies.damaged(address) for address in names}
        for address, name in names.items():
            damaged, home = damage[address], self._copies.home(address)
            missing = [] if home.is_file() else [home]
            if damaged or missing:
                state: Literal["missing", "corrupt"] = "corrupt" if damaged else "missing"
                problem = Problem(name, address, state, [str(p) for p in damaged + missing])
                problem.repaired = repair and self._repair_local(address, damaged, missing)
                verdict.problems.append(problem)
        return verdict

    def check_remote(self, repair: bool) -> Verdict:
        """Hash every object on the remote and, with `repair`, send a good copy."""
        remote = self._objects.require_remote()
        remote.storage.connect()
        names = {a: name for a, name in self._names.items() if a not in self._withheld}
        verdict = Verdict(len(names), sources_withheld=bool(self._withheld))
        with ThreadPoolExecutor(_CONNECTIONS) as pool, progress("verify", verdict.files) as advance:
            found = pool.map(partial(_hash_remote, remote), names)
            for (address, name), (md5, size) in zip(names.items(), found, strict=True):
                advance(1)
                verdict.bytes += size
                if md5 != address[:32]:
                    place = remote.place(address)
                    problem = Problem(name, address, "corrupt" if md5 else "missing", [place])
                    problem.repaired = repair and self._repair_remote(remote, address)
                    verdict.problems.append(problem)
        return verdict

    def _repair_local(self, address: str, damaged: list[Path], missing: list[Path]) -> bool:
        linked = defaultdict(list)
        for path in damaged:
            linked[inode_of(path)].append(path)
        with self._good_copy(address, ask_remote=True) as good:
            self._copies.forget(damaged)
            if good is None:
                # With these gone, DVC runs their stage again, and the stage builds them afresh.
                for path in damaged:
                    (self._project / DAMAGED).mkdir(parents=True, exist_ok=True)
                    shutil.move(path, self._project / DAMAGED / address)
                    path.unlink(missing_ok=True)  # renaming onto a hard link of itself keeps it
                return False
            # Never in place, and never a link to `good`, which may be the user's own file.
            for first, *links in [*linked.values(), *([path] for path in missing)]:
                with replacing(first) as temporary:
                    shutil.copyfile(good, temporary)
                    temporary.chmod(0o444)
                for path in links:
                    with replacing(path) as temporary:
                        link_or_copy(first, temporary)
        return True

    def _repair_remote(self, remote: Remote, address: str) -> bool:
        with self._good_copy(address, ask_remote=False) as good:
            if good:
                remote.write(address, good)
        return good is not None and _hash_remote(remote, address)[0] == address[:32]

    @contextmanager
    def _good_copy(self, address: str, ask_remote: bool) -> Iterator[Path | None]:
        name, remote = self._names[address], self._objects.remote
        if local := self._copies.sound(address, name):
            yield local
            return
        store = self._project / WORKING_STORE
        with tempfile.TemporaryDirectory(TEMPORARY_SUFFIX, ".repair", store) as folder:
            fetched, good = Path(folder, address), None
            with suppress(MissingObject, CorruptObject):
                if address.endswith(LISTING_SUFFIX):
                    fetched.write_bytes(self._objects.read(address, name))
                    good = fetched
                elif remote and ask_remote:
                    with fetched.open("wb") as file:
                        fetch_object(remote, address, name, file)
                    good = fetched
            yield good


def _files(repository: Repository, rev: str | None) -> set[tuple[str, str]]:
    """The path and address of each file of a revision.

    Goes by dvc.lock where it can, since the manifest may be the damaged file.
    """
    outs = {}
    if rev is None:
        outs = repository.working_outs()
    elif commit := commit_of(repository.folder, rev):
        outs = repository.outs_at(commit, rev)
    if files := files_of_build(repository.objects(), outs):
        return files
    revision = resolve(repository, rev)
    if INDEX in revision.outs:
        return files_of_build(revision.objects, revision.outs)
    return {(file.path, file.md5) for file in revision.manifest.files()}


def _withheld_sources(
    repository: Repository, builds: dict[str | None, set[tuple[str, str]]]
) -> set[str]:
    """The addresses that these builds have only as sources which must stay off the remote."""
    project, withheld, others = Project(repository.folder), set[str](), set[str]()
    params = load_params(project)
    for rev, files in builds.items():
        lock = working_lock(project) if rev is None else None
        if rev and (commit := commit_of(repository.folder, rev)):
            lock = repository.lock_at(commit)
        are_withheld = is_withheld(params, lock or b"")
        for name, address in files:
            is_source = f"{name}/".startswith(f"{DOWNLOADS}/")
            (withheld if is_source and are_withheld else others).add(address)
    return withheld - others


def _hash_remote(remote: Remote, address: str) -> tuple[str | None, int]:
    """An object's MD5, or None if it is absent, and its size."""
    try:
        found = hash_object(remote, address)
        # The fault may have been in transit.
        return found if found[0] == address[:32] else hash_object(remote, address)
    except MissingObject:
        return None, 0
