"""The steps under `rows`, put together: which a split passes, and what its rows depend on."""

import logging
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from functools import cached_property, partial
from itertools import islice, takewhile
from secrets import token_hex
from typing import NamedTuple, Self

from shardmill.base.disk import replacing
from shardmill.base.errors import Error
from shardmill.base.remarks import collecting
from shardmill.formats.columns_lock import digest
from shardmill.formats.dropped_rows import Drop, off_record
from shardmill.formats.dvc_files import md5_of_file
from shardmill.jobs.exchange import Exchange
from shardmill.jobs.user_code import EDITED
from shardmill.params.row_keys import Rows
from shardmill.params.sections import Params
from shardmill.project import STEP_CACHE, WORK, Project
from shardmill.readers.reading import BadRecord, Chunk
from shardmill.rows.corpus_step import CorpusStep
from shardmill.rows.lookup_step import Lookup, LookupStep
from shardmill.rows.misspellings import refuse_misspelt_columns
from shardmill.rows.row_steps import StepAtWork, SteppedSource
from shardmill.rows.step import STEP_CHUNK_BYTES, RowStep, Step, StepContext
from shardmill.rows.step_cache import StepCache
from shardmill.rows.tally import StepTally
from shardmill.storage.folder import FolderStorage

log = logging.getLogger(__name__)

SCRATCH = f"{WORK}/reshuffle/steps"

# Reads a source, given the columns' declared types and the bytes in a chunk.
Read = Callable[[Mapping[str, str], int], Iterable[Chunk | BadRecord]]


class StepSource(NamedTuple):
    """A source, with its files' digests. `identity` is all that its rows follow from."""

    name: str
    digests: Mapping[str, str]
    identity: object
    read: Read


