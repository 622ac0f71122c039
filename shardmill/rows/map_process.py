"""The process in which a `map` step's function runs. It answers each chunk with a chunk."""

import gc
import os
import pickle
import random
import socket
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from functools import partial
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from shardmill.base.causes import cause_of
from shardmill.base.errors import Error, suggest
from shardmill.base.lifetime import end_with
from shardmill.jobs.user_code import EDITED, WatchedFiles, describe_failure, imported, is_in_project
from shardmill.readers.python_values import as_numpy
from shardmill.rows.python_rows import from_columns, plain_rows, to_columns, to_dicts


class Connection:
    """One end of a socket that carries pickles. Arrow's buffers pass it without another copy."""

    def __init__(self, end: socket.socket) -> None:
        with end:  # which stays open for as long as the file does
            self._file = end.makefile("rwb")

    def send(self, message: object) -> None:
        pickle.dump(message, self._file, protocol=5)
        self._file.flush()

    def recv(self) -> Any:
        try:
            return pickle.load(self._file)
        except pickle.UnpicklingError:  # the other end went in the middle of a message
            raise EOFError from None

    def close(self) -> None:
        with suppress(OSError):
            self._file.close()


@dataclass(frozen=True)
class MapCode:
    """A function to map rows with. `files` are its modules, and those that its `args` name."""

    function: str
    args: Mapping[str, Any]
    batch: int | None
    json_columns: frozenset[str]
    files: WatchedFiles


class Mapped(NamedTuple):
    """The function's rows, each one's input row, its time, and the unwatched files it has read."""

    rows: pa.RecordBatch
    parents: np.ndarray
    seconds: float = 0
    unwatched: frozenset[str] = frozenset()


class MapFailure(NamedTuple):
    """A failure, whose `message` follows the function's name. `row` is the one at fault, if any."""

    message: str
    row: int | None = None


Function = Callable[[dict[str, Any]], Any]


def _seed(seed: int) -> None:
    random.seed(seed)
    np.random.seed(seed % 2**32)
    if torch := sys.modules.get("torch"):
        torch.manual_seed(seed)


def _made(found: Callable[..., Any], args: Mapping[str, Any]) -> Function:
    """What to call with each row: the function with its `args`, or an instance made with them."""
    if not isinstance(found, type):
        return partial(found, **args)
    _seed(0)  # so that what it draws now is the same in every process
    try:
        instance = found(**args)
    except (Exception, SystemExit) as error:
        # It has seen no row, so its message can be shown whole.
        raise Error(f"could not be made: {describe_failure(error, quote=True)}.") from None
    if not callable(instance):
        raise Error("is a class that cannot be called. Give it a method `__call__(self, row)`.")
    return instance


def _failure(error: BaseException, names: list[str], row: int) -> MapFailure:
    lacks = isinstance(error, KeyError) and error.args and error.args[0] not in names
    hint = f" {suggest(error.args[0], names)}" if lacks else ""
    hint = hint if hint.startswith(" Did") else ""
    return MapFailure(f"failed: {describe_failure(error)}.{hint}", row)


def _as_rows(result: object) -> Iterable[object]:
    """A function returns a row, several, or None."""
    if isinstance(result, list | tuple | Iterator):
        return result
    return (result,)


def _map_rows(function: Function, code: MapCode, rows: pa.RecordBatch) -> Mapped | MapFailure:
    results: list[dict[str, Any]] = []
    parents = []
    for number, row in enumerate(to_dicts(rows)):
        try:
            if (result := function(row)) is None:
                continue
            # Asking an abstract class takes longer than many a function does.
            for item in (result,) if type(result) is dict else _as_rows(result):
                if not ((type(item) is dict or isinstance(item, Mapping)) and item):
                    found = "an empty dict" if item == {} else f"a {type(item).__name__}"
                    remedy = "Return a dict of columns, a list of such dicts, or None."
                    return MapFailure(f"returned {found} as a row. {remedy}", number)
                results.append(dict(item))  # the function may fill the same dict again
                parents.append(number)
        except (Exception, SystemExit) as error:
            return _failure(error, rows.schema.names, number)
    names = dict.fromkeys(chain.from_iterable(results))
    columns = {name: [row.get(name) for row in results] for name in names}
    return Mapped(from_columns(columns, rows.schema, code.json_columns), np.array(parents, int))


def _map_batches(function: Function, code: MapCode, rows: pa.RecordBatch) -> Mapped | MapFailure:
    assert code.batch
    given, columns = to_columns(rows), dict[str, list[Any]]()
    for start in range(0, len(rows), code.batch):
        stop = min(start + code.batch, len(rows))
        try:
            result = function({name: values[start:stop] for name, values in given.items()})
        except (Exception, SystemExit) as error:
            return _failure(error, rows.schema.names, start)
        if flaw := _flaw_of_batch(result, stop - start):
            remedy = (
                "Return a dict of lists, each as long as the batch, and drop rows with `where`."
            )
            return MapFailure(f"returned {flaw}. {remedy}", start)
        for name in dict.fromkeys([*columns, *result]):
            values = as_numpy(result[name]) if name in result else [None] * (stop - start)
            if name not in columns:
                columns[name] = [None] * start
            columns[name].extend(values)
    return Mapped(from_columns(columns, rows.schema, code.json_columns), np.arange(len(rows)))


def _flaw_of_batch(result: object, rows: int) -> str | None:
    if not (isinstance(result, Mapping) and result):
        return "an empty dict" if isinstance(result, Mapping) else f"a {type(result).__name__}"
    for name, values in result.items():
        if not (isinstance(values, list | tuple) or getattr(values, "ndim", 0) > 0):
            return f"a {type(values).__name__} for {name!r}"
        if len(values) != rows:
            return f"{len(values):,} values of {name!r} for {rows:,} rows"
    return None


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
    """Receive the code, and then answer requests for ever. The first makes the function."""
    code: MapCode = connection.recv()
    unwatched = _watch_reads(code)
    with ExitStack() as stack:
        function = None
        while True:
            rows, seed = connection.recv()
            started = time.perf_counter()
            try:
                if function is None:
                    _seed(0)
                    found = stack.enter_context(imported(code.files.root, code.function))
                    if code.files.have_changed():
                        raise Error(EDITED)
                    function = _made(found, code.args)
                    gc.freeze()  # or each collection would walk all that the imports made
                _seed(seed)
                call = _map_batches if code.batch else _map_rows
                answer = call(function, code, plain_rows(rows))
            except Error as error:
                answer = MapFailure(str(error))
            except (ValueError, OverflowError) as error:  # Python has no value for some of Arrow's
                answer = MapFailure(f"cannot be given a value: {cause_of(error)}")
            if isinstance(answer, Mapped):
                seconds = time.perf_counter() - started
                answer = answer._replace(seconds=seconds, unwatched=frozenset(unwatched))
            connection.send(answer)


def main(descriptor: int, parent: int) -> None:
    end_with(parent)
    try:
        _serve(Connection(socket.socket(fileno=descriptor)))
    except (EOFError, ConnectionError):
        os._exit(1)
