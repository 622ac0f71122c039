"""`rows.map`, which passes each row through a Python function of the user's."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from typing import Annotated

import numpy as np
import pyarrow as pa
import xxhash
from pydantic import BeforeValidator, Field, JsonValue

from shardmill.base.errors import Error
from shardmill.base.values import Value
from shardmill.columns.convert import Converter, Recipe
from shardmill.compute.rejected import BAD_VALUES, find_bad_rows
from shardmill.jobs.user_code import code_files, named_paths
from shardmill.params.entry import FunctionName
from shardmill.readers.column_names import match_declared
from shardmill.readers.reading import UNTYPED
from shardmill.rows.map_pool import MapPool
from shardmill.rows.map_process import MapCode, MapFailure
from shardmill.rows.python_rows import NUMBER_CELLS
from shardmill.rows.step import RowStep, StepInput, StepOutput


class MapParams(Value):
    function: FunctionName
    args: dict[str, JsonValue] = Field(default_factory=dict)


def _spelt_out(value: object) -> object:
    return {"function": value} if isinstance(value, str) else value


class Map(RowStep):
    """A function from a row to any number of rows. It runs in processes of its own."""

    Params = Annotated[MapParams, BeforeValidator(_spelt_out)]
    params: MapParams

    def code_files(self) -> Sequence[str]:
        return code_files(self.context.root, self.params.function)

    def data_paths(self) -> Sequence[str]:
        return list(named_paths(self.context.root, self.params.args))

    def digest_parts(self) -> Sequence[str]:
        return [self.watched.digest]  # stored digests have this for an installed function too

    @contextmanager
    def running(self) -> Iterator[None]:
        as_json = frozenset(n for n, c in self.context.columns.items() if c.read_as == "json")
        code = MapCode(self.params.function, self.params.args, as_json, self.watched)
        self.lookahead = self.context.workers  # so that one large file uses every process
        with closing(MapPool(code, self.context.workers)) as self._pool:
            yield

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
                function = self.params.function
                raise Error(f"{place}: the {self.name} function {function} {answer.message}")
            return StepOutput(answer.rows, parsed.parents[answer.parents], parsed.bad)

        return output

    def _with_numbers(self, chunk: StepInput) -> StepOutput:
        """Turn the cells that are declared as numbers into numbers, or into bad records."""
        rows, parents, bad = chunk.rows, np.arange(len(chunk.rows)), {}
        for number, name in enumerate(match_declared(rows.schema.names, self.context.columns)):
            field, column = rows.schema.field(number), self.context.columns.get(name)
            if not (column and column.type == "number" and UNTYPED in (field.metadata or {})):
                continue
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
