"""The row pipeline, put together: reader, row steps, conversion, signatures and holdout."""

import io
import tempfile
import zipfile
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Self

import numpy as np

from shardmill.base.errors import Error
from shardmill.base.remarks import note_part
from shardmill.columns.convert import Recipe
from shardmill.columns.findings import naming_split
from shardmill.columns.fingerprint import SettledFacts
from shardmill.columns.prepare import Prepared, Preparer
from shardmill.columns.row_content import RowContent
from shardmill.columns.source_notes import SourceNotes
from shardmill.jobs.exchange import Exchange
from shardmill.jobs.user_code import EDITED, WatchedFiles, is_outside
from shardmill.params.addresses import local_path
from shardmill.params.row_keys import Rows
from shardmill.params.sections import Params
from shardmill.project import Project
from shardmill.readers.bookmark import Bookmark
from shardmill.readers.reading import BadRecord, Chunk
from shardmill.rows.corpus_step import CorpusStep
from shardmill.rows.row_steps import SteppedSource
from shardmill.rows.step import RowStep, Step, StepContext

# Which keys a JSON row has, and whether its 2 is 2.0, depends on the rows read with it. A row step
# can see that, so with one chunks have this size, whatever the memory budget.
_STEP_CHUNK_BYTES = 1_000_000

# Reads a source, given the columns' declared types and the bytes in a chunk.
Read = Callable[[Mapping[str, str], int], Iterable[Chunk | BadRecord]]


class RowPipeline:
    """The steps that params.yaml asks for, in order. Rows pass only while it is `running`."""

    def __init__(self, rows: Rows, context: StepContext) -> None:
        self._rows, self.context = rows, context
        self.steps: list[Step] = [kind(key, given, context) for key, kind, given in rows.in_use()]
        self.row_steps = [step for step in self.steps if isinstance(step, RowStep)]
        self.corpus_steps = [step for step in self.steps if isinstance(step, CorpusStep)]

    @classmethod
    def of(cls, project: Project, params: Params, workers: int = 1) -> Self:
        return cls(params.rows, StepContext(project.root.resolve(), params.columns, workers))

    @property
    def has_row_steps(self) -> bool:
        return bool(self.row_steps)

    def dependencies(self) -> list[str]:
        """The files and folders that the steps read."""
        return sorted({name for step in self.steps for name in step.dependencies()})

    def code_files(self) -> list[str]:
        """The files that are the user's code."""
        return sorted({name for step in self.steps for name in step.code_files()})

    def digest_parts(self) -> list[str]:
        """List what the steps add to a generation's digest, beyond their params."""
        return [part for step in self.steps for part in step.digest_parts()]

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
            if files.have_changed():
                raise Error(f"A file of {name} {EDITED}")

    def for_job(self, exchange: Exchange) -> AbstractContextManager["RowPipeline"]:
        """Give a job its running pipeline, which on this machine is the build's own."""
        return nullcontext(self)

    def for_cluster(self, share: Callable[[bytes], str]) -> "ClusterPipeline":
        """Pack the pipeline for a cluster. `share` sends bytes there, and gives their key."""
        watched, key = [step.watched for step in self.steps], None
        if names := sorted({n for files in watched for n in files.names if not is_outside(n)}):
            with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
                for name in names:
                    archive.writestr(zipfile.ZipInfo(name), (self.context.root / name).read_bytes())
            key = share(buffer.getvalue())
        return ClusterPipeline(self._rows, self.context, watched, key, self.has_row_steps)


@dataclass(frozen=True)
class ClusterPipeline:
    """A pipeline for a worker that lacks the project. `key` names a zip of its watched files."""

    rows: Rows
    context: StepContext
    watched: Sequence[WatchedFiles]
    key: str | None
    has_row_steps: bool

    @contextmanager
    def for_job(self, exchange: Exchange) -> Iterator[RowPipeline]:
        """Unpack the watched files in a temporary folder, and run the pipeline there."""
        with tempfile.TemporaryDirectory() as folder:
            root = Path(folder).resolve()
            if self.key:
                zipfile.ZipFile(io.BytesIO(exchange.read(self.key).to_pybytes())).extractall(root)
            pipeline = RowPipeline(self.rows, replace(self.context, root=root, workers=1))
            for step, files in zip(pipeline.steps, self.watched, strict=True):
                step.watched = replace(files, root=root)
                if lacking := [n for n in files.names if not local_path(root, n).is_file()]:
                    raise Error(
                        f"{step.name} reads {lacking[0]}, which a worker of the cluster lacks. "
                        "Move it into the project, or give each worker a copy at one absolute path."
                    )
            with pipeline.running():
                yield pipeline


class PipelineRun:
    """One job's use of a running pipeline, on one source after another.

    `row_params` gives the holdout and `max_bad`. Rows get signatures only if `settled` is given.
    """

    def __init__(
        self,
        pipeline: RowPipeline,
        row_params: Rows,
        recipes: Mapping[str, Recipe],
        chunk_bytes: int,
        settled: SettledFacts | None = None,
    ) -> None:
        self._steps = pipeline.row_steps
        self._chunk_bytes = _STEP_CHUNK_BYTES if self._steps else chunk_bytes
        self._declared = {name: c.read_as for name, c in pipeline.context.columns.items()}
        self._signers = {}
        if settled is not None:
            self._signers = {s.signature_kind: s.signer(settled) for s in pipeline.corpus_steps}
            note_part(*(step.key for step in pipeline.corpus_steps))
        content = RowContent(pipeline.context.columns)
        self._preparer = Preparer(recipes, row_params, self._signers, content)
        self.findings = self._preparer.findings

    @property
    def signed_as_numbers(self) -> set[str]:
        """The columns whose cells were signed as numbers, though they may turn out to be text."""
        return {name for signer in self._signers.values() for name in signer.signed_as_numbers}

    def rows(
        self, split: str, name: str, read: Read, part: tuple[Bookmark, SourceNotes] | None = None
    ) -> Iterator[tuple[Prepared, np.ndarray | None]]:
        """A source's prepared chunks, each with its rows' positions before any row steps.

        For a part of a source, `part` has the bookmark to move on, and the notes to add to.
        """
        source, prepare = f"{split}/{name}", self._preparer.prepare
        if part:
            prepare = partial(self._preparer.prepare_part, mark=part[0], notes=part[1])
        chunks = read(self._declared, self._chunk_bytes)
        with naming_split(split):
            if self._steps:
                stepped = SteppedSource(self._steps, source, chunks)
                for prepared in prepare(source, stepped):
                    yield prepared, stepped.source_positions(prepared.positions)
            else:
                for prepared in prepare(source, chunks):
                    yield prepared, None
