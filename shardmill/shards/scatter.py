"""Pass one: decode some sources, and spill their rows in runs sorted by key."""

from collections.abc import Mapping
from copy import deepcopy
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import BinaryIO

import numpy as np
import pyarrow as pa

from shardmill.base.errors import Error, TransientError
from shardmill.base.remarks import collecting, note_library, note_part
from shardmill.columns.convert import Recipe
from shardmill.columns.findings import Findings
from shardmill.columns.fingerprint import SettledFacts
from shardmill.columns.prepare import Prepared
from shardmill.columns.source_notes import SourceNotes
from shardmill.columns.text.engine import using_engine
from shardmill.compute.lists import array_count, weight
from shardmill.compute.sorting import ROUGH_GRAIN, sort_roughly
from shardmill.formats.corrections import TOKENIZER
from shardmill.formats.manifest import ORIGIN, POSITION_BITS
from shardmill.jobs.exchange import Exchange
from shardmill.jobs.records import load_record, save_record
from shardmill.params.row_keys import Rows
from shardmill.readers.bookmark import Bookmark, Excerpt
from shardmill.rows.cluster_pipeline import ClusterPipeline
from shardmill.rows.pipeline import RowPipeline
from shardmill.rows.pipeline_run import PipelineRun
from shardmill.rows.signatures import GROUPS, HELD_OUT, SOURCE_ORIGINS, write_signatures
from shardmill.rows.source_rows import JobSource, rows_of_sources
from shardmill.shards.budget import Budget
from shardmill.shards.drop_log import DropLog, DropPart
from shardmill.shards.generation_inputs import Input
from shardmill.shards.order import Order
from shardmill.shards.spill import (
    BYTES_PER_ARRAY,
    SORTING_BYTES_PER_ROW,
    SOURCE_ORIGIN,
    Run,
    extend_run,
    joined,
    start_run,
)
from shardmill.shards.survey import Survey

# A batch costs this much beyond its buffers, which matters when each holds one small file.
_BATCH_OVERHEAD_BYTES = 2000


@dataclass(frozen=True)
class ScatterJob:
    """A job that reads some sources, or an `excerpt` of one, and spills their rows to `file`.

    `first` numbers the first input within its generation. Recipes name tokenizers by key.
    """

    label: str
    file: str
    exchange: Exchange
    split: str
    first: int
    inputs: tuple[Input, ...]
    recipes: Mapping[str, Recipe]
    row_params: Rows
    settled: SettledFacts | None
    order: Order
    budget: Budget
    page_bytes: int
    pipeline: RowPipeline | ClusterPipeline
    excerpt: Excerpt | None = None


@dataclass
class Scattered:
    """The result of a scatter job.

    `signatures` gives the kind and the checksum of each file of them, by its key.
    An excerpt has `end` and `notes`. Its `failure` may be due only to where it was told to start.
    """

    survey: Survey = field(default_factory=Survey)
    runs: list[Run] = field(default_factory=list)
    signatures: dict[str, tuple[str, int]] = field(default_factory=dict)
    signed_as_numbers: set[str] = field(default_factory=set)
    dropped: list[DropPart] = field(default_factory=list)
    end: Bookmark = field(default_factory=Bookmark)
    notes: SourceNotes = field(default_factory=SourceNotes)
    failure: str | None = None


def splits_of(split: str, row_params: Rows) -> list[str]:
    """The splits that a split's sources give rows to."""
    return [split, *(row_params.holdout.names if row_params.holdout else ())]


def scatter(job: ScatterJob) -> Scattered:
    """Run a scatter job, unless its record shows that an interrupted build finished it."""
    exchange = job.exchange
    done = load_record(exchange, f"{job.file}.json", Scattered)
    if done and exchange.exists(job.file):
        return done
    recipes = {
        name: replace(r, tokenizer=r.tokenizer and exchange.read(r.tokenizer).to_pybytes().decode())
        for name, r in job.recipes.items()
    }
    with (
        job.pipeline.for_job(exchange) as pipeline,
        exchange.writing(job.file) as path,
        path.open("wb") as out,
        collecting() as remarks,
        using_engine(job.budget.engine_threads),
    ):
        run = PipelineRun(
            pipeline, job.split, job.row_params, recipes, job.budget.chunk_bytes, job.settled
        )
        spiller = _Spiller(job, out)
        scratch = path.with_name(f".unpacked{path.name}")
        result, excerpt, part = spiller.result, deepcopy(job.excerpt), None
        result.survey.findings, result.survey.remarks = run.findings, remarks
        result.survey.steps = run.tallies
        if excerpt:
            result.end = excerpt.mark
            part = result.end, result.notes
        sources = [_job_source(item, exchange, scratch, excerpt) for item in job.inputs]
        log = DropLog(exchange, job.file, job.first, job.budget.chunk_bytes)
        rows = rows_of_sources(run, sources, lambda number: partial(log.add, number), part)
        try:
            for number, prepared, positions in rows:
                spiller.add(job.first + number, prepared, positions)
        except Error as error:
            if not excerpt or isinstance(error, TransientError):
                raise
            result.failure = str(error)
            return result
        spiller.flush()
        log.flush()
        _note_what_ran(job, run.findings)
    result.signed_as_numbers, result.dropped = run.signed_as_numbers, log.parts
    save_record(exchange, f"{job.file}.json", result)
    return result


