"""A chat as its model reads it: rendered by the tokenizer's template, with the replies marked."""

import json
from collections.abc import Callable
from datetime import datetime
from functools import cached_property, lru_cache
from typing import Any, NoReturn

import jinja2
from jinja2 import nodes
from jinja2.ext import Extension, loopcontrols
from jinja2.parser import Parser
from jinja2.sandbox import ImmutableSandboxedEnvironment

from shardmill.base.causes import cause_of
from shardmill.base.remarks import warn
from shardmill.compute.rejected import Rejected
from shardmill.formats.chat_template import ChatTemplate

Message = dict[str, Any]
Span = tuple[int, int]

_REASONING_KEYS = ("reasoning_content", "thinking", "reasoning")


class UnmarkableChat(Exception):
    """The template gives no way to tell where a reply lies. That is no fault of the row's."""


class ChatRenderer:
    """A compiled chat template, which turns messages into text."""

    def __init__(self, stored: ChatTemplate) -> None:
        self._stored = stored
        self._plain = _compile(stored.template)
        self._with_tools = _compile(stored.tool_template) if stored.tool_template else self._plain
        self._drops_calls = "tool_calls" not in (stored.tool_template or stored.template)

    def render(self, chat: object, tools: object) -> tuple[str, list[Span]]:
        """Render a chat, and find the spans of its text that are the assistant's."""
        messages = _messages(chat)
        if not (tools is None or _is_list_of_objects(tools)):
            raise Rejected("its tools are not a list of JSON objects")
        if self._drops_calls and any(message.get("tool_calls") for message in messages):
            warn(
                "tool calls",
                "Some chats have tool_calls, which the chat template leaves out. Use a tokenizer "
                "whose template writes them, or leave those chats out with rows.map.",
            )
        spans, end, pieces = [], 0, self._pieces(messages, tools)
        for piece in pieces:
            end += len(piece)
            if isinstance(piece, _Reply):
                spans.append((end - len(piece), end))
        text = "".join(pieces)
        return text, spans or self._replies(messages, tools, text)

    def _replies(self, messages: list[Message], tools: object, text: str) -> list[Span]:
        """Find the replies of a template that does not mark them.

        Without marks, a reply is what it adds to the earlier turns and the prompt for it.
        """
        spans = []
        for turn, message in enumerate(messages):
            if message["role"] != "assistant":
                continue
            if not turn:
                raise Rejected("it starts with a reply. Put a system or user message first")
            before = "".join(self._pieces(messages[:turn], tools, asks_for_reply=True))
            is_last = turn + 1 == len(messages)
            through = text if is_last else "".join(self._pieces(messages[: turn + 1], tools))
            if not (text.startswith(through) and through.startswith(before)):
                raise UnmarkableChat
            spans.append((len(before), len(through)))
        return spans

    def _pieces(
        self, messages: list[Message], tools: object, asks_for_reply: bool = False
    ) -> list[str]:
        """Run the template, and return what it wrote piece by piece."""
        pieces = (self._plain if tools is None else self._with_tools).generate(
            self._stored.special_tokens,
            messages=messages,
            tools=tools,
            documents=None,
            add_generation_prompt=asks_for_reply,
            strftime_now=lambda form: datetime.fromisoformat(self._stored.day or "").strftime(form),
        )
        try:
            return list(pieces)
        except Exception as error:  # a template is a program, and can fail as any can
            cause = cause_of(error, self._literals)
            raise Rejected(f"the chat template cannot render it ({cause})") from None

    @cached_property
    def _literals(self) -> list[str]:
        """The texts in the templates, of which their own objections are made."""
        sources = filter(None, [self._stored.template, self._stored.tool_template])
        trees = map(self._plain.environment.parse, sources)
        return [str(node.value) for tree in trees for node in tree.find_all(nodes.Const)]


@lru_cache(maxsize=8)
def open_renderer(definition: str) -> ChatRenderer:
    return ChatRenderer(ChatTemplate.from_bytes(definition.encode(), "The chat template"))


def _compile(source: str) -> jinja2.Template:
    """Compile a template in the dialect that transformers gives it.

    Templates come from strangers, so they run in a sandbox.
    """
    environment = ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=[_GenerationTag, loopcontrols]
    )
    environment.filters["tojson"] = _to_json
    environment.globals["raise_exception"] = _refuse
    return environment.from_string(source)


def _messages(chat: object) -> list[Message]:
    """Check a chat's messages, and spell their keys as templates expect."""
    if not (isinstance(chat, list) and chat and _is_list_of_objects(chat)):
        raise Rejected('expected a list of messages, as in [{"role": "user", "content": "Hi"}]')
    messages = []
    for written in chat:
        if not isinstance(written.get("role"), str):
            raise Rejected(
                "a message has no role. Rename its keys to role and content with rows.map"
            )
        # As transformers does: a null is an absent key, and reasoning goes by several names.
        message = {key: value for key, value in written.items() if value is not None}
        if name := next((key for key in _REASONING_KEYS if key in message), None):
            message = {"thinking": message[name], **message, "reasoning_content": message[name]}
        messages.append(message)
    return messages


def _is_list_of_objects(value: object) -> bool:
    return isinstance(value, list) and all(isinstance(item, dict) for item in value)


class _Reply(str):
    """What a {% generation %} block wrote."""


class _GenerationTag(Extension):
    """The {% generation %} block, with which a template marks a reply."""

    tags = {"generation"}  # noqa: RUF012

    def parse(self, parser: Parser) -> nodes.Node:
        line = next(parser.stream).lineno
        body = parser.parse_statements(("name:endgeneration",), drop_needle=True)
        return nodes.CallBlock(self.call_method("_mark"), [], [], body, lineno=line)

    def _mark(self, caller: Callable[[], str]) -> str:
        return _Reply(caller())


def _to_json(value: object, ensure_ascii: bool = False, **options: Any) -> str:
    """Write JSON for a template.

    Jinja's own filter sorts keys and escapes HTML, which would change a tool call.
    """
    return json.dumps(value, ensure_ascii=ensure_ascii, **options)


def _refuse(message: str) -> NoReturn:
    raise jinja2.TemplateError(message)
