"""One generation on its way from sources to shards: its jobs, and what they gave."""

import json
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pyarrow as pa

from shardmill.base.disk import replacing, write_bytes
from shardmill.base.errors import Error
from shardmill.columns.convert import Recipe
from shardmill.columns.fingerprint import Settled
from shardmill.columns.overflow import segment_column
from shardmill.columns.schema import Schema
from shardmill.compute.lists import array_count, least_row_bytes
from shardmill.formats.blocks import checksum
from shardmill.formats.columns_lock import digest
from shardmill.formats.corrections import CORRECTIONS, numbers_of
from shardmill.formats.manifest import ORIGIN, POSITION_BITS, Provenance
from shardmill.jobs.runner import Runner
from shardmill.params.sections import Params, Shuffle
from shardmill.project import BUILT, WORK, Project
from shardmill.readers.column_names import fold, twins
from shardmill.readers.reading import SHAPE
from shardmill.revisions.previous import Previous
from shardmill.shards.assemble import assemble, file_in, write_file
from shardmill.shards.budget import Budget
from shardmill.shards.built import Built, adopt, find_built
from shardmill.shards.duplicates import ROWS, merge_fingerprints
from shardmill.shards.gather import Gathered, GatherJob, Layout
from shardmill.shards.generation_inputs import GenerationInputs, Input
from shardmill.shards.merge import MergeJob, plan_merges
from shardmill.shards.order import Order
from shardmill.shards.reuse import inputs_key, policy_of
from shardmill.shards.scatter import Scattered, ScatterJob, splits_of
from shardmill.shards.shaping.mapper import Mapper, ShippedMapper
from shardmill.shards.spill import DamagedSpill, Run, divide
from shardmill.shards.survey import Survey

PREFIX = "reshuffle"

_SHARD_VERSION = 1
_BLOCK_BYTES = 256_000
_MAX_BLOCKS = 1_000_000
# A generation needs many blocks to spread evenly over an epoch, but each costs some 500 bytes.
_WANTED_BLOCKS, _MIN_BLOCK_BYTES, _MIN_BLOCKS = 1024, 2000, 32
_HEADER_BYTES_PER_ARRAY, _NEGLIGIBLE_BYTES = 48, 8_000_000
_MAX_JOB_SOURCES = 2000


@dataclass(frozen=True)
class Build:
    """What all the generations of a build share."""

    project: Project
    params: Params
    recipes: Mapping[str, Recipe]
    runner: Runner
    budget: Budget
    previous: Previous | None
    mapper: Mapper | None

    def may_keep(self, size: int) -> bool:
        """Whether files of this size may stay on this machine once their turn is over."""
        exchange = self.runner.exchange
        if exchange.remote is None:
            return True
        return exchange.is_local and exchange.remote.has_room(self.project.root, size)

    def share(self, content: bytes) -> str:
        """Put a small file where steps can read it, and return its key."""
        key = f"{PREFIX}/shared/{checksum(content):016x}"
        write_bytes(self.project / WORK / key, content)
        return self.runner.exchange.share(self.project / WORK / key, key)


