"""Marks that are put in a chat's messages, to show where a template writes what they say.

A search for the words themselves could not tell a reply of "4" from any other 4. A mark is made of
letters and digits, so it comes through trimming and quoting unchanged.
"""

import math
import re
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from typing import Any

from shardmill.columns.text.messages import (
    REASONING_KEYS,
    Message,
    changed_call,
    function_of,
    has_parts,
)

Span = tuple[int, int]

CONTENT, REASONING, NAME, ARGUMENTS = "content", "reasoning", "tool call", "tool arguments"

MARK_START = "Zq7xJ"
# After its start, a mark has A or Z for a passage's two ends, or T for a typed special token.
_MARK = re.compile(rf"{MARK_START}([AZ]\d+|T)Q")
_TYPED = f"{MARK_START}TQ"
# What a template may look for in a message and act on, such as </think> or /no_think.
_CUE = re.compile(r"[<\[/]\S{2,}")
_END_OF_REASONING = re.compile(r"</(mm:)?(think|thinking|reasoning)>|<channel\|>|\[/THINK\]")


def any_of(texts: Iterable[str]) -> re.Pattern[str]:
    """Make a pattern with one group, which matches the longest of the texts that it can."""
    longest_first = sorted(set(texts), key=lambda text: (-len(text), text))
    return re.compile(f"({'|'.join(map(re.escape, longest_first)) or '(?!)'})")


def cues_among(literals: Iterable[str]) -> re.Pattern[str]:
    return any_of(text.strip() for text in literals if _CUE.fullmatch(text.strip()))


def mark_typed(value: Any, special_tokens: re.Pattern[str]) -> Any:
    """Break each special token in a value with a mark, which tells it from the template's own."""
    broken = partial(special_tokens.sub, lambda token: token[0][0] + _TYPED + token[0][1:])
    return _map_texts(value, broken, broken)


def _map_texts(value: Any, change: Callable[[str], str], key: Callable[[str], str] = str) -> Any:
    if isinstance(value, dict):
        return {key(name): _map_texts(item, change, key) for name, item in value.items()}
    if isinstance(value, list):
        return [_map_texts(item, change, key) for item in value]
    return change(value) if isinstance(value, str) else value


@dataclass(frozen=True)
class Passage:
    """A run of text in the message `turn`. Its `kind` says which part of the message has it."""

    turn: int
    kind: str


class Traced:
    """A chat's `messages` with a mark before and after each of their `passages`."""

    def __init__(self, messages: list[Message], cues: re.Pattern[str]) -> None:
        self._cues = cues
        self.passages: list[Passage] = []
        self.messages = [self._message(turn, message) for turn, message in enumerate(messages)]

    def _message(self, turn: int, message: Message) -> Message:
        marked = dict(message)
        # Several keys hold the same reasoning, and the template is to write one of them.
        reasoning = message.get("reasoning_content")
        traced = self._value(turn, REASONING, reasoning)
        marked |= {k: traced for k in REASONING_KEYS if k in message and message[k] == reasoning}
        if "content" in message:
            marked["content"] = self._content(turn, message)
        if "tool_calls" in message:
            marked["tool_calls"] = [self._call(turn, call) for call in message["tool_calls"]]
        return marked

    def _content(self, turn: int, message: Message) -> Any:
        content = message["content"]
        if has_parts(content):
            return [self._part(turn, part) for part in content]
        if isinstance(content, str) and message["role"] == "assistant":
            end = max((found.end() for found in _END_OF_REASONING.finditer(content)), default=0)
            reasoning = self._text(turn, REASONING, content[:end])
            return reasoning + self._text(turn, CONTENT, content[end:])
        return self._value(turn, CONTENT, content)

    def _part(self, turn: int, part: Any) -> Any:
        if not isinstance(part, dict):
            return self._value(turn, CONTENT, part)
        kinds = {"thinking": REASONING, "text": CONTENT}
        return part | {k: self._text(turn, kind, part[k]) for k, kind in kinds.items() if k in part}

    def _call(self, turn: int, call: Message) -> Message:
        function, kinds = function_of(call), {"name": NAME, "arguments": ARGUMENTS}
        keys = [key for key in kinds if key in function]
        return changed_call(call, **{k: self._value(turn, kinds[k], function[k]) for k in keys})

    def _value(self, turn: int, kind: str, value: Any) -> Any:
        return _map_texts(value, partial(self._text, turn, kind))

    def _text(self, turn: int, kind: str, text: Any) -> Any:
        """Mark the runs between a text's cues. The cues and the space around them stay bare."""
        if not isinstance(text, str):
            return text
        runs = self._cues.split(text)
        for place in range(0, len(runs), 2):
            if said := runs[place].strip():
                number = len(self.passages)
                self.passages.append(Passage(turn, kind))
                marked = f"{MARK_START}A{number}Q{said}{MARK_START}Z{number}Q"
                runs[place] = runs[place].replace(said, marked, 1)
        return "".join(runs)


class Rendering:
    """A template's output with its marks taken out, and the places where they stood."""

    def __init__(self, marked: str) -> None:
        runs = _MARK.split(marked)
        self.text = "".join(runs[::2])
        # A mark is known by its name, and by how often that has come before.
        self.places: dict[tuple[str, int], int] = {}
        self._counts: Counter[str] = Counter()
        place = 0
        for before, name in zip(runs[::2], runs[1::2], strict=False):
            place += len(before)
            self.places[name, self._counts[name]] = place
            self._counts[name] += 1

    def times(self, passage: int) -> int:
        """Count how often the passage with this number was written from its start to its end."""
        return min(self._counts[f"A{passage}"], self._counts[f"Z{passage}"])

    def span(self, passage: int) -> Span:
        """Give the first place at which the passage was written."""
        return self.places[f"A{passage}", 0], self.places[f"Z{passage}", 0]

    @property
    def typed(self) -> set[int]:
        """Where the special tokens start that were typed in a message."""
        return {self.places["T", count] - 1 for count in range(self._counts["T"])}

    def agreement(self, other: "Rendering", before: float = math.inf) -> int:
        """Find how far this text runs as the other does, after the last passage that both have.

        Only the passages that this one has up to the place `before` count.
        """
        marks = (mark for mark in reversed(other.places) if mark[0] != "T" and mark in self.places)
        last = next((mark for mark in marks if self.places[mark] <= before), None)
        ours, theirs = (self.places[last], other.places[last]) if last else (0, 0)
        return ours + shared_start(self.text[ours:], other.text[theirs:])


def shared_start(first: str, second: str) -> int:
    """Count the characters with which both texts start."""
    pairs = enumerate(zip(first, second, strict=False))
    return next((n for n, (a, b) in pairs if a != b), min(len(first), len(second)))
