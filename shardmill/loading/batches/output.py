"""The form that each column takes in a batch."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from numbers import Real
from typing import Literal, get_args

import numpy as np

from shardmill.base.errors import Error, suggest
from shardmill.formats.manifest import NO_TAG, Column
from shardmill.kinds.kind import ColumnKind, Dtype
from shardmill.kinds.table import kind_of
from shardmill.loading.planning.batching import whole_number
from shardmill.loading.planning.mix import Mix
from shardmill.loading.planning.selection import Selection
from shardmill.revisions.stored_tokenizers import load_pad_id

ROW_ID = "row_id"
# NumPy has no bfloat16, so such a column stays float32 until it is a tensor.
_BFLOAT16 = "bfloat16"


_DTYPES = (*get_args(Dtype), _BFLOAT16)
_PADDED_KEYS = ("mask", "length")
_PACKED_KEYS = (*_PADDED_KEYS, "position_ids", "segment_ids", "cu_seqlens")


@dataclass(frozen=True)
class Padding:
    """Sequences are filled with `value`, on one `side`, to a length that `multiple` divides.

    Without a `value`, tokens are filled with their tokenizer's pad id, and all else with 0.
    """

    value: float | None = None
    side: Literal["right", "left"] = "right"
    multiple: int = 1

    def __post_init__(self) -> None:
        if not isinstance(self.value, Real | None):
            raise Error(f"Padding's value must be a number, not {self.value!r}.")
        if self.side not in ("right", "left"):
            raise Error(f'Padding\'s side must be "right" or "left", not {self.side!r}.')
        multiple = whole_number("Padding's multiple", self.multiple, least=1, below=2**24)
        object.__setattr__(self, "multiple", multiple)

    @property
    def fill(self) -> float:
        return 0 if self.value is None else self.value

    def width(self, longest: int) -> int:
        """Round up the longest row's length. The result is never 0, which few models accept."""
        return -(-max(longest, 1) // self.multiple) * self.multiple

    def places(self, width: int) -> np.ndarray:
        """Number the places of a padded row from the side that is not padded.

        A batch's row has a real step at each place where this is below its length.
        """
        return np.arange(width)[:: 1 if self.side == "right" else -1]

    def check(self, name: str, dtype: np.dtype) -> None:
        """Refuse a value that the type of the column `name` cannot hold."""
        value = self.fill
        if dtype.kind == "f":
            fits = not np.isfinite(value) or abs(value) <= float(np.finfo(dtype).max)
        else:
            low, high = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
            fits = low <= value <= high and value == int(value)
        if not fits:
            raise Error(
                f"The padding value {value} does not fit column {name!r}, which is {dtype}. "
                "Choose another value, or a wider type with cast."
            )


@dataclass(frozen=True)
class Output:
    """The form of one column in a batch: a tensor or, without `dtype`, a list.

    It has `padding` if its rows are sequences. A sequence `is_bare` if it is in step with another,
    whose mask and lengths describe both.
    """

    dtype: np.dtype | None = None
    shape: tuple[int, ...] = ()
    padding: Padding | None = None
    pack: int | None = None
    is_bare: bool = False
    kind: type[ColumnKind] = ColumnKind  # which gives a list its values
    is_multi_hot: bool = False

    def added_keys(self, name: str) -> list[str]:
        keys = _PACKED_KEYS if self.pack else _PADDED_KEYS if self.padding else ()
        return [f"{name}_{key}" for key in keys if not self.is_bare]


@dataclass(frozen=True)
class BatchForm:
    """What a batch holds. The columns in `bfloat16` are cast last, once they are tensors.

    `paddings` are the usual one and the exceptions by name, for the rows that a transform makes.
    """

    outputs: dict[str, Output]
    id_key: str | None
    bfloat16: list[str]
    paddings: tuple[Padding, dict[str, Padding]]

    @classmethod
    def of(
        cls,
        selection: Selection,
        cast: Mapping[str, object] | None,
        padding: Padding | Mapping[str, Padding] | None,
        row_ids: bool,
        adds_keys: bool,
    ) -> "BatchForm":
        """Check a loader's arguments, and work out the form of its batches.

        With `adds_keys`, a transform may make the sequences that `padding` names.
        """
        columns, pack = selection.columns, selection.batching.pack
        dtypes = _dtype_names(cast, columns)
        usual, named = paddings(padding)
        paddable = [name for name, column in columns.items() if _can_be_padded(column)]
        if not adds_keys and (stray := [name for name in named if name not in paddable]):
            raise Error(
                f"padding names {stray[0]!r}, which is not a loaded sequence. "
                f"{suggest(stray[0], paddable)}"
            )
        if pack and not selection.packed:
            raise Error(f"pack packs {selection.measured[0]!r}, which columns leaves out. Add it.")
        for name, column in columns.items():
            if column.follows:
                value = named[name].value if name in named else None
                if value is None and name in selection.mix.classes:
                    value = NO_TAG
                named[name] = replace(named.get(column.follows, usual), value=value)
            elif column.tokenizer and named.get(name, usual).value is None:
                named[name] = replace(named.get(name, usual), value=_pad_id(selection.mix, name))
        outputs = {
            name: _output(
                name,
                column,
                len(selection.mix.classes[name]) if column.multiple else 0,
                dtypes.get(name),
                named.get(name, usual),
                pack if name in selection.packed else None,
                # A transform's rows are taken out of the batch by each column's own mask.
                is_bare=column.follows in columns and not adds_keys,
            )
            for name, column in columns.items()
        }
        _check_keys(outputs, row_ids)
        narrow = [name for name, dtype in dtypes.items() if dtype == _BFLOAT16]
        return cls(outputs, ROW_ID if row_ids else None, narrow, (usual, named))

    def multiple(self, names: Sequence[str]) -> int:
        """Find the least length whose multiples need no more padding in any of these columns."""
        usual, named = self.paddings
        padded = (
            named.get(name, usual) if output.kind.HOLDS_FILES else output.padding
            for name, output in self.outputs.items()
            if name in names
        )
        return math.lcm(*(padding.multiple for padding in padded if padding))


def paddings(
    padding: Padding | Mapping[str, Padding] | None,
) -> tuple[Padding, dict[str, Padding]]:
    """Divide `padding` into that of any sequence, and the exceptions by name."""
    if padding is None or isinstance(padding, Padding):
        return padding or Padding(), {}
    if isinstance(padding, Mapping) and all(isinstance(p, Padding) for p in padding.values()):
        return Padding(), dict(padding)
    raise Error(
        f"padding is {padding!r}. Give shardmill.Padding(value, side, multiple), or a dict with "
        "one for each of some columns."
    )


def _pad_id(mix: Mix, name: str) -> int:
    """Find the pad id of the datasets' shared tokenizer, preferably in one that records it."""
    recording = (data for data in mix.datasets if data.columns[name].pad_id is not None)
    return load_pad_id(next(recording, mix.datasets[0]).reader, name)


def _can_be_padded(column: Column) -> bool:
    """Whether it is a sequence, or holds files that a decoder may make one of."""
    kind = kind_of(column)
    return column.type == "sequence" or (kind.HOLDS_FILES and kind.is_padded(dimensions=1))


def _dtype_names(
    cast: Mapping[str, object] | None, columns: Mapping[str, Column]
) -> dict[str, str]:
    """Check `cast`, and name each of its types, which may be torch's, NumPy's or names already."""
    if not isinstance(cast, Mapping | None):
        raise Error(f'cast is {cast!r}. Give types by column, as in {{"x": "float32"}}.')
    names = {}
    for column, dtype in (cast or {}).items():
        if column not in columns:
            raise Error(f"cast names {column!r}, which is not loaded. {suggest(column, columns)}")
        name = names[column] = getattr(dtype, "__name__", str(dtype)).removeprefix("torch.")
        if name not in _DTYPES:
            raise Error(f"cast cannot make {column!r} {name}. {suggest(name, _DTYPES)}")
        if kind_of(columns[column]).HOLDS_FILES:
            raise Error(f"cast cannot make numbers of the files in {column!r}. Use decode.")
    return names


def _output(
    name: str,
    column: Column,
    classes: int,
    cast: str | None,
    padding: Padding,
    pack: int | None,
    *,
    is_bare: bool,
) -> Output:
    """Work out one column's form. `classes` is their number, for a column with several labels."""
    kind = kind_of(column)
    if cast:
        dtype = np.dtype("float32" if cast == _BFLOAT16 else cast)
    elif (usual := kind.batch_dtype(column)) is not None:
        dtype = usual
    else:
        return Output(kind=kind)
    if column.multiple:
        return Output(dtype, (classes,), is_multi_hot=True)
    if column.type != "sequence":
        return Output(dtype, column.shape)
    padding.check(name, dtype)
    return Output(dtype, column.shape, padding, pack, is_bare)


def _check_keys(outputs: Mapping[str, Output], row_ids: bool) -> None:
    added = [key for name, output in outputs.items() for key in output.added_keys(name)]
    if clashes := [key for key in added + [ROW_ID] * row_ids if key in outputs]:
        raise Error(
            f"A batch would have two keys {clashes[0]!r}: the column, and one that the loader "
            "adds. Leave the column out with columns=[...], or rename it in the source."
        )
