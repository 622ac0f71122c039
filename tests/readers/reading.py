"""Reading files as a build would, without the build."""

from dataclasses import dataclass, field

import pyarrow as pa

from shardmill.params.options import Options
from shardmill.readers.dispatch import read, stored_file
from shardmill.readers.layouts.file_set import FileSet
from shardmill.readers.layouts.grouping import group_sources
from shardmill.readers.reading import BadRecord, Reading


@dataclass
class Result:
    rows: list = field(default_factory=list)
    places: list = field(default_factory=list)
    bad: list = field(default_factory=list)
    chunks: list = field(default_factory=list)

    def column(self, name):
        return [row.get(name) for row in self.rows]

    def field(self, name) -> pa.Field:
        return self.chunks[-1].schema.field(name)


def records(
    folder,
    files,
    *,
    format=None,
    roles=None,
    declared=None,
    chunk=1 << 20,
    split="train",
    **options,
):
    """Write `files` (name to text, bytes or None if it is there) and read them as one entry."""
    for name, content in files.items():
        if content is not None:
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    paths, settings = {name: folder / name for name in files}, Options(**options)
    stored = {name: stored_file(name, path, settings) for name, path in paths.items()}
    scratch = folder / ".scratch"
    listed = FileSet(stored, split, format, settings, scratch, settings.members, roles or {})
    for source in group_sources(listed):
        yield from read(Reading(source, paths, declared or {}, chunk, scratch))


def read_all(folder, files, **settings):
    result = Result()
    for record in records(folder, files, **settings):
        if isinstance(record, BadRecord):
            result.bad.append(record)
        else:
            record.rows.validate(full=True)
            result.chunks.append(record.rows)
            result.rows += record.rows.to_pylist()
            result.places += map(record.place, range(record.rows.num_rows))
    return result
