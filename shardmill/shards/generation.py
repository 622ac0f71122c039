"""The values that a generation passes through on its way from sources to shards.

    Unread -> Surveyed -> Selected -> Finished

The scatter pass surveys a generation. Its columns and the rows to drop are then settled from the
surveys of all generations, and the gather pass finishes it. An earlier build of the same inputs
can stand in for either pass.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

import numpy as np

from shardmill.base.disk import write_bytes
from shardmill.base.errors import Error
from shardmill.columns.convert import Recipe
from shardmill.columns.fingerprint import SettledFacts
from shardmill.columns.overflow import segment_column
from shardmill.columns.schema import Schema
from shardmill.formats.blocks import checksum
from shardmill.formats.columns_lock import digest
from shardmill.formats.corrections import CORRECTIONS
from shardmill.formats.manifest import POSITION_BITS
from shardmill.jobs.runner import Runner
from shardmill.params.row_keys import Rows
from shardmill.params.sections import Params
from shardmill.project import WORK, Project
from shardmill.readers.column_names import fold, twins
from shardmill.revisions.previous import Previous
from shardmill.rows.pipeline import RowPipeline
from shardmill.rows.signatures import MINHASH
from shardmill.shards.budget import Budget
from shardmill.shards.built import GenerationRecord, adopt, find_record
from shardmill.shards.drop_log import DropPart
from shardmill.shards.generation_inputs import GenerationInputs
from shardmill.shards.order import Order
from shardmill.shards.reuse import inputs_key
from shardmill.shards.scatter import splits_of
from shardmill.shards.spill import Run
from shardmill.shards.step_sources import row_params_of
from shardmill.shards.survey import Survey

PREFIX = "reshuffle"


@dataclass(frozen=True)
class ReshuffleContext:
    """The settings and services that all the generations of one reshuffle share."""

    project: Project
    params: Params
    recipes: Mapping[str, Recipe]
    runner: Runner
    budget: Budget
    previous: Previous | None
    pipeline: RowPipeline

    @property
    def is_one_at_a_time(self) -> bool:
        """Whether this machine's disk is to hold one generation at a time."""
        return self.runner.exchange.saves_disk

    def may_keep(self, size: int) -> bool:
        """Whether files of this size may stay on this machine while other generations are built."""
        return self.runner.exchange.may_keep(size)

    def share(self, content: bytes) -> str:
        """Put a small file where steps can read it, and return its key."""
        key = f"{PREFIX}/shared/{checksum(content):016x}"
        write_bytes(self.project / WORK / key, content)
        return self.runner.exchange.share(self.project / WORK / key, key)


@dataclass(frozen=True)
class GenerationPlan:
    """What is known of a generation before a source is read.

    `key` is a digest of all that it is built from, and `work` its folder in the exchange.
    `row_params` is the section `rows` of params.yaml, as it applies to this generation's split.
    """

    inputs: GenerationInputs
    row_params: Rows
    order: Order
    key: str
    work: str

    @property
    def splits(self) -> list[str]:
        """The splits that its sources give rows to."""
        return splits_of(self.inputs.split, self.row_params)

    def spill_folder(self, settled: SettledFacts | None) -> str:
        if settled is None:
            return f"{self.work}-unsigned"
        return f"{self.work}-{digest(sorted(settled.text), sorted(settled.twin_names))}"


@dataclass(frozen=True)
class Unread:
    """A generation whose sources are to be read, with what is settled of its columns so far.

    Only signatures depend on `settled`. Where it is None, none are made.
    """

    plan: GenerationPlan
    settled: SettledFacts | None = field(default_factory=SettledFacts)


@dataclass(frozen=True)
class Surveyed:
    """A generation whose sources have been read, by this build or by an earlier one.

    `signatures` has the files of each kind. `signed_as_numbers` names the columns whose cells were
    hashed as numbers, and is None if an earlier build read them. `runs` is None unless the rows are
    spilled. `drop_parts` has the files of the rows that this build dropped while it read them.
    """

    plan: GenerationPlan
    survey: Survey
    signatures: Mapping[str, Sequence[Path]]
    signed_as_numbers: frozenset[str] | None = None
    runs: tuple[Run, ...] | None = None
    drop_parts: Sequence[tuple[DropPart, Path]] = ()


@dataclass(frozen=True)
class GenerationColumns:
    """The columns that a generation's rows get, once every generation has been surveyed.

    `settled` has the facts about them that signatures depend on, and `key` is a digest of both.
    """

    schema: Schema
    settled: SettledFacts
    key: str


