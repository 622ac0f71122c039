"""A stream of rows to show, and the choice of some of its rows and columns."""

import json
import logging
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import pyarrow as pa

from shardmill.base.errors import Error, suggest
from shardmill.base.text import visible
from shardmill.compute.conditions import Condition

log = logging.getLogger(__name__)


class Role(NamedTuple):
    """What a column's Arrow type does not say: its type in the manifest, and its classes."""

    type: str | None = None
    classes: Sequence[str | int] | None = None

    @classmethod
    def of(cls, field: pa.Field) -> "Role":
        return cls(*json.loads((field.metadata or {}).get(b"shardmill.role", "[]")))

    def field(self, name: str, arrow_type: pa.DataType) -> pa.Field:
        return pa.field(name, arrow_type, metadata={"shardmill.role": json.dumps(self)})


class RowStream(NamedTuple):
    """What a printer or a writer takes. `batches` reads as it goes, and some may be empty."""

    schema: pa.Schema
    batches: Iterator[pa.RecordBatch]


@dataclass(frozen=True)
class Listing:
    """Rows that can be shown with `schema`.

    `read` gives batches that have at least the columns named. `show` turns some columns of such a
    batch into their shown form, so that costly decoding is spent only on what is asked for.
    """

    schema: pa.Schema
    read: Callable[[list[str]], Iterable[pa.RecordBatch]]
    show: Callable[[pa.RecordBatch], pa.RecordBatch] = lambda rows: rows

    def chosen(self, columns: list[str], where: str | None, limit: int | None) -> RowStream:
        """The first `limit` rows that meet `where`, which sees them as they are shown."""
        for name in columns:
            if name not in self.schema.names:
                hint = suggest(name, map(visible, self.schema.names))
                raise Error(f"--columns: there is no column {name!r}. {hint}")
        condition = None if where is None else self._condition(where)
        schema = pa.schema([self.schema.field(name) for name in columns])
        return RowStream(schema, self._batches(columns, condition, limit))

    def _condition(self, text: str) -> Condition:
        condition = Condition(text, "--where")
        for name, sought in condition.sought_texts(self.schema.names):
            known = list(map(str, Role.of(self.schema.field(name)).classes or ()))
            if known and sought not in known:
                hint = suggest(sought, map(visible, known))
                log.warning("--where: %r has no class %r. %s", name, sought, hint)
        return condition

    def _batches(
        self, columns: list[str], condition: Condition | None, limit: int | None
    ) -> Iterator[pa.RecordBatch]:
        judged = condition.columns(self.schema.names) if condition else []
        if limit == 0:
            return
        for rows in self.read(list(dict.fromkeys([*columns, *judged]))):
            if condition:
                rows = rows.filter(_meets(condition, self.show(rows.select(judged or columns))))
            rows = rows[:limit]
            yield self.show(rows.select(columns))
            if limit is not None and not (limit := limit - len(rows)):
                return


def _meets(condition: Condition, rows: pa.RecordBatch) -> pa.Array:
    chosen, failed = condition.judge(rows)
    if failed.any():
        raise Error(condition.failure(rows.slice(failed.argmax(), 1)))
    return pa.array(chosen)


def unused_name(name: str, taken: Iterable[str]) -> str:
    """Name an added column. Underscores go before it until it clashes with none of the user's."""
    names = {other.lower() for other in taken}
    while name in names:
        name = f"_{name}"
    return name
