"""Text to token ids, as the `tokenizers` library gives them."""

import itertools
import json
import threading
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property, lru_cache
from typing import Any

import numpy as np
import pyarrow as pa

from shardmill.base.errors import require
from shardmill.base.remarks import count_tokenized
from shardmill.columns.text.byte_level import as_byte_level_bpe
from shardmill.columns.text.engine import Engine, may_use_engine
from shardmill.columns.text.framing import doubled_tokens, framed, without
from shardmill.columns.text.slicing import slices
from shardmill.columns.text.spelling import ALIAS
from shardmill.compute.lists import bytes_as_lists, lengths_of, lists_from, offsets_of
from shardmill.compute.rejected import Rejected
from shardmill.kinds.kind import Bpe

# A call of the engine costs as much as the library takes for this much text.
_LEAST_ENGINE_BYTES = 1000

Spans = Sequence[tuple[int, int]] | np.ndarray

_loading = threading.RLock()  # so that jobs which start together load a tokenizer once


def library() -> Any:
    return require("tokenizers", "tokenizers", "A tokenizer other than `bytes`")


def as_lists(rows: Sequence[Sequence[int]], dtype: type) -> pa.Array:
    values: np.ndarray = np.fromiter(itertools.chain.from_iterable(rows), dtype)
    return lists_from(pa.array(values), np.fromiter(map(len, rows), np.int64))


