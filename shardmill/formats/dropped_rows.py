"""The files that say where each dropped row lies in its source, and why it was dropped."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa
import xxhash

from shardmill.base.errors import Error
from shardmill.formats.document import require_version
from shardmill.formats.dvc_files import md5_of_file
from shardmill.formats.manifest import POSITION_BITS, DroppedFile, Manifest

# The steps that are no row steps.
QUARANTINE, OVERFLOW, DEDUP = "quarantine", "overflow", "dedup"
LONG_ROWS = "rows left out as too long for max_length"  # their key in a generation's counts

# A source goes by its place in sources.json. Only a duplicate has the fields of a kept row.
SCHEMA = pa.schema(
    {
        "source": pa.int64(),
        "position": pa.int64(),
        "step": pa.string(),
        "reason": pa.string(),
        "kept_split": pa.string(),
        "kept_generation": pa.int64(),
        "kept_source": pa.int64(),
        "kept_position": pa.int64(),
        "similarity": pa.float32(),
    }
)
GROUP_ROWS = 65_536

_VERSION, _VERSION_KEY = 1, b"shardmill.format_version"
_AS_DIFFERENCES = ("source", "position", "kept_source", "kept_position")

# Puts rows of one source on record, given the step, their positions and a reason for each.
# A reason must not quote its row.
Drop = Callable[[str, Sequence[int] | np.ndarray, Sequence[str]], None]


def off_record(step: str, positions: Sequence[int] | np.ndarray, reasons: Sequence[str]) -> None:
    """The `Drop` for rows that are read for another purpose than to be stored."""


def row_group(origins: np.ndarray, columns: Mapping[str, pa.Array]) -> pa.RecordBatch:
    """Make a batch of `SCHEMA` for the rows with these origins. Other columns are null."""
    sources, positions = np.divmod(origins, np.uint64(2**POSITION_BITS))
    given = {"source": pa.array(sources), "position": pa.array(positions), **columns}
    nulls = pa.nulls(len(origins))
    return pa.record_batch([given.get(f.name, nulls).cast(f.type) for f in SCHEMA], SCHEMA)


def write_dropped(path: Path, name: str, groups: Iterable[pa.RecordBatch]) -> DroppedFile:
    """Write row groups that are in order of origin, and describe the file under this name."""
    from pyarrow import parquet

    rows, checksum = 0, xxhash.xxh3_64()
    path.parent.mkdir(parents=True, exist_ok=True)
    with parquet.ParquetWriter(
        path,
        SCHEMA,
        compression="zstd",
        use_dictionary=[name for name in SCHEMA.names if name not in _AS_DIFFERENCES],
        column_encoding=dict.fromkeys(_AS_DIFFERENCES, "DELTA_BINARY_PACKED"),
        write_statistics=False,
        store_schema=False,
    ) as writer:
        writer.add_key_value_metadata({_VERSION_KEY: str(_VERSION)})
        for group in groups:
            writer.write_batch(group)
            checksum.update(group.serialize())
            rows += len(group)
    md5, size = md5_of_file(path), path.stat().st_size
    return DroppedFile(path=name, md5=md5, size=size, rows=rows, checksum=checksum.hexdigest())


def read_dropped(path: Path, name: str) -> Iterator[pa.RecordBatch]:
    """Read the row groups one after another."""
    from pyarrow import parquet

    try:
        with parquet.ParquetFile(path) as file:
            require_version(name, int(file.metadata.metadata[_VERSION_KEY]), _VERSION)
            for group in file.iter_batches(GROUP_ROWS, columns=SCHEMA.names, use_threads=False):
                yield group.cast(SCHEMA)
    except (pa.ArrowException, LookupError, TypeError, ValueError):
        raise Error(f"{name} is no record of dropped rows. {Manifest.REMEDY}") from None
