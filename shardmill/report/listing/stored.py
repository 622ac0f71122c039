"""A split's stored rows as a person reads them: text decoded, labels named and tensors shaped."""

from collections.abc import Iterator, Sequence
from itertools import accumulate
from typing import Any

import numpy as np
import pyarrow as pa

from shardmill.compute.class_names import named, names_array
from shardmill.compute.lists import lengths_of, lists_from
from shardmill.report.listing.listing import Listing, Role, unused_name
from shardmill.revisions.reader import SplitReader
from shardmill.revisions.stored_tokenizers import ByteTokenizer, load_tokenizer

ROW_ID = "row_id"
_MOST_BYTES_AT_ONCE = 8_000_000


class StoredRows:
    """Reads and shows a split's rows, with their ids in the column `id_name`.

    With `tokens`, tokenized text stays as its ids.
    """

    def __init__(self, reader: SplitReader, tokens: bool, id_name: str | None = None) -> None:
        self._reader, self._keeps_tokens = reader, tokens
        self._columns, self._classes = reader.manifest.columns, reader.manifest.classes
        self._names = {name: names_array(classes) for name, classes in self._classes.items()}
        self._tokenizers: dict[str, Any] = {}
        self.id_name = id_name or unused_name(ROW_ID, self._columns)
        fields = [Role(ROW_ID).field(self.id_name, pa.int64())]
        for name, column in self._columns.items():
            shown = self._shown(name, pa.nulls(0, column.arrow_type))
            fields.append(Role(column.type, self._classes.get(name)).field(name, shown.type))
        self.schema = pa.schema(fields)

    def listing(self) -> Listing:
        return Listing(self.schema, self.read, self.show)

    def read(self, names: Sequence[str], ids: np.ndarray | None = None) -> Iterator[pa.RecordBatch]:
        """Read the rows with these ascending ids, or all, as they are stored."""
        stored = [name for name in names if name in self._columns]
        starts = [0, *accumulate(generation.rows for generation in self._reader.generations)]
        for g, start in enumerate(starts[:-1]):
            own = None if ids is None else ids[slice(*ids.searchsorted(starts[g : g + 2]))]
            if starts[g + 1] > start and (own is None or len(own)):
                yield from self._generation(g, start, stored, own)

    def show(self, rows: pa.RecordBatch) -> pa.RecordBatch:
        return pa.record_batch({name: self._shown(name, rows[name]) for name in rows.schema.names})

    def _generation(
        self, g: int, first_id: int, names: list[str], ids: np.ndarray | None
    ) -> Iterator[pa.RecordBatch]:
        table = self._reader.blocks(g)
        ends = first_id + table["rows"].cumsum(dtype=np.int64)
        starts = ends - table["rows"]
        blocks = (
            np.arange(len(table)) if ids is None else np.unique(ends.searchsorted(ids, "right"))
        )
        for some in _growing_lots(blocks, table["decoded_size"]):
            rows = pa.concat_batches(self._reader.read_blocks(g, some, names)).select(names)
            own = np.concatenate([np.arange(starts[block], ends[block]) for block in some])
            rows = rows.append_column(self.id_name, pa.array(own))
            if ids is not None:
                rows = rows.filter(ids[ids.searchsorted(own).clip(max=len(ids) - 1)] == own)
            yield rows

    def _shown(self, name: str, values: pa.Array) -> pa.Array:
        if (column := self._columns.get(name)) is None:
            return values
        if column.tokenizer and not self._keeps_tokens:
            return pa.array(self._decoded(name, values) if len(values) else [], pa.string())
        if name in self._names:
            return named(values, self._names[name])
        if column.type == "sequence" and len(column.shape) > 1:
            return lists_from(_shaped(values.flatten(), column.shape), lengths_of(values), values)
        return _shaped(values, column.shape) if column.type == "tensor" else values

    def _decoded(self, name: str, values: pa.Array) -> list[str | None]:
        if name not in self._tokenizers:
            self._tokenizers[name] = load_tokenizer(self._reader, name)
        tokenizer, rows = self._tokenizers[name], values.to_pylist()
        if isinstance(tokenizer, ByteTokenizer):
            return [None if ids is None else bytes(ids).decode(errors="replace") for ids in rows]
        # Only special tokens tell a chat's turns, or a pair's texts, apart.
        has_parts = any(
            c.follows == name and n not in self._names for n, c in self._columns.items()
        )
        framing = set() if has_parts else _framing_ids(tokenizer)
        kept = [[i for i in ids or () if i not in framing] for ids in rows]
        texts = tokenizer.decode_batch(kept, skip_special_tokens=False)
        return [None if ids is None else text for ids, text in zip(rows, texts, strict=True)]


def _framing_ids(tokenizer: Any) -> set[int]:
    """The special tokens that stand for no text, which all but the unknown token do."""
    unknown = (getattr(tokenizer.model, "unk_token", None), "<unk>")
    added = tokenizer.get_added_tokens_decoder()
    return {i for i, token in added.items() if token.special and token.content not in unknown}


def _shaped(tensors: pa.Array, shape: Sequence[int]) -> pa.Array:
    """Nest flat tensors as lists of lists."""
    if len(shape) < 2 or not all(shape):
        return tensors
    size = tensors.type.list_size
    items = tensors.values.slice(tensors.offset * size, len(tensors) * size)
    for length in reversed(shape[1:]):
        items = pa.FixedSizeListArray.from_arrays(items, length)
    return pa.FixedSizeListArray.from_arrays(items, shape[0], mask=tensors.is_null())


def _growing_lots(blocks: np.ndarray, sizes: np.ndarray) -> Iterator[np.ndarray]:
    """Divide blocks into lots that double from one, so that the first rows wait for no others."""
    ends, start, count = sizes[blocks].cumsum(dtype=np.int64), 0, 1
    while start < len(blocks):
        stop = min(
            start + count, int(ends.searchsorted(ends[start] + _MOST_BYTES_AT_ONCE, "right"))
        )
        yield blocks[start:stop]
        start, count = stop, 2 * (stop - start)
