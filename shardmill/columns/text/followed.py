"""Tokens that come with a follower, which has an item for each: chats, pairs and tagged words."""

import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardmill.base.errors import Error, suggest
from shardmill.base.remarks import count, note_library
from shardmill.columns.convert import Recipe
from shardmill.columns.resizing import Slicing
from shardmill.columns.text.tokenizer import as_lists, open_tokenizer, slices
from shardmill.compute.lists import bytes_as_lists, lengths_of, lists_from, offsets_of
from shardmill.compute.rejected import Rejected, reject_where


def first_length_key(name: str) -> str:
    """Name the array that holds the length of a pair's first text until it is cut."""
    return f"{name}\0first"


@dataclass(frozen=True)
class FollowedEncoder:
    """Encodes the column `name`, once it and its partner are converted."""

    name: str
    recipe: Recipe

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
        return self._pairs(own, partner) if params.pair else self._words(own, partner)

    def _pairs(self, first: pa.Array, second: pa.Array) -> dict[str, pa.Array]:
        """Encode two texts as one, followed by the type id of each token."""
        tokenizer = open_tokenizer(self.recipe.tokenizer or "")
        ending = tokenizer.ending(self.recipe.params.eos)
        ids, types, first_lengths = [], [], []
        for rows in slices(_sizes(first) + _sizes(second)):
            pairs = list(zip(first[rows].to_pylist(), second[rows].to_pylist(), strict=True))
            encoded = tokenizer.backend.encode_batch(pairs)
            ids.append(as_lists([e.ids + ending for e in encoded], tokenizer.dtype))
            kinds = (e.type_ids for e in encoded)
            types.append(as_lists([k + (k[-1:] or [0]) * len(ending) for k in kinds], np.uint8))
            first_lengths += [e.sequence_ids.count(0) for e in encoded]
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
            encoded = tokenizer.backend.encode_batch(words[rows].to_pylist(), is_pretokenized=True)
            ids.append(as_lists([e.ids + ending for e in encoded], tokenizer.dtype))
            within = (e.word_ids + [None] * len(ending) for e in encoded)
            numbers = [
                [-1 if word is None else start + word for word in row]
                for start, row in zip(starts[rows].tolist(), within, strict=True)
            ]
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
        from shardmill.columns.text.chat import UnmarkableChat, open_renderer

        note_library("jinja2")
        tokenizer = open_tokenizer(self.recipe.tokenizer or "")
        renderer = open_renderer(self.recipe.template or "")
        rendered, bad = [], {}
        for row, (chat, offered) in enumerate(
            zip(chats.to_pylist(), tools.to_pylist(), strict=True)
        ):
            try:
                rendered.append(renderer.render(json.loads(chat), json.loads(offered or "null")))
            except Rejected as error:
                bad[row] = str(error)
            except UnmarkableChat:
                raise Error(
                    f"{place(row)}: the replies in {self.name!r} cannot be marked, because the "
                    "chat template writes a turn differently once another follows it. Save the "
                    "tokenizer to a folder, and put {% generation %} and {% endgeneration %} "
                    "around the assistant's part of its chat_template.jinja."
                ) from None
        if bad:
            raise Rejected(rows=bad)
        ids, losses = [], []
        for rows in slices(np.array([len(text) for text, _ in rendered])):
            texts, replies = zip(*rendered[rows], strict=True)
            # The template has written the special tokens that it wants.
            encoded = tokenizer.backend.encode_batch(texts, add_special_tokens=False)
            ids.append(as_lists([e.ids for e in encoded], tokenizer.dtype))
            losses += [
                _overlapping(e.offsets, own) for e, own in zip(encoded, replies, strict=True)
            ]
        lengths = np.fromiter(map(len, losses), np.int64)
        return self._named(ids, lists_from(pa.array(np.concatenate(losses)), lengths))

    def _named(self, ids: list[pa.Array], follower: pa.Array) -> dict[str, pa.Array]:
        (name,) = self.recipe.followers(self.name)
        return {self.name: pa.concat_arrays(ids), name: follower}


def truncation_of_pairs(
    lengths: np.ndarray, first: np.ndarray, limit: int, recipe: Recipe
) -> Slicing:
    """Choose the tokens that truncated pairs keep.

    The longer text gives way first, and then both do equally, as with `longest_first`.
    """
    (head, tail), middle = recipe.frame, open_tokenizer(recipe.tokenizer or "").pair_frame[1]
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


def count_chats_without_replies(name: str, loss: pa.Array) -> None:
    taught = pc.unique(pc.list_parent_indices(loss).filter(loss.flatten()))
    count(f"rows of {name!r} have no assistant token to learn from", len(loss) - len(taught))


def _sizes(text: pa.Array) -> np.ndarray:
    return lengths_of(bytes_as_lists(text))


def _overlapping(
    offsets: Sequence[tuple[int, int]], spans: Sequence[tuple[int, int]]
) -> np.ndarray:
    """Mark the tokens, given by their character offsets, that overlap any of the spans."""
    starts, ends = np.array(offsets, np.int64).reshape(-1, 2).T
    marked = np.zeros(len(starts), bool)
    for start, end in spans:
        marked |= (starts < end) & (ends > start)
    return marked
