"""How a conversion says that values are bad, and how the bad rows are then found."""

from collections.abc import Callable, Iterator

import numpy as np
import pyarrow as pa

from shardmill.base.causes import cause_of


class Rejected(Exception):
    """Some values are bad. `rows` gives each one's reason, when the conversion knows them.

    A reason never quotes the value.
    """

    def __init__(self, reason: str = "", rows: dict[int, str] | None = None) -> None:
        super().__init__(reason)
        self.rows = rows


BAD_VALUES = (Rejected, pa.ArrowInvalid, pa.ArrowNotImplementedError, pa.ArrowTypeError)


def reason_of(error: Exception) -> str:
    """Say why one of BAD_VALUES was raised."""
    return str(error) if isinstance(error, Rejected) else cause_of(error)


def wrong_type(found: pa.DataType, expected: str) -> Rejected:
    """Reject values for their Arrow type.

    Its inner fields are not named, since their names are data where an object serves as a map.
    """
    return Rejected(f"it holds {str(found).partition('<')[0]}, not {expected}")


def reject_where(bad: pa.Array | np.ndarray, reason: Callable[[int], str]) -> None:
    if isinstance(bad, pa.Array):
        bad = bad.fill_null(False).to_numpy(zero_copy_only=False)
    if bad.any():
        raise Rejected(rows={row: reason(row) for row in np.flatnonzero(bad).tolist()})


def find_bad_rows(
    convert: Callable[[pa.Array], object], array: pa.Array, error: Exception, start: int = 0
) -> Iterator[tuple[int, str]]:
    """Find the rows behind `error`, in order.

    Arrow's casts do not say which row failed: halving does.
    """
    if isinstance(error, Rejected) and error.rows:
        yield from ((start + row, reason) for row, reason in error.rows.items())
    elif len(array) == 1:
        yield start, reason_of(error)
    else:
        middle = len(array) // 2
        for offset, half in ((0, array[:middle]), (middle, array[middle:])):
            try:
                convert(half)
            except BAD_VALUES as inner:
                yield from find_bad_rows(convert, half, inner, start + offset)