def _job_source(
    item: Input, exchange: Exchange, scratch: Path, excerpt: Excerpt | None
) -> JobSource:
    read = partial(item.read, exchange, scratch=scratch, excerpt=excerpt)
    return JobSource(item.source.name, item.digests, read, item.size)


def _note_what_ran(job: ScatterJob, findings: Findings) -> None:
    """Record the libraries and the conversions that shaped the rows."""
    note_library("shardmill", "pyarrow", "numpy")
    if job.row_params.holdout:
        note_part("holdout")
    for name, seen in findings.columns.items():
        note_part(*(f"type: {form.role}" for form, _ in seen.forms if form.role))
        if (recipe := job.recipes.get(name)) and recipe.tokenizer:
            note_library("tokenizers")
            note_part(TOKENIZER)
        elif recipe:
            note_library(*recipe.params.libraries)


class _Spiller:
    """Holds rows until they fill a run. Rows of different splits or schemas make separate runs."""

    def __init__(self, job: ScatterJob, out: BinaryIO) -> None:
        self._job, self._out = job, out
        self._held: dict[tuple[str, bytes], list[pa.RecordBatch]] = {}
        self._signatures: dict[str, list[np.ndarray]] = {}
        self._bytes = 0
        self.result = Scattered()

    def add(self, source: int, prepared: Prepared, source_positions: np.ndarray | None) -> None:
        start = np.uint64(source << POSITION_BITS)
        origins = prepared.positions.astype(np.uint64) + start
        rows = prepared.rows.append_column(ORIGIN, pa.array(origins))
        if source_positions is not None:
            stored = source_positions.astype(np.uint64) | start
            rows = rows.append_column(SOURCE_ORIGIN, pa.array(stored))
        if rows.nbytes > self._job.budget.run_bytes // 2:  # a huge record: spare it a copy
            self.flush()
        # The segments of one row share its origin, and are not duplicates of each other.
        first, sides = prepared.starts_record, prepared.sides
        stays = first if sides is None else first & (sides == 0)
        for kind, signatures in prepared.signatures.items():
            for name, own in ((kind, stays), (kind + HELD_OUT, first & ~stays)):
                self._hold_signatures(name, signatures.compress(own, axis=0), origins[own])
        if prepared.signatures and source_positions is not None:
            self._hold_signatures(SOURCE_ORIGINS, stored[first], origins[first])
        for number, split in enumerate(splits_of(self._job.split, self._job.row_params)):
            self._hold(split, rows if sides is None else rows.filter(sides == number))
            if (groups := prepared.groups) is not None:
                own = first & (sides == number) & groups.any(axis=1)
                self._hold_signatures(GROUPS + split, groups[own], origins[own])
        if self._bytes >= self._job.budget.run_bytes - self._job.budget.chunk_bytes:
            self.flush()

    def _hold_signatures(self, kind: str, signatures: np.ndarray, origins: np.ndarray) -> None:
        if len(origins):
            self._signatures.setdefault(kind, []).append(np.column_stack([signatures, origins]))
            self._bytes += 3 * (signatures.nbytes + origins.nbytes)

    def _hold(self, split: str, rows: pa.RecordBatch) -> None:
        if rows.num_rows:
            self._held.setdefault((split, rows.schema.serialize().to_pybytes()), []).append(rows)
            self._bytes += rows.nbytes + rows.num_rows * SORTING_BYTES_PER_ROW
            self._bytes += _BATCH_OVERHEAD_BYTES + array_count(rows.schema.types) * BYTES_PER_ARRAY

    def flush(self) -> None:
        job, result = self._job, self.result
        for split, schema in list(self._held):
            rows = joined(self._held.pop((split, schema)))
            result.survey.rows[split] += rows.num_rows
            result.survey.weights[split] += sum(map(weight, rows.columns))
            keys = job.order.keys(rows)
            run = start_run(self._out, job.file, split, rows.schema, ROUGH_GRAIN)
            extend_run(self._out, run, rows, keys, sort_roughly(keys), job.page_bytes)
            del rows, keys  # before the next schema's rows are joined
            result.runs.append(run)
        for kind, records in self._signatures.items():
            key = f"{job.file}.{len(result.signatures)}.signatures"
            with job.exchange.writing(key) as path:
                written = write_signatures(path, np.concatenate(records), kind)
            result.signatures[key] = kind, written
        self._signatures, self._bytes = {}, 0
