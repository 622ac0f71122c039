"""columns.lock: what was learned from rows, and must stay the same as the data grows."""

import hashlib
import json
from typing import ClassVar

from pydantic import Field, PositiveInt

from shardmill.disk import write_bytes
from shardmill.project import COLUMNS_LOCK, Project
from shardmill.stored import Document, Value


def digest(*parts: object) -> str:
    """A short name for plain values and params. Defaults are left out, so new keys change none."""

    def plain(value: object) -> object:
        assert isinstance(value, Value)
        return value.model_dump(mode="json", exclude_defaults=True)

    return hashlib.sha256(json.dumps(parts, default=plain, sort_keys=True).encode()).hexdigest()[
        :16
    ]


class ColumnsLock(Document):
    """Each entry is keyed by the params that made it, so other params leave it alone."""

    REMEDY: ClassVar[str] = "Restore it from Git; deleting it would renumber the classes."

    schemas: dict[str, dict[str, str]] = Field(default_factory=dict)
    classes: dict[str, tuple[str | int, ...]] = Field(default_factory=dict)
    max_lengths: dict[str, PositiveInt] = Field(default_factory=dict)
    tokenizers: dict[str, str] = Field(default_factory=dict)

    @classmethod
    def load(cls, project: Project) -> "ColumnsLock":
        path = project / COLUMNS_LOCK
        return cls.from_bytes(path.read_bytes(), COLUMNS_LOCK) if path.exists() else cls()

    def save(self, project: Project) -> None:
        path, content = project / COLUMNS_LOCK, self.to_bytes()
        if not path.exists() or path.read_bytes() != content:
            write_bytes(path, content)
