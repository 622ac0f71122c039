"""Tokens that come with a follower, which has an item for each: chats, pairs and tagged words."""

import json
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardmill.base.errors import suggest
from shardmill.base.remarks import count, count_tokenized
from shardmill.columns.convert import Recipe
from shardmill.columns.resizing import Slicing
from shardmill.columns.text.framing import doubled_tokens, without
from shardmill.columns.text.messages import without_nulls
from shardmill.columns.text.siblings import plain_key
from shardmill.columns.text.slicing import slices
from shardmill.columns.text.tokenizer import as_lists, open_tokenizer
from shardmill.columns.text.typed_tokens import TextEncoder, open_encoder
from shardmill.compute.lists import bytes_as_lists, lengths_of, lists_from, offsets_of
from shardmill.compute.rejected import reject_where
from shardmill.kinds.chat import Chat


def first_length_key(name: str) -> str:
    """Name the array that holds the length of a pair's first text until it is cut."""
    return f"{name}\0first"


def endings_key(name: str) -> str:
    """Name the array that marks the end tokens of a chat's replies until it is cut."""
    return f"{name}\0endings"


@dataclass(frozen=True)
class FollowedEncoder:
    """Encodes the column `name`, once it and its partners are converted.

    `nested` names the columns that came as Arrow's lists and structs, whose nulls nobody wrote.
    """

    name: str
    recipe: Recipe
    nested: Collection[str] = ()

    def __call__(
        self, arrays: Mapping[str, pa.Array], place: Callable[[int], str]
    ) -> dict[str, pa.Array]:
        """Return the column's tokens and its follower, by name. Bad rows raise Rejected."""
        params, own = self.recipe.params, arrays[self.name]
        reject_where(own.is_null(), lambda _: "it is empty")
        if isinstance(params, Chat):
            prompts = _required(params.prompt, arrays, len(own)) if params.prompt else None
            return self._chats(own, prompts, arrays.get(params.tools or ""), place)
        partner = _required(params.pair or params.tags or "", arrays, len(own))
        count_tokenized("tokenizers", len(own))
        return self._pairs(own, partner) if params.pair else self._words(own, partner)

    def _pairs(self, first: pa.Array, second: pa.Array) -> dict[str, pa.Array]:
        """Encode two texts as one, followed by the type id of each token."""
        tokenizer = open_tokenizer(self.recipe.tokenizer or "")
        ending = tokenizer.ending(self.recipe.params.eos)
        ids, types, first_lengths = [], [], []
        for rows in slices(_sizes(first) + _sizes(second)):
            pairs = list(zip(first[rows].to_pylist(), second[rows].to_pylist(), strict=True))
            own_ids, own_types = [], []
            for encoding in self._encoder.encodings(pairs, rows.start):
                row, kinds, texts = encoding.ids + ending, encoding.type_ids, encoding.sequence_ids
                doubled = _doubled(row, texts)
                own_ids.append(without(row, doubled))
                own_types.append(without(kinds + (kinds[-1:] or [0]) * len(ending), doubled))
                first_lengths.append(without(texts, doubled).count(0))
            ids.append(as_lists(own_ids, tokenizer.dtype))
            types.append(as_lists(own_types, np.uint8))
        hidden = {first_length_key(self.name): pa.array(first_lengths, pa.int64())}
        return self._named(ids, pa.concat_arrays(types)) | hidden

    def _words(self, words: pa.Array, tags: pa.Array) -> dict[str, pa.Array]:
        """Encode lists of words, followed by their tags.

        A word's first piece takes its tag. Other pieces have a null, until tags are numbered.
        """
        counts, tag_counts = lengths_of(words), lengths_of(tags)
        reject_where(
            counts != tag_counts,
            lambda row: f"it has {counts[row]} words but {tag_counts[row]} tags",
        )
        tokenizer, starts = open_tokenizer(self.recipe.tokenizer or ""), offsets_of(counts)
        ending = tokenizer.ending(self.recipe.params.eos)
        ids, owners = [], []
        for rows in slices(np.diff(offsets_of(_sizes(words.flatten()) + 1)[starts])):
            lists = words[rows].to_pylist()
            if tokenizer.joins_words:
                lists = [[w if w[:1] in ("", " ") else f" {w}" for w in row] for row in lists]
            encoded = self._encoder.encodings(lists, rows.start, are_words=True)
            own_ids, numbers = [], []
            for start, encoding in zip(starts[rows].tolist(), encoded, strict=True):
                row = encoding.ids + ending
                doubled = _doubled(row, encoding.sequence_ids)
                within = without(encoding.word_ids + [None] * len(ending), doubled)
                own_ids.append(without(row, doubled))
                numbers.append([-1 if word is None else start + word for word in within])
            ids.append(as_lists(own_ids, tokenizer.dtype))
            owners.append(as_lists(numbers, np.int64))
        joined = pa.concat_arrays(owners)
        word = joined.flatten().to_numpy()
        is_first = (word >= 0) & (np.diff(word, prepend=-1) != 0)
        lost = starts[-1] - np.count_nonzero(is_first)
        count(f"words in {self.name!r} gave no token, and so lost their tag", lost)
        taken = tags.flatten().take(pa.array(word, mask=~is_first))
        return self._named(ids, lists_from(taken, lengths_of(joined)))

    def _chats(
        self,
        chats: pa.Array,
        prompts: pa.Array | None,
        tools: pa.Array | None,
        place: Callable[[int], str],
    ) -> dict[str, pa.Array]:
        """Encode chats or completions, followed by whether each token is learnt."""
        from shardmill.columns.text.chat_tokens import ChatEncoder

        params = self.recipe.params
        assert isinstance(params, Chat)
        rows = zip(
            self._parsed(self.name, chats),
            self._parsed(params.prompt, prompts or pa.nulls(len(chats))),
            self._parsed(params.tools, tools or pa.nulls(len(chats))),
            strict=True,
        )
        tokens = ChatEncoder(self.name, self.recipe, params)(rows, place)
        hidden = {endings_key(self.name): tokens.endings}
        if params.prompt:
            hidden[plain_key(self.name)] = tokens.is_plain
        return self._named([tokens.ids], tokens.loss) | hidden

    def _parsed(self, name: str | None, texts: pa.Array) -> Iterator[object]:
        values = (json.loads(text or "null") for text in texts.to_pylist())
        return map(without_nulls, values) if name in self.nested else values

    @property
    def _encoder(self) -> TextEncoder:
        params = self.recipe.params
        return open_encoder(self.recipe.tokenizer or "", params.eos, params.control_tokens)

    def _named(self, ids: list[pa.Array], follower: pa.Array) -> dict[str, pa.Array]:
        (name,) = self.recipe.followers(self.name)
        return {self.name: pa.concat_arrays(ids), name: follower}


