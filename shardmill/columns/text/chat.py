"""A chat as its model reads it: rendered by a template, checked, and with the replies found."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from shardmill.columns.text.messages import (
    Message,
    changed_call,
    forms,
    function_of,
    has_parts,
    is_list_of_objects,
    is_text_part,
    read_messages,
)
from shardmill.columns.text.replies import Replies
from shardmill.columns.text.template import Generated, Template
from shardmill.columns.text.tokenizer import open_tokenizer
from shardmill.columns.text.tracing import (
    MARK_START,
    NAME,
    REASONING,
    Rendering,
    Span,
    Traced,
    any_of,
    cues_among,
    mark_typed,
)
from shardmill.compute.rejected import Rejected
from shardmill.formats.chat_template import ChatTemplate
from shardmill.kinds.chat import Chat

_REMEDY = "Name another template with `template`, or change the chat with rows.map"


@dataclass(frozen=True)
class RenderedChat:
    """A chat's text, and the spans of it that are learnt.

    `control_tokens` has the special tokens that are meant as such, if any other is only text.
    `endings` has the places in the replies that teach to stop.
    """

    text: str
    replies: list[Span]
    control_tokens: list[Span] | None
    endings: list[Span]


class ChatRenderer:
    """Renders chats, and rejects one unless all that it says is in the text, once and as text."""

    def __init__(self, stored: ChatTemplate, special_tokens: list[str], params: Chat) -> None:
        self._template, self._params = Template(stored), params
        self._cues = cues_among(self._template.literals)
        self._special_tokens = any_of(special_tokens)
        self._has_template = bool(stored.template)
        self.eos = stored.special_tokens.get("eos_token")

    def render(self, chat: object, tools: object) -> RenderedChat:
        """Render a chat in the first of its forms that the template writes whole."""
        if not self._has_template:
            raise Rejected(
                "it has messages, and the tokenizer has no chat template. Name a chat model's "
                "tokenizer, or give the path of a Jinja file as `template`"
            )
        if not (tools is None or is_list_of_objects(tools)):
            raise Rejected("its tools are not a list of JSON objects")
        if MARK_START in str([chat, tools]):
            raise Rejected(f"it holds {MARK_START}, which shardmill uses to find replies")
        faults = []
        for messages in forms(read_messages(chat)):
            try:
                return self._render(self._guarded(messages), self._guarded(tools))
            except Rejected as fault:
                faults.append(fault)
        # The form of which the template wrote most shows best what it cannot write.
        raise max(faults, key=lambda fault: fault.marks if isinstance(fault, _Unsaid) else -1)

    def _guarded(self, value: Any) -> Any:
        return value if self._params.control_tokens else mark_typed(value, self._special_tokens)

    def _text(self, messages: list[Message], tools: object, asks_for_reply: bool = False) -> str:
        return "".join(self._template.run(messages, tools, asks_for_reply))

    def _render(self, messages: list[Message], tools: object) -> RenderedChat:
        pieces = self._template.run(messages, tools)
        written = "".join(pieces)
        chat = Traced(messages, self._cues)
        marked = self._text(chat.messages, tools)
        whole = Rendering(marked)
        _check_quoting(chat.messages, marked)
        fault = self._passage_fault(chat, whole) or self._wordless_fault(messages, tools, written)
        if fault:
            raise _Unsaid(f"the chat template {fault}", marks=len(whole.places))
        if whole.text != Rendering(written).text:
            raise Rejected(f"the chat template rewrites what its messages say. {_REMEDY}")

        def render_first(count: int, asks_for_reply: bool) -> Rendering:
            return Rendering(self._text(chat.messages[:count], tools, asks_for_reply))

        replies = Replies(chat, whole, render_first, self._special_tokens)
        spans = replies.spans(list(_generation_blocks(pieces)))
        return RenderedChat(
            whole.text, spans, self._control_tokens(whole), list(replies.endings(spans))
        )

    def _control_tokens(self, whole: Rendering) -> list[Span] | None:
        if not (typed := whole.typed):
            return None
        tokens = self._special_tokens.finditer(whole.text)
        return [token.span() for token in tokens if token.start() not in typed]

    def _passage_fault(self, chat: Traced, whole: Rendering) -> str | None:
        """Name a passage that was not written once. A tool's name may head its result too."""
        for number, passage in enumerate(chat.passages):
            times, what = whole.times(number), f"the {passage.kind} of message {passage.turn + 1}"
            if times > 1 and passage.kind != NAME:
                return f"writes {what} {times} times. {_REMEDY}"
            if not times and passage.kind != REASONING:
                return f"leaves out {what}. {_REMEDY}"
            if not times and not self._params.drop_reasoning:
                return (
                    f"leaves out {what}. Name one that keeps it with `template`, or set "
                    "`drop_reasoning: true` to train without it"
                )
        return None

    def _wordless_fault(self, messages: list[Message], tools: object, written: str) -> str | None:
        """Name what has no text to mark, such as an image, if the text is the same without it."""
        for turn, message in enumerate(messages):
            for key, what, less in _wordless(message):
                others = [*messages[:turn], message | {key: less}, *messages[turn + 1 :]]
                if self._gives(written, others, tools):
                    return f"leaves out {what} of message {turn + 1}. {_REMEDY}"
        if tools and self._gives(written, messages, None):
            return (
                "leaves out its tools. Name another template with `template`, or remove the key "
                "`tools`"
            )
        return None

    def _gives(self, written: str, messages: list[Message], tools: object) -> bool:
        try:
            return self._text(messages, tools) == written
        except Rejected:
            return False


