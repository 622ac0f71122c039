"""The order of rows: by a 64-bit hash of the seed, the source's name and the row's position."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import xxhash

from shardmill.formats.manifest import ORIGIN, POSITION_BITS

_GAMMA = np.uint64(0x9E3779B97F4A7C15)
_STEP = 32_768  # rows hashed at a time, so that the temporaries stay in the processor's cache


def _mix(values: np.ndarray) -> np.ndarray:
    """SplitMix64's output function, in place."""
    values ^= values >> np.uint64(30)
    values *= np.uint64(0xBF58476D1CE4E5B9)
    values ^= values >> np.uint64(27)
    values *= np.uint64(0x94D049BB133111EB)
    values ^= values >> np.uint64(31)
    return values


@dataclass(frozen=True)
class Order:
    """The shuffle of one generation, which gives each row its key.

    `salts` has a value for each source. `segments` names the column that numbers a long row's
    segments, if there is one.
    """

    salts: np.ndarray
    segments: str | None

    @classmethod
    def of(cls, seed: int, names: Iterable[str], segments: str | None) -> "Order":
        salts = [xxhash.xxh3_64_intdigest(n.encode(errors="surrogatepass"), seed) for n in names]
        return cls(np.array(salts, np.uint64), segments)

    def keys(self, rows: pa.RecordBatch) -> np.ndarray:
        origins = rows.column(ORIGIN).to_numpy()
        keys = origins & np.uint64(2**POSITION_BITS - 1)
        if self.segments in rows.schema.names:
            keys += _mix(rows.column(self.segments).fill_null(0).to_numpy().astype(np.uint64))
        for start in range(0, len(keys), _STEP):
            part = keys[start : start + _STEP]
            sources = origins[start : start + _STEP] >> np.uint64(POSITION_BITS)
            part *= _GAMMA
            part += self.salts[sources.view(np.int64)]
            _mix(part)
        return keys
