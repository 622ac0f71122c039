"""`type: duration`."""

from __future__ import annotations

import re
from datetime import timedelta
from typing import TYPE_CHECKING, Literal

from shardmill.kinds.kind import Classes, Conversions
from shardmill.kinds.number import Number
from shardmill.kinds.preview import Preview

if TYPE_CHECKING:
    import pyarrow as pa

    from shardmill.formats.manifest import Column

_SECONDS = {"h": 3600, "m": 60, "s": 1}


class Duration(Number):
    """A length of time such as `1h30m`, stored as seconds. A bare number counts in `unit`."""

    unit: Literal["h", "m", "s"] = "s"

    def convert(self, values: pa.Array, conversions: Conversions) -> pa.Array:
        import pyarrow as pa

        texts = values.cast(pa.string()).to_pylist()
        seconds = [self._seconds(text) if text else None for text in texts]
        return conversions.to_numbers(pa.array(seconds, pa.int64()))

    def _seconds(self, text: str) -> int:
        from shardmill.compute.rejected import Rejected

        if not re.fullmatch(r"\d+|(\d+[hms])+", text):
            raise Rejected("it is not a duration such as 1h30m")
        parts = re.findall(r"(\d+)([hms]?)", text)
        return sum(int(count) * _SECONDS[unit or self.unit] for count, unit in parts)

    @classmethod
    def preview(cls, value: pa.Scalar, column: Column, classes: Classes) -> Preview:
        return Preview(str(timedelta(seconds=value.as_py())))
