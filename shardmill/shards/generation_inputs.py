"""The reshuffle's input: each generation's sources, as sources.lock pins them."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import cache, partial
from io import BufferedReader, BytesIO
from pathlib import Path

from shardmill.base.digests import digest_of
from shardmill.base.disk import remove
from shardmill.base.errors import Error, TransientError
from shardmill.content.packs import forget_read_ahead, read_ahead, read_span
from shardmill.content.store import store_of
from shardmill.formats.sources_lock import SourcesLock, Span, file_of
from shardmill.jobs.exchange import Exchange
from shardmill.params.options import Options
from shardmill.params.sections import Params
from shardmill.project import WORK, Project
from shardmill.readers.bookmark import Excerpt
from shardmill.readers.dispatch import opened_file, read_files, read_source, stored_file
from shardmill.readers.input_file import InputFile, RangedStream
from shardmill.readers.layouts.file_set import FileSet
from shardmill.readers.layouts.grouping import group_sources
from shardmill.readers.reading import BadRecord, Chunk, Reading, Source
from shardmill.sources.listing.placement import LockedEntry, LockedFile, locked_entries

_UPLOADS = 8


@dataclass(frozen=True, slots=True)
class Input:
    """A source, with each file's digest, and its path or its key in the exchange.

    For a file that has a span, its MD5 and its place are those of the pack that it lies in.
    """

    source: Source
    digests: dict[str, str]
    md5s: dict[str, str | None]
    places: dict[str, str]
    spans: dict[str, Span]
    size: int

    @property
    def identity(self) -> tuple[object, ...]:
        source = self.source
        known = source.name, source.format, source.options, dict(source.roles), self.digests
        return (*known, source.lead_line) if source.piece else known

    def only_file(self, exchange: Exchange) -> InputFile:
        ((name, place),) = self.places.items()
        if name in self.spans:
            return self._packed(name, exchange).in_memory()
        return _file_at(place, exchange, name, self.source.options, self.size)

    def _packed(self, name: str, exchange: Exchange) -> InputFile:
        place, span, digest = self.places[name], self.spans[name], self.digests[name]
        return _file_in_pack(place, exchange, name, self.source.options, span, digest)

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
            stack.callback(_remove_if_made, scratch)
            files = {name: self._file(name, exchange, stack) for name in self.source.files}
            yield from read_files(files, Reading(self.source, {}, declared, chunk_bytes, scratch))

    def _file(self, name: str, exchange: Exchange, stack: ExitStack) -> InputFile:
        """One of its files, which lies on this machine until `stack` ends if it is in no pack."""
        if name in self.spans:
            is_alone = len(self.places) == 1
            return self.only_file(exchange) if is_alone else self._packed(name, exchange)
        place = self.places[name]
        path = Path(place) if os.path.isabs(place) else stack.enter_context(exchange.reading(place))
        return stored_file(file_of(name, self.source.piece), path, self.source.options)


def _remove_if_made(scratch: Path) -> None:
    if os.access(scratch, os.F_OK):  # few readers make it, and an exception costs a small file much
        remove(scratch)


def shared_inputs(inputs: Sequence[Input], exchange: Exchange, prefix: str) -> tuple[Input, ...]:
    """Let a cluster's workers read the inputs. A pack is sent once, for all the files in it."""
    wanted = {
        place: (item.md5s[name], item.md5s[name] or item.digests[name].replace(":", "-"))
        for item in inputs
        for name, place in item.places.items()
    }

    def share(place: str) -> str:
        md5, name = wanted[place]
        return exchange.share_stored(place, md5, f"{prefix}/{name}")

    with ThreadPoolExecutor(_UPLOADS) as pool:
        keys = dict(zip(wanted, pool.map(share, wanted), strict=True))
    return tuple(replace(i, places={n: keys[p] for n, p in i.places.items()}) for i in inputs)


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


def _file_in_pack(
    place: str, exchange: Exchange, name: str, options: Options, span: Span, digest: str
) -> InputFile:
    def open_file() -> BytesIO:
        if os.path.isabs(place):  # the checksum stage has read it
            return BytesIO(read_span(place, span))
        content = read_ahead(partial(exchange.read_bytes, place), span)
        if digest_of(content) != digest:
            forget_read_ahead()
            raise TransientError(
                f"{name} does not match its pin, as it was read from the pack {span.pack}. Run "
                "`shardmill verify --remote --repair` in a project that has a good copy."
            )
        return BytesIO(content)

    return opened_file(name, open_file, options, span.size)


class EntryFiles(Mapping[str, InputFile]):
    """An entry's input files by name. Each is made when it is asked for, which few of many are."""

    def __init__(self, entry: LockedEntry, make: Callable[[LockedFile], InputFile]) -> None:
        self._files = {file.name: file for file in entry.files if not file.is_appended}
        self._make, self._made = make, dict[str, InputFile]()

    def __iter__(self) -> Iterator[str]:
        return iter(self._files)

    def __len__(self) -> int:
        return len(self._files)

    def __getitem__(self, name: str) -> InputFile:
        if name not in self._made:
            self._made[name] = self._make(self._files[name])
        return self._made[name]


def _input_file(
    work: Exchange, options: Options, places: Mapping[str, str], file: LockedFile
) -> InputFile:
    place = places[file.name]
    # A dry run has not made its packs, and an input file without a path counts as at hand.
    if file.span and (os.path.exists(place) or not os.path.isabs(place)):
        return _file_in_pack(place, work, file.name, options, file.span, file.digest)
    return _file_at(place, work, file.name, options, file.size)


def _file_set(entry: LockedEntry, files: EntryFiles, scratch: Path) -> FileSet:
    return FileSet(
        files,
        entry.split,
        entry.format,
        entry.options,
        scratch,
        entry.options.members,
        roles={file.name: file.role for file in entry.files if file.role},
        links={file.name: file.link for file in entry.files if file.link},
    )


def sources_of_entry(entry: LockedEntry, files: EntryFiles, scratch: Path) -> Iterator[Source]:
    """Group an entry's files. What was appended to a file is a source too, if the file is one."""
    later: dict[str, list[LockedFile]] = {}
    for file in (file for file in entry.files if file.piece):
        later.setdefault(file_of(file.name, file.piece), []).append(file)
    for source in group_sources(_file_set(entry, files, scratch)):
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
    locate, work = cache(store_of(project).locate), Exchange.of_project(project)
    for entry in locked_entries(project, params, lock):
        places = {file.name: locate(file.md5, file.path) for file in entry.files}
        files = {file.name: file for file in entry.files}
        inputs = EntryFiles(entry, partial(_input_file, work, entry.options, places))
        for source in sources_of_entry(entry, inputs, project / WORK):
            own = [files[name] for name in source.files]
            item = Input(
                source,
                {file.name: file.digest for file in own},
                {file.name: file.md5 for file in own},
                {file.name: places[file.name] for file in own},
                {file.name: file.span for file in own if file.span},
                sum(file.size for file in own),
            )
            found[entry.split].setdefault(min(file.generation for file in own), []).append(item)
    return [
        GenerationInputs(split, number, tuple(sorted(inputs, key=lambda item: item.source.name)))
        for split in sorted(found, key=lambda split: (split != "train", split))
        for number, inputs in sorted(found[split].items())
    ]
