"""One split of one revision, as training code sees it."""

import copy
import operator
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any, Self, overload

import numpy as np
import pyarrow as pa

from shardmill.base.errors import Error
from shardmill.formats.manifest import ORIGIN, Column
from shardmill.formats.parent import Parent
from shardmill.kinds.table import kind_of
from shardmill.revisions.cache import DEFAULT_CACHE_SIZE
from shardmill.revisions.described import describe_revision, described_field
from shardmill.revisions.display import contents, rows_as_html
from shardmill.revisions.in_use import keep_recorded, lock_build
from shardmill.revisions.reader import Origin
from shardmill.revisions.resolve import open_repository, resolve
from shardmill.revisions.revision import Revision
from shardmill.revisions.stored_tokenizers import load_chat_template, load_tokenizer
from shardmill.revisions.views import View


class RowIndexError(Error, IndexError):
    """An IndexError too, so that iteration ends."""


class Dataset:
    """A split of a revision, which stays the same whatever later happens to the project.

    `path_or_git_url` is a data project. `rev` is a tag, a Git revision or a revision's digest;
    None is the latest complete build. Files that are not on this machine stream from the DVC
    remote (`remote` names another, or gives its address) through a cache of `cache_size` bytes.

    `where`, `select` and `balanced` give views: Datasets of some rows, over the same shards.
    """

    def __init__(
        self,
        path_or_git_url: str | os.PathLike[str],
        split: str = "train",
        rev: str | None = None,
        *,
        remote: str | None = None,
        cache_dir: str | os.PathLike[str] | None = None,
        cache_size: int | str = DEFAULT_CACHE_SIZE,
    ) -> None:
        repository = open_repository(
            path_or_git_url, remote=remote, cache_dir=cache_dir, cache_size=cache_size
        )
        self._open(resolve(repository, rev), split)

    @classmethod
    def _of(cls, revision: Revision, split: str) -> Self:
        data = cls.__new__(cls)
        data._open(revision, split)
        return data

    def _open(self, revision: Revision, split: str) -> None:
        self._revision = revision
        self.repository = repository = revision.repository  # internal: which project it is of
        self._read_lock = lock_build(self._revision)
        self.split = split
        self.reader = self._revision.split(split)  # internal: the loader's way in
        self.view = View(self.reader, self._revision.objects.cache)  # internal too
        self._stored = self._revision.manifest.splits[split]
        self._rows = self._stored.rows
        self._block_ends: dict[int, np.ndarray] = {}
        self._last_block: tuple[int, int, pa.RecordBatch] | None = None
        if self._rows >= 2**63:
            raise Error(f"The manifest of {repository.name} is damaged. Build it again.")

    @property
    def revision(self) -> str:
        """The manifest's digest, which identifies the content wherever it is kept."""
        return self._revision.digest

    @property
    def tag(self) -> str | None:
        return self._revision.tag

    @property
    def splits(self) -> list[str]:
        """The names of the revision's splits, train first."""
        return sorted(self._revision.manifest.splits, key=lambda name: name != "train")

    @property
    def columns(self) -> dict[str, Column]:
        return dict(self._revision.manifest.columns)

    @property
    def classes(self) -> dict[str, list[str | int]]:
        return {name: list(names) for name, names in self._revision.manifest.classes.items()}

    @property
    def parents(self) -> list[Parent]:
        """The revisions that this one took rows from, as `dataset` sources."""
        return list(self._revision.manifest.parents)

    @property
    def shards(self) -> list[Path]:
        """Arrow IPC files on this machine, in stored order. Any that are remote are fetched."""
        if self.view.name:
            raise Error(
                "A view has no shards of its own. Read its rows with to_arrow() or a Loader."
            )
        objects, shards = self._revision.objects, self._stored.shards
        if objects.remote:
            absent = sum(shard.size for shard in shards if not objects.is_local(shard))
            objects.require_room(absent, f"The shards of {self.split}")
        return [objects.path(shard) for shard in shards]

    def where(self, condition: str) -> Self:
        """The rows that meet a condition in DuckDB's SQL, in which labels go by their names."""
        return self._with(self.view.where(condition))

    def select(self, row_ids: Iterable[int]) -> Self:
        """The rows with these ids, which a batch's `row_id` gives, in stored order."""
        return self._with(self.view.select(row_ids))

    def balanced(self, column: str) -> Self:
        """Gives a Loader or a Mix epochs of as many rows, in which classes have equal shares."""
        return self._with(self.view.balanced(column))

    def tokenizer(self, column: str | None = None) -> Any:
        """The `tokenizers.Tokenizer` that encoded a column, or its like for `bytes`."""
        return load_tokenizer(self.reader, column)

    def chat_template(self, column: str | None = None) -> str:
        """The Jinja template that a chat column was rendered with."""
        return load_chat_template(self.reader, column)

    def record(self) -> dict[str, Any]:
        """What a run should log, as plain JSON. `rev=record["revision"]` opens it again.

        A build that is not published is kept from now on, until `shardmill gc --keep` gives it up.
        """
        keep_recorded(self._revision)
        project, git_url = self._revision.repository.lasting_addresses()
        return {
            "project": project,
            "git_url": git_url,
            "split": self.split,
            "revision": self.revision,
            "tag": self.tag,
            "rows": len(self),
            **({"view": self.view.name} if self.view.name else {}),
            **({"parents": [p.model_dump() for p in self.parents]} if self.parents else {}),
        }

    def to_arrow(self) -> pa.Table:
        """The user's columns in stored order. Their fields hold what `build` needs to keep them."""
        descriptions = describe_revision(self.reader)
        schema = pa.schema([described_field(self.reader, n, d) for n, d in descriptions.items()])
        self._require_fixed_rows()
        batches = [pa.record_batch(rows.columns[:-1], schema) for rows in self.view.batches()]
        return pa.Table.from_batches(batches, schema)

    def trace(self, index: int) -> Origin:
        """The source and position of the row with this id, which a batch's `row_id` gives."""
        g, row = self._stored_row(self._position(index, self._rows, self.split))
        return self.reader.origin(g, row[ORIGIN][0].as_py())

    def dropped(self, step: str | None = None) -> pa.Table:
        """The rows that the build left out of this split's sources, or that one step did.

        The columns are `step`, `source`, `position`, `reason` and `row`. Each row is read again
        from its pinned source, and is null if that is out of reach or the record cannot be parsed.
        """
        # The one call here that needs the readers, which training therefore never imports.
        from shardmill.dropped.rows import DroppedRows

        return DroppedRows(self._revision, self.split, step).to_arrow()

    def __len__(self) -> int:
        return self.view.rows

    @overload
    def __getitem__(self, index: int) -> dict[str, Any]: ...
    @overload
    def __getitem__(self, index: slice) -> list[dict[str, Any]]: ...
    def __getitem__(self, index: int | slice) -> Any:
        self._require_fixed_rows()
        if isinstance(index, slice):
            try:
                places = range(len(self))[index]
            except (TypeError, ValueError):
                raise Error(
                    f"A slice takes integers, and a step other than 0, not {index}."
                ) from None
            return [self[place] for place in places]
        row = self._row(index)[1]
        columns = self._revision.manifest.columns
        return {n: kind_of(c).to_python(n, row[n])[0] for n, c in columns.items()}

    def __repr__(self) -> str:
        where = self._revision.repository.name
        opened = f"Dataset({where!r}, split={self.split!r}, rev={self._revision.name!r})"
        view = f".{self.view.name}" if self.view.name else ""
        return f"<{opened}{view}: {contents(self)}>"

    def _repr_html_(self) -> str:
        return rows_as_html(self)

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_last_block": None}

    def _with(self, view: View) -> Self:
        other = copy.copy(self)
        other.view = view
        return other

    def _require_fixed_rows(self) -> None:
        if self.view.balanced_by is not None:
            raise Error(
                "A balanced view has other rows each epoch, so only a Loader or a Mix reads it. "
                "Look at the rows before calling balanced()."
            )

    @staticmethod
    def _position(index: int, rows: int, owner: str) -> int:
        try:
            index = operator.index(index)
        except TypeError:
            raise Error(f"A row is chosen by an integer, not {index!r}. See to_arrow().") from None
        if not -rows <= index < rows:
            raise RowIndexError(f"There is no row {index}: {owner} has {rows:,} rows.")
        return index % rows

    def _row(self, index: int) -> tuple[int, pa.RecordBatch]:
        """The generation and content of the row at this position in the view."""
        index = self._position(index, len(self), "the view" if self.view.name else self.split)
        return self._stored_row(index if self.view.ids is None else int(self.view.ids[index]))

    def _stored_row(self, index: int) -> tuple[int, pa.RecordBatch]:
        last = self._last_block
        if last is None or not 0 <= index - last[1] < last[2].num_rows:
            last = self._last_block = self._block_holding(index)
        g, start, batch = last
        return g, batch.slice(index - start, 1)

    def _block_holding(self, index: int) -> tuple[int, int, pa.RecordBatch]:
        """The generation, first row and content of the block with this row."""
        g, start = 0, 0
        while index >= start + self.reader.generations[g].rows:
            start += self.reader.generations[g].rows
            g += 1
        if g not in self._block_ends:
            self._block_ends[g] = self.reader.blocks(g)["rows"].cumsum(dtype=np.int64)
        ends = self._block_ends[g]
        block = int(ends.searchsorted(index - start, "right"))
        [batch] = self.reader.read_blocks(g, [block])
        return g, start + int(ends[block]) - batch.num_rows, batch
