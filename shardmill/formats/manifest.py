"""The manifest: everything that a revision holds, named by content."""

import base64
import hashlib
from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Annotated, Any, ClassVar, Literal

import numpy as np
import pyarrow as pa
from pydantic import AfterValidator, Field, NonNegativeInt, PositiveInt

from shardmill.base.dtypes import numpy_dtype
from shardmill.base.values import Value
from shardmill.formats.document import Added, Document
from shardmill.formats.parent import Parent

# The one column of a shard that is not the user's: uint64, a source's number within its
# generation above POSITION_BITS bits of the row's position in that source.
ORIGIN = "__origin"
POSITION_BITS = 40
NO_TAG = -100  # in a column of tags, at a token that starts no word

_ShortDigest = Annotated[str, Field(pattern="^[0-9a-f]{16}$")]


def _inside_project(path: str) -> str:
    if any(part in ("", ".", "..") or "\\" in part for part in path.split("/")):
        raise ValueError("the path leaves the project")
    return path


def encode_type(arrow_type: pa.DataType) -> str:
    return base64.b64encode(pa.schema([("", arrow_type)]).serialize()).decode()


def decode_type(encoded: str) -> pa.DataType:
    try:
        return pa.ipc.read_schema(pa.py_buffer(base64.b64decode(encoded))).types[0]
    except (pa.ArrowException, OSError, IndexError, EOFError) as error:
        raise ValueError("it is not an Arrow type") from error


def _valid_type(encoded: str) -> str:
    decode_type(encoded)
    return encoded


class File(Value):
    """A file of a revision. `path` starts at the project; `md5` is its address in DVC."""

    path: Annotated[str, AfterValidator(_inside_project)]
    md5: Annotated[str, Field(pattern="^[0-9a-f]{32}$")]
    size: NonNegativeInt


class Shard(File):
    """An Arrow file of shuffled rows."""

    rows: NonNegativeInt


class DroppedFile(File):
    """A record of dropped rows. `checksum` is of its values, and so the same from any writer."""

    rows: NonNegativeInt
    checksum: _ShortDigest


class Column(Value):
    """A column as stored. `type` is one of a fixed set of layouts, whatever its kind.

    Tokenized text and log-mel audio are sequences; `other` is any further Arrow type. A tensor
    is a flat fixed-size list with its `shape` here; a sequence's `shape` is that of one step.
    """

    type: Literal[
        "number", "tensor", "sequence", "text", "json", "bytes", "label", "image", "audio", "other"
    ]
    arrow: Annotated[str, AfterValidator(_valid_type)]
    shape: tuple[NonNegativeInt, ...] = ()
    tokenizer: Literal["bytes"] | File | None = None
    max_length: NonNegativeInt | None = None
    follows: Annotated[str | None, Added()] = None  # the sequence that this one is in step with
    template: Annotated[File | None, Added()] = None
    pad_id: Annotated[NonNegativeInt | None, Added()] = None  # what its tokenizer pads with
    sample_rate: Annotated[PositiveInt | None, Added()] = None  # at which recordings are measured
    # What `standardize` subtracted and divided by: a number, or one for each feature.
    mean: Annotated[float | tuple[float, ...] | None, Added()] = None
    std: Annotated[float | tuple[float, ...] | None, Added()] = None
    multiple: Annotated[bool, Added(version=2)] = False  # a label that is a list of classes
    kind: Annotated[str | None, Added()] = None  # a kind that extends the one that `type` names

    @cached_property
    def arrow_type(self) -> pa.DataType:
        return decode_type(self.arrow)

    @property
    def number_dtype(self) -> np.dtype:
        """The type of the numbers in a number, a tensor or a sequence."""
        return numpy_dtype(pa.float32() if self._leaf_type == pa.null() else self._leaf_type)

    @property
    def has_lengths(self) -> bool:
        """Whether it can give each row a length: as a sequence, in samples, or as its number."""
        are_whole_numbers = self.type == "number" and self.number_dtype.kind in "iu"
        return self.type == "sequence" or bool(self.sample_rate) or are_whole_numbers

    @property
    def _leaf_type(self) -> pa.DataType:
        leaf = self.arrow_type
        while hasattr(leaf, "value_type"):
            leaf = leaf.value_type
        return leaf

    def __repr_args__(self) -> Iterator[tuple[str | None, object]]:
        yield None, self.describe()
        shown = {"tokenizer", "max_length", "follows", "sample_rate"}
        yield from ((k, getattr(v, "path", v)) for k, v in self if k in shown and v is not None)

    def describe(self) -> str:
        """Give the type in a few words, such as `tensor uint8[28, 28]`."""
        if self.type == "other":
            return str(self.arrow_type)
        name = self.kind or self.type
        if self.type not in ("number", "tensor", "sequence"):
            return f"{name}s" if self.multiple else name
        numbers = "null" if self._leaf_type == pa.null() else self.number_dtype.name
        return f"{name} {numbers}{list(self.shape) or ''}"


class Provenance(Value):
    """What a generation was built from, and what any copy of the project needs to reuse it.

    `inputs` is a digest of its files and params. `columns` and `dropped` are digests of what other
    generations had a say in: the types and classes that it was given, and its duplicates.
    """

    inputs: _ShortDigest
    columns: _ShortDigest
    dropped: _ShortDigest
    corrections: dict[str, NonNegativeInt]
    libraries: dict[str, str]
    survey: File
    fingerprints: Annotated[dict[str, File], Added()] = Field(default_factory=dict)

    holds_out_by_content: Annotated[bool, Added()] = False

    @property
    def name(self) -> str:
        return f"{self.inputs}-{self.columns}-{self.dropped}"