class RowPipeline:
    """The steps that params.yaml asks for, in order.

    Rows pass only while it is `running`, and once it is prepared for their split. `sources_of`
    lists a split's sources, for the steps that read another split.
    """

    def __init__(
        self,
        rows: Rows,
        context: StepContext,
        sources_of: Callable[[str], Sequence[StepSource]] = lambda split: (),
    ) -> None:
        self.rows, self.context, self._sources_of = rows, context, sources_of
        self.steps: list[Step] = [kind(key, given, context) for key, kind, given in rows.in_use()]
        self.row_steps = [step for step in self.steps if isinstance(step, RowStep)]
        self.corpus_steps = [step for step in self.steps if isinstance(step, CorpusStep)]
        for step in self.row_steps if rows.steps else ():
            step.name = f"rows.steps.{step.params.name}"
        self.cache = StepCache(FolderStorage(context.root / STEP_CACHE))
        self.scratch, self.token = context.root / SCRATCH, token_hex()
        self.declared = {name: column.read_as for name, column in context.columns.items()}
        self._digests: dict[RowStep, str] = {}

    @classmethod
    def of(
        cls,
        project: Project,
        params: Params,
        workers: int = 1,
        sources_of: Callable[[str], Sequence[StepSource]] = lambda split: (),
    ) -> Self:
        root, splits = project.root.resolve(), tuple(params.sources)
        return cls(params.rows, StepContext(root, params.columns, workers, splits), sources_of)

    @property
    def has_row_steps(self) -> bool:
        return bool(self.row_steps)

    def steps_of(self, split: str, before: RowStep | None = None) -> list[RowStep]:
        """The row steps that a split's sources pass, or those of them that precede `before`."""
        steps = takewhile(lambda step: step is not before, self.row_steps)
        return [step for step in steps if step.params.applies_to(split)]

    def dependencies(self) -> list[str]:
        """The files and folders that the steps read."""
        return sorted({name for step in self.steps for name in step.dependencies()})

    def code_files(self) -> list[str]:
        """The files that are the user's code."""
        return sorted({name for step in self.steps for name in step.code_files()})

    def digest_parts(self, split: str) -> list[str]:
        """List what the steps add to the digest of a split's generations, beyond that of `rows`."""
        if self.rows.steps:
            parts = [self._digest_of(step) for step in self.steps_of(split)]
        else:
            parts = [part for step in self.row_steps for part in step.digest_parts()]
        return parts + [part for step in self.corpus_steps for part in step.digest_parts()]

    def _digest_of(self, step: RowStep) -> str:
        """Stands for a step's name, params and files, and for the rows of a split that it reads."""
        if step not in self._digests:
            parts: list[object] = [step.params.name, step.params, *step.digest_parts()]
            if isinstance(step, LookupStep) and (split := step.other_split):
                parts += [source.identity for source in self._sources_of(split)]
                parts += map(self._digest_of, self.steps_of(split, before=step))
            self._digests[step] = digest(*parts)
        return self._digests[step]

    @cached_property
    def cache_folders(self) -> dict[str, str]:
        """By its name, each cached step's folder, which neither its name nor its place moves."""
        folders, seen = {}, Counter[str]()
        for step in self.row_steps:
            if step.params.cache:
                own = digest(step.params, step.correction, *step.cache_parts())
                folders[step.name] = digest(own, seen[own])
                seen[own] += 1
        return folders

    @contextmanager
    def running(self) -> Iterator[Self]:
        """Start the steps, and end them. No file that they watch may change in between."""
        watched = {step.name: step.watched for step in self.steps}
        with ExitStack() as stack:
            for step in self.steps:
                stack.enter_context(step.running())
            yield self
        # DVC hashes the files after the stage, and would take these rows for the new files'.
        for name, files in watched.items():
            if files.have_changed() and not self.context.is_on_cluster:
                raise Error(f"A file of {name} {EDITED}")

    def prepare(self, first_sources: Mapping[str, StepSource]) -> None:
        """Write the lookups that these splits need, and refuse what mistakes can be seen now.

        Each split comes with the first of its sources that is to be read.
        """
        splits = list(first_sources)
        needed = [step for step in self.row_steps if any(map(step.params.applies_to, splits))]
        for step in needed:
            step.check()
        _ = self.cache_folders  # while the code is as `running` found it
        for step in needed:
            if isinstance(step, LookupStep) and not step.other_split:
                self._write_lookup(step)
        if needed or len(splits) > 1:  # or else the build itself begins with these rows
            for split, source in first_sources.items():
                self._refuse_misspellings(split, source)
        for step in needed:  # those of splits, which may pass through a model
            self._write_lookup(step)
        # A wrong column shows in the first chunk, but a later split's turn may be hours away.
        first, *later = splits
        for split in later:
            steps = list(takewhile(lambda step: step.key != "map", self.steps_of(split)))
            if not all(step.params.applies_to(first) for step in steps):
                with collecting():
                    list(self._chunks_of(split, steps, most=1))

    def _refuse_misspellings(self, split: str, source: StepSource) -> None:
        steps = [*self.steps_of(split), *self.corpus_steps]
        with collecting():
            items = source.read(self.declared, STEP_CHUNK_BYTES)
            refuse_misspelt_columns(self.rows, steps, self.declared, split, source.name, items)

    def _write_lookup(self, step: RowStep) -> None:
        if not isinstance(step, LookupStep) or step.lookup:
            return
        chunks = partial(step.read_paths, self.scratch / "unpacked")
        if split := step.other_split:
            for earlier in (steps := self.steps_of(split, before=step)):
                self._write_lookup(earlier)
            chunks = partial(self._chunks_of, split, steps)
        path = self.scratch / f"lookup-{self.row_steps.index(step)}.arrow"
        with collecting() as remarks, replacing(path) as temporary:
            step.write_lookup(chunks, temporary)
        step.lookup = Lookup(path, md5_of_file(path), frozenset(remarks.parts))
        if not split:  # a split's own generations say these
            for message in remarks.messages():
                log.warning("%s: %s", step.name, message)

    def _chunks_of(
        self, split: str, steps: Sequence[RowStep], most: int | None = None
    ) -> Iterator[Chunk]:
        """A split's rows after these steps. `most` limits its sources, and each one's chunks."""
        for source in self._sources_of(split)[:most]:
            chunks = islice(source.read(self.declared, STEP_CHUNK_BYTES), most)
            tallies = [StepTally(step.params.name) for step in steps]
            stepped = self.stepped(steps, f"{split}/{source.name}", source.digests, chunks, tallies)
            yield from (item for item in stepped if isinstance(item, Chunk))

    def stepped(
        self,
        steps: Sequence[RowStep],
        source: str,
        digests: Mapping[str, str],
        chunks: Iterable[Chunk | BadRecord],
        tallies: Sequence[StepTally],
        drop: Drop = off_record,
    ) -> SteppedSource:
        """Pass a source's chunks through these steps, each of which adds to its tally."""
        work = []
        for step, tally in zip(steps, tallies, strict=True):
            folder = self.cache_folders.get(step.name)
            submit = self.cache.submitter(step, folder, source, digests) if folder else step.submit
            work.append(StepAtWork(step, submit, tally, drop))
        return SteppedSource(work, source, chunks)

    def for_job(self, exchange: Exchange) -> AbstractContextManager["RowPipeline"]:
        """Give a job its running pipeline, which on this machine is the build's own."""
        return nullcontext(self)
