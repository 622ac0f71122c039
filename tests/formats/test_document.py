"""Formats that take new fields."""

import json
from typing import Annotated, ClassVar

import pytest
from pydantic import Field

from shardmill import Error
from shardmill.base.values import Value
from shardmill.formats.document import Added, Document


class Item(Value):
    name: str
    size: int = 0


class Shelf(Document):
    items: dict[str, tuple[Item, ...]]


class LaterItem(Item):
    notes: Annotated[dict[str, str], Added()] = Field(default_factory=dict)
    unit: Annotated[str, Added(version=2)] = "bytes"


class LaterShelf(Document):
    VERSION: ClassVar[int] = 2

    items: dict[str, tuple[LaterItem, ...]]


def later(**fields):
    return LaterShelf(items={"top": [LaterItem(name="a"), LaterItem(name="b", **fields)]})


FIRST = Shelf(items={"top": [Item(name="a"), Item(name="b")]})


def test_a_document_that_uses_nothing_new_keeps_its_bytes():
    assert LaterShelf.from_bytes(FIRST.to_bytes(), "shelf") == later()
    assert later().to_bytes() == FIRST.to_bytes()


def test_an_older_reader_passes_over_a_harmless_field():
    content = later(notes={"by": "me"}).to_bytes()
    assert Shelf.from_bytes(content, "shelf") == FIRST
    assert LaterShelf.from_bytes(content, "shelf") == later(notes={"by": "me"})


def test_an_older_reader_refuses_a_field_that_it_would_misread():
    content = later(unit="rows").to_bytes()
    assert json.loads(content)["format_version"] == 2
    with pytest.raises(Error, match="shelf has format version 2.*Upgrade shardmill"):
        Shelf.from_bytes(content, "shelf")