class StepRows(Value):
    """How many rows a row step took and gave, and how many it dropped for each reason."""

    name: str
    rows_in: NonNegativeInt
    rows_out: NonNegativeInt
    dropped: Annotated[dict[str, NonNegativeInt], Added()] = Field(default_factory=dict)


class Generation(Value):
    """Rows that were shuffled together. One that has no rows has no shards."""

    number: NonNegativeInt
    rows: NonNegativeInt
    shards: tuple[Shard, ...]
    blocks: File
    sources: File
    quarantine: File | None = None
    class_counts: dict[str, tuple[NonNegativeInt, ...]] = Field(default_factory=dict)
    quarantined: NonNegativeInt = 0
    duplicates: NonNegativeInt = 0
    cut_rows: dict[str, NonNegativeInt] = Field(default_factory=dict)
    cut_tokens: dict[str, NonNegativeInt] = Field(default_factory=dict)
    index: dict[str, File] = Field(default_factory=dict)
    counts: Annotated[dict[str, NonNegativeInt], Added()] = Field(default_factory=dict)
    steps: Annotated[tuple[StepRows, ...], Added()] = ()
    dropped: Annotated[DroppedFile | None, Added()] = None  # all but its duplicates
    repeats: Annotated[DroppedFile | None, Added()] = None
    # Readers of version 1 take any unknown field for damage. This has them ask for an upgrade.
    built_from: Annotated[Provenance | None, Added(version=2)] = None

    def row_files(self) -> list[File]:
        """List the files that hold its rows and say where they came from."""
        return [*self.shards, self.blocks, self.sources, *filter(None, [self.quarantine])]

    def dropped_files(self) -> list[DroppedFile]:
        """List the records of the rows that its sources lost. A holdout's are those of train."""
        return list(filter(None, [self.dropped, self.repeats]))

    def files(self) -> list[File]:
        built = self.built_from
        for_reuse = [built.survey, *built.fingerprints.values()] if built else []
        return [*self.row_files(), *self.dropped_files(), *self.index.values(), *for_reuse]

    def moved(self, number: int, place: Callable[[str], str]) -> "Generation":
        """Copy it under another number, with each file at `place(path)`."""
        return _moved(self, place).model_copy(update={"number": number})


def _moved(value: Any, place: Callable[[str], str]) -> Any:
    if isinstance(value, File):
        return value.model_copy(update={"path": place(value.path)})
    if isinstance(value, Value):
        return value.model_copy(update=_moved(dict(value), place))
    if isinstance(value, dict):
        return {key: _moved(item, place) for key, item in value.items()}
    holds_files = isinstance(value, tuple) and value and isinstance(value[0], File)
    return tuple(_moved(file, place) for file in value) if holds_files else value


class Split(Value):
    """A split's rows, as the generations that hold them."""

    generations: tuple[Generation, ...]

    @property
    def rows(self) -> int:
        return sum(generation.rows for generation in self.generations)

    @property
    def shards(self) -> list[Shard]:
        return [shard for generation in self.generations for shard in generation.shards]


class ReadAs(Value):
    """The params by which the sources were read, with which dropped rows are read again.

    `entries` has each entry's `format` and `options`, by split and in the order of sources.lock.
    `types` are the columns' declared ones, and `hidden` names the columns that have `drop: true`.
    """

    entries: dict[str, tuple[dict[str, Any], ...]]
    types: dict[str, str]
    hidden: tuple[str, ...]


class Manifest(Document):
    """The list of all that a revision holds.

    The reshuffle stage writes this as its catalog; the index stage adds the index to it.
    """

    VERSION: ClassVar[int] = 2
    REMEDY: ClassVar[str] = "Run `shardmill verify --repair`, or build again."

    libraries: dict[str, str]
    columns: dict[str, Column]
    classes: dict[str, tuple[str | int, ...]]
    splits: dict[str, Split]
    overlap: dict[str, dict[str, NonNegativeInt]] = Field(default_factory=dict)
    length: str | None = None
    key: Annotated[str | None, Added()] = None  # the column that names each row's record
    parents: Annotated[tuple[Parent, ...], Added()] = ()
    warnings: Annotated[tuple[str, ...], Added()] = ()
    read_as: Annotated[ReadAs | None, Added()] = None  # only if it has a record of dropped rows

    def generations(self) -> list[Generation]:
        return [generation for split in self.splits.values() for generation in split.generations]

    def files(self) -> list[File]:
        """List every file that the revision names, once each."""
        found = [c.tokenizer for c in self.columns.values() if isinstance(c.tokenizer, File)]
        found += [column.template for column in self.columns.values() if column.template]
        found += [file for generation in self.generations() for file in generation.files()]
        return list({file.path: file for file in found}.values())


class SourceRecord(Value):
    """A source, the digest of each of its files by name in the lock, and the rows read."""

    name: str
    digests: dict[str, str]
    rows: NonNegativeInt


class SourceList(Document):
    """A generation's sources, in the order that ORIGIN numbers them."""

    REMEDY: ClassVar[str] = Manifest.REMEDY

    sources: tuple[SourceRecord, ...]


def revision_of(manifest_bytes: bytes) -> str:
    return hashlib.sha256(manifest_bytes).hexdigest()
