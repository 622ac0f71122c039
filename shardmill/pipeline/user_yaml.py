"""Editing a YAML file of the user's, keeping its comments, order and indentation."""

import io
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from ruamel.yaml import YAML, YAMLError

from shardmill.base.errors import Error


@dataclass(frozen=True)
class UserYaml:
    """A YAML file of the user's: its text, and its fields, which can be edited in place."""

    name: str
    text: str
    fields: dict[str, Any]

    @classmethod
    def read(cls, path: Path) -> Self:
        """Read a file. One that is missing has no keys."""
        return cls.of(path.name, path.read_bytes() if path.exists() else b"")

    @classmethod
    def of(cls, name: str, content: bytes) -> Self:
        try:
            return cls.parse(name, content.decode())
        except UnicodeDecodeError:
            raise Error(f"{name} is not readable YAML. Save it as UTF-8 text.") from None

    @classmethod
    def parse(cls, name: str, text: str) -> Self:
        try:
            fields = _yaml(text).load(text)
        except (YAMLError, ValueError, TypeError, RecursionError) as error:
            mark = getattr(error, "problem_mark", None)
            line = f", line {mark.line + 1}" if mark else ""
            raise Error(f"{name}{line}: this is not valid YAML. Correct it.") from None
        if not isinstance(fields, dict | None):
            raise Error(f"{name} should hold keys and values. Correct it.")
        return cls(name, text, {} if fields is None else fields)

    def section(self, key: str, empty: Any) -> Any:
        """The value at `key`, to edit in place. It is made if it is missing."""
        if self.fields.get(key) is None:
            self.fields[key] = empty
        if not isinstance(self.fields[key], type(empty)):
            kind = "a list" if empty == [] else "keys and values"
            raise Error(f"{self.name}: {key} should hold {kind}. Correct it.")
        return self.fields[key]

    def followed_by(self, sections: Sequence[str]) -> Self:
        if not sections:
            return self
        head = self.text.rstrip()
        if head.startswith("{"):  # nothing can follow a file written as one flow mapping
            head = self._dump(dict(self.fields)) if self.fields else ""
        return self.parse(self.name, (f"{head}\n\n" if head else "") + "\n".join(sections))

    def plain(self) -> dict[str, Any]:
        """A copy made of ordinary dicts and lists."""
        return _plain(self.fields)

    def dumped(self) -> str:
        # A file of comments alone loads as nothing, so they are carried over here.
        comments = "" if hasattr(self.fields, "ca") or not self.text.strip() else f"{self.text}\n"
        return comments + self._dump(self.fields)

    def _dump(self, fields: dict[str, Any]) -> str:
        buffer = io.StringIO()
        _yaml(self.text).dump(fields, buffer)
        return buffer.getvalue()


def _plain(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _plain(member) for key, member in value.items()}
    return list(map(_plain, value)) if isinstance(value, list) else value


def _yaml(text: str) -> YAML:
    yaml = YAML()
    yaml.preserve_quotes = True
    yaml.width = 4096
    first_list = re.search(r"^( *)[^\s#-][^\n]*:(?: *#.*)?\r?\n( *)- ", text, re.MULTILINE)
    offset = max(len(first_list[2]) - len(first_list[1]), 0) if first_list else 2
    yaml.indent(mapping=2, sequence=offset + 2, offset=offset)
    return yaml


def with_stages_from(lock: bytes, names: Sequence[str], onto: bytes | None) -> bytes:
    """Copy these stages' entries from one dvc.lock onto another, or onto an empty one.

    The result is laid out as DVC writes it, which is with ruamel's own indentation and width.
    """
    merged: Any = YAML().load(onto) if onto else {"schema": "2.0", "stages": {}}
    stages = YAML().load(lock)["stages"]
    merged["stages"].update({name: stages[name] for name in names})
    buffer = io.BytesIO()
    YAML().dump(merged, buffer)
    return buffer.getvalue()
