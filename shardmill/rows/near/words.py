"""Texts as hashes of their words, without case or punctuation.

Signatures are stored, so what a word is must never change. Characters are therefore classed by
Unicode 3.2, whose tables Python keeps frozen. Any that was added later counts as a letter.
"""

import unicodedata
from collections.abc import Iterator, Sequence
from functools import cache

import numpy as np

# In these scripts, which have no spaces, each character counts as a word.
_WITHOUT_SPACES = (
    (0x0E00, 0x0EFF),  # Thai and Lao
    (0x1000, 0x109F),  # Myanmar
    (0x1780, 0x17FF),  # Khmer
    (0x3040, 0x312F),  # kana and Bopomofo
    (0x3400, 0xA4CF),  # Han and Yi
    (0x20000, 0x3FFFF),  # the rarer Han
)
_ALONE = 1 << 31  # marks the code of such a character
_PIECE = 1 << 16  # characters hashed at a time, so that a huge text takes little memory
_BASE = 0x9E3779B97F4A7C15


def hash_words(texts: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
    """A uint64 for each word of all the texts, and the number of words in each text."""
    hashes, counts = [np.empty(0, np.uint64)], np.zeros(len(texts), np.int64)
    for numbers, pieces in _batches(texts):
        found, starts = _hash_words(" ".join(pieces))
        ends = np.cumsum([len(piece) + 1 for piece in pieces])
        np.add.at(counts, numbers, np.diff(starts.searchsorted(ends), prepend=0))
        hashes.append(found)
    return np.concatenate(hashes), counts


def _batches(texts: Sequence[str]) -> Iterator[tuple[list[int], list[str]]]:
    """Pieces of the texts with their numbers, in batches of at most two pieces' length."""
    numbers, pieces, length = [], [], 0
    for number, text in enumerate(texts):
        plain = unicodedata.normalize("NFKC", text)
        for start in range(0, len(plain), _PIECE):
            numbers.append(number)
            pieces.append(plain[start : start + _PIECE])
            length += len(pieces[-1]) + 1
            if length >= _PIECE:
                yield numbers, pieces
                numbers, pieces, length = [], [], 0
    if pieces:
        yield numbers, pieces


def _hash_words(text: str) -> tuple[np.ndarray, np.ndarray]:
    """Each word's hash, which is a polynomial of its characters, and its place in the text."""
    codes = _codes().take(np.frombuffer(text.encode("utf-32-le", "surrogatepass"), "<u4"))
    is_alone, is_start = codes >= _ALONE, codes != 0
    is_start[1:] &= (codes[:-1] == 0) | is_alone[:-1] | is_alone[1:]
    starts = np.flatnonzero(is_start)
    powers, inverses = _powers()
    # What lies between two words has the code 0, and adds nothing.
    sums = np.add.reduceat(powers[: len(codes)] * codes, starts)
    return sums * inverses.take(starts), starts


@cache
def _codes() -> np.ndarray:
    """For each character, that of its lower case, or 0 if it is no part of a word."""
    category = unicodedata.ucd_3_2_0.category
    codes = np.arange(0x110000, dtype=np.uint32)
    for first, last in _WITHOUT_SPACES:
        codes[first : last + 1] |= _ALONE
    for code in range(0x10000):
        kind = category(chr(code))
        if kind[0] in "PSZ" or kind in ("Cc", "Cf"):
            codes[code] = 0
        elif kind in ("Lu", "Lt") and category(lower := chr(code).lower()[0]) != "Cn":
            codes[code] = ord(lower)
    codes[ord("ς")] = ord("\N{GREEK SMALL LETTER SIGMA}")  # they share a capital
    return codes


@cache
def _powers() -> tuple[np.ndarray, np.ndarray]:
    """The base's powers and their inverses modulo 2**64, for each place in a batch."""
    powers, inverses = (
        np.cumprod(np.full(2 * _PIECE, base, np.uint64)) for base in (_BASE, pow(_BASE, -1, 2**64))
    )
    return powers, inverses
