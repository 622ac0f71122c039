"""JSON: an array of objects, such an array under a key, or a single object."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import numpy as np

from shardmill.base.errors import Error, suggest
from shardmill.readers.input_file import InputFile
from shardmill.readers.json import json_lines
from shardmill.readers.json.json_records import RowMaker, parse_value
from shardmill.readers.json.json_stream import JsonStream
from shardmill.readers.limits import MAX_RECORD_BYTES, record_too_large
from shardmill.readers.reading import BadRecord, Chunk, Reading
from shardmill.readers.text.decoding import open_text
from shardmill.readers.text.lines import Spans


def read(file: InputFile, reading: Reading) -> Iterator[Chunk | BadRecord]:
    options, maker = reading.source.options, RowMaker(file.place, reading.chunk_bytes)
    with open_text(file, options.encoding) as stream:
        # Finding the commas takes several times the text.
        document = JsonStream(stream, file.place, reading.chunk_bytes // 8)
        if document.peek() == b"{" and options.field is None:
            yield from _read_objects(document, file, reading, maker)
        elif document.peek():
            path = options.field if document.peek() == b"{" else None
            for records in _records(document, path, file.place):
                yield from maker.rows(records)
            if document.peek():
                raise document.broken("more follows the end of the document")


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


def _read_objects(
    document: JsonStream, file: InputFile, reading: Reading, maker: RowMaker
) -> Iterator[Chunk | BadRecord]:
    """One object is a row, and several are JSON Lines under another name."""
    tables = _keys_of_tables(document)
    if document.peek():
        yield from json_lines.read(file, reading)
        return
    is_one_row = reading.source.options.unit == "file"
    if {"images", "annotations"} <= set(tables) and not is_one_row:
        raise Error(
            f"{file.place} looks like COCO annotations. Set `format: coco` on a source that "
            "holds the images too, or choose one array with options.field."
        )
    if tables and not is_one_row:
        raise Error(
            f"{file.place} is one object, with an array of objects under {tables[0]!r}. If those "
            f"are the rows, set options.field to {tables[0]!r}. If the whole object is one row, "
            "set `unit: file` in options."
        )
    with open_text(file, reading.source.options.encoding) as stream:
        if len(content := stream.read(MAX_RECORD_BYTES + 1)) > MAX_RECORD_BYTES:
            raise record_too_large(file.place)
    with suppress(ValueError):  # the row's maker reports it, as a bad record
        if not is_one_row and _is_table(parse_value(content)):
            raise Error(
                f"{file.place} is one object, but looks like a table stored by column or by key. "
                "Write an object for each row, as pandas' to_json(orient='records') does. If the "
                "whole object is one row, set `unit: file` in options."
            )
    yield from maker.rows(Spans(content, *np.array([[0], [len(content)], [1]])).stripped())


def _is_table(document: dict[str, Any]) -> bool:
    """Equal lists, objects that share keys, or `columns` with `data`, as pandas writes them."""
    values = list(document.values())
    if all(isinstance(document.get(key), list) for key in ("columns", "data")):
        return True
    if values and all(isinstance(value, list) for value in values):
        return len(set(map(len, values))) == 1 and len(values[0]) > 1
    if values and all(isinstance(value, dict) for value in values):
        shared = set(values[0]).intersection(*values)
        return bool(shared) and (len(values) > 1 or all(map(str.isdigit, shared)))
    return False


def _keys_of_tables(document: JsonStream) -> list[str]:
    tables = []
    for key in document.fields():
        if document.peek() != b"[":
            document.skip()
            continue
        firsts = {items.data[items.starts[0]] for items in document.items() if len(items)}
        if ord("{") in firsts:
            tables.append(key)
    return tables
