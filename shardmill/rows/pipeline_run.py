"""One job's way from a source to prepared rows: reader, row steps, conversion and holdout."""

from collections.abc import Iterable, Iterator, Mapping
from functools import partial

import numpy as np

from shardmill.base.remarks import note_part
from shardmill.columns.convert import Recipe
from shardmill.columns.findings import naming_split
from shardmill.columns.fingerprint import SettledFacts
from shardmill.columns.prepare import Prepared, Preparer
from shardmill.columns.row_content import RowContent
from shardmill.columns.source_notes import SourceNotes
from shardmill.formats.dropped_rows import QUARANTINE, Drop, off_record
from shardmill.params.row_keys import Rows
from shardmill.readers.bookmark import Bookmark
from shardmill.readers.reading import BadRecord, Chunk
from shardmill.rows.corpus_step import checked_chunks
from shardmill.rows.pipeline import Read, RowPipeline
from shardmill.rows.step import STEP_CHUNK_BYTES
from shardmill.rows.tally import StepTally


class PipelineRun:
    """One job's use of a running pipeline, on one source of a split after another.

    `row_params` gives the holdout and `max_bad`. Rows get signatures only if `settled` is given.
    """

    def __init__(
        self,
        pipeline: RowPipeline,
        split: str,
        row_params: Rows,
        recipes: Mapping[str, Recipe],
        chunk_bytes: int,
        settled: SettledFacts | None = None,
    ) -> None:
        self._pipeline, self.split, self._steps = pipeline, split, pipeline.steps_of(split)
        self.recipes, self.declared = recipes, pipeline.declared
        self.tallies = [StepTally(step.params.name) for step in self._steps]
        chunk_bytes //= max((step.expansion for step in pipeline.corpus_steps), default=1)
        chunk_bytes //= max((recipe.overlap for recipe in recipes.values()), default=1)
        self.chunk_bytes = STEP_CHUNK_BYTES if self._steps else max(chunk_bytes, 1)
        self._signers = {}
        if settled is not None:
            self._signers = {s.signature_kind: s.signer(settled) for s in pipeline.corpus_steps}
            note_part(*(step.key for step in pipeline.corpus_steps))
        content = RowContent(pipeline.context.columns)
        self._preparer = Preparer(recipes, row_params, self._signers, content)
        self.findings = self._preparer.findings

    @property
    def has_steps(self) -> bool:
        return bool(self._steps)

    @property
    def signed_as_numbers(self) -> set[str]:
        """The columns whose cells were signed as numbers, though they may turn out to be text."""
        return {name for signer in self._signers.values() for name in signer.signed_as_numbers}

    def rows(
        self,
        name: str,
        digests: Mapping[str, str],
        read: Read,
        part: tuple[Bookmark, SourceNotes] | None = None,
        drop: Drop = off_record,
    ) -> Iterator[tuple[Prepared, np.ndarray | None]]:
        """A source's prepared chunks, each with its rows' positions before any row steps.

        For a part of a source, `part` has the bookmark to move on, and the notes to add to.
        `drop` gets every row that is left out.
        """
        source, prepare = f"{self.split}/{name}", self._preparer.prepare
        if part:
            prepare = partial(self._preparer.prepare_part, mark=part[0], notes=part[1])
        start = part[0].position if part else 0
        chunks = _noting_bad(read(self.declared, self.chunk_bytes), start, drop)
        checked = partial(checked_chunks, () if start else self._pipeline.corpus_steps, source)
        with naming_split(self.split):
            if self._steps:
                stepped = self._pipeline.stepped(
                    self._steps, source, digests, chunks, self.tallies, drop
                )
                for prepared in prepare(source, checked(stepped), drop):
                    yield prepared, stepped.source_positions(prepared.positions)
            else:
                for prepared in prepare(source, checked(chunks), drop):
                    yield prepared, None


def _noting_bad(
    items: Iterable[Chunk | BadRecord], position: int, drop: Drop
) -> Iterator[Chunk | BadRecord]:
    """Pass on a reader's items, of which the first is at `position`, and record the bad ones."""
    for item in items:
        if isinstance(item, BadRecord):
            drop(QUARANTINE, [position], [item.reason])
        position += 1 if isinstance(item, BadRecord) else len(item.rows)
        yield item