class GenerationBuild:
    def __init__(self, build: Build, inputs: GenerationInputs) -> None:
        if len(inputs.inputs) >= 2 ** (64 - POSITION_BITS):
            raise Error(f"{inputs.split} has over 16 million new files. Put them in archives.")
        self._build, self.inputs = build, inputs
        self._policy = policy_of(build.params, inputs.split)
        self.splits = splits_of(inputs.split, self._policy)
        self._order = Order.of(
            build.params.shuffle.seed,
            (item.source.name for item in inputs.inputs),
            segment_column(build.recipes),
        )
        self.key = inputs_key(
            build.params, build.recipes, inputs, build.mapper.code if build.mapper else None
        )
        # What a killed build left is of no use to a release that reads differently.
        self._work = f"{PREFIX}/{digest(self.key, CORRECTIONS)}"
        self._runs: list[Run] | None = None
        self._spill_folders: set[str] = set()
        self.has_spills = False
        self.survey = Survey()
        self.fingerprints: dict[str, list[Path]] = {}
        self._settled, self._guessed = Settled(), set[str]()
        self.finished: Built | None = None
        adopt(build.project, build.params, build.previous, self.key)
        self._take_known(f"{self.key}-*")

    def _take_known(self, pattern: str) -> None:
        """An earlier build of these inputs spares reading them to learn how to finish them."""
        known = find_built(self._build.project, self._build.params, pattern)
        self.is_surveyed = known is not None
        if known:
            self.survey = known.survey()
            files = known.provenance.fingerprints.items()
            self.fingerprints = {kind: [known.path(file)] for kind, file in files}

    def scatter_jobs(self) -> list[ScatterJob]:
        build, exchange = self._build, self._build.runner.exchange
        recipes = {
            name: replace(r, tokenizer=r.tokenizer and build.share(r.tokenizer.encode()))
            for name, r in build.recipes.items()
        }
        inputs = self.inputs.inputs
        mapper: Mapper | ShippedMapper | None = build.mapper
        if not exchange.is_local:
            mapper = build.mapper and build.mapper.shipped(build.share)
            with ThreadPoolExecutor(8) as pool:
                inputs = tuple(pool.map(lambda i: i.shared(exchange, f"{PREFIX}/inputs"), inputs))
        work = f"{self._work}-{digest(sorted(self._settled.text), sorted(self._settled.apart))}"
        self._spill_folders.add(work)
        return [
            ScatterJob(
                _label(self.inputs.split, inputs[start:stop]),
                f"{work}/spill-{start}-{stop}",
                exchange,
                self.inputs.split,
                start,
                inputs[start:stop],
                recipes,
                self._policy,
                self._settled,
                self._order,
                build.budget,
                build.budget.piece_bytes(self.inputs.size),
                mapper,
            )
            for start, stop in _spans(inputs, build.budget.workers)
        ]

    def take_scattered(self, results: list[Scattered]) -> None:
        exchange = self._build.runner.exchange
        self._runs, self.survey, self.fingerprints = [], Survey(), {}
        for result in results:
            self._runs += result.runs
            self.survey.add(result.survey)
            self._guessed |= result.guessed
            for key, (kind, expected) in result.fingerprints.items():
                path = self._build.project / WORK / PREFIX / "collected" / digest(key)
                exchange.collect(key, path)
                if checksum(path.read_bytes()) != expected:
                    exchange.remove(f"{key.rsplit('.', 2)[0]}.json")
                    raise DamagedSpill(f"{key} changed on disk. Run again.")
                self.fingerprints.setdefault(kind, []).append(path)
        self.is_surveyed = self.has_spills = True

    @property
    def spilled_bytes(self) -> int:
        return sum(run.size for run in self._runs or ())

    def drop_spills(self) -> None:
        """Free their room, and that of any shards. What reading the sources showed is kept."""
        for folder in (self._work, *self._spill_folders):
            self._build.runner.exchange.remove(folder)
        self.has_spills = False

    def settle_columns(self, schema: Schema) -> None:
        """Fix the columns that the rows get. If they are new, the sources are to be read again."""
        self._schema = part = schema.of_part(self.survey.findings)
        if self._policy.dedup:
            alike, spellings = twins(schema.columns), part.spellings.items()
            text = {name for name, column in part.columns.items() if column.type == "text"}
            self._settled = Settled(
                frozenset(spelt for spelt, name in spellings if name in text),
                frozenset(spelt for spelt, name in spellings if fold(name) in alike),
            )
        apart = sorted(self._settled.apart)
        self._columns = digest(list(part.columns.items()), part.classes, part.spellings, apart)
        if self._runs is None:
            self._take_known(f"{self.key}-{self._columns}-*")
        elif apart or self._guessed & self._settled.text:
            self.is_surveyed = False  # its rows were hashed on a guess that has proved wrong

    def settle_duplicates(self, dropped: np.ndarray) -> None:
        """Fix the rows to leave out, and look for a folder that has the rest."""
        self._dropped = dropped
        self._name = f"{self.key}-{self._columns}-{checksum(dropped.tobytes()):016x}"
        self.finished = find_built(self._build.project, self._build.params, self._name)

    @property
    def shard_bytes(self) -> int:
        """About what the shards will take. A null weighs nothing, but takes a value's room."""
        least = least_row_bytes(column.arrow_type for column in self._schema.columns.values())
        return max(self.survey.weights.total(), self.survey.rows.total() * least)

    def merge_jobs(self) -> list[MergeJob]:
        """Those of the next pass, which take over their runs until `take_merged`."""
        build, runs, jobs = self._build, self._runs or [], []
        self._runs = []
        for split in self.splits:
            own = [run for run in runs if run.split == split]
            left, merging = plan_merges(own, self._order, build.budget, build.runner.exchange)
            self._runs += left
            jobs += merging
        return jobs

    def take_merged(self, runs: list[Run]) -> None:
        self._runs = [*(self._runs or ()), *runs]

    def gather_jobs(self) -> list[GatherJob]:
        build, jobs = self._build, []
        is_collected = build.may_keep(self.shard_bytes)
        dropped = build.share(self._dropped.tobytes()) if len(self._dropped) else None
        arrow_schema = _arrow_schema(self._schema)
        types = arrow_schema.types
        row_bytes = least_row_bytes(types)
        kept = 1 - len(self._dropped) / max(self.survey.rows.total(), 1)
        for split in (split for split in self.splits if self.survey.rows[split]):
            rows, size = self.survey.rows[split] * kept, self.survey.weights[split] * kept
            layout = _layout(int(rows), int(size), types, build.params.shuffle)
            runs = [run for run in self._runs or () if run.split == split]
            memory = max(sum(run.memory for run in runs), 1)
            fit = layout.shards * build.budget.run_bytes // memory
            step = max(min(fit, -(-layout.shards // build.budget.workers)), 1)
            for first in range(0, layout.shards, step):
                shards = range(first, min(first + step, layout.shards))
                low, high = layout.first_key(shards.start), layout.first_key(shards.stop)
                jobs.append(
                    GatherJob(
                        f"{split} generation {self.inputs.number}, from shard {first}",
                        f"{self._work}/{self._name}/{split}",
                        build.runner.exchange,
                        shards,
                        divide(runs, low, high, build.budget.run_bytes, row_bytes),
                        layout,
                        self._schema,
                        arrow_schema,
                        self._order,
                        dropped,
                        is_collected,
                    )
                )
        return jobs

    def take_gathered(self, results: list[tuple[GatherJob, Gathered]]) -> None:
        with replacing(self._build.project / BUILT / self._name) as folder:
            provenance, schema = self._write_provenance(folder), _arrow_schema(self._schema)
            generations = {}
            for split in self.splits:
                own = [pair for pair in results if pair[0].folder.endswith(f"/{split}")]
                generations[split] = assemble(
                    folder, split, self.inputs, self.survey, own, schema, provenance
                )
            Built.seal(folder, generations)
        self.finished = Built.open(
            self._build.project / BUILT / self._name, self._build.runner.exchange.remote
        )

    def _write_provenance(self, folder: Path) -> Provenance:
        split, remarks, fingerprints = self.inputs.split, self.survey.remarks, {}
        survey = write_file(folder, f"{split}/survey.json", self.survey.to_bytes())
        memory = self._build.params.runtime.memory
        for kind, paths in sorted(self.fingerprints.items()):
            name = f"{split}/{kind}.fingerprints"
            merge_fingerprints(paths, folder / name, memory, distinct=kind != ROWS)
            fingerprints[kind] = file_in(folder, name)
        (inputs, columns, dropped), holdout = self._name.split("-"), self._policy.holdout
        return Provenance(
            inputs=inputs,
            columns=columns,
            dropped=dropped,
            corrections=numbers_of(remarks.parts),
            libraries=dict(sorted(remarks.libraries.items())),
            survey=survey,
            fingerprints=fingerprints,
            holds_out_by_content=bool(holdout and holdout.shares and not holdout.by),
        )


def _spans(inputs: tuple[Input, ...], workers: int) -> Iterator[tuple[int, int]]:
    """Consecutive sources for each scatter job: several jobs a worker, never one a small file."""
    target = min(max(sum(item.size for item in inputs) // (16 * workers), 2_000_000), 256_000_000)
    start = size = 0
    for stop, item in enumerate(inputs, 1):
        size += item.size
        is_last = stop == len(inputs) or inputs[stop].size >= target  # that one may be divided
        if size >= target or stop - start == _MAX_JOB_SOURCES or is_last:
            yield start, stop
            start, size = stop, 0


def _label(split: str, inputs: tuple[Input, ...]) -> str:
    others = f" and {len(inputs) - 1} more" if len(inputs) > 1 else ""
    return f"{split}/{inputs[0].source.name}{others}"


def _layout(rows: int, size: int, types: list[pa.DataType], shuffle: Shuffle) -> Layout:
    shards = shuffle.shards or min(-(-size // shuffle.shard_size), rows)
    fewest = max(min(size // _MIN_BLOCK_BYTES, _WANTED_BLOCKS), _MIN_BLOCKS)
    blocks = min(max(size // _BLOCK_BYTES, fewest), _MAX_BLOCKS)
    block_rows, header = max(rows // blocks, 1), array_count(types) * _HEADER_BYTES_PER_ARRAY
    size = max(size, rows * least_row_bytes(types))
    if rows // block_rows * header > max(size, _NEGLIGIBLE_BYTES):
        # A wide table, whose blocks would be mostly headers. Let those be a fifth at most.
        block_rows = max(rows // max(size // (4 * header), 1), 1)
    return Layout(max(shards, 1), block_rows, shuffle.compression)


def _arrow_schema(schema: Schema) -> pa.Schema:
    fields = [
        pa.field(name, c.arrow_type, metadata={SHAPE: json.dumps(c.shape)} if c.shape else None)
        for name, c in schema.columns.items()
    ]
    version = {"shardmill.format_version": str(_SHARD_VERSION)}
    return pa.schema([*fields, pa.field(ORIGIN, pa.uint64())], version)
