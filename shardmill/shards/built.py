"""Finished generations, each a record that names its files in the store.

A record covers the splits that one generation's sources gave, and is named for their provenance.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from shardmill.content.store import Store, store_of
from shardmill.formats.corrections import TOKENIZER, corrected_since
from shardmill.formats.manifest import File, Generation, Provenance
from shardmill.formats.quoted_records import may_quote_records
from shardmill.jobs.exchange import Exchange
from shardmill.jobs.records import load_record, save_record
from shardmill.params.sections import Params
from shardmill.project import BUILT, SHARDS, Project
from shardmill.revisions.revision import Revision
from shardmill.shards.survey import Survey


@dataclass
class _Record:
    generations: dict[str, Generation]


@dataclass(frozen=True)
class GenerationRecord:
    """The stored files that one generation's sources gave, by split, for any build to reuse.

    Their paths are `<split>/<name>`, since the generation's number may differ between builds.
    """

    generations: Mapping[str, Generation]
    store: Store

    @classmethod
    def open(cls, path: Path, store: Store) -> "GenerationRecord | None":
        """The record at `path`, or None if it is damaged."""
        record = load_record(Exchange.in_folder(path.parent), path.name, _Record)
        return cls(record.generations, store) if record else None

    @classmethod
    def from_folder(
        cls, project: Project, folder: Path, generations: Mapping[str, Generation]
    ) -> "GenerationRecord":
        """Store and record what was just written to `folder`. Shards may have left already."""
        built = cls(generations, store_of(project))
        for file in built.files():
            if (folder / file.path).is_file():
                built.store.keep(folder / file.path, file.md5)
        built.save(project)
        return built

    def save(self, project: Project) -> None:
        record = _Record(dict(self.generations))
        save_record(Exchange.in_folder(project / BUILT), f"{self.provenance.name}.json", record)

    @property
    def provenance(self) -> Provenance:
        provenance = next(iter(self.generations.values())).built_from
        assert provenance
        return provenance

    def files(self) -> set[File]:
        return {file for generation in self.generations.values() for file in generation.files()}

    def addresses(self) -> set[str]:
        return {file.md5 for file in self.files()}

    def row_addresses(self) -> set[str]:
        """The MD5s of the files that hold its rows, without the notes on how they were made."""
        return {file.md5 for found in self.generations.values() for file in found.row_files()}

    def path(self, file: File) -> Path:
        return self.store.local_path(file.md5)

    def survey(self) -> Survey:
        path = self.path(self.provenance.survey)
        return Survey.from_bytes(path.read_bytes(), str(path))

    def with_project_paths(self, number: int) -> dict[str, Generation]:
        """Give the generations under this number, with the paths that they have in the project."""

        def place(path: str) -> str:
            split, name = path.split("/")
            return f"{SHARDS}/{split}/{number}/{name}"

        return {split: found.moved(number, place) for split, found in self.generations.items()}


def is_current(generation: Generation, params: Params) -> bool:
    """Whether this release is known to give the same rows for the generation's inputs."""
    if (origin := generation.built_from) is None:
        return False
    numbers = origin.corrections
    if "type: text" in numbers and "tokenizers" in origin.libraries:
        numbers = {TOKENIZER: 0} | numbers  # earlier generations recorded only the library
    return not corrected_since(numbers, params.rows.corrections)


def is_reusable(generation: Generation, params: Params) -> bool:
    """Whether it is current, and its quarantine.jsonl cannot hold a column that is dropped."""
    drops = any(column.drop for column in params.columns.values())
    return is_current(generation, params) and not (drops and may_quote_records(generation))


def current_records(project: Project, params: Params, pattern: str) -> Iterator[GenerationRecord]:
    """The reusable records whose names match `pattern`. The store may have lost their files."""
    store = store_of(project)
    for path in sorted((project / BUILT).glob(f"{pattern}.json")):
        built = GenerationRecord.open(path, store)
        if built and all(is_reusable(g, params) for g in built.generations.values()):
            yield built


def find_record(project: Project, params: Params, pattern: str) -> GenerationRecord | None:
    """The first of those records of which the store has every file, whole."""
    records = current_records(project, params, pattern)
    return next((built for built in records if not built.store.lacking(built.addresses())), None)


def previous_generations(
    project: Project, params: Params, previous: Revision | None, inputs: str
) -> dict[str, Generation]:
    """Find what the previous build made of these inputs, by split, if all of it can be reused."""
    if previous is None:
        return {}
    found = {
        name: generation.model_copy(update={"repeats": None})  # every build finds its own
        for name, split in previous.manifest.splits.items()
        for generation in split.generations
        if generation.built_from and generation.built_from.inputs == inputs
    }
    files = (file for generation in found.values() for file in generation.files())
    elsewhere = [file.md5 for file in files if not _is_checked_out(project, file)]
    is_whole = store_of(project).seems_to_have(elsewhere)
    return found if is_whole and all(is_reusable(g, params) for g in found.values()) else {}


def _is_checked_out(project: Project, file: File) -> bool:
    return (path := project / file.path).is_file() and path.stat().st_size == file.size


def adopt(project: Project, params: Params, previous: Revision | None, inputs: str) -> None:
    """Record a generation of the previous build, which another copy may have made."""
    if not (pulled := previous_generations(project, params, previous, inputs)):
        return
    store = store_of(project)
    built = GenerationRecord(
        {split: found.moved(0, _in_folder) for split, found in pulled.items()}, store
    )
    if find_record(project, params, built.provenance.name):
        return
    files = {file for generation in pulled.values() for file in generation.files()}
    if all(store.has_or_adopts(file.md5, project / file.path) for file in files):
        built.save(project)


def _in_folder(path: str) -> str:
    return f"{Path(path).parent.parent.name}/{Path(path).name}"