def _character_spans(text: str, token_bytes: np.ndarray) -> np.ndarray:
    """Give the characters that each token touches, from how many of the text's bytes it takes."""
    encoded, edges = np.frombuffer(text.encode(), np.uint8), offsets_of(token_bytes)
    begun = np.cumsum(encoded & 0xC0 != 0x80)  # the characters begun by each byte
    return np.column_stack([begun[edges[:-1]] - 1, begun[edges[1:] - 1]])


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
        """Encode each text as a list of ids, its special tokens as such. A null stays null."""
        ending, engine = self.ending(eos), self._engine_for(text)
        if engine is None:
            return self._by_reference(text, ending)
        served, (before, after) = engine.encode(text), self.frame_ids
        rows = framed(served, before, after + ending, self.dtype)
        if not served.null_count:
            return rows
        is_left = served.is_null().to_numpy(False)
        left = self._by_reference(text.filter(is_left), ending)
        places = np.where(is_left, len(rows) + is_left.cumsum() - 1, np.arange(len(rows)))
        return pa.concat_arrays([rows, left]).take(places)

    def encode_with_offsets(self, texts: list[str]) -> Iterator[tuple[list[int], Spans]]:
        """Give each text's ids, with none added, and the span of characters of each id."""
        text = pa.array(texts, pa.string())
        engine = self._engine_for(text) if self._has_plain_offsets else None
        served = engine.encode(text) if engine else pa.nulls(len(text))
        left = text.filter(served.is_null()).to_pylist()
        count_tokenized("tokenizers", len(left))
        encodings = iter(self.backend.encode_batch(left, add_special_tokens=False))
        for own, row in zip(texts, served, strict=True):
            if row.is_valid:
                ids = row.values.to_numpy()
                yield ids.tolist(), _character_spans(own, self._token_bytes[ids])
            else:
                encoding = next(encodings)
                yield encoding.ids, encoding.offsets

    def _by_reference(self, text: pa.Array, ending: list[int]) -> pa.Array:
        count_tokenized("tokenizers", len(text) - text.null_count)
        return self.encode_by(self.backend, text, ending)

    def encode_by(self, backend: Any, text: pa.Array, ending: list[int]) -> pa.Array:
        """Encode texts with the library's tokenizer, or with a copy of it, and append `ending`."""
        parts, (head, tail) = [], self.frame
        for rows in slices(lengths_of(bytes_as_lists(text))):
            texts = text[rows].to_pylist()
            ids: list[list[int]] = []
            encoded = backend.encode_batch_fast([t or "" for t in texts])
            for own, encoding in zip(texts, encoded, strict=True):
                row = encoding.ids + ending
                doubled = doubled_tokens(row, head, len(row) - len(ending) - tail)
                ids.append([] if own is None else without(row, doubled))
            parts.append(as_lists(ids, self.dtype))
        joined = pa.concat_arrays(parts)
        return lists_from(joined.flatten(), lengths_of(joined), text)

    def _engine_for(self, text: pa.Array) -> Engine | None:
        if not may_use_engine() or text.nbytes < _LEAST_ENGINE_BYTES:
            return None
        with _loading:
            return self._engine

    @cached_property
    def _engine(self) -> Engine | None:
        before, after = self.frame_ids
        body = self.backend.encode("a", add_special_tokens=False).ids
        if not body or self.backend.encode("a").ids != before + body + after:
            return None
        alphabet = library().pre_tokenizers.ByteLevel.alphabet()
        bpe = as_byte_level_bpe(self.backend.to_str(), alphabet)
        return Engine.load(bpe, self.backend) if bpe else None

    @cached_property
    def frame_ids(self) -> tuple[list[int], list[int]]:
        """The special tokens that stand before a text, and those after it."""
        ids, (head, tail) = self.backend.encode("a").ids, self.frame
        return ids[:head], ids[len(ids) - tail :]

    @cached_property
    def _has_plain_offsets(self) -> bool:
        """Whether a token's span takes in its spaces, which a post-processor may trim off."""
        encoding = self.backend.encode("a  b", add_special_tokens=False)
        return sum(end - start for start, end in encoding.offsets) == len("a  b")

    @cached_property
    def _token_bytes(self) -> np.ndarray:
        """How many bytes of text each id stands for, in a tokenizer that the engine serves."""
        vocabulary = self.backend.get_vocab()
        sizes = np.zeros(max(vocabulary.values()) + 1, np.int64)
        sizes[list(vocabulary.values())] = list(map(len, vocabulary))
        for number, token in self.backend.get_added_tokens_decoder().items():
            sizes[number] = len(token.content.encode())
        return sizes

    @cached_property
    def joins_words(self) -> bool:
        """Whether words run together unless each is given with its space, as in GPT-2's."""
        encoding = self.backend.encode(["a", "b"], is_pretokenized=True, add_special_tokens=False)
        return self.backend.decode(encoding.ids) == "ab"

    @cached_property
    def special_tokens(self) -> dict[str, int]:
        """The id of each special token, by its text."""
        added = self.backend.get_added_tokens_decoder()
        return {token.content: number for number, token in sorted(added.items()) if token.special}

    def encode_with_only(
        self, text: str, control_tokens: Sequence[tuple[int, int]]
    ) -> tuple[list[int], list[tuple[int, int]]]:
        """Give a text's ids and their offsets, where only these spans of it are special tokens.

        Encoding the runs between them one by one would give other ids, as many tokenizers treat a
        text's start apart. So each is spelt as an alias, in a copy that knows no other spelling.
        """
        characters = list(text)
        for start, _ in control_tokens:
            characters[start] = ALIAS
        backend, real_ids = self._aliased
        encoding = backend.encode("".join(characters), add_special_tokens=False)
        special = set(real_ids.values()) - {self.unknown}
        aliases = sum(number in real_ids for number in encoding.ids)
        if aliases != len(control_tokens) or special.intersection(encoding.ids):
            raise Rejected(
                "a message has a special token in its text, and the tokenizer cannot spell that "
                "as text. Remove it with rows.map, or set `control_tokens: true`"
            )
        return [real_ids.get(number, number) for number in encoding.ids], encoding.offsets

    @cached_property
    def _aliased(self) -> tuple[Any, dict[int, int]]:
        """A copy that reads special tokens as text, and the real id of each of its aliases."""
        backend = library().Tokenizer.from_str(self.backend.to_str())
        backend.encode_special_tokens = True
        aliases = {}
        for number, token in self.backend.get_added_tokens_decoder().items():
            if token.special:
                kept = {key: getattr(token, key) for key in ("lstrip", "rstrip", "normalized")}
                aliases[number] = library().AddedToken(ALIAS + token.content[1:], **kept)
        backend.add_tokens(list(aliases.values()))
        return backend, {backend.token_to_id(a.content): number for number, a in aliases.items()}

    @cached_property
    def unknown(self) -> int | None:
        """The id that text gets where the vocabulary cannot spell it."""
        model = json.loads(self.backend.to_str())["model"]
        token = model.get("unk_token")
        return self.backend.token_to_id(token) if token else model.get("unk_id")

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


_opened = lru_cache(maxsize=8)(Tokenizer)


def open_tokenizer(definition: str) -> Tokenizer:
    with _loading:
        return _opened(definition)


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
