"""What a stored column means beyond its Arrow type, as the metadata of an Arrow field.

`Dataset.to_arrow()` and a `dataset` source write it, and the Arrow and Parquet readers take it up.
"""

from functools import lru_cache
from typing import ClassVar, Literal

import pyarrow as pa
from pydantic import NonNegativeInt, PositiveInt

from shardmill.formats.document import Document

DESCRIPTION = b"shardmill.column"
# These hold the text of a file. A reader leaves them behind, as they would outweigh its chunks.
FILE_KEYS = {"tokenizer": b"shardmill.tokenizer", "template": b"shardmill.template"}


class ColumnDescription(Document):
    """A column's entry in the manifest, with its classes. It names files by their MD5."""

    REMEDY: ClassVar[str] = "Write the file again from `Dataset.to_arrow()`."

    type: Literal["label", "image", "audio", "json"] | None = None  # if Arrow's cannot show it
    kind: str | None = None
    shape: tuple[PositiveInt, ...] = ()
    classes: tuple[str | int, ...] | None = None
    has_unlabelled: bool = False
    multiple: bool = False
    tokenizer: str | None = None  # an MD5, or "bytes"
    template: str | None = None
    pad_id: NonNegativeInt | None = None
    max_length: NonNegativeInt | None = None
    sample_rate: PositiveInt | None = None
    mean: float | tuple[float, ...] | None = None
    std: float | tuple[float, ...] | None = None
    follows: str | None = None
    is_key: bool = False
    is_length: bool = False

    @property
    def is_tags(self) -> bool:
        return self.classes is not None and self.follows is not None

    @property
    def is_plain_numbers(self) -> bool:
        """Whether it has classes that are their own numbers, and every value is one of them."""
        if self.classes is None or self.has_unlabelled or self.is_tags:
            return False
        return self.classes == tuple(range(len(self.classes)))

    def to_text(self) -> str:
        """One line of JSON, which is empty if Arrow's type says it all."""
        fields = self.model_dump_json(exclude_defaults=True)
        return "" if fields == "{}" else f'{{"format_version":{self.VERSION},{fields[1:]}'


@lru_cache(maxsize=1024)
def parse_description(text: str | bytes) -> ColumnDescription:
    content = text.encode() if isinstance(text, str) else text
    return ColumnDescription.from_bytes(content, "its description")


def description_of(field: pa.Field) -> ColumnDescription | None:
    text = (field.metadata or {}).get(DESCRIPTION)
    return parse_description(text) if text else None
