"""Finished generations, kept in the working store so that later builds only link them.

A folder holds the splits that one generation's sources gave, and is named for their provenance.
"""

import time
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from shardmill.base.disk import link_or_copy, replacing
from shardmill.base.errors import Error
from shardmill.formats.corrections import corrected_since
from shardmill.formats.dvc_files import md5_of_file
from shardmill.formats.manifest import File, Generation, Provenance
from shardmill.formats.quoted_records import may_quote_records
from shardmill.jobs.exchange import Exchange
from shardmill.params.sections import Params
from shardmill.project import BUILT, SHARDS, Project
from shardmill.revisions.revision import Revision
from shardmill.shards.records import load_record, save_record
from shardmill.shards.survey import Survey
from shardmill.storage.remote_objects import RemoteObjects, remote_objects

_RECORD = "built.json"


@dataclass
class _Record:
    """`times` holds the st_mtime_ns at which a file was known to be whole."""

    generations: dict[str, Generation]
    times: dict[str, int]


@dataclass(frozen=True)
class Built:
    """`generations` is by split. Their files' paths are `<split>/<name>`, below `folder`.

    With `remote`, a file may be there and not in the folder.
    """

    folder: Path
    generations: Mapping[str, Generation]
    times: Mapping[str, int]
    remote: RemoteObjects | None = None

    @classmethod
    def open(cls, folder: Path, remote: RemoteObjects | None = None) -> "Built | None":
        record = load_record(Exchange.in_folder(folder), _RECORD, _Record)
        return cls(folder, record.generations, record.times, remote) if record else None

    @classmethod
    def seal(cls, folder: Path, generations: Mapping[str, Generation]) -> None:
        """Record a folder whose files are known to be whole."""
        now, times = time.time_ns(), {}
        for file in cls(folder, generations, {}).files_here():
            written = (folder / file.path).stat().st_mtime_ns
            # Another write within the same tick of the disk's clock would leave the time as it is.
            if now - written > (20_000_000 if written % 10**9 else 2 * 10**9):
                times[file.path] = written
        save_record(Exchange.in_folder(folder), _RECORD, _Record(dict(generations), times))

    @property
    def provenance(self) -> Provenance:
        provenance = next(iter(self.generations.values())).built_from
        assert provenance
        return provenance

    def files(self) -> set[File]:
        return {file for generation in self.generations.values() for file in generation.files()}

    def files_here(self) -> set[File]:
        return {file for file in self.files() if (self.folder / file.path).is_file()}

    def path(self, file: File) -> Path:
        if self.remote and not (self.folder / file.path).is_file():
            self.remote.fetch(file.md5, self.folder / file.path)
        return self.folder / file.path

    def survey(self) -> Survey:
        path = self.path(self.provenance.survey)
        return Survey.from_bytes(path.read_bytes(), str(path))

    def is_whole(self) -> bool:
        here = self.files_here()
        absent = [file.md5 for file in self.files() - here]
        if absent and not (self.remote and self.remote.holds(absent)):
            return False
        try:
            unsure = [
                file
                for file in here
                if (self.folder / file.path).stat().st_mtime_ns != self.times.get(file.path)
            ]
            if any(md5_of_file(self.folder / file.path) != file.md5 for file in unsure):
                return False
        except FileNotFoundError:
            return False
        if unsure:
            self.seal(self.folder, self.generations)
        return True

    def placed(self, number: int) -> dict[str, Generation]:
        """The generations under their number, with the paths that they have in the project."""

        def place(path: str) -> str:
            split, name = path.split("/")
            return f"{SHARDS}/{split}/{number}/{name}"

        return {split: found.moved(number, place) for split, found in self.generations.items()}


def is_current(generation: Generation, params: Params) -> bool:
    """Whether this release is known to give the same rows for the generation's inputs."""
    origin = generation.built_from
    return bool(origin and not corrected_since(origin.corrections, params.rows.corrections))


def is_reusable(generation: Generation, params: Params) -> bool:
    """Whether it is current, and its quarantine.jsonl cannot hold a column that is dropped."""
    drops = any(column.drop for column in params.columns.values())
    return is_current(generation, params) and not (drops and may_quote_records(generation))


def current_folders(project: Project, params: Params, pattern: str) -> Iterator[Built]:
    """Those whose names match `pattern`. Their files have not been checked."""
    for folder in sorted((project / BUILT).glob(pattern)):
        built = Built.open(folder, remote_objects(project))
        if built and all(is_reusable(g, params) for g in built.generations.values()):
            yield built


def find_built(project: Project, params: Params, pattern: str) -> Built | None:
    folders = current_folders(project, params, pattern)
    return next((built for built in folders if built.is_whole()), None)


def reusable_in(
    project: Project, params: Params, previous: Revision | None, inputs: str
) -> dict[str, Generation]:
    """By split, what the previous build made of these inputs, if the project has all of it."""
    if previous is None:
        return {}
    found = {
        name: generation
        for name, split in previous.manifest.splits.items()
        for generation in split.generations
        if generation.built_from and generation.built_from.inputs == inputs
    }
    files = [file for generation in found.values() for file in generation.files()]
    if remote := remote_objects(project):
        is_whole = remote.holds([file.md5 for file in files])
    else:
        is_whole = all(map(previous.objects.is_local, files))
    return found if is_whole and all(is_reusable(g, params) for g in found.values()) else {}


def adopt(project: Project, params: Params, previous: Revision | None, inputs: str) -> None:
    """Take into the working store a generation that another copy built, and this one can read."""
    if not (previous and (pulled := reusable_in(project, params, previous, inputs))):
        return
    generations = {split: generation.moved(0, _in_folder) for split, generation in pulled.items()}
    name = Built(Path(), generations, {}).provenance.name
    if find_built(project, params, name):
        return
    objects = replace(previous.objects, remote=None)
    with suppress(Error), replacing(project / BUILT / name) as folder:
        files = {file for generation in pulled.values() for file in generation.files()}
        for file in () if project.remote_only else files:
            link_or_copy(objects.path(file), folder / _in_folder(file.path))
        Built.seal(folder, generations)  # `objects.path` has checked each file


def _in_folder(path: str) -> str:
    return f"{Path(path).parent.parent.name}/{Path(path).name}"
