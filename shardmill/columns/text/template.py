"""A chat template, run in the dialect of Jinja that transformers gives it."""

import json
from collections.abc import Callable
from datetime import datetime
from functools import cached_property
from typing import Any, NoReturn

import jinja2
from jinja2 import nodes
from jinja2.ext import Extension, loopcontrols
from jinja2.parser import Parser
from jinja2.sandbox import ImmutableSandboxedEnvironment

from shardmill.base.causes import cause_of
from shardmill.compute.rejected import Rejected
from shardmill.formats.chat_template import ChatTemplate


class Generated(str):
    """What a {% generation %} block wrote."""


class Template:
    """A compiled chat template, which turns messages into text."""

    def __init__(self, stored: ChatTemplate) -> None:
        self._stored = stored
        self._plain = _compile(stored.template)
        self._with_tools = _compile(stored.tool_template) if stored.tool_template else self._plain

    def run(self, messages: list[Any], tools: object, asks_for_reply: bool = False) -> list[str]:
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
            cause = cause_of(error, self.literals)
            raise Rejected(f"the chat template cannot render it ({cause})") from None

    @cached_property
    def literals(self) -> list[str]:
        """The texts in its code: all that it can look for in a message, or object to it with."""
        sources = filter(None, [self._stored.template, self._stored.tool_template])
        trees = map(self._plain.environment.parse, sources)
        return [str(node.value) for tree in trees for node in tree.find_all(nodes.Const)]


def _compile(source: str) -> jinja2.Template:
    """Compile a template. Templates come from strangers, so they run in a sandbox."""
    environment = ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=[_GenerationTag, loopcontrols]
    )
    environment.filters["tojson"] = _to_json
    environment.globals["raise_exception"] = _refuse
    return environment.from_string(source)


class _GenerationTag(Extension):
    """The {% generation %} block, with which a template marks a reply."""

    tags = {"generation"}  # noqa: RUF012

    def parse(self, parser: Parser) -> nodes.Node:
        line = next(parser.stream).lineno
        body = parser.parse_statements(("name:endgeneration",), drop_needle=True)
        return nodes.CallBlock(self.call_method("_mark"), [], [], body, lineno=line)

    def _mark(self, caller: Callable[[], str]) -> str:
        return Generated(caller())


def _to_json(value: object, ensure_ascii: bool = False, **options: Any) -> str:
    """Write JSON for a template.

    Jinja's own filter sorts keys and escapes HTML, which would change a tool call.
    """
    return json.dumps(value, ensure_ascii=ensure_ascii, **options)


def _refuse(message: str) -> NoReturn:
    raise jinja2.TemplateError(message)