class _Unsaid(Rejected):
    """The template rendered a chat, but not all that it says or not just once."""

    def __init__(self, reason: str, marks: int) -> None:
        super().__init__(reason)
        self.marks = marks


@lru_cache(maxsize=8)
def open_renderer(template: str, tokenizer: str, params: Chat) -> ChatRenderer:
    stored = ChatTemplate.from_bytes(template.encode(), "The chat template")
    return ChatRenderer(stored, list(open_tokenizer(tokenizer).special_tokens), params)


def _wordless(message: Message) -> Iterator[tuple[str, str, object]]:
    """List a message's keys that hold more than text, each with a name and its value less that."""
    content = message.get("content", "")
    if has_parts(content):
        if len(texts := list(filter(is_text_part, content))) < len(content):
            yield "content", "a part of the content", texts
    elif not isinstance(content, str):
        yield "content", "the content", ""
    calls = message.get("tool_calls", [])
    for number, call in enumerate(calls):
        if (arguments := function_of(call).get("arguments")) and isinstance(arguments, dict):
            bare = changed_call(call, arguments={})
            yield "tool_calls", "the tool arguments", [*calls[:number], bare, *calls[number + 1 :]]


def _check_quoting(messages: list[Message], marked: str) -> None:
    """Check that no value was printed as Python prints it, or encoded as JSON a second time."""
    for number, message in enumerate(messages, 1):
        content, wrong = message.get("content"), []
        if content and isinstance(content, list | dict):
            wrong.append(("content", str(content)))
        if has_parts(content):
            wrong.append(("content", json.dumps(content, ensure_ascii=False)))
        for call in message.get("tool_calls", ()):
            arguments = function_of(call).get("arguments")
            if isinstance(arguments, str):
                wrong.append(("tool arguments", json.dumps(arguments, ensure_ascii=False)))
            elif arguments:
                wrong.append(("tool arguments", str(arguments)))
        for kind, text in wrong:
            if text in marked:
                raise Rejected(
                    f"the chat template prints the {kind} of message {number} as code, not as "
                    f"what it says. {_REMEDY}"
                )


def _generation_blocks(pieces: list[str]) -> Iterator[Span]:
    end = 0
    for piece in pieces:
        start, end = end, end + len(Rendering(piece).text)
        if isinstance(piece, Generated):
            yield start, end
