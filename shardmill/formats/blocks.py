"""Blocks: the record batches of a shard, each readable and checkable by itself."""

from collections.abc import Iterable

import numpy as np
import pyarrow as pa
import xxhash

from shardmill.base.errors import Error
from shardmill.formats.document import require_version

# A generation's block table is these records end to end, in stored order. `offset` and `size`
# span one IPC message in its shard; `decoded_size` is what it takes in memory.
BLOCK = np.dtype(
    [
        ("shard", "<u4"),
        ("rows", "<u4"),
        ("offset", "<u8"),
        ("size", "<u8"),
        ("decoded_size", "<u8"),
        ("checksum", "<u8"),
    ]
)
_MAGIC = b"shardmill blocks"
_VERSION = 1
_HEAD = len(_MAGIC) + 8


def checksum(message: bytes | memoryview | pa.Buffer) -> int:
    return xxhash.xxh3_64_intdigest(message)


def encode_blocks(blocks: np.ndarray, schema: pa.Schema) -> bytes:
    """A block table, headed by the schema that its shards share."""
    serialized = schema.serialize().to_pybytes()
    head = _MAGIC + np.array([_VERSION, len(serialized)], "<u4").tobytes()
    return head + serialized + blocks.astype(BLOCK).tobytes()


def decode_blocks(content: bytes, name: str) -> tuple[np.ndarray, pa.Schema]:
    damaged = Error(f"{name} is not a block table. Run `shardmill verify --repair`.")
    if len(content) < _HEAD or not content.startswith(_MAGIC):
        raise damaged
    version, size = np.frombuffer(content, "<u4", 2, len(_MAGIC)).tolist()
    require_version(name, version, _VERSION)
    try:
        schema = pa.ipc.read_schema(pa.py_buffer(content[_HEAD : _HEAD + size]))
        _check_names(schema)
        return np.frombuffer(content, BLOCK, offset=_HEAD + size), schema
    except (pa.ArrowException, OSError, ValueError, EOFError):
        raise damaged from None


def _check_names(fields: Iterable[pa.Field]) -> None:
    """Arrow takes a name on trust, and raises only when one that is not UTF-8 is asked for."""
    for field in fields:
        field.name.encode()
        _check_names(map(field.type.field, range(field.type.num_fields)))


def decode_block(message: bytes | memoryview | pa.Buffer, schema: pa.Schema) -> pa.RecordBatch:
    """The rows of a block whose checksum has been checked. Uncompressed, nothing is copied."""
    return pa.ipc.read_record_batch(pa.py_buffer(message), schema)
