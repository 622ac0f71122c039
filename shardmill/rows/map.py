"""The step `map`, which passes each row through a Python function of the user's."""

import logging
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager

import numpy as np
import pyarrow as pa
import xxhash
from pydantic import Field, JsonValue

from shardmill.base.errors import Error
from shardmill.base.values import Positive
from shardmill.base.wording import first_few
from shardmill.columns.convert import Converter, Recipe
from shardmill.compute.rejected import BAD_VALUES, find_bad_rows
from shardmill.jobs.reached_code import reached_digest
from shardmill.jobs.user_code import code_digest, code_files, named_paths, require_defined
from shardmill.kinds.kind import ColumnKind
from shardmill.params.entry import FunctionName
from shardmill.params.step_keys import StepParams
from shardmill.readers.column_names import match_declared
from shardmill.readers.reading import UNTYPED
from shardmill.rows.map_pool import MapPool
from shardmill.rows.map_process import MapCode, MapFailure
from shardmill.rows.python_rows import NUMBER_CELLS
from shardmill.rows.step import RowStep, StepInput, StepOutput

log = logging.getLogger(__name__)


class Map(RowStep):
    """A function from a row to any number of rows. It runs in processes of its own."""

    class Params(StepParams):
        map: FunctionName
        args: dict[str, JsonValue] = Field(default_factory=dict)
        batch: Positive | None = None
        threads: Positive = 1  # a sum's last digits can depend on it
        processes: Positive | None = Field(None, exclude=True)

    params: Params

    def code_files(self) -> Sequence[str]:
        return code_files(self.context.root, self.params.map)

    def data_paths(self) -> Sequence[str]:
        return list(named_paths(self.context.root, self.params.args))

    def digest_parts(self) -> Sequence[str]:
        return [self.watched.digest]  # stored digests have this for an installed function too

    def check(self) -> None:
        try:
            require_defined(self.context.root, self.params.map, self.params.args)
        except Error as error:
            raise Error(f"The {self.name} function {self.params.map} {error}") from None

    def columns_added(self) -> Sequence[str] | None:
        """The strings, keywords and fields in its code and `args`, unless it is installed."""
        if not (modules := self.code_files()):
            return None
        code = [(self.context.root / name).read_text(errors="replace") for name in modules]
        return re.findall(r"""\b\w+(?=["'=:])""", " ".join([*code, str(self.params.args)]))

    def cache_parts(self) -> Sequence[str]:
        """Its data files, and of its modules only the code that it can reach."""
        root, modules = self.context.root, self.code_files()
        only_code = set(modules).difference(self.data_paths())
        data = [name for name in self.watched.names if name not in only_code]
        return [reached_digest(root, modules, self.params.map), code_digest(root, data)]

    def cache_key(self, rows: pa.RecordBatch) -> object:
        numbers = list(self._number_cells(rows).items())
        return {"json": sorted(self._json_columns), "numbers": numbers}

    @property
    def _json_columns(self) -> frozenset[str]:
        return frozenset(n for n, c in self.context.columns.items() if c.read_as == "json")

    @contextmanager
    def running(self) -> Iterator[None]:
        params = self.params
        code = MapCode(params.map, params.args, params.batch, self._json_columns, self.watched)
        size = params.processes or max(self.context.workers // params.threads, 1)
        self.batch_rows = params.batch
        # Looking ahead lets one large file use every process. A cluster's job has one core.
        self.lookahead = 0 if self.context.is_on_cluster else size
        with closing(MapPool(code, size, params.threads)) as self._pool:
            try:
                yield
            finally:
                self._warn_of_unwatched()

    def _warn_of_unwatched(self) -> None:
        if self._pool.unwatched:
            log.warning(
                "%s read %s. An edit there will not rebuild the rows%s. Name each such file "
                "under %s.args, or import it with an import statement.",
                self.name,
                first_few(sorted(self._pool.unwatched)),
                ", so its output was not cached" if self.params.cache else "",
                self.name,
            )

    def apply(self, chunk: StepInput) -> StepOutput:
        return self.submit(chunk)()

    def submit(self, chunk: StepInput) -> Callable[[], StepOutput]:
        parsed = self._with_numbers(chunk)
        if not len(parsed.rows):
            return lambda: parsed
        given = chunk.with_rows(parsed.rows, parsed.parents)
        seed = xxhash.xxh3_64_intdigest(f"{given.source!a} {given.positions[0]}".encode())
        future = self._pool.submit(given.rows, seed)

        def output() -> StepOutput:
            if isinstance(answer := future.result(), MapFailure):
                place = given.source if answer.row is None else given.place(answer.row)
                function = self.params.map
                raise Error(f"{place}: the {self.name} function {function} {answer.message}")
            return StepOutput(
                answer.rows,
                parsed.parents[answer.parents],
                parsed.bad,
                why="the function gave no row for it",
                seconds=answer.seconds,
                is_repeatable=not answer.unwatched,
            )

        return output

    def _number_cells(self, rows: pa.RecordBatch) -> dict[int, ColumnKind]:
        """The params of each column of cells that is declared as numbers, by its place."""
        declared = self.context.columns
        return {
            number: declared[name]
            for number, name in enumerate(match_declared(rows.schema.names, declared))
            if name in declared
            and declared[name].type == "number"
            and UNTYPED in (rows.schema.field(number).metadata or {})
        }

    def _with_numbers(self, chunk: StepInput) -> StepOutput:
        """Turn the cells that are declared as numbers into numbers, or into bad records."""
        rows, parents, bad = chunk.rows, np.arange(len(chunk.rows)), {}
        names = match_declared(rows.schema.names, self.context.columns)
        for number, column in self._number_cells(rows).items():
            field, name = rows.schema.field(number), names[number]
            convert = Converter(Recipe(column), field)
            while True:
                try:
                    values = convert(cells := rows.column(number))
                    break
                except BAD_VALUES as error:
                    reasons = dict(find_bad_rows(convert, cells, error))
                for row, reason in reasons.items():
                    bad[int(parents[row])] = f"number column {name!r}: {reason}"
                good = np.delete(np.arange(len(cells)), list(reasons))
                rows, parents = rows.take(good), parents[good]
            marks = {NUMBER_CELLS: ""} if values.type == pa.string() else None
            field = pa.field(field.name, values.type, metadata=marks)
            rows = rows.set_column(number, field, values)
        return StepOutput(rows, parents, bad)
