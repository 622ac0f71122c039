"""The record of the rows that reading a generation drops: noted by each job, and then merged."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa

from shardmill.formats.blocks import checksum
from shardmill.formats.dropped_rows import GROUP_ROWS, row_group, write_dropped
from shardmill.formats.manifest import POSITION_BITS, DroppedFile
from shardmill.jobs.exchange import Exchange

_RECORD = np.dtype([("origin", "<u8"), ("cause", "<u4")])
_BYTES_PER_ARRAY = 200


@dataclass(frozen=True)
class DropPart:
    """A file of some dropped rows. A record's cause numbers a step and a reason in `causes`."""

    key: str
    checksum: int
    least_origin: int
    causes: list[tuple[str, str]]


class DropLog:
    """Notes one job's dropped rows, and writes a part whenever they take `most_bytes`.

    `first` numbers the job's first source within its generation.
    """

    def __init__(self, exchange: Exchange, prefix: str, first: int, most_bytes: int) -> None:
        self._exchange, self._prefix, self._first = exchange, prefix, first
        self._most_bytes = most_bytes
        self._held: list[np.ndarray] = []
        self._causes: dict[tuple[str, str], int] = {}
        self._bytes = 0
        self.parts: list[DropPart] = []

    def add(
        self, source: int, step: str, positions: Sequence[int] | np.ndarray, reasons: Sequence[str]
    ) -> None:
        """A `Drop` for the job's source with this number. A position's high bits count on."""
        if not reasons:
            return
        causes = self._causes
        numbers = {why: causes.setdefault((step, why), len(causes)) for why in set(reasons)}
        records = np.empty(len(reasons), _RECORD)
        records["origin"] = positions
        records["origin"] += np.uint64((self._first + source) << POSITION_BITS)
        records["cause"] = [numbers[why] for why in reasons]
        self._held.append(records)
        self._bytes += records.nbytes + _BYTES_PER_ARRAY
        if self._bytes >= self._most_bytes:
            self.flush()

    def flush(self) -> None:
        if not self._held:
            return
        records, key = np.concatenate(self._held), f"{self._prefix}.{len(self.parts)}.dropped"
        with self._exchange.writing(key) as path:
            path.write_bytes(content := records.tobytes())
        least = int(records["origin"].min())
        self.parts.append(DropPart(key, checksum(content), least, list(self._causes)))
        self._held, self._causes, self._bytes = [], {}, 0


def merge_parts(parts: Sequence[tuple[DropPart, Path]], folder: Path, name: str) -> DroppedFile:
    """Write one file, whose bytes do not depend on how the rows were divided among the parts."""
    causes = sorted({cause for part, _ in parts for cause in part.causes})
    steps, reasons = map(pa.array, zip(*causes, strict=True))

    def as_group(records: np.ndarray) -> pa.RecordBatch:
        own = records["cause"]
        return row_group(records["origin"], {"step": steps.take(own), "reason": reasons.take(own)})

    return write_dropped(folder / name, name, map(as_group, _in_groups(_in_order(parts, causes))))


def _in_order(
    parts: Sequence[tuple[DropPart, Path]], causes: Sequence[tuple[str, str]]
) -> Iterator[np.ndarray]:
    """Sort the records. Parts overlap only as far as a step works ahead, so few are held."""
    numbers = {cause: number for number, cause in enumerate(causes)}
    held = np.empty(0, _RECORD)
    for part, path in sorted(parts, key=lambda pair: pair[0].least_origin):
        settled = held["origin"].searchsorted(np.uint64(part.least_origin))
        yield held[:settled]
        records = np.fromfile(path, _RECORD)
        records["cause"] = np.array([numbers[cause] for cause in part.causes])[records["cause"]]
        held = np.concatenate([held[settled:], records])
        held = held[np.lexsort((held["cause"], held["origin"]))]
    yield held


def _in_groups(stretches: Iterable[np.ndarray]) -> Iterator[np.ndarray]:
    held = np.empty(0, _RECORD)
    for records in stretches:
        held = np.concatenate([held, records])
        while len(held) >= GROUP_ROWS:
            yield held[:GROUP_ROWS]
            held = held[GROUP_ROWS:]
    if len(held):
        yield held
