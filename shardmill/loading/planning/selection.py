"""Which rows and columns a loader reads, and what the plan needs to know of them."""

import logging
import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, reduce

import numpy as np
import pyarrow as pa

from shardmill.base.errors import Error, suggest
from shardmill.index.summary import Lengths, generation_buckets
from shardmill.loading.planning.batching import Batching, round_up
from shardmill.loading.planning.mix import Mix
from shardmill.loading.planning.pieces import Measure, Span
from shardmill.loading.planning.runs import apportion
from shardmill.loading.planning.steps import Steps
from shardmill.revisions.dataset import Dataset
from shardmill.revisions.reader import SplitReader
from shardmill.stored.index_files import measured_columns
from shardmill.stored.manifest import Column, encode_type

log = logging.getLogger(__name__)

_ALONE = 'pass overlong="alone" to give each its own batch'


@dataclass(frozen=True)
class Part:
    """A generation that gives `rows` rows to each epoch. Its first row has the id `first_id`."""

    reader: SplitReader
    generation: int
    first_id: int
    rows: int

    @property
    def size(self) -> int:
        return self.reader.generations[self.generation].rows

    def measure(self, columns: Sequence[str]) -> Measure:
        mapped = [Lengths(self.reader, self.generation, name) for name in columns]
        return lambda rows: reduce(
            np.maximum, (lengths[rows].astype(np.int64) for lengths in mapped)
        )


class Selection:
    def __init__(
        self, data: Dataset | Mix, columns: Sequence[str] | None, batching: Batching
    ) -> None:
        if not isinstance(data, Dataset | Mix):
            raise Error(
                f"Loader reads a Dataset or a Mix, not {type(data).__name__}. Open one with "
                'shardmill.Dataset("path/to/project").'
            )
        self.mix = data if isinstance(data, Mix) else Mix([data])
        self.batching = batching
        self.columns = _shared_columns(self.mix, columns)
        self.parts = _parts(self.mix, batching.limit)

    @cached_property
    def measured(self) -> list[str]:
        """The columns whose longest sequence is a row's length."""
        first, *others = (measured_columns(data.reader.manifest) for data in self.mix.datasets)
        if not first:
            raise Error(
                "max_tokens, pack and step_tokens count tokens, and the data has no sequence "
                "column. Give a text column a tokenizer in params.yaml, or use batch_size."
            )
        if differing := [other for other in others if set(other) != set(first)]:
            raise Error(
                f"The mixed datasets are indexed by different columns, {first} and {differing[0]}. "
                "Give them the same index.length in params.yaml."
            )
        return first

    @cached_property
    def packed(self) -> list[str]:
        """The loaded columns that `pack` lays side by side."""
        return [n for n in self.columns if self.batching.pack and self.leader(n) in self.measured]

    @property
    def repeats(self) -> bool:
        """Whether an epoch has some row more than once."""
        return any(part.rows > part.size for part in self.parts)

    @property
    def moves_on(self) -> bool:
        """Whether the epochs differ in their rows, as where a part is not taken whole."""
        is_whole = all(part.rows % part.size == 0 for part in self.parts)
        return self.batching.shuffle and self.batching.limit is None and not is_whole

    def leader(self, name: str) -> str:
        """The sequence that a column is in step with, which for most is the column itself."""
        return self.mix.datasets[0].columns[name].follows or name

    def step_tokens(self, steps: Steps, columns: Sequence[str], every: int) -> list[int]:
        """The tokens of these columns, over all ranks, in each run of `every` steps."""
        by_column = (
            steps.totals(
                [part.measure([name]) for part in self.parts],
                every,
                is_cut=name in self.measured,
            )
            for name in map(self.leader, columns)
        )
        return list(map(sum, zip(*by_column, strict=True)))

    def spans(self, epoch: int) -> list[Span]:
        """The plan's input. A part that is not taken whole goes on where the last epoch ended."""
        moves_on = self.moves_on
        return [
            replace(span, start=epoch * part.rows % part.size) if moves_on else span
            for part, span in zip(self.parts, self._spans, strict=True)
        ]

    def check_lengths(self, overlong: str) -> None:
        """Refuse rows that no batch can hold, unless they may each have a batch to themselves."""
        if overlong not in ("error", "alone"):
            raise Error(f'overlong must be "error" or "alone", not {overlong!r}.')
        batching = self.batching
        room = batching.pack or batching.max_tokens
        if room is None or batching.cut:
            return
        columns, count, longest = " or ".join(map(repr, self.measured)), 0, 0
        for buckets in filter(None, (span.buckets for span in self._spans)):
            padded = round_up(np.maximum(buckets.lengths, 1), batching.multiple)
            count += int(buckets.counts[padded > room].sum())
            longest = max(longest, int(buckets.lengths[-1]))
        if not count:
            return
        setting = "pack" if batching.pack else "max_tokens"
        fact = (
            f"{count:,} of the rows are longer in {columns} than {setting}={room}; the longest "
            f"takes {longest} tokens"
        )
        remedy = "set max_length in params.yaml"
        if batching.multiple > 1:
            rounded = round_up(np.maximum(longest, 1), batching.multiple)
            fact += f", or {rounded} once padded to Padding(multiple={batching.multiple})"
            remedy = "lower that multiple" if longest <= room else remedy
        if overlong == "error" or batching.pack:
            other = "pass cut=True to cut rows" if batching.pack else _ALONE
            raise Error(f"{fact}. Raise {setting}, {other}, or {remedy}.")
        log.warning("%s. Each gets a batch of its own, which exceeds the budget.", fact)

    def announce(self) -> None:
        """Say which rows are repeated or left out."""
        if len(self.mix.datasets) > 1:
            log.info("Each epoch reads %r.", self.mix)
        if (limit := self.batching.limit) is not None:
            warnings.warn(
                f"limit={limit}: this loader reads ONLY {min(limit, len(self.mix)):,} of "
                f"{len(self.mix):,} rows. Remove limit before real training.",
                stacklevel=3,
            )

    def describe_row(self, row_id: int) -> str:
        return f"row {row_id} ({self.mix.trace(row_id)})"

    def __getstate__(self) -> dict[str, object]:
        return {name: value for name, value in self.__dict__.items() if name != "_spans"}

    @cached_property
    def _spans(self) -> list[Span]:
        spans = []
        for part in self.parts:
            blocks = part.reader.blocks(part.generation)
            span = Span(blocks["rows"], blocks["decoded_size"], rows=part.rows)
            if not self.batching.fixed_rows:
                span = replace(span, lengths=part.measure(self.measured))
            if not self.batching.full_size:
                span = replace(span, buckets=generation_buckets(part.reader, part.generation))
            spans.append(span)
        return spans


