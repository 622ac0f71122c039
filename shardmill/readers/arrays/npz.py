"""NumPy's .npz: each array is a column, and all are read in step."""

import logging
from collections.abc import Iterator
from contextlib import ExitStack

from shardmill.readers.archives.archives import zip_members
from shardmill.readers.arrays.array_rows import array_chunks
from shardmill.readers.arrays.npy import open_array
from shardmill.readers.input_file import InputFile
from shardmill.readers.layouts.file_set import chosen_members
from shardmill.readers.reading import Chunk, Reading

log = logging.getLogger(__name__)


def read(file: InputFile, reading: Reading) -> Iterator[Chunk]:
    with ExitStack() as stack:
        members = stack.enter_context(zip_members(file, reading.scratch))
        named = {name.removesuffix(".npy"): member for name, member in members.files.items()}
        arrays = []
        for name in chosen_members(list(named), reading.source.options.members, file.place):
            if rows := open_array(name, named[name], reading, stack):
                arrays.append(rows)
            else:
                log.info("%s holds one value, not rows, and is not read.", named[name].place)
        yield from array_chunks(arrays, file.place, reading)
