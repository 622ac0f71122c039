"""A view: which of a split's rows a Dataset stands for."""

import ast
import json
import logging
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from importlib.metadata import version
from itertools import accumulate
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import xxhash

from shardmill.base.errors import Error, suggest
from shardmill.revisions.cache import Cache
from shardmill.revisions.cached_values import read_cached, write_cached
from shardmill.revisions.chosen_rows import read_rows
from shardmill.revisions.reader import SplitReader
from shardmill.revisions.row_filter import RowFilter

log = logging.getLogger(__name__)

# Gives a value for each of some rows of a generation.
_Scan = Callable[[int, pa.RecordBatch], pa.Array]

_TEXT = r"'(?:[^'\\]|\\.)*'" r'|"(?:[^"\\]|\\.)*"'
_CALL = re.compile(rf"\.(?:(where|balanced)\(({_TEXT})\)|select\(\d+ rows, ([0-9a-f]{{16}})\))")


@dataclass(frozen=True, eq=False)
class View:
    """Some of a split's rows, as `where`, `select` and `balanced` chose them.

    `ids` are the chosen rows, ascending, or None for all. `steps` say how they were chosen.

    If it is `balanced_by` a column, `classes` has a number for each chosen row's class.
    """

    reader: SplitReader
    cache: Cache
    ids: np.ndarray | None = None
    steps: tuple[str, ...] = ()
    balanced_by: str | None = None
    classes: np.ndarray | None = None

    @property
    def name(self) -> str | None:
        """The calls that made it, which with the revision fix its rows."""
        balance = [] if self.balanced_by is None else [f"balanced({self.balanced_by!r})"]
        return ".".join([*self.steps, *balance]) or None

    def conditions(self) -> list[str] | None:
        """The conditions that made it, or None if it took any other call than `where`."""
        calls = _CALL.findall(f".{self.name or ''}")
        if any(method != "where" for method, _, _ in calls):
            return None
        return [ast.literal_eval(text) for _, text, _ in calls]

    @cached_property
    def first_ids(self) -> list[int]:
        """The id of each generation's first row, and then the number of stored rows."""
        return [0, *accumulate(generation.rows for generation in self.reader.generations)]

    @property
    def rows(self) -> int:
        return self.first_ids[-1] if self.ids is None else len(self.ids)

    def positions(self, g: int) -> np.ndarray | None:
        """The chosen rows' positions in a generation, or None if the view has every row."""
        if self.ids is None:
            return None
        start, stop = np.searchsorted(self.ids, self.first_ids[g : g + 2])
        return self.ids[start:stop] - self.first_ids[g]

    def batches(self) -> Iterator[pa.RecordBatch]:
        for g in range(len(self.reader.generations)):
            for some in read_rows(self.reader, g, self.positions(g)):
                yield from some

    def where(self, text: str) -> "View":
        if not isinstance(text, str):
            raise Error(
                f"where takes a condition in SQL, such as \"lang = 'en'\", not "
                f"{type(text).__name__}. To choose rows in Python, give their ids to select."
            )
        sieve = RowFilter(self.reader, text)
        recipe = ["where", text, sieve.classes, version("duckdb")]
        masks = self._scanned(sieve.columns, sieve.judge, recipe)
        chosen = np.flatnonzero(pa.chunked_array(masks, pa.bool_()).to_numpy())
        view = self._narrowed(chosen, f"where({text!r})")
        if self.rows and not view.rows:
            log.warning("where(%r) chooses none of the %s rows.", text, f"{self.rows:,}")
        return view

    def select(self, row_ids: Iterable[int]) -> "View":
        places = ids = _checked_ids(row_ids, self.first_ids[-1])
        if self.ids is not None:
            if len(stray := ids[~np.isin(ids, self.ids)]):
                raise Error(
                    f"select: the view {self.name} lacks row {stray[0]}. Give row ids, not "
                    "positions in the view; to keep those that meet a condition, select first."
                )
            places = np.searchsorted(self.ids, ids)
        digest = xxhash.xxh3_64_hexdigest(ids.astype("<i8").data)
        # The view's name has only this digest, and a later run may need to know what it gave.
        write_cached(self.cache, f"{digest}.selected", pa.chunked_array([np.diff(ids, prepend=0)]))
        return self._narrowed(places, f"select({len(ids)} rows, {digest})")

    def balanced(self, name: str) -> "View":
        columns = self.reader.manifest.columns
        if self.balanced_by is not None:
            raise Error(f"The view is balanced by {self.balanced_by!r} already. Choose one column.")
        if not isinstance(name, str) or name not in columns:
            raise Error(f"balanced: there is no column {name!r}. {suggest(str(name), columns)}")
        kind = columns[name].arrow_type
        if not (pa.types.is_integer(kind) or kind == pa.bool_() or columns[name].type == "text"):
            raise Error(
                f"balanced needs one class for each row, and {name!r} holds {kind}. Name a column "
                "with one label, text or whole number in a row."
            )
        found = self._scanned([name], lambda _, rows: rows[name], ["classes"])
        values = pa.chunked_array(found, kind)
        unlabelled = (
            pc.sum(pc.less(values, 0), min_count=0).as_py() if columns[name].type == "label" else 0
        )
        if lacking := values.null_count + unlabelled:
            raise Error(
                f"balanced: {lacking:,} rows have no {name!r}. Leave them out first, "
                f"with where('\"{name}\" IS NOT NULL')."
            )
        distinct = pc.unique(values)
        classes = pc.index_in(values, distinct).to_numpy()
        return replace(
            self, balanced_by=name, classes=classes.astype(np.min_scalar_type(len(distinct)))
        )

    def named(self, name: str | None) -> "View":
        """Makes the calls again that a view's `name` lists."""
        view = self
        for method, text, digest in _CALL.findall(f".{name or ''}"):
            if method:
                try:
                    argument = ast.literal_eval(text)
                except (SyntaxError, ValueError):
                    break
                view = view.where(argument) if method == "where" else view.balanced(argument)
            elif (gaps := read_cached(self.cache, f"{digest}.selected")) is not None:
                view = view.select(gaps.to_numpy().cumsum())
            else:
                raise Error(
                    f"The run read the view {name}, and the ids that it selected are not in the "
                    f"cache in {self.cache.folder}. Call select with those ids once more, on any "
                    "revision that has as many rows, and make the loader again."
                )
        if view.name != name:
            raise Error(f"The run read the view {name}, which this shardmill cannot make.")
        return view

    def _narrowed(self, places: np.ndarray, step: str) -> "View":
        """The rows at these ascending places in this view."""
        ids = places if self.ids is None else self.ids[places]
        return replace(
            self,
            ids=ids.astype(np.int32 if self.first_ids[-1] < 2**31 else np.int64),
            steps=(*self.steps, step),
            classes=None if self.classes is None else self.classes[places],
        )

    def _scanned(self, columns: Sequence[str], scan: _Scan, recipe: list[Any]) -> list[pa.Array]:
        """Returns what `scan` gives for the chosen rows. `recipe` is all else that it depends on.

        It is cached by generation, so a later revision reads only the rows that are new.
        """
        found, types = [], {name: self.reader.manifest.columns[name].arrow for name in columns}
        for g, generation in enumerate(self.reader.generations):
            positions = self.positions(g)
            if not (generation.rows if positions is None else len(positions)):
                continue
            key = xxhash.xxh3_128(json.dumps([generation.blocks.md5, types, recipe]).encode())
            key.update(b"" if positions is None else positions.astype("<i8").data)
            name = f"{key.hexdigest()}.view"
            if (values := read_cached(self.cache, name)) is None:
                lots = read_rows(self.reader, g, positions, columns)
                values = pa.chunked_array([scan(g, pa.concat_batches(lot)) for lot in lots])
                write_cached(self.cache, name, values)
            found += values.chunks
        return found


def _checked_ids(row_ids: Any, count: int) -> np.ndarray:
    """Returns the ids in ascending order, and refuses any that are repeated or out of range."""
    advice = "Give row ids as whole numbers, in a list, a range, an array or a tensor."
    try:
        given = row_ids.cpu() if hasattr(row_ids, "cpu") else row_ids
        ids = np.asarray(given if hasattr(given, "__array__") else list(given))
    except (TypeError, ValueError):
        raise Error(f"select cannot take {type(row_ids).__name__}. {advice}") from None
    if ids.dtype == bool:
        raise Error("select takes row ids, not a mask. Give numpy.flatnonzero(mask).")
    if ids.ndim != 1 or (len(ids) and ids.dtype.kind not in "iu"):
        raise Error(f"select cannot take {ids.dtype} of shape {list(ids.shape)}. {advice}")
    ids = np.sort(ids)
    if len(stray := ids[(ids < 0) | (ids >= count)]):
        raise Error(f"select: there is no row {stray[0]}. The split has {count:,}, counted from 0.")
    if len(again := ids[1:][ids[1:] == ids[:-1]]):
        raise Error(f"select names row {again[0]} more than once. Give each id once.")
    return ids.astype(np.int64)
