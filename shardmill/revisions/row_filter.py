"""A condition in SQL over a split's stored rows, in which labels go by their names."""

import logging

import pyarrow as pa

from shardmill.base.errors import Error, suggest
from shardmill.compute.class_names import named, names_array
from shardmill.compute.conditions import Condition
from shardmill.formats.manifest import ORIGIN
from shardmill.revisions.reader import SplitReader

log = logging.getLogger(__name__)


class RowFilter:
    """A checked condition, with the `columns` that it reads and their `classes`."""

    def __init__(self, reader: SplitReader, text: str) -> None:
        self._reader, self._condition = reader, Condition(text, "where")
        known = reader.manifest.classes
        self.columns = self._condition.columns(reader.manifest.columns)
        self.classes = {name: known[name] for name in self.columns if name in known}
        self._names = {name: names_array(some) for name, some in self.classes.items()}
        for name, sought in self._condition.sought_texts(self.columns):
            names = list(map(str, self.classes.get(name, ())))
            if names and sought not in names:
                log.warning("where: %r has no class %r. %s", name, sought, suggest(sought, names))

    def judge(self, g: int, rows: pa.RecordBatch) -> pa.Array:
        """Whether each of these rows of generation `g` meets the condition."""
        read = (*self.columns, ORIGIN)
        shown = pa.record_batch({name: named(rows[name], self._names.get(name)) for name in read})
        chosen, failed = self._condition.judge(shown)
        if failed.any():
            row = shown.slice(failed.argmax(), 1)
            origin = self._reader.origin(g, row[ORIGIN][0].as_py())
            raise Error(f"{self._condition.failure(row)} The row is from {origin}.")
        return pa.array(chosen)
