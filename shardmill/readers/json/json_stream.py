"""Walks a JSON document of any size, without parsing more than it is asked for."""

import re
from collections.abc import Iterator
from typing import IO

import numpy as np

from shardmill.base.errors import Error
from shardmill.readers.json.json_records import parse_value
from shardmill.readers.limits import MAX_RECORD_BYTES, record_too_large
from shardmill.readers.text.lines import Spans, offsets_of, read_more

_SPACE = re.compile(rb"[ \t\r\n]*+")
_SCALAR = re.compile(rb'"(?:[^"\\]++|\\.)*+"|[\w.+-]++', re.DOTALL)
_FIRST_SCAN_BYTES = 512
_SCAN_BYTES = 1 << 20
_DEPTH_STEPS = np.zeros(256, np.int8)
_DEPTH_STEPS[list(b"[{")], _DEPTH_STEPS[list(b"]}")] = 1, -1


class JsonStream:
    """A position in a JSON document, which moves forward and holds one block in memory."""

    def __init__(self, stream: IO[bytes], place: str, block_bytes: int) -> None:
        self._stream, self._place, self._block_bytes = stream, place, max(1, block_bytes)
        self._data, self._position, self._ended, self._line = b"", 0, False, 1

    @property
    def line(self) -> int:
        return self._line

    def peek(self) -> bytes:
        """The next byte that is not white space; empty at the end."""
        while True:
            self._advance(_SPACE.match(self._data, self._position).end())  # type: ignore[union-attr]
            if self._position < len(self._data) or not self._read():
                return self._data[self._position : self._position + 1]

    def fields(self) -> Iterator[str]:
        """The keys of the object here. The caller must pass over each one's value."""
        self._expect(b"{")
        while self.peek() != b"}":
            if self.peek() != b'"':
                raise self.broken("expected a key in double quotes")
            try:
                key = parse_value(self._scalar())
            except ValueError as error:
                raise self.broken(str(error)) from None
            self._expect(b":")
            yield key
            if self.peek() != b"}":
                self._expect(b",")
        self._expect(b"}")

    def skip(self) -> None:
        """Passes over the value here."""
        if self.peek() in (b"[", b"{"):
            for _ in self.items():
                pass
        else:
            self._scalar()

    def items(self) -> Iterator[Spans]:
        """What lies between the commas of the array or object here, a block at a time."""
        closing = {b"[": b"]", b"{": b"}"}.get(self.peek())
        if closing is None:
            raise self.broken("expected an array")
        self._advance(self._position + 1)
        size = _FIRST_SCAN_BYTES
        while True:
            ends, is_closed, size = self._scan(size, at_commas=True)
            items = self._spans(ends, at_commas=True)
            self._advance(self._position + int(ends[-1]) + (not is_closed))
            if ends[-1] > self._block_bytes:  # a long record, which is not to be held twice
                self._data, self._position = self._data[self._position :], 0
            yield items[:-1] if is_closed and items.starts[-1] == items.ends[-1] else items
            if is_closed:
                self._expect(closing)
                return
            del items
            size = min(size * 16, max(self._block_bytes, _FIRST_SCAN_BYTES))

    def values(self) -> Iterator[Spans]:
        """The objects or arrays that follow one another from here on, a block at a time."""
        while self.peek():
            size = max(self._block_bytes, _FIRST_SCAN_BYTES)
            ends, is_closed, _ = self._scan(size, at_commas=False)
            if is_closed:
                self._advance(self._position + int(ends[-1]))
                raise self.broken("a bracket closes nothing")
            values = self._spans(ends + 1, at_commas=False)
            self._advance(self._position + int(ends[-1]) + 1)
            yield values

    def _scan(self, size: int, at_commas: bool) -> tuple[np.ndarray, bool, int]:
        """Returns `_item_ends` of the next `size` bytes, or of more if need be, and that size."""
        while True:
            while len(self._data) - self._position < size and self._read():
                pass
            ends, is_closed = _item_ends(memoryview(self._data)[self._position :][:size], at_commas)
            if len(ends):
                return ends, is_closed, size
            if len(self._data) - self._position < size:
                raise self.broken("the file ends before a bracket or quote is closed")
            if size > MAX_RECORD_BYTES:
                raise record_too_large(f"{self._place}, line {self._line}")
            size = min(size * 4, MAX_RECORD_BYTES + 1)

    def broken(self, cause: str) -> Error:
        """Returns the error for text that is not JSON here."""
        return Error(
            f"{self._place}, line {self._line} is not JSON: {cause}. Correct the file; if it has "
            "a record on each line, set `format: jsonl`."
        )

    def _spans(self, ends: np.ndarray, at_commas: bool) -> Spans:
        data = bytearray(memoryview(self._data)[self._position :][: ends[-1] + 1])
        octets = np.frombuffer(data, np.uint8)
        if at_commas:
            octets[ends] = ord(" ")
        items = Spans(data, np.concatenate([[0], ends[:-1]]), ends, ends).stripped()
        lines = self._line + np.searchsorted(offsets_of(ord("\n"), octets), items.starts)
        return Spans(items.data, items.starts, items.ends, lines)

    def _scalar(self) -> bytes:
        while True:
            match = _SCALAR.match(self._data, self._position)
            may_go_on = match.end() == len(self._data) if match else self.peek() == b'"'
            if not (may_go_on and self._read()):
                break
        if not match:
            raise self.broken("expected a value")
        self._advance(match.end())
        return match[0]

    def _expect(self, token: bytes) -> None:
        if (found := self.peek()) != token:
            what = repr(found.decode("latin-1")) if found else "the end of the file"
            raise self.broken(f"expected {token.decode()!r}, found {what}")
        self._advance(self._position + 1)

    def _advance(self, position: int) -> None:
        self._line += self._data.count(b"\n", self._position, position)
        self._position = position

    def _read(self) -> bool:
        """Reads another block, and returns False if the file had already ended."""
        if self._ended:
            return False
        if len(self._data) - self._position > MAX_RECORD_BYTES:
            raise record_too_large(f"{self._place}, line {self._line}")
        held, self._position = self._data[self._position :], 0
        self._data, self._ended = read_more(self._stream, held, self._block_bytes)
        return True


