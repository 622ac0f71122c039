"""Hashes of the runs of consecutive words in texts, without regard to case or punctuation."""

import unicodedata
from collections.abc import Iterator, Sequence
from functools import cache
from typing import NamedTuple

import numpy as np

from shardmill.compute.lists import offsets_of, ranks_within

_BETWEEN, _LETTER, _WHOLE_WORD = 0, 1, 2
_CODE_POINTS = 0x33480  # no letter lies beyond
# Chinese and Japanese put no spaces between words, so each of their characters counts as one.
_UNSPACED = ((0x3040, 0x3100), (0x3400, 0xA000), (0xF900, 0xFB00), (0x20000, _CODE_POINTS))
_ODD, _OTHER_ODD = np.uint64(0x9E3779B97F4A7C15), np.uint64(0xBF58476D1CE4E5B9)


class Runs(NamedTuple):
    """The hash of each run of `length` words, and the number of the text that it lies in."""

    length: int
    hashes: np.ndarray
    texts: np.ndarray


class Words:
    """The words of some texts. `counts` says how many each text has."""

    def __init__(self, texts: Sequence[str]) -> None:
        folded = [unicodedata.normalize("NFKC", text).casefold() for text in texts]
        points = np.frombuffer(" ".join(["", *folded]).encode("utf-32-le", "replace"), np.uint32)
        kinds = _kinds().take(points, mode="clip")
        places = np.flatnonzero(kinds)
        is_first = (kinds[places - 1] != _LETTER) | (kinds[places] == _WHOLE_WORD)
        starts = np.flatnonzero(is_first)
        ranks = ranks_within(np.diff(starts, append=len(places))).astype(np.uint64)
        self._hashes = np.add.reduceat(_mixed(ranks << np.uint64(21) | points[places]), starts)
        text_starts = offsets_of(np.array([len(text) + 1 for text in folded], np.int64))
        self.counts = np.diff(places[starts].searchsorted(text_starts))
        self._texts = np.repeat(np.arange(len(texts)), self.counts)

    def runs(self, lengths: Sequence[int]) -> Iterator[Runs]:
        """The runs of each of these lengths that lie within one text, shortest first."""
        hashes = self._hashes
        for length in range(1, min(max(lengths), self.counts.max(initial=0)) + 1):
            if length > 1:
                hashes = hashes[:-1] * _ODD + self._hashes[length - 1 :]
            if length in lengths:
                texts = self._texts[: len(hashes)]
                is_within = texts == self._texts[length - 1 :]
                yield Runs(length, hashes[is_within], texts[is_within])


def _mixed(values: np.ndarray) -> np.ndarray:
    for factor in (_ODD, _OTHER_ODD, _ODD):
        values *= factor
        values ^= values >> np.uint64(29)
    return values


@cache
def _kinds() -> np.ndarray:
    """What each code point is to a word. The last entry stands for all beyond it."""
    categories = map(unicodedata.category, map(chr, range(_CODE_POINTS)))
    kinds = np.array([*(category[0] in "LMN" for category in categories), _BETWEEN], np.uint8)
    for start, stop in _UNSPACED:
        kinds[start:stop] *= _WHOLE_WORD
    return kinds
