"""Values declared as numbers, tensors or sequences, checked and given that form."""

import math

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardmill.columns.cells import cell_traits, parse_cells, trimmed, type_of_cells
from shardmill.compute.lists import is_listlike, is_numeric, lengths_of, lists_from, offsets_of
from shardmill.compute.rejected import Rejected, reject_where, wrong_type
from shardmill.readers.reading import MISSING_NUMBERS

_GROUPED = r"^-?\d+([^\pL\d]\d{3})+(\.\d*)?$"


def is_missing(cells: pa.Array) -> pa.Array:
    # Not a constant: Arrow imports pandas, if it is installed, for the first array that it makes.
    return pc.is_in(cells, pa.array(MISSING_NUMBERS))


def _has_separators(_: int) -> str:
    return (
        "its separators leave its value in doubt. Set the source's options.decimal to its decimal "
        "mark, '.' or ','. If that is set, correct the value: only thousands may be set apart"
    )


def tidy_cells(cells: pa.Array, decimal: str) -> pa.Array:
    """Respell cells of numbers as inference expects them: `+007` is 7, and `NA` is null."""
    cells = trimmed(cells)
    cells = pc.if_else(is_missing(cells), pa.scalar(None, pa.string()), cells)
    reject_where(pc.match_substring(cells, "," if decimal == "." else "."), _has_separators)
    if decimal != ".":
        cells = pc.replace_substring(cells, decimal, ".")
    return pc.replace_substring_regex(cells, r"^\+?(-?)0*([0-9.])", r"\1\2")


def to_floats(cells: pa.Array) -> pa.Array:
    """Parse tidied cells as float64. Only one that spells infinity may become it."""
    try:
        floats = cells.cast(pa.float64())
    except pa.ArrowInvalid:
        if len(cells) == 1:  # bad rows are found by halving, which keeps them in their order
            reject_where(pc.match_substring_regex(cells, _GROUPED), _has_separators)
        raise
    if (infinite := pc.is_inf(floats)).true_count:
        overflowed = pc.and_(infinite, pc.match_substring_regex(cells, "[0-9]"))
        reject_where(overflowed, lambda _: "it is too large for float64")
    return floats


def to_numbers(values: pa.Array, dtype: str | None, decimal: str) -> pa.Array:
    """Convert cells or numbers to `dtype`, or without it to the type that holds them exactly."""
    target = pa.from_numpy_dtype(np.dtype(dtype)) if dtype else None
    if values.type == pa.string():
        values = tidy_cells(values, decimal)
        if target == pa.bool_():
            return values.cast(target)
        exact = type_of_cells(cell_traits(values, "."))
        values = to_floats(values) if exact == pa.string() else parse_cells(values, ".", exact)
    elif pa.types.is_decimal(values.type):
        values = values.cast(pa.float64())
    elif not (is_numeric(values.type) or values.type == pa.null()):
        raise wrong_type(values.type, "a number")
    if target is None or target == values.type:
        return values
    if target == pa.bool_() and values.type != pa.null():
        ends = pc.min_max(values.cast(pa.int64())).as_py().values()
        if not set(ends) <= {0, 1, None}:
            raise Rejected("it is neither 0 nor 1")
    if not pa.types.is_floating(target):
        return values.cast(target)
    narrowed = values.cast(target, safe=False)
    if _infinities(narrowed) > (_infinities(values) if pa.types.is_floating(values.type) else 0):
        raise Rejected(f"it is too large for {dtype}")
    return narrowed


def _infinities(floats: pa.Array) -> int:
    return int(np.isinf(floats.to_numpy(zero_copy_only=False)).sum())


def as_lists(array: pa.Array) -> pa.Array:
    """Cut cells such as `[1, 2]` or `1 2` into lists of cells. Lists stay as they are."""
    if array.type == pa.string():
        bare = pc.utf8_trim(array, "[](), ;\t\r\n")
        items = pc.split_pattern_regex(bare, r"[\s,;\[\]()]+")
        values = items.flatten()
        lengths = lengths_of(items) * (pc.binary_length(bare).fill_null(0).to_numpy() > 0)
        return lists_from(values.filter(pc.not_equal(values, "")), lengths, array)
    if array.type == pa.null():
        return pa.nulls(len(array), pa.list_(pa.null()))
    if not is_listlike(array.type):
        raise wrong_type(array.type, "a list")
    return array


def shape_of_first(lists: pa.Array) -> tuple[int, ...]:
    """Find the shape of the first item at each level of nested lists."""
    shape = []
    while is_listlike(lists.type) and len(lists := lists.drop_null()):
        shape.append(len(lists[0]))
        lists = lists[:1].flatten()
    return tuple(shape)


def _leaves(lists: pa.Array, shape: tuple[int, ...]) -> tuple[pa.Array, np.ndarray]:
    """Flatten nested lists to their numbers, and count each row's. Inner lists must fit `shape`."""
    ends = offsets_of(lengths_of(lists))
    values = lists.flatten()
    inner = []
    while is_listlike(values.type):
        lengths = lengths_of(values)
        inner.append(set(np.unique(lengths).tolist()))
        ends = offsets_of(lengths)[ends]
        values = values.flatten()
    already_flat = inner == [{math.prod(shape)}]
    if (
        len(values)
        and not already_flat
        and inner != [{n} for n in shape[-len(inner) :]][: len(inner)]
    ):
        raise Rejected(f"its inner lists do not fit the shape {list(shape)}")
    return values, np.diff(ends)


def _items(values: pa.Array, dtype: str | None) -> pa.Array:
    values = to_numbers(values, dtype, ".")
    if values.null_count and not pa.types.is_floating(values.type):
        raise Rejected(
            "one of its items is null. Fill it in with rows.map. If no item has over 15 digits, "
            "`dtype: float64` reads it as NaN"
        )
    return values


def to_tensors(array: pa.Array, dtype: str | None, shape: tuple[int, ...]) -> pa.Array:
    """Convert lists or cells to flat tensors, each with as many numbers as `shape` takes."""
    lists, size = as_lists(array), math.prod(shape)
    reject_where(lists.is_null(), lambda _: "it is empty")
    values, counts = _leaves(lists, shape)
    reject_where(
        counts != size,
        lambda row: f"it has {counts[row]} values, but the shape {list(shape)} takes {size}",
    )
    return pa.FixedSizeListArray.from_arrays(_items(values, dtype), size)


def to_sequences(array: pa.Array, dtype: str | None, step: tuple[int, ...]) -> pa.Array:
    """Convert lists or cells to lists of numbers or, with a `step` shape, of flat tensors."""
    lists, size = as_lists(array), math.prod(step)
    values, counts = _leaves(lists, step)
    reject_where(
        counts % size != 0,
        lambda row: f"its {counts[row]} values are not whole steps of shape {list(step)}",
    )
    values = _items(values, dtype)
    steps = pa.FixedSizeListArray.from_arrays(values, size) if step else values
    return lists_from(steps, counts // size, lists)