@dataclass(frozen=True)
class Selected:
    """A generation whose columns and rows are fixed. `dropped` has the origins to leave out."""

    surveyed: Surveyed
    columns: GenerationColumns
    dropped: np.ndarray

    @property
    def plan(self) -> GenerationPlan:
        return self.surveyed.plan

    @cached_property
    def name(self) -> str:
        """The name of its folder among the finished generations."""
        return f"{self.plan.key}-{self.columns.key}-{checksum(self.dropped.tobytes()):016x}"


@dataclass(frozen=True)
class Finished:
    """A generation of this build whose shards exist.

    `built` is the record of its files, and `is_new` tells whether this build wrote them.
    """

    plan: GenerationPlan
    survey: Survey
    built: GenerationRecord
    is_new: bool


def start_generation(context: ReshuffleContext, inputs: GenerationInputs) -> Unread | Surveyed:
    """Plan a generation. An earlier build of the same inputs spares reading them for a survey."""
    if len(inputs.inputs) >= 2 ** (64 - POSITION_BITS):
        raise Error(f"{inputs.split} has over 16 million new files. Put them in archives.")
    params, names = context.params, (item.source.name for item in inputs.inputs)
    order = Order.of(params.shuffle.seed, names, segment_column(context.recipes))
    key = inputs_key(params, context.recipes, inputs, context.pipeline)
    # What a killed build left is of no use to a release that reads differently.
    work = f"{PREFIX}/{digest(key, CORRECTIONS, params.rows.corrections)}"
    plan = GenerationPlan(inputs, row_params_of(params, inputs.split), order, key, work)
    adopt(context.project, params, context.previous, key)
    return _surveyed_earlier(context, plan, f"{key}-*") or Unread(plan)


def _surveyed_earlier(
    context: ReshuffleContext, plan: GenerationPlan, pattern: str
) -> Surveyed | None:
    built = find_record(context.project, context.params, pattern)
    if built is None:
        return None
    files = built.provenance.fingerprints.items()
    return Surveyed(plan, built.survey(), {kind: [built.path(file)] for kind, file in files})


def settle_columns(
    context: ReshuffleContext, surveyed: Surveyed, whole: Schema
) -> GenerationColumns:
    """A generation's part of the schema of the whole build."""
    schema, settled = whole.of_part(surveyed.survey.findings), SettledFacts()
    if context.pipeline.corpus_steps:
        alike, spellings = twins(whole.columns), schema.spellings.items()
        text = {name for name, column in schema.columns.items() if column.type == "text"}
        settled = SettledFacts(
            frozenset(spelt for spelt, name in spellings if name in text),
            frozenset(spelt for spelt, name in spellings if fold(name) in alike),
        )
    columns = list(schema.columns.items())
    key = digest(columns, schema.classes, schema.spellings, sorted(settled.twin_names))
    return GenerationColumns(schema, settled, key)


def confirm_survey(
    context: ReshuffleContext, surveyed: Surveyed, columns: GenerationColumns
) -> Unread | Surveyed:
    """Find a survey that holds for the settled columns, or else have the sources read again."""
    plan, settled = surveyed.plan, columns.settled
    if surveyed.signed_as_numbers is None:
        earlier = _surveyed_earlier(context, plan, f"{plan.key}-{columns.key}-*")
        return earlier or Unread(plan, settled)
    if settled.twin_names or surveyed.signed_as_numbers & settled.text:
        return Unread(plan, settled)  # its rows were hashed on a guess that has proved wrong
    return surveyed


def finished_earlier(context: ReshuffleContext, selected: Selected) -> Finished | None:
    """The shards of just these rows and columns, if an earlier build left them."""
    built = find_record(context.project, context.params, selected.name)
    return Finished(selected.plan, selected.surveyed.survey, built, is_new=False) if built else None


def to_read_again(selected: Selected) -> Unread:
    """Have a generation's rows spilled. A MinHash costs as much as the rest, so it is made once."""
    has_minhash = any(kind.startswith(MINHASH) for kind in selected.surveyed.signatures)
    return Unread(selected.plan, None if has_minhash else selected.columns.settled)


def after_reading_again(selected: Selected, read: Surveyed) -> Selected:
    """Give a generation the result of `to_read_again`, with all that signing its rows gave."""
    if to_read_again(selected).settled is None:
        earlier, remarks = selected.surveyed, read.survey.remarks
        remarks.parts |= earlier.survey.remarks.parts
        remarks.warnings = earlier.survey.remarks.warnings
        read = replace(read, signatures=earlier.signatures)
    return replace(selected, surveyed=read)


def drop_spills(
    context: ReshuffleContext, surveyed: Surveyed, settled: SettledFacts | None
) -> Surveyed:
    """Free the room of its spills, and that of any shards. What the sources showed is kept."""
    plan = surveyed.plan
    for folder in {plan.work, *map(plan.spill_folder, (None, SettledFacts(), settled))}:
        context.runner.exchange.remove(folder)
    return replace(surveyed, runs=None)
