"""Text to token ids, with the `tokenizers` library."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property, lru_cache
from typing import Any

import numpy as np
import pyarrow as pa

from shardmill.base.errors import require
from shardmill.compute.lists import bytes_as_lists, lengths_of, lists_from, offsets_of
from shardmill.kinds.kind import Bpe

# The library keeps some hundred bytes for each token of a call, so text goes to it in slices.
_SLICE_BYTES = 250_000


def library() -> Any:
    return require("tokenizers", "tokenizers", "A tokenizer other than `bytes`")


def slices(sizes: np.ndarray) -> Iterator[slice]:
    """Divide rows of these sizes in bytes into runs that are few enough to encode at once."""
    starts = offsets_of(sizes + 16)[:-1] // _SLICE_BYTES
    cuts = [0, *(np.flatnonzero(np.diff(starts)) + 1).tolist(), len(sizes)]
    return itertools.starmap(slice, itertools.pairwise(cuts))


def as_lists(rows: Sequence[Sequence[int]], dtype: type) -> pa.Array:
    values: np.ndarray = np.fromiter(itertools.chain.from_iterable(rows), dtype)
    return lists_from(pa.array(values), np.fromiter(map(len, rows), np.int64))


class Tokenizer:
    """A tokenizer.json. Its own padding and truncation are off: columns and batches set those."""

    def __init__(self, definition: str) -> None:
        self.backend = library().Tokenizer.from_str(definition)
        self.backend.no_padding()
        self.backend.no_truncation()
        largest = max(self.backend.get_vocab().values(), default=0)
        self.dtype = np.uint16 if largest < 2**16 else np.int32
        # How many special tokens stand before and after the text, which truncation must keep.
        added = self._added_around("a")
        self.frame = added[0], added[-1]

    @cached_property
    def pair_frame(self) -> list[int]:
        """How many special tokens stand before, between and after two texts."""
        added = self._added_around("a", "a")
        return added if len(added) == 3 else [0, 0, 0]

    def ending(self, eos: str | None) -> list[int]:
        """List the ids that `eos` appends: none, if the tokenizer ends each text with it."""
        if eos is None:
            return []
        number = self.backend.token_to_id(eos)
        return [] if self.backend.encode("").ids[-1:] == [number] and self.frame[1] else [number]

    def encode(self, text: pa.Array, eos: str | None = None) -> pa.Array:
        """Encode each text as a list of ids. A null stays null."""
        parts, ending = [], self.ending(eos)
        for rows in slices(lengths_of(bytes_as_lists(text))):
            texts = text[rows].to_pylist()
            encoded = self.backend.encode_batch_fast([t or "" for t in texts])
            pairs = zip(texts, encoded, strict=True)
            ids: list[list[int]] = [[] if t is None else e.ids + ending for t, e in pairs]
            parts.append(as_lists(ids, self.dtype))
        joined = pa.concat_arrays(parts)
        return lists_from(joined.flatten(), lengths_of(joined), text)

    def _added_around(self, *texts: str) -> list[int]:
        """Count the special tokens that the tokenizer puts before, between and after texts."""
        counts, last = [0], None
        for sequence in self.backend.encode(*texts).sequence_ids:
            if sequence is None:
                counts[-1] += 1
            elif sequence != last:
                counts.append(0)
                last = sequence
        return counts if len(counts) > 1 else [0, 0]


@lru_cache(maxsize=8)
def open_tokenizer(definition: str) -> Tokenizer:
    return Tokenizer(definition)


def train_bpe(texts: Iterable[list[str]], params: Bpe) -> str:
    """Train a byte-level BPE tokenizer on batches of texts, and return its tokenizer.json."""
    tokenizers = library()
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE())
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = tokenizers.decoders.ByteLevel()
    trainer = tokenizers.trainers.BpeTrainer(
        vocab_size=params.vocab_size,
        special_tokens=list(params.special_tokens),
        initial_alphabet=tokenizers.pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    tokenizer.train_from_iterator(texts, trainer)
    return tokenizer.to_str()
