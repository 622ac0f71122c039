"""JSON: an array of records, such an array under a key, one object, or several in a row."""

import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

import numpy as np

from shardmill.base.errors import Error, suggest
from shardmill.readers.input_file import InputFile
from shardmill.readers.json import json_lines
from shardmill.readers.json.json_records import parse_value
from shardmill.readers.json.json_stream import JsonStream
from shardmill.readers.json.row_maker import RowMaker
from shardmill.readers.limits import MAX_RECORD_BYTES, record_too_large
from shardmill.readers.reading import BadRecord, Chunk, Reading
from shardmill.readers.text.decoding import open_text
from shardmill.readers.text.lines import Spans

_SPLIT = re.compile(r"(?<![a-z])(train(ing)?|val(id|idation)?|dev|test(ing)?)(?![a-z])", re.I)


def read(file: InputFile, reading: Reading) -> Iterator[Chunk | BadRecord]:
    with _opened(file, reading) as document:
        first, blocks = document.peek(), _items
        if first == b"{" and reading.source.options.field is None:
            first_line, containers = document.line, _containers(document)
            is_on_one_line = document.line == first_line
            has_more = bool(document.peek())
            if has_more and is_on_one_line and document.line > first_line:
                return json_lines.read(file, reading)  # where a broken line spares the others
            if not has_more and reading.source.options.unit != "file":
                _refuse_tables(containers, file.place)
            blocks = _objects if has_more else _lone_object
    return iter(RowMaker(partial(blocks, file, reading), file.place, reading))


@contextmanager
def _opened(file: InputFile, reading: Reading) -> Iterator[JsonStream]:
    with open_text(file, reading.source.options.encoding) as stream:
        # Finding the commas takes several times the text.
        yield JsonStream(stream, file.place, reading.chunk_bytes // 8)


def _items(file: InputFile, reading: Reading) -> Iterator[Spans]:
    """Yields the items of the document's array of records, a block at a time."""
    with _opened(file, reading) as document:
        if document.peek():
            path = reading.source.options.field if document.peek() == b"{" else None
            yield from _records(document, path, file.place)
        if document.peek():
            raise document.broken("more follows the end of the document")


def _objects(file: InputFile, reading: Reading) -> Iterator[Spans]:
    """Yields objects that follow one another, as jq writes them, a block at a time."""
    with _opened(file, reading) as document:
        yield from document.values()


def _records(document: JsonStream, path: str | None, place: str) -> Iterator[Spans]:
    """The items of the array at a path of keys, written with dots."""
    if document.peek() != (b"[" if path is None else b"{"):
        raise document.broken("expected an array of objects" if path is None else "expected keys")
    if path is None:
        yield from document.items()
        return
    keys, is_found = set(), False
    for key in document.fields():
        keys.add(key)
        if key == path or (path.startswith(f"{key}.") and document.peek() == b"{"):
            is_found = True
            yield from _records(document, None if key == path else path[len(key) + 1 :], place)
        else:
            document.skip()
    if not is_found:
        choices = sorted(keys)[:50]
        raise Error(f"{place} has no key {path!r} for options.field. {suggest(path, choices)}")


def _refuse_tables(containers: dict[str, bytes], place: str) -> None:
    """Refuse to make one row of an object that holds many."""
    tables = [key for key, start in containers.items() if start == b"[{"]
    splits = [key for key in containers if _SPLIT.search(key)]
    # Keys such as train_loss, or settings under train and test, are as likely one row's.
    plain = [start for key, start in containers.items() if _SPLIT.fullmatch(key)]
    are_splits = sum(start[:1] == b"[" or len(plain) == len(containers) for start in plain) > 1
    otherwise = "If the whole object is one row, set `unit: file` in options."
    if {"images", "annotations"} <= set(tables):
        raise Error(
            f"{place} looks like COCO annotations. Set `format: coco` on a source that "
            "holds the images too, or choose one array with options.field."
        )
    if are_splits or (splits and len(tables) > 1):
        raise Error(
            f"{place} is one object, with splits under {', '.join(map(repr, splits[:8]))}. Name "
            "the file under each of your splits in `sources`, with options.field set to the key "
            f"of that split's array. {otherwise}"
        )
    if tables or b"[[" in map(containers.get, splits):
        keys = " or ".join(map(repr, (tables or splits)[:8]))
        raise Error(
            f"{place} is one object, with an array of records under {keys}. If those are the "
            f"rows, set options.field to {keys}. {otherwise}"
        )


def _lone_object(file: InputFile, reading: Reading) -> Iterator[Spans]:
    """Yields the whole document as one record, unless it looks like a table."""
    with open_text(file, reading.source.options.encoding) as stream:
        if len(content := stream.read(MAX_RECORD_BYTES + 1)) > MAX_RECORD_BYTES:
            raise record_too_large(file.place)
    with suppress(ValueError):  # the row's maker reports it, as a bad record
        if reading.source.options.unit != "file" and _is_table(parse_value(content)):
            raise Error(
                f"{file.place} is one object, but looks like a table stored by column or by key. "
                "Write an object for each row, as pandas' to_json(orient='records') does. If the "
                "whole object is one row, set `unit: file` in options."
            )
    yield Spans(content, *np.array([[0], [len(content)], [1]])).stripped()


def _is_table(document: dict[str, Any]) -> bool:
    """Whether an object holds equal lists, objects that share keys, or `columns` with `data`."""
    values = list(document.values())
    if all(isinstance(document.get(key), list) for key in ("columns", "data")):
        return True
    if values and all(isinstance(value, list) for value in values):
        return len(set(map(len, values))) == 1 and len(values[0]) > 1
    if values and all(isinstance(value, dict) for value in values):
        shared = set(values[0]).intersection(*values)
        return bool(shared) and (len(values) > 1 or all(map(str.isdigit, shared)))
    return False


def _containers(document: JsonStream) -> dict[str, bytes]:
    """Returns how the value of each key that may hold a table or a split starts.

    That is its bracket and its first item's first byte. The key "" stands for all other keys.
    """
    found = {}
    for key in document.fields():
        if (start := document.peek()) in (b"[", b"{"):
            first_bytes = [items.data[items.starts[0]] for items in document.items() if len(items)]
            start += bytes(first_bytes[:1])
        else:
            start = b""
            document.skip()
        found[key if start == b"[{" or (start and _SPLIT.search(key)) else ""] = start
    return found
