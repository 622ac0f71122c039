"""The process in which a `rows.map` function runs. It answers each batch with a batch."""

import os
import random
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from multiprocessing.connection import Connection
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from shardmill.base.causes import cause_of
from shardmill.base.errors import Error, suggest
from shardmill.base.lifetime import end_with
from shardmill.jobs.user_code import EDITED, WatchedFiles, describe_failure, imported, is_in_project
from shardmill.rows.python_rows import from_dicts, plain_rows, to_dicts


@dataclass(frozen=True)
class MapCode:
    """A function to map rows with. `files` are its modules, and those that its `args` name."""

    function: str
    args: Mapping[str, Any]
    json_columns: frozenset[str]
    files: WatchedFiles


class Mapped(NamedTuple):
    """The function's rows, each one's input row, and the unwatched files that it has read."""

    rows: pa.RecordBatch
    parents: np.ndarray
    unwatched: frozenset[str] = frozenset()


class MapFailure(NamedTuple):
    """A failure, whose `message` follows the function's name. `row` is the one at fault, if any."""

    message: str
    row: int | None = None


def _as_rows(result: object) -> Iterable[object]:
    """A function returns a row, several, or None."""
    if isinstance(result, list | tuple | Iterator):
        return result
    return () if result is None else (result,)


def _map_rows(
    function: Callable[[dict[str, Any]], Any], code: MapCode, rows: pa.RecordBatch, seed: int
) -> Mapped | MapFailure:
    random.seed(seed)
    np.random.seed(seed % 2**32)
    rows, results, parents = plain_rows(rows), [], []
    for number, row in enumerate(to_dicts(rows)):
        try:
            for item in _as_rows(function(row)):
                if not (isinstance(item, Mapping) and item):
                    found = "an empty dict" if item == {} else f"a {type(item).__name__}"
                    remedy = "Return a dict of columns, a list of such dicts, or None."
                    return MapFailure(f"returned {found} as a row. {remedy}", number)
                results.append(dict(item))  # the function may fill the same dict again
                parents.append(number)
        except (Exception, SystemExit) as error:
            lacks = isinstance(error, KeyError) and error.args and error.args[0] not in row
            hint = f" {suggest(error.args[0], rows.schema.names)}" if lacks else ""
            hint = hint if hint.startswith(" Did") else ""
            return MapFailure(f"failed: {describe_failure(error)}.{hint}", number)
    return Mapped(from_dicts(results, rows.schema, code.json_columns), np.array(parents, int))


def _watch_reads(code: MapCode) -> set[str]:
    """A set that fills, as the process runs, with the unwatched project files that it reads."""
    found: set[str] = set()

    def note(event: str, args: tuple[Any, ...]) -> None:
        if event == "open" and not isinstance(args[0], int) and not args[2] & os.O_WRONLY:
            path = os.path.abspath(os.fsdecode(args[0]))
            if (
                is_in_project(code.files.root, path)
                and os.path.isfile(path)
                and path[-4:] != ".pyc"
            ):
                found.update({os.path.relpath(path, code.files.root)}.difference(code.files.names))

    sys.addaudithook(note)
    return found


def _serve(connection: Connection) -> None:
    """Receive the code, and then answer requests for ever. The first imports the function."""
    code: MapCode = connection.recv()
    unwatched = _watch_reads(code)
    with ExitStack() as stack:
        function = None
        while True:
            request = connection.recv()
            try:
                if function is None:
                    found = stack.enter_context(imported(code.files.root, code.function))
                    if code.files.have_changed():
                        raise Error(EDITED)
                    function = partial(found, **code.args)
                answer = _map_rows(function, code, *request)
            except Error as error:
                answer = MapFailure(str(error))
            except (ValueError, OverflowError) as error:  # Python has no value for some of Arrow's
                answer = MapFailure(f"cannot be given a value: {cause_of(error)}")
            if isinstance(answer, Mapped):
                answer = answer._replace(unwatched=frozenset(unwatched))
            connection.send(answer)


def main(descriptor: int, parent: int) -> None:
    end_with(parent)
    try:
        _serve(Connection(descriptor))
    except (EOFError, ConnectionError):
        os._exit(1)
