"""What a section of the report is made from, and what it holds."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import pyarrow as pa

from shardmill.base.errors import Error
from shardmill.formats.manifest import Generation, SourceRecord
from shardmill.report.charts import Chart
from shardmill.report.commands import Command
from shardmill.report.figures import Figures, compute_figures
from shardmill.revisions.revision import Revision
from shardmill.revisions.shown_rows import Sample

# Reads the rows at some positions of a source, given its split and generation. A bad record is
# None. The report's caller supplies this, since it takes the readers.
ReadRows = Callable[[str, Generation, SourceRecord, Sequence[int]], list[pa.RecordBatch | None]]


def without_sources(*_: object) -> list[pa.RecordBatch | None]:
    raise Error("The sources were not read for this report.")


@dataclass(frozen=True)
class Subject:
    """The revision that a report describes, and the one that it is compared with.

    `samples` is the most rows that a table may show. With 0, no section holds any.
    """

    revision: Revision
    previous: Revision | None
    samples: int = 0
    read_rows: ReadRows = without_sources

    @cached_property
    def figures(self) -> Figures:
        return compute_figures(self.revision)


@dataclass(frozen=True)
class Examples:
    """Some rows of the data, and the commands that list the rest. With a `title` they fold away."""

    sample: Sample
    commands: Sequence[Command] = ()
    title: str = ""
    note: str = ""


@dataclass(frozen=True)
class Section:
    """One section of the report, as both the page and Prefect's artifact show it.

    `note` explains it in a line. `rows` are a table of figures, whose columns from `numbers_from`
    are numbers. `headlines` are a few words each, for the artifact's card. Only `examples` may hold
    the data's own rows, and only the page shows them.
    """

    key: str
    title: str
    note: str
    header: Sequence[str] = ()
    rows: Sequence[Sequence[str]] = ()
    numbers_from: int = 1
    charts: Sequence[Chart] = ()
    lines: Sequence[str] = ()
    examples: Sequence[Examples] = ()
    commands: Sequence[Command] = ()
    headlines: Sequence[str] = ()
