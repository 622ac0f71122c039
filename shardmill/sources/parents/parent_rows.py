"""The rows that an entry takes from a parent, written as Arrow files a generation at a time."""

from collections.abc import Iterator
from functools import cached_property
from typing import Any

import pyarrow as pa

from shardmill.base.digests import hash_file
from shardmill.base.errors import Error, suggest
from shardmill.content.store import Store
from shardmill.formats.columns_lock import digest
from shardmill.params.entry import Entry
from shardmill.revisions.chosen_rows import read_rows
from shardmill.revisions.described import describe_generation, described_field
from shardmill.revisions.reader import SplitReader
from shardmill.revisions.row_filter import RowFilter
from shardmill.revisions.stored_tokenizers import load_tokenizer
from shardmill.sources.generators.generated import write_file
from shardmill.sources.keeping.downloads import Content


def _holds_tokenizers(g: int) -> bool:
    """Only the first generation's files do, as a tokenizer may outweigh a small one's rows."""
    return g == 0


class ParentRows:
    """A split of a parent under an entry's `where` and `decode`, which are checked at once."""

    def __init__(self, reader: SplitReader, entry: Entry) -> None:
        self._reader, self._entry = reader, entry
        self._filter = RowFilter(reader, entry.where) if entry.where else None
        for name, new_name in entry.decode.items():
            self._check_decoding(name, new_name)

    def version(self, g: int) -> str:
        """A digest of all that the files of generation `g` are made from."""
        manifest, generation = self._reader.manifest, self._reader.generations[g]
        descriptions = describe_generation(manifest, generation)
        columns = [(n, c.arrow, descriptions[n]) for n, c in manifest.columns.items()]
        shards = [shard.md5 for shard in generation.shards]
        return digest(shards, columns, self._entry.where, self._decoded, _holds_tokenizers(g))

    def write(self, g: int, store: Store) -> list[tuple[Content, int]]:
        """Write generation `g` into the store. Returns each file, and its number of rows."""
        schema = self._schema(g)
        batches, made = self._batches(g, schema), []
        # A file without rows keeps on record that this generation gave none.
        first = next(batches, pa.RecordBatch.from_pylist([], schema))
        while first is not None:
            with store.incoming() as path:
                rows, first = write_file(path, first, batches, float("inf"))
                hasher = hash_file(path, with_md5=True)
                store.admit(path, hasher.md5)
            made.append((Content.hashed(hasher), rows))
        return made

    def _batches(self, g: int, schema: pa.Schema) -> Iterator[pa.RecordBatch]:
        """The chosen rows. Each block is read once, and only those rows are kept."""
        if not self._reader.generations[g].rows:
            return
        for blocks in read_rows(self._reader, g, None):
            rows = pa.concat_batches(blocks)
            if self._filter:
                rows = rows.filter(self._filter.judge(g, rows))
            if rows.num_rows:
                arrays = dict(zip(rows.schema.names, rows.columns, strict=True))
                arrays |= {new: self._text(old, rows[old]) for old, new in self._decoded}
                yield pa.record_batch([arrays[name] for name in schema.names], schema)

    @property
    def _decoded(self) -> list[tuple[str, str]]:
        return sorted(self._entry.decode.items())  # DVC ignores the order of keys

    def _schema(self, g: int) -> pa.Schema:
        reader = self._reader
        descriptions = describe_generation(reader.manifest, reader.generations[g])
        fields = {
            name: described_field(reader, name, description, _holds_tokenizers(g))
            for name, description in descriptions.items()
        }
        fields |= {new: pa.field(new, pa.string()) for _, new in self._decoded}
        return pa.schema(fields.values())

    @cached_property
    def _tokenizers(self) -> dict[str, Any]:
        return {name: load_tokenizer(self._reader, name) for name in self._entry.decode}

    def _text(self, name: str, tokens: pa.Array) -> pa.Array:
        decode = self._tokenizers[name].decode
        texts = (decode(ids.as_py()) if ids.is_valid else None for ids in tokens)
        return pa.array(texts, pa.string())

    def _check_decoding(self, name: str, new_name: str) -> None:
        columns = self._reader.manifest.columns
        tokenized = [own for own, column in columns.items() if column.tokenizer]
        if name in columns and name not in tokenized:
            raise Error(f"decode: {name!r} is not tokenized. Remove it.")
        if name not in columns:
            raise Error(f"decode: there is no column {name!r}. {suggest(name, tokenized)}")
        others = [new for old, new in self._decoded if old != name]
        if new_name in others or (new_name != name and new_name in columns):
            raise Error(f"decode: the name {new_name!r} is taken. Give the text another.")
        followers = [own for own, column in columns.items() if column.follows == name]
        if followers and new_name == name:
            raise Error(
                f"decode: {followers[0]!r} has an item for each token of {name!r}, so its text "
                f"cannot replace them. Give the text a new name, as in {{{name}: {name}_text}}."
            )
