"""The outputs of the steps that have `cache: true`, a file for each chunk of each source.

An entry's name says whose it is: `<step>/<content>-<source>-<chunk>`. It holds a digest of the
chunk that the step was given, and is used only for that very chunk. So no edit before the step can
make it wrong. It holds only the columns that the step added or changed.
"""

import json
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import count
from pathlib import Path

import numpy as np
import pyarrow as pa
import xxhash

from shardmill.compute.value_digest import value_digest
from shardmill.formats.columns_lock import digest
from shardmill.rows.step import RowStep, StepInput, StepOutput, Submit
from shardmill.storage.interface import MissingObject, Storage

_VERSION = 1
_SEAL_BYTES = 16


@dataclass(frozen=True)
class StepCache:
    """Where a job finds entries: below each of `prefixes` in turn. It writes below the first."""

    storage: Storage
    prefixes: tuple[str, ...] = ("",)

    def submitter(
        self, step: RowStep, folder: str, source: str, digests: Mapping[str, str]
    ) -> Submit:
        """What stands in for the step's `submit` on one source, whose files have `digests`."""
        stem = f"{folder}/{content_key(min(digests.values()))}-{digest(source)}"
        names = (f"{stem}-{number}" for number in count())
        return lambda chunk: self._submit(step, next(names), chunk)

    def _submit(self, step: RowStep, name: str, chunk: StepInput) -> Callable[[], StepOutput]:
        given = [value_digest(array) for array in chunk.rows.columns]
        fields = chunk.rows.schema.serialize().hex().decode()
        places = value_digest(pa.array(chunk.positions))
        key = digest(_VERSION, given, fields, places, step.cache_key(chunk.rows))
        if (entry := self._read(name, key)) is not None:
            return partial(_decoded, entry, chunk)
        wait = step.submit(chunk)

        def output() -> StepOutput:
            found = wait()
            if found.is_repeatable:
                self._write(name, key, _encoded(found, chunk))
            return found

        return output

    def _read(self, name: str, key: str) -> memoryview | None:
        """An entry's content, unless it is absent, damaged, or of another chunk."""
        for prefix in self.prefixes:
            with suppress(MissingObject):
                content = memoryview(self.storage.read(prefix + name))
                if content[:_SEAL_BYTES] == _seal(key, content[_SEAL_BYTES:]):
                    return content[_SEAL_BYTES:]
        return None

    def _write(self, name: str, key: str, content: pa.Buffer) -> None:
        with self.storage.writing(self.prefixes[0] + name) as path, path.open("wb") as file:
            file.writelines([_seal(key, content), content])


def content_key(file_digest: str) -> str:
    return digest(file_digest)


def content_key_of(entry: str) -> str:
    """The `content_key` of the file whose rows an entry is of."""
    return Path(entry).name.partition("-")[0]


def unused_entries(cache: Path, folders: Collection[str], digests: Collection[str]) -> list[Path]:
    """All in `cache` but the entries in `folders` of the files that have these digests."""
    kept, unused = set(map(content_key, digests)), []
    for folder in sorted(cache.glob("*")):
        if folder.name in folders:
            unused += [p for p in sorted(folder.iterdir()) if content_key_of(p.name) not in kept]
        else:
            unused.append(folder)
    return unused


def _seal(key: str, content: memoryview | pa.Buffer) -> bytes:
    running = xxhash.xxh3_128(key.encode())
    running.update(content)
    return running.digest()


def _encoded(output: StepOutput, chunk: StepInput) -> pa.Buffer:
    """An Arrow stream of the parents and the new columns, with all else in its metadata."""
    parents = pa.array(output.parents, pa.int64())
    inherited = _of_parents(chunk, parents)
    stored = {"parents": parents}
    for number, name in enumerate(output.rows.schema.names):
        array = output.rows.column(number)
        if name not in inherited or value_digest(inherited[name]) != value_digest(array):
            stored[str(number)] = array
    notes = {
        "bad": [(row, why if isinstance(why, str) else why()) for row, why in output.bad.items()],
        "why": output.why if isinstance(output.why, str) else list(output.why.items()),
        "counts": dict(output.counts),
    }
    metadata = {
        "schema": output.rows.schema.serialize().to_pybytes(),
        "notes": json.dumps(notes, default=int),
    }
    batch = pa.record_batch(stored, metadata=metadata)
    options = pa.ipc.IpcWriteOptions(compression="lz4", use_threads=False)
    with pa.ipc.new_stream(sink := pa.BufferOutputStream(), batch.schema, options=options) as out:
        out.write_batch(batch)
    return sink.getvalue()


def _decoded(content: memoryview, chunk: StepInput) -> StepOutput:
    stored = pa.ipc.open_stream(pa.py_buffer(content)).read_next_batch()
    schema = pa.ipc.read_schema(pa.py_buffer(stored.schema.metadata[b"schema"]))
    notes = json.loads(stored.schema.metadata[b"notes"])
    own = dict(zip(stored.schema.names, stored.columns, strict=True))
    inherited = _of_parents(chunk, own["parents"])
    arrays = [own.get(str(number), inherited.get(name)) for number, name in enumerate(schema.names)]
    return StepOutput(
        pa.RecordBatch.from_arrays(arrays, schema=schema),
        own["parents"].to_numpy(),
        dict(notes["bad"]),
        notes["why"] if isinstance(notes["why"], str) else dict(notes["why"]),
        notes["counts"],
        is_from_cache=True,
    )


def _of_parents(chunk: StepInput, parents: pa.Array) -> dict[str, pa.Array]:
    """The chunk's columns by name, with a row for each of `parents`."""
    is_whole = np.array_equal(parents, np.arange(len(chunk.rows)))
    rows = chunk.rows if is_whole else chunk.rows.take(parents)
    return dict(zip(rows.schema.names, rows.columns, strict=True))
