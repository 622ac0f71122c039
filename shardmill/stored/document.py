"""What every stored JSON document shares: a format version, strict reading and stable bytes."""

import json
from pathlib import Path
from typing import Any, ClassVar, Self

from pydantic import ValidationError

from shardmill.base.disk import write_bytes
from shardmill.base.errors import Error
from shardmill.base.values import Value


class Document(Value):
    """A stored value. Subclasses set the newest version they read and what to do if damaged."""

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
        if not isinstance(fields, dict) or type(version) is not int or version < 1:
            raise cls._damaged(name, "it has no format_version")
        if version > cls.VERSION:
            raise Error(
                f"{name} has format version {version}, and this shardmill reads up to version "
                f"{cls.VERSION}. Upgrade shardmill."
            )
        try:
            return cls.model_validate({k: v for k, v in fields.items() if k != "format_version"})
        except ValidationError as error:
            first = error.errors()[0]
            place = ".".join(map(str, first["loc"]))
            raise cls._damaged(name, f"{place}: {first['msg']}") from None

    def to_fields(self) -> dict[str, Any]:
        return {"format_version": self.VERSION, **self.model_dump(mode="json")}

    def to_bytes(self) -> bytes:
        return (json.dumps(self.to_fields(), indent=1) + "\n").encode()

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
