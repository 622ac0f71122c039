"""Text to token ids, and the tokenizers that do it."""

import itertools
from collections.abc import Iterable
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from shardmill.base.errors import Error, require
from shardmill.columns.lists import bytes_as_lists, lengths_of, lists_from, offsets_of
from shardmill.params.column_keys import Bpe

# The library keeps some hundred bytes for each token of a call, so text goes to it in slices.
_SLICE_BYTES = 250_000


def _library() -> Any:
    return require("tokenizers", "tokenizers", "A tokenizer other than `bytes`")


class Tokenizer:
    """A tokenizer.json. Its own padding and truncation are off: columns and batches set those."""

    def __init__(self, definition: str) -> None:
        self._tokenizer = _library().Tokenizer.from_str(definition)
        self._tokenizer.no_padding()
        self._tokenizer.no_truncation()
        largest = max(self._tokenizer.get_vocab().values(), default=0)
        self._dtype = np.uint16 if largest < 2**16 else np.int32
        added = [sequence is None for sequence in self._tokenizer.encode("a").sequence_ids]
        # How many special tokens stand before and after the text, which truncation must keep.
        self.frame = (added.index(False), added[::-1].index(False)) if False in added else (0, 0)

    def encode(self, text: pa.Array) -> pa.Array:
        starts = offsets_of(lengths_of(bytes_as_lists(text)) + 16)[:-1] // _SLICE_BYTES
        cuts = [0, *(np.flatnonzero(np.diff(starts)) + 1).tolist(), len(text)]
        ids: list[np.ndarray] = []
        lengths: list[int] = []
        for start, stop in itertools.pairwise(cuts):
            texts = text[start:stop].to_pylist()
            encoded = self._tokenizer.encode_batch_fast([t or "" for t in texts])
            pairs = zip(texts, encoded, strict=True)
            rows: list[list[int]] = [[] if t is None else e.ids for t, e in pairs]
            lengths += map(len, rows)
            ids.append(np.fromiter(itertools.chain.from_iterable(rows), self._dtype))
        return lists_from(pa.array(np.concatenate(ids)), np.array(lengths, np.int64), text)


@lru_cache(maxsize=8)
def open_tokenizer(definition: str) -> Tokenizer:
    return Tokenizer(definition)


def train_bpe(texts: Iterable[list[str]], params: Bpe) -> str:
    library = _library()
    tokenizer = library.Tokenizer(library.models.BPE())
    tokenizer.pre_tokenizer = library.pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = library.decoders.ByteLevel()
    trainer = library.trainers.BpeTrainer(
        vocab_size=params.vocab_size,
        special_tokens=list(params.special_tokens),
        initial_alphabet=library.pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    tokenizer.train_from_iterator(texts, trainer)
    return tokenizer.to_str()


def read_tokenizer(path: Path, column: str) -> str:
    library = _library()
    try:
        return library.Tokenizer.from_str(path.read_text("utf-8-sig")).to_str()
    except Exception as error:  # the library raises plain Exception
        raise Error(
            f"columns.{column}.tokenizer: {path} cannot be read as a tokenizer.json ({error}). "
            "Give its path from the project's folder."
        ) from None


def fetch_tokenizer(name: str, column: str, offline: bool) -> str:
    place = f"columns.{column}.tokenizer: {name!r}"
    remedy = "Use `bytes`, `bpe`, the path of a tokenizer.json, or a Hugging Face name."
    if offline:
        raise Error(f"{place} is not in columns.lock, and runtime.offline is set. {remedy}")
    library = _library()
    try:
        return library.Tokenizer.from_pretrained(name).to_str()
    except Exception as error:  # the hub client's errors share no base class
        cause = type(error).__name__
        raise Error(f"{place} could not be fetched from Hugging Face ({cause}). {remedy}") from None
