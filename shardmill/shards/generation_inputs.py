"""The reshuffle's input: each generation's sources, as sources.lock pins them."""

import os
from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial
from io import BufferedReader
from pathlib import Path

from shardmill.base.disk import remove
from shardmill.base.errors import Error
from shardmill.content.store import store_of
from shardmill.formats.sources_lock import SourcesLock, file_of
from shardmill.jobs.exchange import Exchange
from shardmill.params.options import Options
from shardmill.params.sections import Params
from shardmill.project import WORK, Project
from shardmill.readers.bookmark import Excerpt
from shardmill.readers.dispatch import read, read_source, stored_file
from shardmill.readers.input_file import InputFile, RangedStream
from shardmill.readers.layouts.file_set import FileSet
from shardmill.readers.layouts.grouping import group_sources
from shardmill.readers.reading import BadRecord, Chunk, Reading, Source
from shardmill.sources.listing.placement import LockedEntry, LockedFile, locked_entries


@dataclass(frozen=True)
class Input:
    """A source, with each file's digest, and its path or its key in the exchange."""

    source: Source
    digests: dict[str, str]
    md5s: dict[str, str | None]
    places: dict[str, str]
    size: int

    @property
    def identity(self) -> tuple[object, ...]:
        source = self.source
        known = source.name, source.format, source.options, dict(source.roles), self.digests
        return (*known, source.lead_line) if source.piece else known

    def shared(self, exchange: Exchange, prefix: str) -> "Input":
        places = {
            name: exchange.share_stored(
                place, self.md5s[name], f"{prefix}/{self.digests[name].replace(':', '-')}"
            )
            for name, place in self.places.items()
        }
        return replace(self, places=places)

    def only_file(self, exchange: Exchange) -> InputFile:
        ((name, place),) = self.places.items()
        return _file_at(place, exchange, name, self.source.options, self.size)

    def read(
        self,
        exchange: Exchange,
        declared: Mapping[str, str],
        chunk_bytes: int,
        scratch: Path,
        excerpt: Excerpt | None = None,
    ) -> Iterator[Chunk | BadRecord]:
        if excerpt:
            if not excerpt.mark.offset:  # once for each file
                exchange.verify(*self.places.values())
            reading = Reading(self.source, {}, declared, chunk_bytes, scratch, excerpt)
            yield from read_source({self.source.name: self.only_file(exchange)}, reading, depth=0)
            return
        with ExitStack() as stack:
            paths = {
                name: Path(place)
                if Path(place).is_absolute()
                else stack.enter_context(exchange.reading(place))
                for name, place in self.places.items()
            }
            stack.callback(remove, scratch)
            yield from read(Reading(self.source, paths, declared, chunk_bytes, scratch))


@dataclass(frozen=True)
class GenerationInputs:
    split: str
    number: int
    inputs: tuple[Input, ...]

    @property
    def size(self) -> int:
        return sum(item.size for item in self.inputs)


def _file_at(place: str, exchange: Exchange, name: str, options: Options, size: int) -> InputFile:
    """Make the input file for a place. One in an object store fetches just the bytes read."""
    file = stored_file(name, Path(place), options, size)
    if os.path.isabs(place):
        return file
    fetch = partial(exchange.read_bytes, place)
    return replace(
        file, open=lambda: BufferedReader(RangedStream(fetch, size)), path=None, is_ranged=True
    )


def _file_set(entry: LockedEntry, places: Mapping[str, str], project: Project) -> FileSet:
    work = Exchange.of_project(project)
    return FileSet(
        {
            f.name: _file_at(places[f.name], work, f.name, entry.options, f.size)
            for f in entry.files
            if not f.is_appended
        },
        entry.split,
        entry.format,
        entry.options,
        project / WORK,
        entry.options.members,
        roles={file.name: file.role for file in entry.files if file.role},
        links={file.name: file.link for file in entry.files if file.link},
    )


def _sources(entry: LockedEntry, places: Mapping[str, str], project: Project) -> Iterator[Source]:
    """What was appended to a file is a source of its own, if the file is one."""
    later: dict[str, list[LockedFile]] = {}
    for file in (file for file in entry.files if file.piece):
        later.setdefault(file_of(file.name, file.piece), []).append(file)
    for source in group_sources(_file_set(entry, places, project)):
        if len(source.files) > 1 and (growing := later.keys() & source.files):
            raise Error(
                f"{entry.split}/{min(growing)} gives rows only together with other files, so it "
                "cannot be read in pieces. Remove `grows` from its entry, and refresh."
            )
        yield source
        for file in (file for file in later.get(source.name, ()) if file.is_appended):
            yield replace(source, name=file.name, files=(file.name,), piece=file.piece)


def generation_inputs(
    project: Project, params: Params, lock: SourcesLock | None = None
) -> list[GenerationInputs]:
    """List the inputs of each generation, by split and then by number, with sources by name."""
    found: dict[str, dict[int, list[Input]]] = {split: {} for split in params.sources}
    store = store_of(project)
    for entry in locked_entries(project, params, lock):
        places = {file.name: store.locate(file.md5, str(file.path)) for file in entry.files}
        files = {file.name: file for file in entry.files}
        for source in _sources(entry, places, project):
            own = [files[name] for name in source.files]
            item = Input(
                source,
                {file.name: file.digest for file in own},
                {file.name: file.md5 for file in own},
                {file.name: places[file.name] for file in own},
                sum(file.size for file in own),
            )
            found[entry.split].setdefault(min(file.generation for file in own), []).append(item)
    return [
        GenerationInputs(split, number, tuple(sorted(inputs, key=lambda item: item.source.name)))
        for split in sorted(found, key=lambda split: (split != "train", split))
        for number, inputs in sorted(found[split].items())
    ]
