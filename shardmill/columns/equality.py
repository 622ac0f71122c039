"""What "equal" means: one spelling for each value, whichever format or writer it came from.

A value that is spelt in the plain way is its own spelling. That must never change, since a row's
side of a holdout follows from it.
"""

import json

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardmill.columns.cells import INTEGER_PATTERN
from shardmill.columns.numbers import as_lists, to_numbers
from shardmill.compute.lists import is_listlike, lengths_of, lists_from, offsets_of
from shardmill.compute.value_bytes import float_text, holds_numbers, plain_value

_EXPONENT = r"([eE][-+]?[0-9]{1,3})?"
# What a column of cells is inferred to be numbers from, and what a declared number takes as well.
_NUMBER = rf"-?((0|[1-9][0-9]*)(MARK[0-9]*)?|MARK[0-9]+){_EXPONENT}|-?(nan|NaN|inf|Inf|Infinity)"
_PADDED_NUMBER = rf"[-+]?([0-9]+(MARK[0-9]*)?|MARK[0-9]+){_EXPONENT}|(?i:[-+]?(nan|inf|infinity))"


def plain_numbers(text: pa.Array, decimal: str, *, padded: bool = False) -> pa.Array:
    """Respell blanks, and numbers such as `12.0` or, if `padded`, `007`.

    If there are none, the result is `text` itself.
    """
    # Regular expressions are slow, and a column of counts or ids needs none.
    if not (padded or pc.ascii_is_decimal(text).false_count):
        return text
    number = (_PADDED_NUMBER if padded else _NUMBER).replace("MARK", f"[{decimal}]")
    chosen = pc.match_substring_regex(text, rf"^(\s*({number})\s*|\s+)$")
    if chosen.true_count:
        chosen = pc.and_not(chosen, pc.match_substring_regex(text, INTEGER_PATTERN))
    if not chosen.true_count:
        return text
    chosen = chosen.fill_null(False)
    cells = pc.replace_substring(pc.ascii_trim_whitespace(text.filter(chosen)), decimal, ".")
    floats = pc.if_else(pc.equal(cells, ""), None, cells).cast(pa.float64())
    # A whole number is cut from its text, as it may have more digits than a float holds.
    whole = pc.extract_regex(cells, r"^(?:\+|(?P<sign>-))?0*(?P<digits>[1-9][0-9]*)(?:\.0*)?$")
    digits = pc.binary_join_element_wise(*whole.flatten(), "")
    is_code = pc.and_(pc.is_inf(floats), pc.match_substring_regex(cells, "[0-9]"))  # as 12e456
    plain = pc.coalesce(digits, pc.if_else(is_code, cells, float_text(floats)))
    respelt = pc.replace_with_mask(text, chosen, plain)
    return text if respelt.equals(text) else respelt


def plain_names(text: pa.Array) -> pa.Array:
    """Respell names without outer spaces, and in one Unicode form."""
    return pc.utf8_normalize(pc.utf8_trim_whitespace(text), "NFC")


def plain_lists(values: pa.Array, *, are_flags: bool) -> pa.Array:
    """Respell nested lists of numbers, and text such as `[1, 2]`, as flat lists of numbers."""
    if holds_numbers(values.type) or not (values.type == pa.string() or is_listlike(values.type)):
        return values
    items, ends = as_lists(values), np.arange(len(values) + 1)
    while is_listlike(items.type):
        ends, items = offsets_of(lengths_of(items))[ends], items.flatten()
    return lists_from(to_numbers(items, "bool" if are_flags else None, "."), np.diff(ends))


def plain_json(text: pa.Array) -> pa.Array:
    """Respell JSON with its keys in order, and one spelling of spaces, escapes and numbers."""
    values = (
        text and json.dumps(json.loads(text, parse_float=_plain_float), sort_keys=True)
        for text in text.to_pylist()
    )
    return pa.array(values, pa.string())


def _plain_float(text: str) -> object:
    return plain_value(float(text))
