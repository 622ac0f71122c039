"""Special tokens that are typed in a text, and stay text.

Few texts have one. So all are encoded as the tokenizer likes, by the engine where it can, and only
those that came out with a special token of their own are encoded again.
"""

from functools import cached_property, lru_cache
from typing import Any

import numpy as np
import pyarrow as pa

from shardmill.base.remarks import warn
from shardmill.columns.text.spelling import hiding
from shardmill.columns.text.tokenizer import Tokenizer, library, open_tokenizer
from shardmill.columns.text.tracing import any_of
from shardmill.compute.lists import lengths_of, offsets_of
from shardmill.compute.rejected import Rejected

_UNSPELLABLE = (
    "it has a special token in its text, and the tokenizer cannot spell that as text. Remove it "
    "with rows.map, or set `control_tokens: true`"
)


class TextEncoder:
    """Encodes a column's texts. Unless `control_tokens` is set, no text gives a special token."""

    def __init__(self, tokenizer: Tokenizer, eos: str | None, control_tokens: bool) -> None:
        self._tokenizer, self._eos, self._control_tokens = tokenizer, eos, control_tokens
        self._ending = tokenizer.ending(eos)
        self._special = set(tokenizer.special_tokens.values())

    def texts(self, text: pa.Array) -> pa.Array:
        """Encode each text as a list of ids. A null stays null."""
        ids = self._tokenizer.encode(text, self._eos)
        if self._control_tokens or not (is_typed := self._has_more(ids, self._special)).any():
            return ids
        bare = [self._bare(own, self._ending) for own in text.filter(is_typed).to_pylist()]
        spelt = self._tokenizer.encode_by(self._speller, pa.array(bare, pa.string()), self._ending)
        places = np.where(is_typed, len(ids) + is_typed.cumsum() - 1, np.arange(len(ids)))
        ids = pa.concat_arrays([ids, spelt]).take(places)
        if (is_bad := self._has_more(ids, self._forbidden)).any():
            raise Rejected(rows=dict.fromkeys(np.flatnonzero(is_bad).tolist(), _UNSPELLABLE))
        self._warn_of(bare)
        return ids

    def encodings(self, rows: list[Any], first_row: int, are_words: bool = False) -> list[Any]:
        """Give the library's encoding of each pair of texts, or of each list of words."""
        encodings = self._tokenizer.backend.encode_batch(rows, is_pretokenized=are_words)
        bad, spelt = {}, []
        for row, texts in enumerate(rows):
            if self._control_tokens or self._special.isdisjoint(_own_ids(encodings[row])):
                continue
            if not are_words:
                texts = (self._bare(texts[0], []), self._bare(texts[1], self._ending, starts=False))
            (encodings[row],) = self._speller.encode_batch([texts], is_pretokenized=are_words)
            if self._forbidden.isdisjoint(_own_ids(encodings[row])):
                spelt += texts
            else:
                bad[first_row + row] = _UNSPELLABLE
        if bad:
            raise Rejected(rows=bad)
        self._warn_of(spelt)
        return encodings

    def _has_more(self, ids: pa.Array, tokens: set[int]) -> np.ndarray:
        """Mark the rows that have more of these tokens than are put around every text."""
        before, after = self._tokenizer.frame_ids
        added = sum(number in tokens for number in (*before, *after, *self._ending))
        places = np.flatnonzero(np.isin(ids.flatten().to_numpy(), list(tokens)))
        return np.diff(places.searchsorted(offsets_of(lengths_of(ids)))) > added

    def _bare(self, text: str, ending: list[int], starts: bool = True) -> str:
        """Take off a text's own start and end tokens, where it is about to be given the same."""
        before, after = self._tokenizer.frame_ids
        spell = self._tokenizer.backend.id_to_token
        for number in self._special.intersection(before[-1:] if starts else ()):
            text = text.removeprefix(spell(number))
        for number in self._special.intersection((after + ending)[:1]):
            text = text.removesuffix(spell(number))
        return text

    def _warn_of(self, texts: list[str]) -> None:
        if not texts:
            return
        pattern = any_of(self._tokenizer.special_tokens)
        for token in {token for text in texts for token in pattern.findall(text)}:
            warn(
                "typed special token",
                f"{token!r} is typed in a text, and stays text. If it is meant as the special "
                "token, set `control_tokens: true` on that column.",
            )

    @cached_property
    def _forbidden(self) -> set[int]:
        """The special tokens, less the one that stands for what the vocabulary cannot spell."""
        return self._special - {self._tokenizer.unknown}

    @cached_property
    def _speller(self) -> Any:
        """A copy of the library's tokenizer that reads special tokens as text."""
        hidden = [t for t, n in self._tokenizer.special_tokens.items() if n in self._forbidden]
        speller = library().Tokenizer.from_str(hiding(self._tokenizer.backend.to_str(), hidden))
        speller.encode_special_tokens = True
        return speller


@lru_cache(maxsize=8)
def open_encoder(definition: str, eos: str | None, control_tokens: bool) -> TextEncoder:
    return TextEncoder(open_tokenizer(definition), eos, control_tokens)


def _own_ids(encoding: Any) -> list[int]:
    """List the ids that came from an encoding's texts, without those that were put around them."""
    marked = zip(encoding.ids, encoding.special_tokens_mask, strict=True)
    return [number for number, is_added in marked if not is_added]
