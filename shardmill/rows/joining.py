"""Converting the chunks of many small files as one, since each chunk has a large fixed cost.

What a build finds of a column is put down to the first file that shows it. So chunks are joined
only behind a like one that went alone and gave rows, and no finding depends on what was joined.
"""

from bisect import bisect_right
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import accumulate

import numpy as np
import pyarrow as pa

from shardmill.columns.convert import Recipe, recipe_from_reader
from shardmill.readers.column_names import match_declared
from shardmill.readers.reading import UNTYPED, BadRecord, Chunk

_MOST_JOINED = 512
_OPAQUE = ("text", "image", "audio", "bytes")  # nothing is learned from the values of these


class Joined:
    """Several chunks as one."""

    def __init__(self, parts: Sequence[Chunk]) -> None:
        self._parts = parts
        self._starts = [0, *accumulate(part.rows.num_rows for part in parts)]
        self.part_at: dict[str, int] = {}  # for each place that has been asked for

    def __len__(self) -> int:
        return len(self._parts)

    @property
    def chunk(self) -> Chunk:
        rows = pa.concat_batches([part.rows for part in self._parts])
        return Chunk(rows, self._place, self._parts[0].member)

    def locate(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The part that each of these rows is from, and its position there."""
        starts = np.array(self._starts)
        parts = starts.searchsorted(rows, "right") - 1
        return parts, rows - starts[parts]

    def _place(self, row: int) -> str:
        part = bisect_right(self._starts, row) - 1
        place = self._parts[part].place(row - self._starts[part])
        self.part_at[place] = part
        return place


class Joiner:
    """Holds the chunks that are like its leader, up to `most_bytes` of them at a time."""

    def __init__(self, recipes: Mapping[str, Recipe], most_bytes: int) -> None:
        self._recipes, self._most_bytes = recipes, most_bytes
        self._candidate: Chunk | None = None
        self._schema: pa.Schema | None = None
        self._telling: dict[int, set[str | None]] = {}  # the leader's one value, by column
        self._held: list[Chunk] = []
        self._bytes = 0

    def propose(self, item: Chunk | BadRecord | None) -> None:
        """Drop the leader, as this item is about to go alone."""
        self._schema = None
        self._candidate = item if isinstance(item, Chunk) and self._fits(item) else None

    def confirm(self) -> None:
        """Make the proposed chunk the leader, as it has given rows."""
        chunk, self._candidate = self._candidate, None
        if chunk is None:
            return
        rows = chunk.rows
        names = match_declared(rows.schema.names, self._recipes)
        telling = [n for n, name in enumerate(names) if self._tells(name, rows.field(n))]
        if all(rows.field(n).type == pa.string() for n in telling):
            self._telling = {n: set(rows.column(n).to_pylist()) for n in telling}
            if all(len(values) == 1 for values in self._telling.values()):
                self._schema = rows.schema

    def hold(self, item: Chunk | BadRecord) -> bool:
        """Hold the item, if it is like the leader and there is room."""
        if self._schema is None or isinstance(item, BadRecord) or not self._fits(item):
            return False
        rows = item.rows
        if not rows.schema.equals(self._schema, check_metadata=True):
            return False
        if any(set(rows.column(n).to_pylist()) != value for n, value in self._telling.items()):
            return False
        self._held.append(item)
        self._bytes += rows.get_total_buffer_size()
        return True

    def release(self) -> Joined | None:
        held, self._held, self._bytes = self._held, [], 0
        return Joined(held) if held else None

    def members(self, items: Iterable[Chunk | BadRecord]) -> Iterator[Chunk | BadRecord]:
        """One source's items, with the chunks of an archive's small members joined."""
        for item in items:
            member = item if isinstance(item, Chunk) and item.member else None
            if member and self.hold(member):
                continue
            if joined := self.release():
                yield joined.chunk
            self.propose(member)
            yield item
            self._candidate = None
        if joined := self.release():
            yield joined.chunk

    def _fits(self, chunk: Chunk) -> bool:
        size = self._bytes + chunk.rows.get_total_buffer_size()
        return size <= self._most_bytes and len(self._held) < _MOST_JOINED

    def _tells(self, name: str, field: pa.Field) -> bool:
        """Whether a column's values can add to the findings, as labels and numbers do."""
        if field.type not in (pa.string(), pa.binary()):
            return True
        if recipe := self._recipes.get(name) or recipe_from_reader(field):
            return recipe.params.type not in _OPAQUE
        return UNTYPED in (field.metadata or {})
