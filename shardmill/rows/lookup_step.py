"""A row step that looks rows up in other data: a file, a folder or a split."""

from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa

from shardmill.base.disk import remove
from shardmill.base.errors import Error, suggest
from shardmill.base.remarks import note_part
from shardmill.params.options import Options
from shardmill.project import Project
from shardmill.readers.column_names import match_declared
from shardmill.readers.dispatch import read, stored_file
from shardmill.readers.layouts.file_set import FileSet
from shardmill.readers.layouts.grouping import group_sources
from shardmill.readers.reading import BadRecord, Chunk, Reading
from shardmill.rows.step import STEP_CHUNK_BYTES, RowStep
from shardmill.sources.listing.local import LocalFile, list_files


@dataclass(frozen=True)
class Lookup:
    """The file that a step looks rows up in, and the parts, such as readers, that shaped it."""

    path: Path
    md5: str
    parts: frozenset[str]


class LookupStep(RowStep):
    """A step whose other data becomes one Arrow file before any row is read.

    The driving machine writes that file, and a cluster's workers get it in place of the data.
    """

    lookup: Lookup | None = None

    @property
    def other_split(self) -> str | None:
        """The split that it reads, if it reads no path."""
        return None

    @abstractmethod
    def write_lookup(self, chunks: Callable[[], Iterable[Chunk]], path: Path) -> None:
        """Write what `apply` needs of the other data, which each call of `chunks` reads."""

    def begin_source(self) -> None:
        assert self.lookup
        note_part(*self.lookup.parts)  # so that a correction to one of them rebuilds these rows

    def cache_parts(self) -> Sequence[str]:
        return ()

    def cache_key(self, rows: pa.RecordBatch) -> object:
        assert self.lookup
        return self.lookup.md5

    def open_lookup(self) -> pa.Table:
        """The file's table. It is mapped, so the system holds only the pages in use."""
        assert self.lookup
        return pa.ipc.open_file(pa.memory_map(str(self.lookup.path))).read_all()

    def files(self) -> list[str]:
        self._listed()  # which names the nearest to a misspelt path
        return super().files()

    def dependencies(self) -> list[str]:
        self._listed()
        return super().dependencies()

    def _listed(self) -> list[LocalFile]:
        project = Project(self.context.root)
        try:
            return [file for path in self.data_paths() for file in list_files(project, path)]
        except Error as error:
            raise Error(f"{self.name}: {error}") from None

    def read_paths(self, scratch: Path) -> Iterator[Chunk]:
        """The rows of its `data_paths`, which are read as sources are."""
        listed, options = self._listed(), Options(layout="plain")
        paths = {file.name: Path(file.path) for file in listed}
        files = {name: stored_file(name, path, options) for name, path in paths.items()}
        declared = {name: column.read_as for name, column in self.context.columns.items()}
        try:
            for source in group_sources(FileSet(files, "lookup", None, options, scratch)):
                for item in read(Reading(source, paths, declared, STEP_CHUNK_BYTES, scratch)):
                    if isinstance(item, BadRecord):
                        raise Error(f"{item.place}: {item.reason}. Correct or remove that record.")
                    if all(item.rows.shape):
                        yield item
        except Error as error:
            raise Error(f"{self.name}: {error}") from None
        finally:
            remove(scratch)

    def column_numbers(
        self, rows: pa.RecordBatch, names: Sequence[str], place: str, remedy: str = ""
    ) -> list[int]:
        """Where these columns lie among those of rows from `place`, however each spells them."""
        spelt = match_declared(rows.schema.names, names)
        for name in names:
            if name not in spelt:
                hint = f"{suggest(name, spelt)} {remedy}".strip()
                raise Error(f"{self.name}: {place} has no column {name!r}. {hint}")
        return [spelt.index(name) for name in names]
