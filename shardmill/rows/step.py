"""What every step of the row pipeline has, and the interface of a row step.

A row step is a subclass in a file of its own, which one line of params/step_keys.py names.
`where.py` is a short row step to copy from, and `corpus_step.py` has the other interface.
"""

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from functools import cached_property, partial
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import pyarrow as pa

from shardmill.base.errors import Error
from shardmill.jobs.user_code import WatchedFiles
from shardmill.kinds.kind import ColumnKind
from shardmill.params.addresses import local_path
from shardmill.project import Project
from shardmill.sources.listing.local import list_files, paths_to_watch

# Why a row is bad, or a function that finds out. It must not quote the row.
Reason = str | Callable[[], str]
NO_REASON = "the step gave no row for it"

# Which keys a JSON row has, and whether its 2 is 2.0, depends on the rows read with it. A row step
# can see that, so with one chunks have this size, whatever the memory budget.
STEP_CHUNK_BYTES = 1_000_000


@dataclass(frozen=True)
class StepContext:
    """What a step may know of its build. On a cluster, `root` holds only the watched files."""

    root: Path
    columns: Mapping[str, ColumnKind]
    workers: int
    splits: tuple[str, ...] = ()
    is_on_cluster: bool = False


class Step(ABC):
    """What both kinds of step have: params, a correction number, and the files that they read.

    A step is made whenever params.yaml is looked at, so costly work belongs in its methods.
    """

    # The type that checks its params. A row step's is a subclass of `StepParams`.
    Params: ClassVar[Any]
    # Raise this when the same input comes to give other rows, so that projects build them again.
    correction: ClassVar[int] = 0

    def __init__(self, key: str, params: Any, context: StepContext) -> None:
        self.key, self.params, self.context = key, params, context
        self.name = f"rows.{key}"  # in messages and in the summary

    def code_files(self) -> Sequence[str]:
        """The project's modules that it runs. They are watched, and committed with a revision."""
        return ()

    def data_paths(self) -> Sequence[str]:
        """The other files and the folders that it reads, named as in `WatchedFiles`."""
        return ()

    def columns_read(self) -> Sequence[tuple[str, str]]:
        """The columns that its params name, each after its key as a message spells that."""
        return ()

    def columns_added(self) -> Sequence[str] | None:
        """The names under which it may add columns, or None if there is no telling."""
        return ()

    def files(self) -> list[str]:
        """The watched files. An edit to one rebuilds the rows."""
        return self._with_folders_as(lambda *folder: (f.address for f in list_files(*folder)))

    def dependencies(self) -> list[str]:
        """The paths for DVC to watch. A folder is one, so that a new file in it is seen."""
        return list(map(os.path.expanduser, self._with_folders_as(paths_to_watch)))

    def _with_folders_as(self, expand: Callable[[Project, str], Iterable[str]]) -> list[str]:
        project, names = Project(self.context.root), set(self.code_files())
        for name in self.data_paths():
            is_folder = local_path(project.root, name).is_dir()
            try:
                names.update(expand(project, name) if is_folder else [name])
            except Error as error:
                raise Error(f"{self.name} names the folder {name}, but {error}") from None
        return sorted(names)

    @cached_property
    def watched(self) -> WatchedFiles:
        try:
            return WatchedFiles.of(self.context.root, self.files())
        except OSError as error:
            raise Error(
                f"{self.name}: {error.filename} cannot be read ({error.strerror}). Correct its "
                "path in params.yaml, or its permissions."
            ) from None

    def digest_parts(self) -> Sequence[str]:
        """List what its rows depend on beyond its params. A change to it rebuilds them."""
        return [self.watched.digest] if self.watched.names else []

    def running(self) -> AbstractContextManager[object]:
        """A context around all its work on one machine, for processes or a model."""
        return nullcontext()


