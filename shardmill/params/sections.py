"""The keys of params.yaml and their defaults."""

from typing import Annotated, Literal, Self

from pydantic import Field, StrictBool, field_validator, model_validator

from shardmill.base.values import Count, Fraction, Size, SplitName, Value
from shardmill.params.column_keys import Columns
from shardmill.params.entry import Entry
from shardmill.params.row_keys import Rows

# What messages say wherever the source files are needed and may not be pushed.
WITHHELD = (
    "A column has `drop: true`, so the source files stay off the DVC remote unless "
    "gates.allow_pushing_dropped is set."
)


class Shuffle(Value):
    """The `shuffle` section: how rows are ordered and divided into shards."""

    seed: Count = 0
    shard_size: Size = 64_000_000
    shards: Annotated[int, Field(strict=True, ge=1, le=1_000_000)] | None = None
    compression: Literal["zstd", "lz4"] | None = None
    generation_size: Size | None = None


class Index(Value):
    """The `index` section: which lengths are indexed, and in how many buckets."""

    length: str | None = None
    buckets: Annotated[int, Field(strict=True, ge=1, le=1024)] = 64


class Gates(Value):
    """The `gates` section: what stops a build from being published."""

    max_row_drop: Fraction | None = 0.1
    allow_schema_change: StrictBool = False
    max_quarantined: Fraction | None = 0.01
    allow_empty_source: StrictBool = False
    allow_stale_sources: StrictBool = False
    allow_pushing_dropped: StrictBool = False


class Cluster(Value):
    """The `runtime.cluster` section: a Dask scheduler, and where its workers exchange files."""

    address: str
    exchange: str


class Runtime(Value):
    """The `runtime` section: settings that never change the shards' bytes."""

    memory: Size = 1_000_000_000
    workers: Annotated[int, Field(strict=True, ge=1, le=1024)] = 2
    offline: StrictBool = False
    store: str | None = None
    cluster: Cluster | None = None


class Params(Value):
    """The checked content of params.yaml."""

    sources: Annotated[dict[SplitName, tuple[Entry, ...]], Field(min_length=1)]
    columns: Columns = Field(default_factory=dict)
    rows: Rows = Rows()
    shuffle: Shuffle = Shuffle()
    index: Index = Index()
    gates: Gates = Gates()
    runtime: Runtime = Runtime()

    @property
    def withholds_sources(self) -> bool:
        """Whether the source files must stay off the DVC remote, as they have a dropped column."""
        drops = any(column.drop for column in self.columns.values())
        return drops and not self.gates.allow_pushing_dropped

    @field_validator("rows")
    @classmethod
    def _key_is_the_default_group(cls, rows: Rows) -> Rows:
        holdout = rows.holdout
        if not (holdout and rows.key) or "by" in holdout.model_fields_set:
            return rows
        return rows.model_copy(update={"holdout": holdout.model_copy(update={"by": rows.key})})

    @model_validator(mode="after")
    def _key_is_stored_whole(self) -> Self:
        column = self.columns.get(self.rows.key or "")
        if column and (column.drop or column.tokenizer or column.max_length):
            raise ValueError(
                f"rows.key needs the values of {self.rows.key!r} as they are, but `columns` "
                f"{'drops' if column.drop else 'tokenizes or cuts'} them. Name a column that is "
                "stored whole. To keep a group's rows in one split, rows.holdout.by is enough."
            )
        return self

    @model_validator(mode="after")
    def _sections_agree(self) -> Self:
        if holdout := self.rows.holdout:
            if "train" not in self.sources:
                raise ValueError("rows.holdout takes rows from train. Add sources.train.")
            if taken := [name for name in holdout.names if name in self.sources]:
                key = "splits" if holdout.splits else "split"
                raise ValueError(
                    f"rows.holdout would make the split {taken[0]!r}, which sources has "
                    f"already. Set rows.holdout.{key} to another name."
                )
        self.rows.check_splits(self.sources)
        split = {
            name: column for name, column in self.columns.items() if column.overflow == "split"
        }
        if len({(column.max_length, column.stride) for column in split.values()}) > 1:
            raise ValueError(
                f"the columns with `overflow: split` ({', '.join(split)}) are split in step. "
                "Give them the same max_length and stride."
            )
        return self

    @model_validator(mode="after")
    def _key_is_stored_as_it_is(self) -> Self:
        column = self.columns.get(self.rows.key or "")
        if column and (fitted := column.given_keys() & {"standardize", "unknown"}):
            raise ValueError(
                f"rows.key names {self.rows.key!r}, but {min(fitted)} can store different values "
                "of it as one. Name another key, or use rows.holdout.by to keep its rows together."
            )
        return self
