"""A chat column's tokens, with marks on those that are learnt and on those that teach to stop."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from shardmill.base.errors import Error
from shardmill.base.remarks import note_library
from shardmill.columns.convert import Recipe
from shardmill.columns.text.chat import RenderedChat, open_renderer
from shardmill.columns.text.completions import after_prompts, as_chat, messages_or_text
from shardmill.columns.text.replies import UnlearntEnd
from shardmill.columns.text.slicing import slices
from shardmill.columns.text.tokenizer import Spans, as_lists, open_tokenizer
from shardmill.columns.text.typed_tokens import open_encoder
from shardmill.compute.lists import lengths_of, lists_from, ranks_within
from shardmill.compute.rejected import Rejected
from shardmill.kinds.chat import Chat


class ChatTokens(NamedTuple):
    """For each row, three lists with an item for each token, and whether it is plain text."""

    ids: pa.Array
    loss: pa.Array
    endings: pa.Array
    is_plain: pa.Array


class ChatEncoder:
    """Encodes the rows of the chat column `name`, each given as its value, prompt and tools."""

    def __init__(self, name: str, recipe: Recipe, params: Chat) -> None:
        self._name, self._params, self._definition = name, params, recipe.tokenizer or ""
        self._renderer = open_renderer(recipe.template or "", self._definition, params)
        self._tokenizer = open_tokenizer(self._definition)

    def __call__(
        self, rows: Iterable[tuple[object, object, object]], place: Callable[[int], str]
    ) -> ChatTokens:
        """Encode the rows. Bad ones raise Rejected."""
        note_library("jinja2")
        chats: dict[int, RenderedChat] = {}
        texts: dict[int, tuple[str, str]] = {}
        bad = {}
        for row, values in enumerate(rows):
            try:
                read = self._read(*values)
            except Rejected as error:
                bad[row] = str(error)
                continue
            except UnlearntEnd:
                raise Error(
                    f"{place(row)}: the end token of a reply in {self._name!r} has no loss, so the "
                    "model would never learn to stop. In a copy of the chat template, move "
                    "{% endgeneration %} after that token, and name the copy with `template`."
                ) from None
            if isinstance(read, RenderedChat):
                chats[row] = read
            else:
                texts[row] = read
        if bad:
            raise Rejected(rows=bad)
        if not (chats and texts):
            return self._of_chats(chats) if chats else self._of_texts(texts)
        order = np.argsort([*chats, *texts])
        both = zip(self._of_chats(chats), self._of_texts(texts), strict=True)
        return ChatTokens(*(pa.concat_arrays(parts).take(order) for parts in both))

    def _read(self, value: object, prompt: object, tools: object) -> RenderedChat | tuple[str, str]:
        """Render a row, unless it is a prompt and a completion in plain text."""
        if not self._params.prompt:
            return self._renderer.render(value, tools)
        prompt, value = messages_or_text(prompt), messages_or_text(value)
        if not (isinstance(prompt, str) and isinstance(value, str)):
            return self._renderer.render(as_chat(prompt, value), tools)
        if tools:
            raise Rejected("it is plain text, which has no place for its tools. Make it messages")
        return prompt, value

    def _of_chats(self, chats: dict[int, RenderedChat]) -> ChatTokens:
        numbers, rendered = list(chats), list(chats.values())
        ids, losses, endings, bad = [], [], [], {}
        for rows in slices(np.array([len(chat.text) for chat in rendered])):
            # The template has written the special tokens that it wants.
            encoded = self._tokenizer.encode_with_offsets([chat.text for chat in rendered[rows]])
            own_ids = []
            for row, (tokens, offsets) in zip(numbers[rows], encoded, strict=True):
                chat = chats[row]
                if (meant := chat.control_tokens) is not None:
                    try:
                        tokens, offsets = self._tokenizer.encode_with_only(chat.text, meant)
                    except Rejected as error:
                        bad[row] = str(error)
                own_ids.append(tokens)
                losses.append(_overlapping(offsets, chat.replies))
                endings.append(_overlapping(offsets, chat.endings))
            ids.append(as_lists(own_ids, self._tokenizer.dtype))
        if bad:
            raise Rejected(rows=bad)
        lengths = np.fromiter(map(len, losses), np.int64)
        loss, ends = (lists_from(pa.array(np.concatenate(m)), lengths) for m in (losses, endings))
        return ChatTokens(pa.concat_arrays(ids), loss, ends, pa.repeat(False, len(lengths)))

    def _of_texts(self, texts: dict[int, tuple[str, str]]) -> ChatTokens:
        """Encode each prompt and its completion as one text, which ends with the end token."""
        if not (eos := self._renderer.eos):
            raise Error(
                f"columns.{self._name}.tokenizer: {self._params.tokenizer!r} names no end token, "
                "so a model would never learn to stop after a completion in plain text. Name a "
                "model, or a folder whose tokenizer_config.json has an eos_token."
            )
        ids = self._encoded({row: "".join(parts) for row, parts in texts.items()}, eos)
        prompts = self._encoded({row: prompt for row, (prompt, _) in texts.items()}, None)
        lengths = lengths_of(ids)
        is_last = ranks_within(lengths) + 1 == np.repeat(lengths, lengths)
        endings = lists_from(pa.array(is_last), lengths)
        return ChatTokens(ids, after_prompts(ids, prompts), endings, pa.repeat(True, len(ids)))

    def _encoded(self, texts: dict[int, str], eos: str | None) -> pa.Array:
        encoder = open_encoder(self._definition, eos, self._params.control_tokens)
        try:
            return encoder.texts(pa.array(texts.values(), pa.string()))
        except Rejected as error:
            numbers = list(texts)
            bad = {numbers[row]: reason for row, reason in (error.rows or {}).items()}
            raise Rejected(rows=bad) from None


def _overlapping(offsets: Spans, spans: Spans) -> np.ndarray:
    """Mark the tokens, given by their character offsets, that overlap any of the spans."""
    starts, ends = np.array(offsets, np.int64).reshape(-1, 2).T
    marked = np.zeros(len(starts), bool)
    for start, end in spans:
        marked |= (starts < end) & (ends > start)
    return marked