def _required(name: str, arrays: Mapping[str, pa.Array], rows: int) -> pa.Array:
    """Give the values of a partner that every row must have."""
    values = arrays.get(name, pa.nulls(rows))
    hint = "" if name in arrays else f". {suggest(name, arrays)}"
    reject_where(values.is_null(), lambda _: f"it has no {name!r} to go with it{hint}")
    return values


def truncation_of_pairs(
    lengths: np.ndarray, first: np.ndarray, limit: int, recipe: Recipe
) -> Slicing:
    """Choose the tokens that truncated pairs keep.

    The longer text gives way first, and then both do equally, as with `longest_first`.
    """
    (head, tail), middle = (
        recipe.special_at_ends,
        open_tokenizer(recipe.tokenizer or "").pair_frame[1],
    )
    room, second = limit - head - middle - tail, lengths - head - middle - tail - first
    shorter = np.minimum(np.minimum(first, second), room // 2)
    longer = np.minimum(np.maximum(first, second), room - shorter)
    kept = np.where(first > second, [longer, shorter], [shorter, longer])
    spans = [(head, True)]
    for length, own, after in zip((first, second), kept, (middle, tail), strict=True):
        parts = [(own, True), (length - own, False)]
        spans += [
            *(parts if recipe.params.truncate_side == "right" else parts[::-1]),
            (after, True),
        ]
    sizes = np.stack(np.broadcast_arrays(*(size for size, _ in spans)), axis=1)
    marks = np.tile([is_kept for _, is_kept in spans], len(lengths))
    return Slicing(np.minimum(lengths, limit), np.repeat(marks, sizes.ravel()))


def without_replies(name: str) -> str:
    """Name the count of a chat column's rows that teach nothing."""
    return f"rows of {name!r} have no assistant token to learn from"


def without_end(name: str) -> str:
    """Name the count of a chat column's rows in which no end token follows a reply."""
    return f"rows of {name!r} have no end token after a reply"


def count_chats_without_replies(name: str, loss: pa.Array) -> None:
    count(without_replies(name), len(loss) - _marked_rows(loss))


def count_chats_without_end(name: str, loss: pa.Array, endings: pa.Array) -> None:
    count(without_end(name), _marked_rows(loss) - _marked_rows(endings))


def _marked_rows(marks: pa.Array) -> int:
    return len(pc.unique(pc.list_parent_indices(marks).filter(marks.flatten())))


def _doubled(ids: list[int], sequence_ids: list[int | None]) -> set[int]:
    """Find the doubled start and end tokens of each text in an encoding."""
    doubled = set()
    for text in {0, 1}.intersection(sequence_ids):
        start = sequence_ids.index(text)
        stop = start + sequence_ids.count(text)
        places = doubled_tokens(ids, start, stop)
        # Two texts that have no separator between them may well share a token there.
        added = [*sequence_ids, None]
        doubled |= {p for p in places if added[start - 1 if p == start else stop] is None}
    return doubled


def _sizes(text: pa.Array) -> np.ndarray:
    return lengths_of(bytes_as_lists(text))
