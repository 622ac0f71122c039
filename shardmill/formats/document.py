"""What every stored JSON document shares: a format version, fields that come later, stable bytes.

A reader passes over fields that it does not know, and refuses a newer version. So a version is
raised only for content that an older reader would get wrong, and only in documents that hold it.
"""

import io
import json
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, ClassVar, Self

from pydantic import ValidationError

from shardmill.base.disk import write_bytes
from shardmill.base.errors import Error
from shardmill.base.values import Value


@dataclass(frozen=True)
class Added:
    """Marks a field that came after its format's release: `Annotated[bool, Added()] = False`.

    At its default it is not written, so a document that does not use it keeps its bytes.
    Otherwise the document has at least this `version`.
    """

    version: int = 1


class Document(Value):
    """A stored JSON value. Subclasses set the newest version they read, and a remedy for damage."""

    VERSION: ClassVar[int] = 1
    REMEDY: ClassVar[str] = "Restore it from Git."

    @classmethod
    def from_bytes(cls, content: bytes, name: str) -> Self:
        try:
            fields = json.loads(content)
        except json.JSONDecodeError as error:
            cause = "a merge conflict" if b"\n<<<<<<< " in content else error.msg
            raise cls._damaged(name, f"line {error.lineno}: {cause}") from None
        except (ValueError, RecursionError):
            raise cls._damaged(name, "it is not JSON that shardmill wrote") from None
        return cls.from_fields(fields, name)

    @classmethod
    def from_fields(cls, fields: object, name: str) -> Self:
        version = fields.get("format_version") if isinstance(fields, dict) else None
        if type(version) is not int or version < 1:
            raise cls._damaged(name, "it has no format_version")
        require_version(name, version, cls.VERSION)
        try:
            return cls.model_validate(fields, extra="ignore")
        except ValidationError as error:
            first = error.errors()[0]
            place = ".".join(map(str, first["loc"]))
            raise cls._damaged(name, f"{place}: {first['msg']}") from None

    def to_fields(self) -> dict[str, Any]:
        fields = self.model_dump(mode="json")
        return {"format_version": _prune(self, fields), **fields}

    def to_bytes(self) -> bytes:
        # With an indent, `dumps` first lists every token, at ten times the size of the text.
        with io.TextIOWrapper(content := io.BytesIO(), "ascii", newline="") as text:
            json.dump(self.to_fields(), text, indent=1)
            print(file=text, flush=True)
            return content.getvalue()

    def to_compact_bytes(self) -> bytes:
        """The document on one line, which is many times faster to write, for large records."""
        fields = self.model_dump_json(by_alias=True)
        return f'{{"format_version":{self.VERSION},{fields[1:]}'.encode()

    @classmethod
    def _damaged(cls, name: str, cause: str) -> Error:
        return Error(f"{name} is damaged ({cause}). {cls.REMEDY}")


class Lock(Document):
    """A document that Git holds. It is empty before the first build, and written only to change."""

    @classmethod
    def empty(cls) -> Self:
        return cls()

    @classmethod
    def load(cls, path: Path) -> Self:
        return cls.from_bytes(path.read_bytes(), path.name) if path.exists() else cls.empty()

    def save(self, path: Path) -> None:
        content = self.to_bytes()
        if not path.exists() or path.read_bytes() != content:
            write_bytes(path, content)


def require_version(name: str, version: int, newest: int) -> None:
    """Refuses a stored file that is newer than this release can read."""
    if version > newest:
        raise Error(
            f"{name} has format version {version}, and this shardmill reads up to version "
            f"{newest}. Upgrade shardmill."
        )


def _prune(value: Any, dumped: Any) -> int:
    """Take added fields at their defaults out of `dumped`. Returns the version of what is left."""
    version = 1
    if isinstance(value, Value):
        for name, (added, default) in _added_fields(type(value)).items():
            if getattr(value, name) == default:
                del dumped[name]
            else:
                version = max(version, added.version)
        value = {name: getattr(value, name) for name in dumped}
    if isinstance(value, dict):
        value, dumped = value.values(), dumped.values()
    for item, inner in zip(value, dumped, strict=True):
        if isinstance(inner, dict | list):
            version = max(version, _prune(item, inner))
    return version


@cache
def _added_fields(model: type[Value]) -> dict[str, tuple[Added, object]]:
    return {
        name: (mark, field.get_default(call_default_factory=True))
        for name, field in model.model_fields.items()
        for mark in field.metadata
        if isinstance(mark, Added)
    }