@dataclass(frozen=True)
class StepInput:
    """A chunk of one source's rows, as the reader and the earlier steps left them.

    Nothing is converted yet, so a CSV's cells are text. `positions` has the place in the source of
    the record that each row came from, and `place(i)` names that of row i for a message.
    """

    rows: pa.RecordBatch
    source: str
    positions: np.ndarray
    place: Callable[[int], str]

    def __getitem__(self, part: slice) -> "StepInput":
        return self.with_rows(self.rows[part], np.arange(len(self.rows))[part])

    def with_rows(self, rows: pa.RecordBatch, parents: np.ndarray) -> "StepInput":
        """Make the next step's input, in which each row has the place of its parent here."""
        place = self.place
        return StepInput(
            rows, self.source, self.positions[parents], lambda row: place(int(parents[row]))
        )


@dataclass(frozen=True)
class StepOutput:
    """The rows that a step gives for a chunk. `parents` numbers the input row of each.

    `bad` has a reason for each input row to quarantine. Any other input row that is no parent
    was dropped, so a step cannot lose a row uncounted. `why` says why, for all of them or by row
    number, in a few fixed words that never quote a row.

    `counts` adds to lines of the summary. `seconds` is set by a step that works in another process.
    Without `is_repeatable`, the output depends on something unwatched, and is not cached.
    """

    rows: pa.RecordBatch
    parents: np.ndarray
    bad: Mapping[int, Reason] = field(default_factory=dict)
    why: str | Mapping[int, str] = NO_REASON
    counts: Mapping[str, int] = field(default_factory=dict)
    seconds: float | None = None
    is_repeatable: bool = True
    is_from_cache: bool = False

    @classmethod
    def keeping(
        cls,
        chunk: StepInput,
        wanted: np.ndarray | Sequence[bool],
        bad: Mapping[int, Reason] | None = None,
        why: str | Mapping[int, str] = NO_REASON,
    ) -> "StepOutput":
        """The output of a filter. `wanted` has a truth value for each row of the chunk."""
        if len(wanted) != len(chunk.rows):
            raise Error(
                f"{chunk.source}: a step gave {len(wanted):,} truth values for "
                f"{len(chunk.rows):,} rows. Give `StepOutput.keeping` one for each row."
            )
        parents = np.flatnonzero(wanted)
        rows = chunk.rows if len(parents) == len(chunk.rows) else chunk.rows.take(parents)
        return cls(rows, parents, bad or {}, why)

    def dropped(self, chunk: StepInput) -> np.ndarray:
        """The numbers of the chunk's rows that gave no row, and are not bad."""
        is_dropped = np.ones(len(chunk.rows), bool)
        is_dropped[self.parents] = False
        is_dropped[list(self.bad)] = False
        return np.flatnonzero(is_dropped)


# Starts on a chunk, and returns what waits for its output.
Submit = Callable[[StepInput], Callable[[], StepOutput]]


class RowStep(Step):
    """A step that sees a chunk, and gives rows, each with its parent.

    Several threads call one step at once. Its output must follow from the chunk, its params and
    its files alone. The pipeline counts the rows that it drops and adds.
    """

    # How many chunks `submit` may have under way, beyond the one whose output is awaited.
    lookahead = 0
    # If set, a source's chunks are cut anew, so that they hold whole batches of this many rows.
    batch_rows: int | None = None

    def check(self) -> None:
        """Refuse, before any row is read, params that cannot work."""
        return

    def cache_parts(self) -> Sequence[str]:
        """List what its output for a given chunk depends on beyond its params and `cache_key`."""
        return self.digest_parts()

    def cache_key(self, rows: pa.RecordBatch) -> object:
        """What else its output for these rows depends on, such as the types under `columns`."""
        return {name: column.read_as for name, column in self.context.columns.items()}

    def begin_source(self) -> None:
        """Called before each source, to load a library and record it with `note_library`."""
        return

    @abstractmethod
    def apply(self, chunk: StepInput) -> StepOutput:
        """What becomes of a chunk, which has at least one row."""

    def submit(self, chunk: StepInput) -> Callable[[], StepOutput]:
        """Start on a chunk, and return what waits for its output. For a step with `lookahead`."""
        return partial(self.apply, chunk)