def _parts(mix: Mix, limit: int | None) -> list[Part]:
    parts = []
    shares = mix.rows if limit is None else apportion(min(limit, len(mix)), mix.rows)
    for data, share, first_id in zip(mix.datasets, shares, mix.first_ids, strict=False):
        sizes = [generation.rows for generation in data.reader.generations]
        if limit is not None and share <= len(data):
            taken = np.diff(np.minimum(np.cumsum([0, *sizes]), share)).tolist()
        else:
            taken = apportion(share, sizes)
        for generation, rows in enumerate(taken):
            if rows:
                parts.append(
                    Part(data.reader, generation, first_id + sum(sizes[:generation]), rows)
                )
    return parts


def _shared_columns(mix: Mix, names: Sequence[str] | None) -> dict[str, Column]:
    if names is None:
        names = [name for data in mix.datasets for name in data.columns]
    elif not (isinstance(names, list | tuple) and names and all(isinstance(n, str) for n in names)):
        raise Error(f'columns is {names!r}. Give a list of names, as in ["text", "label"].')
    for data in mix.datasets:
        if missing := [name for name in names if name not in data.columns]:
            remedy = suggest(missing[0], data.columns)
            if len(mix.datasets) > 1:
                remedy = "Name the columns that all the datasets have, with columns=[...]."
            raise Error(f"{data!r} has no column {missing[0]!r}. {remedy}")
    return {name: _shared_column(mix, name) for name in names}


def _shared_column(mix: Mix, name: str) -> Column:
    """One column that holds each dataset's values, provided that they mean the same."""
    shared = mix.datasets[0].columns[name]
    for data in mix.datasets:
        column, classes = data.columns[name], data.classes.get(name, [])
        arrow_type = _wider(shared.arrow_type, column.arrow_type)
        if arrow_type is None or (column.type, column.shape) != (shared.type, shared.shape):
            cause = f"is {column.describe()}, not {shared.describe()}. Declare one type"
        elif _tokenizer(column) != _tokenizer(shared):
            cause = "has another tokenizer. Name the same tokenizer.json"
        elif column.follows != shared.follows:
            cause = "belongs to another sequence. Declare it alike"
        elif classes != mix.classes.get(name, [])[: len(classes)]:
            cause = "numbers its classes differently. Declare the same classes"
        else:
            if arrow_type != shared.arrow_type:
                shared = Column(**{**shared.model_dump(), "arrow": encode_type(arrow_type)})
            continue
        raise Error(
            f"Column {name!r} cannot be mixed: in {data!r} it {cause} in each params.yaml, or "
            "leave the column out with columns=[...]."
        )
    return shared


def _wider(first: pa.DataType, second: pa.DataType) -> pa.DataType | None:
    schemas = [pa.schema([("", arrow_type)]) for arrow_type in (first, second)]
    try:
        return pa.unify_schemas(schemas, promote_options="permissive").types[0]
    except pa.ArrowException:
        return None


def _tokenizer(column: Column) -> object:
    return getattr(column.tokenizer, "md5", column.tokenizer)
