"""Text to token ids, with the `tokenizers` library."""

import itertools
import json
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property, lru_cache
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa

from shardmill.base.errors import require
from shardmill.compute.lists import bytes_as_lists, lengths_of, lists_from, offsets_of
from shardmill.compute.rejected import Rejected
from shardmill.kinds.kind import Bpe

# The library keeps some hundred bytes for each token of a call, so text goes to it in slices.
_SLICE_BYTES = 250_000
# Takes the place of a special token's first character. Unicode keeps it for a program's own use.
_ALIAS = "\ufdd0"

_T = TypeVar("_T")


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


def doubled_tokens(ids: list[int], start: int, stop: int) -> set[int]:
    """Find the start and end tokens that the text at ids[start:stop] has, and was given again."""
    doubled = set()
    if 0 < start < stop and ids[start] == ids[start - 1]:
        doubled.add(start)
    if start < stop < len(ids) and ids[stop - 1] == ids[stop]:
        doubled.add(stop - 1)
    return doubled


def without(items: list[_T], places: set[int]) -> list[_T]:
    return [item for place, item in enumerate(items) if place not in places] if places else items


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
        parts, ending, (head, tail) = [], self.ending(eos), self.frame
        for rows in slices(lengths_of(bytes_as_lists(text))):
            texts = text[rows].to_pylist()
            ids: list[list[int]] = []
            encoded = self.backend.encode_batch_fast([t or "" for t in texts])
            for own, encoding in zip(texts, encoded, strict=True):
                row = encoding.ids + ending
                doubled = doubled_tokens(row, head, len(row) - len(ending) - tail)
                ids.append([] if own is None else without(row, doubled))
            parts.append(as_lists(ids, self.dtype))
        joined = pa.concat_arrays(parts)
        return lists_from(joined.flatten(), lengths_of(joined), text)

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
            characters[start] = _ALIAS
        backend, real_ids = self._aliased
        encoding = backend.encode("".join(characters), add_special_tokens=False)
        special = set(real_ids.values()) - {self._unknown}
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
                aliases[number] = library().AddedToken(_ALIAS + token.content[1:], **kept)
        backend.add_tokens(list(aliases.values()))
        return backend, {backend.token_to_id(a.content): number for number, a in aliases.items()}

    @cached_property
    def _unknown(self) -> int | None:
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
