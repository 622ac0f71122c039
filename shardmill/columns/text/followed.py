"""Tokens that come with a follower, which has an item for each: chats, pairs and tagged words."""

import json
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardmill.base.errors import Error, suggest
from shardmill.base.remarks import count, count_tokenized, note_library
from shardmill.columns.convert import Recipe
from shardmill.columns.resizing import Slicing
from shardmill.columns.text.framing import doubled_tokens, without
from shardmill.columns.text.messages import without_nulls
from shardmill.columns.text.slicing import slices
from shardmill.columns.text.tokenizer import Spans, as_lists, open_tokenizer
from shardmill.compute.lists import bytes_as_lists, lengths_of, lists_from, offsets_of
from shardmill.compute.rejected import Rejected, reject_where

if TYPE_CHECKING:
    from shardmill.columns.text.chat import RenderedChat


def first_length_key(name: str) -> str:
    """Name the array that holds the length of a pair's first text until it is cut."""
    return f"{name}\0first"


def endings_key(name: str) -> str:
    """Name the array that marks the end tokens of a chat's replies until it is cut."""
    return f"{name}\0endings"


@dataclass(frozen=True)
class FollowedEncoder:
    """Encodes the column `name`, once it and its partner are converted.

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
        partner = arrays.get(params.partner or "", pa.nulls(len(own)))
        if params.has_template:
            return self._chats(own, partner, place)
        hint = "" if params.partner in arrays else f". {suggest(params.partner, arrays)}"
        reject_where(
            partner.is_null(), lambda _: f"it has no {params.partner!r} to go with it{hint}"
        )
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
            for encoding in tokenizer.backend.encode_batch(pairs):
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
            encoded = tokenizer.backend.encode_batch(lists, is_pretokenized=True)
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
        self, chats: pa.Array, tools: pa.Array, place: Callable[[int], str]
    ) -> dict[str, pa.Array]:
        """Encode rendered chats, followed by whether each token is part of a reply."""
        rendered = self._rendered(chats, tools, place)
        tokenizer = open_tokenizer(self.recipe.tokenizer or "")
        ids, losses, endings, bad = [], [], [], {}
        for rows in slices(np.array([len(chat.text) for chat in rendered])):
            # The template has written the special tokens that it wants.
            texts = [chat.text for chat in rendered[rows]]
            own_ids = []
            encoded = tokenizer.encode_with_offsets(texts)
            for row, (tokens, offsets) in enumerate(encoded, rows.start):
                chat = rendered[row]
                if chat.control_tokens is not None:
                    try:
                        tokens, offsets = tokenizer.encode_with_only(chat.text, chat.control_tokens)
                    except Rejected as error:
                        bad[row] = str(error)
                own_ids.append(tokens)
                losses.append(_overlapping(offsets, chat.replies))
                endings.append(_overlapping(offsets, chat.endings))
            ids.append(as_lists(own_ids, tokenizer.dtype))
        if bad:
            raise Rejected(rows=bad)
        lengths = np.fromiter(map(len, losses), np.int64)
        hidden = {endings_key(self.name): lists_from(pa.array(np.concatenate(endings)), lengths)}
        return self._named(ids, lists_from(pa.array(np.concatenate(losses)), lengths)) | hidden

    def _rendered(
        self, chats: pa.Array, tools: pa.Array, place: Callable[[int], str]
    ) -> list["RenderedChat"]:
        from shardmill.columns.text.chat import open_renderer
        from shardmill.columns.text.replies import UnlearntEnd

        note_library("jinja2")
        recipe = self.recipe
        renderer = open_renderer(recipe.template or "", recipe.tokenizer or "", recipe.params)
        rendered, bad = [], {}
        chat_values = self._parsed(self.name, chats)
        tool_values = self._parsed(recipe.params.partner, tools)
        for row, (chat, offered) in enumerate(zip(chat_values, tool_values, strict=True)):
            try:
                rendered.append(renderer.render(chat, offered))
            except Rejected as error:
                bad[row] = str(error)
            except UnlearntEnd:
                raise Error(
                    f"{place(row)}: the end token of a reply in {self.name!r} has no loss, so the "
                    "model would never learn to stop. In a copy of the chat template, move "
                    "{% endgeneration %} after that token, and name the copy with `template`."
                ) from None
        if bad:
            raise Rejected(rows=bad)
        return rendered

    def _parsed(self, name: str | None, texts: pa.Array) -> Iterator[object]:
        values = (json.loads(text or "null") for text in texts.to_pylist())
        return map(without_nulls, values) if name in self.nested else values

    def _named(self, ids: list[pa.Array], follower: pa.Array) -> dict[str, pa.Array]:
        (name,) = self.recipe.followers(self.name)
        return {self.name: pa.concat_arrays(ids), name: follower}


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


def _overlapping(offsets: Spans, spans: Spans) -> np.ndarray:
    """Mark the tokens, given by their character offsets, that overlap any of the spans."""
    starts, ends = np.array(offsets, np.int64).reshape(-1, 2).T
    marked = np.zeros(len(starts), bool)
    for start, end in spans:
        marked |= (starts < end) & (ends > start)
    return marked
