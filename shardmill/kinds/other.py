"""The stored type `other`."""

import numbers

from shardmill.kinds.kind import ColumnKind


class Other(ColumnKind):
    """An undeclared column of any further Arrow type, such as a date or a struct."""

    STORED_AS = "other"
    STACKED_TYPES = (numbers.Number,)  # nested values stay lists, as they are without a transform