def _item_ends(window: memoryview, at_commas: bool) -> tuple[np.ndarray, bool]:
    """Returns the offsets at which items end, up to a closing bracket, and whether that is seen.

    An item ends at an outermost comma, or without `at_commas` at its own last bracket.
    """
    ends, depth, in_text, is_escaped = [], 0, False, False
    for start in range(0, len(window) + 1, _SCAN_BYTES):
        text = b"_" * is_escaped + window[start + is_escaped : start + _SCAN_BYTES]
        if b"\\" in text:
            text = text.replace(b"\\\\", b"__").replace(b'\\"', b"__")
        octets, is_escaped = np.frombuffer(text, np.uint8), text.endswith(b"\\")
        folded = octets | 0x20  # makes [ and ] into { and }
        is_bracket = (folded == ord("{")) | (folded == ord("}"))
        marks = np.flatnonzero(is_bracket | (octets == ord(",")) | (octets == ord('"')))
        kinds = octets[marks]
        outside = np.logical_xor.accumulate(kinds == ord('"')) == in_text
        depths = depth + np.cumsum(_DEPTH_STEPS[kinds] * outside, dtype=np.int32)
        is_end = kinds == ord(",") if at_commas else _DEPTH_STEPS[kinds] < 0
        found = marks[is_end & outside & (depths == 0)]
        if len(closers := marks[depths < 0]):
            ends += [start + found[found < closers[0]], start + closers[:1]]
            return np.concatenate(ends), True
        ends.append(start + found)
        if len(marks):
            depth, in_text = depths[-1], not outside[-1]
    return np.concatenate(ends), False
