"""Hashes of the runs of consecutive words in texts, without regard to case or punctuation.

Stored signatures are made from these, so what a word is must never change. Characters are therefore
classed by Unicode 3.2, whose tables Python keeps frozen. Later ones are classed by their block.
Unicode itself keeps the case folding and the normal form of every assigned character stable.
"""

import unicodedata
from collections.abc import Iterator, Sequence
from functools import cache
from typing import NamedTuple

import numpy as np

# Ranges of code points, each given by its first and its last.
Blocks = tuple[tuple[int, int], ...]

CHINESE_AND_JAPANESE: Blocks = ((0x3040, 0x312F), (0x3400, 0x9FFF), (0x20000, 0x3FFFF))
# Thai and Lao, Myanmar, and Khmer. They have no spaces either, but several letters to a word.
SOUTHEAST_ASIAN: Blocks = ((0x0E00, 0x0EFF), (0x1000, 0x109F), (0x1780, 0x17FF))
_SYMBOLS: Blocks = ((0x2000, 0x2BFF), (0x2E00, 0x2E7F), (0xFE00, 0xFE1F), (0x1F000, 0x1FBFF))
_ALONE = 1 << 31  # marks the code of a character that counts as a word
_PIECE = 1 << 16  # characters hashed at a time, so that a huge text takes little memory
_ODD, _OTHER_ODD = np.uint64(0x9E3779B97F4A7C15), np.uint64(0xBF58476D1CE4E5B9)


class Runs(NamedTuple):
    """The hash of each run of `length` words, and the number of the text that it lies in."""

    length: int
    hashes: np.ndarray
    texts: np.ndarray


class Words:
    """The words of some texts. `counts` says how many each text has.

    In the `unspaced` scripts, each character counts as a word.
    """

    def __init__(self, texts: Sequence[str], unspaced: Blocks = CHINESE_AND_JAPANESE) -> None:
        hashes, self.counts = [np.empty(0, np.uint64)], np.zeros(len(texts), np.int64)
        for numbers, pieces in _batches(texts):
            found, starts = _hash_words(" ".join(pieces), _codes(unspaced))
            ends = np.cumsum([len(piece) + 1 for piece in pieces])
            np.add.at(self.counts, numbers, np.diff(starts.searchsorted(ends), prepend=0))
            hashes.append(found)
        self._hashes = np.concatenate(hashes)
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


def mixed(values: np.ndarray) -> np.ndarray:
    """Spread each bit of these uint64 over the others, in place."""
    for factor in (_OTHER_ODD, _ODD):
        values *= factor
        values ^= values >> np.uint64(32)
    return values


def _batches(texts: Sequence[str]) -> Iterator[tuple[list[int], list[str]]]:
    """Pieces of the folded texts with their numbers, in batches of at most two pieces' length."""
    numbers, pieces, length = [], [], 0
    for number, text in enumerate(texts):
        for piece in _pieces(unicodedata.normalize("NFKC", text).casefold()):
            numbers.append(number)
            pieces.append(piece)
            length += len(piece) + 1
            if length >= _PIECE:
                yield numbers, pieces
                numbers, pieces, length = [], [], 0
    if pieces:
        yield numbers, pieces


def _pieces(text: str) -> Iterator[str]:
    """A text in pieces, which end at a space if there is one."""
    start = 0
    while len(text) - start > _PIECE:
        stop = text.rfind(" ", start, start + _PIECE) + 1 or start + _PIECE
        yield text[start:stop]
        start = stop
    yield text[start:]


def _hash_words(text: str, table: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each word's hash, from a polynomial of its characters, and its place in the text."""
    codes = table.take(np.frombuffer(text.encode("utf-32-le", "replace"), "<u4"))
    is_alone, is_start = codes >= _ALONE, codes != 0
    is_start[1:] &= (codes[:-1] == 0) | is_alone[:-1] | is_alone[1:]
    starts = np.flatnonzero(is_start)
    powers, inverses = _powers()
    # What lies between two words has the code 0, and adds nothing.
    sums = np.add.reduceat(powers[: len(codes)] * codes, starts)
    return mixed(sums * inverses.take(starts)), starts


@cache
def _codes(unspaced: Blocks) -> np.ndarray:
    """For each code point, what it adds to a word's hash, which is 0 if it separates words."""
    codes = np.arange(0x110000, dtype=np.uint32)
    for first, last in unspaced:
        codes[first : last + 1] |= _ALONE
    for first, last in _SYMBOLS:
        codes[first : last + 1] = 0
    kinds = map(unicodedata.ucd_3_2_0.category, map(chr, range(0x10000)))
    codes[:0x10000] *= np.array([kind[0] in "LMN" or kind == "Cn" for kind in kinds])
    return codes


@cache
def _powers() -> list[np.ndarray]:
    """The polynomial's powers, and their inverses modulo 2**64, for each place in a batch."""
    bases = _ODD, pow(int(_ODD), -1, 2**64)
    return [np.cumprod(np.full(2 * _PIECE, base, np.uint64)) for base in bases]
