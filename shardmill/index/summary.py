"""Reading a split's index."""

from typing import TYPE_CHECKING

import numpy as np

from shardmill.index import files
from shardmill.index.buckets import Buckets, merge_counts
from shardmill.manifest import File

if TYPE_CHECKING:
    from shardmill.revisions.reader import SplitReader


def generation_buckets(reader: "SplitReader", generation: int) -> Buckets:
    file = _index_file(reader, generation, files.BUCKETS)
    return files.read_buckets(reader.path(file), file.path, reader.blocks(generation)["rows"])


def generation_lengths(reader: "SplitReader", generation: int, column: str) -> np.ndarray:
    file = _index_file(reader, generation, files.lengths_key(column))
    return files.read_lengths(reader.path(file), file.path, reader.generations[generation].rows)


def length_histogram(reader: "SplitReader") -> tuple[np.ndarray, np.ndarray]:
    """The distinct row lengths, ascending, and the rows of each. Empty without sequences."""
    return merge_counts([(found.lengths, found.counts) for found in _all_buckets(reader)])


def bucket_edges(reader: "SplitReader") -> np.ndarray:
    """The largest generation's edges, the last of them raised to the split's longest row."""
    found = _all_buckets(reader)
    if not found:
        return np.zeros(0, np.int64)
    edges = max(found, key=lambda buckets: buckets.counts.sum()).edges
    return np.append(edges[:-1], max(buckets.edges[-1] for buckets in found))


def _all_buckets(reader: "SplitReader") -> list[Buckets]:
    generations = enumerate(reader.generations)
    return [generation_buckets(reader, g) for g, generation in generations if generation.index]


def _index_file(reader: "SplitReader", generation: int, key: str) -> File:
    file = reader.generations[generation].index.get(key)
    if file is None:
        raise files.damaged("The manifest")
    return file
