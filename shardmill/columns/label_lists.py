"""Rows that have any number of labels."""

import ast
import json
import re
from collections.abc import Callable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardmill.columns.cells import trimmed
from shardmill.compute.lists import is_listlike, lengths_of, lists_from
from shardmill.compute.rejected import Rejected, reject_where, wrong_type
from shardmill.kinds.kind import ColumnKind

_SEPARATORS = "[,;|]"
# A name in quotes, a number, or a bare name up to the next comma.
_ITEM = re.compile(r"""("(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*')|(-?[\d.]+(?![^\s,])|[^\s,][^,]*)""")


def convert_items(lists: pa.Array, convert: Callable[[pa.Array], pa.Array]) -> pa.Array:
    """Convert the items of lists. A bad item makes its row a bad one."""
    try:
        items = convert(lists.flatten())
    except Rejected as error:
        if not error.rows:
            raise
        rows = _row_of_each_item(lists)
        reasons = {int(rows[item]): why for item, why in reversed(error.rows.items())}
        raise Rejected(rows=dict(reversed(reasons.items()))) from None
    return lists_from(items, lengths_of(lists), lists)


def to_label_lists(
    array: pa.Array, params: ColumnKind, convert: Callable[[pa.Array], pa.Array]
) -> pa.Array:
    """Find each row's distinct labels.

    `convert` makes labels of the items, and `missing` of a null.
    """
    if array.type in (pa.string(), pa.binary()):
        array = _from_cells(array.cast(pa.string()), params.separator)
    elif not is_listlike(array.type):  # a file in which no row has more than one
        array = lists_from(array.drop_null(), array.is_valid().to_numpy(zero_copy_only=False))
    lengths, items = lengths_of(array), array.flatten()
    if params.missing is not None:
        places = np.insert(np.arange(len(items)), np.cumsum(lengths)[lengths == 0], -1)
        lengths, items = np.maximum(lengths, 1), items.take(pa.array(places, mask=places < 0))
    lists = lists_from(items, lengths)
    if items.type == pa.null() and not len(items):  # nothing tells names from numbers yet
        return lists
    return _distinct(convert_items(lists, convert))


def as_items(array: pa.Array) -> pa.Array:
    """Take words, or their tags, from lists or from cells with spaces between the items."""
    if array.type in (pa.string(), pa.null()):
        text = array.cast(pa.string())
        lists = _from_cells(text, " ")
        return lists_from(lists.flatten(), lengths_of(lists), text)
    if not is_listlike(array.type):
        raise wrong_type(array.type, "a list")
    return array


def _from_cells(cells: pa.Array, separator: str | None) -> pa.Array:
    """Make lists of cells such as `a|b`, or of a list as JSON or pandas writes it."""
    cells = trimmed(cells)
    lists = pc.split_pattern_regex(cells, re.escape(separator) if separator else _SEPARATORS)
    if (bracketed := pc.match_substring_regex(cells, r"(?s)^\[.*\]$")).true_count:
        written = pa.array(map(_written_list, cells.filter(bracketed).to_pylist()), lists.type)
        own = np.cumsum(bracketed.fill_null(False).to_numpy(zero_copy_only=False))
        is_written = np.diff(own, prepend=0) > 0
        rows = np.where(is_written, len(lists) + own - 1, np.arange(len(lists)))
        lists = pa.concat_arrays([lists, written]).take(rows)
    items = trimmed(lists.flatten())
    return _only(lists_from(items, lengths_of(lists)), items.is_valid().to_numpy(False))


def _written_list(cell: str) -> list[str]:
    """Parse a list in brackets. NumPy writes no commas, so the items are found one by one."""
    names = []
    for quoted, bare in _ITEM.findall(cell[1:-1]):
        try:
            names.append(bare or _unquoted(quoted))
        except (ValueError, SyntaxError):
            raise Rejected("it is not a list of labels") from None
    return names


def _unquoted(text: str) -> str:
    return json.loads(text) if text[0] == '"' else ast.literal_eval(text)


def _distinct(lists: pa.Array) -> pa.Array:
    """Drop each row's repeated labels, and reject a row that looks like a flag for each class."""
    items, rows = lists.flatten(), _row_of_each_item(lists)
    is_first = _is_first_in_row(lists)
    is_flag = pc.is_in(items.cast(pa.string()), pa.array(["0", "1"])).to_numpy(False)
    reject_where(
        np.bincount(rows[is_flag & ~is_first], minlength=len(lists)) > 0,
        lambda _: (
            "it repeats 0 or 1, as a flag for each class would. List the classes that the row "
            "has, or declare the column as a tensor"
        ),
    )
    return _only(lists, is_first)


def without_repeats(lists: pa.Array) -> pa.Array:
    return _only(lists, _is_first_in_row(lists))


def _is_first_in_row(lists: pa.Array) -> np.ndarray:
    """Tell for each item whether its row has not had it before."""
    codes = lists.flatten().dictionary_encode()
    pairs = _row_of_each_item(lists) * len(codes.dictionary) + codes.indices.to_numpy()
    is_first = np.zeros(len(pairs), bool)
    is_first[np.unique(pairs, return_index=True)[1]] = True
    return is_first


def _row_of_each_item(lists: pa.Array) -> np.ndarray:
    return np.repeat(np.arange(len(lists)), lengths_of(lists))


def _only(lists: pa.Array, wanted: np.ndarray) -> pa.Array:
    lengths = np.bincount(_row_of_each_item(lists)[wanted], minlength=len(lists))
    return lists_from(lists.flatten().filter(wanted), lengths)
