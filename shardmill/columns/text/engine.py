"""The engine: fastokens, which gives the reference's ids for byte-level BPE many times as fast.

The reference is the `tokenizers` library. Whatever the engine does not serve goes to it.
"""

import os
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardmill.base.remarks import count_tokenized
from shardmill.columns.text.byte_level import ByteLevelBpe
from shardmill.columns.text.slicing import slices
from shardmill.compute.lists import bytes_as_lists, lengths_of

_SLICE_BYTES = 1_000_000
# A sample is one part in so many of the text, in pieces of at least and at most these lengths.
_SAMPLED_ONE_IN = 256
_SHORTEST_PIECE, _LONGEST_PIECE = 64, 1000

_threads: ContextVar[int] = ContextVar("engine threads", default=0)


class EngineDiffers(Exception):
    """The engine gave a sample other ids than the reference did, so none of its work counts."""


@contextmanager
def using_engine(threads: int) -> Iterator[None]:
    """Let this thread use the engine, on so many threads for the whole process. 0 rules it out."""
    token = _threads.set(threads)
    try:
        yield
    finally:
        _threads.reset(token)


def may_use_engine() -> bool:
    return _threads.get() > 0


@cache
def _pool(threads: int) -> ThreadPoolExecutor:
    """The only threads that call the engine, which keeps a cache of words for each."""
    return ThreadPoolExecutor(threads, "tokenize")


os.register_at_fork(after_in_child=_pool.cache_clear)


class Engine:
    """Encodes texts without a tokenizer's start and end tokens, and checks a sample of them."""

    def __init__(self, loaded: Any, bpe: ByteLevelBpe, reference: Any) -> None:
        self._loaded, self._bpe, self._reference = loaded, bpe, reference

    @classmethod
    def load(cls, bpe: ByteLevelBpe, reference: Any) -> "Engine | None":
        """Load a tokenizer, unless fastokens is not installed or refuses it."""
        # Left to itself it starts a thread for each core, with a cache that no budget knows of.
        os.environ.setdefault("FASTOKENS_BPE_THREADS", "1")
        try:
            import fastokens

            return cls(fastokens.Tokenizer.from_json_str(bpe.definition), bpe, reference)
        except (ImportError, ValueError):
            return None

    def encode(self, text: pa.Array) -> pa.Array:
        """Encode each text as a list of ids. It is null where the text is null or not served."""
        parts = slices(lengths_of(bytes_as_lists(text)), _SLICE_BYTES)
        ids = pa.concat_arrays([self._encode_checked(text[rows]) for rows in parts])
        count_tokenized("fastokens", len(ids) - ids.null_count)
        return ids

    def _encode_checked(self, text: pa.Array) -> pa.Array:
        sample = _sample(text)
        encoded = self._encode(pa.concat_arrays([sample, text]))
        expected = self._reference.encode_batch_fast(sample.to_pylist(), add_special_tokens=False)
        for ids, encoding in zip(encoded[: len(sample)].to_pylist(), expected, strict=True):
            if ids is not None and ids != encoding.ids:
                raise EngineDiffers
        return encoded[len(sample) :]

    def _encode(self, text: pa.Array) -> pa.Array:
        filled = text.fill_null("") if text.null_count else text
        strings = filled.to_pylist()
        work = _pool(_threads.get()).submit(self._loaded.encode_batch_flat, strings)
        is_left = text.is_null().to_numpy(False) | self._bpe.doubtful(filled, strings)
        id_bytes, offset_bytes = work.result()
        ids, offsets = np.frombuffer(id_bytes, "<u4"), np.frombuffer(offset_bytes, "<i8")
        stand_ins = np.flatnonzero(ids >= self._bpe.first_stand_in)
        is_left[offsets.searchsorted(stand_ins, "right") - 1] = True
        return pa.ListArray.from_arrays(offsets.astype(np.int32), ids, mask=pa.array(is_left))


def _sample(text: pa.Array) -> pa.Array:
    """Take the starts of some texts, spread evenly over them."""
    text, wanted = text.drop_null(), max(text.nbytes // _SAMPLED_ONE_IN, _SHORTEST_PIECE)
    if not len(text):
        return text
    length = min(wanted, _LONGEST_PIECE)
    count = min(wanted // min(length, text.nbytes // len(text)), len(text))
    rows = np.arange(count) * len(text) // count
    return pc.utf8_slice_codeunits(text.take(rows), 0, length)
