"""Records of finished work, kept so that it is not done again. A damaged one counts as none."""

from collections.abc import Callable
from functools import cache
from typing import Any, TypeVar

import xxhash
from pydantic import TypeAdapter

from shardmill.jobs.exchange import Exchange

T = TypeVar("T")


_adapter: Callable[[Any], TypeAdapter[Any]] = cache(TypeAdapter)


def save_record(exchange: Exchange, key: str, record: object) -> None:
    content = _adapter(type(record)).dump_json(record)
    with exchange.writing(key) as path:
        path.write_bytes(xxhash.xxh3_64_hexdigest(content).encode() + b"\n" + content)


def load_record(exchange: Exchange, key: str, kind: type[T]) -> T | None:
    if not exchange.exists(key):
        return None
    seal, _, content = exchange.read(key).to_pybytes().partition(b"\n")
    if seal != xxhash.xxh3_64_hexdigest(content).encode():
        return None
    try:
        return _adapter(kind).validate_json(content)
    except ValueError:
        return None
