"""A revision of a billion rows without the terabytes: a full-size index over repeated blocks."""

import hashlib
import shutil
from dataclasses import replace
from itertools import repeat
from pathlib import Path

import numpy as np

from shardmill.formats.blocks import decode_blocks, encode_blocks
from shardmill.formats.index_files import (
    BUCKETS,
    lengths_key,
    lengths_seed,
    read_buckets,
    read_lengths,
    write_buckets,
    write_lengths,
)
from shardmill.formats.manifest import File, Manifest, Split
from shardmill.project import MANIFEST


def repeated(project: Path, out: Path, times: int) -> None:
    """Copy a built project, listing each of its blocks `times` times in the index."""
    shutil.copytree(project / "data", out / "data")
    manifest = Manifest.from_bytes((project / MANIFEST).read_bytes(), MANIFEST)
    (old,) = manifest.splits["train"].generations

    def fresh(file: File) -> Path:
        (out / file.path).unlink()  # the copy may be read-only
        return out / file.path

    def measured(file: File) -> File:
        with (out / file.path).open("rb") as content:
            md5 = hashlib.file_digest(content, "md5").hexdigest()
            return File(path=file.path, md5=md5, size=content.tell())

    blocks, schema = decode_blocks((project / old.blocks.path).read_bytes(), old.blocks.path)
    fresh(old.blocks).write_bytes(encode_blocks(np.tile(blocks, times), schema))

    file = old.index[BUCKETS]
    buckets = read_buckets(project / file.path, file.path, blocks["rows"])
    histograms = np.tile(buckets.histograms, (times, 1))
    write_buckets(
        fresh(file), replace(buckets, histograms=histograms, counts=buckets.counts * times)
    )

    file = old.index[lengths_key("ids")]
    lengths, _ = read_lengths(project / file.path, file.path, old.rows)
    new = old.model_copy(update={"rows": old.rows * times, "blocks": measured(old.blocks)})
    write_lengths(fresh(file), repeat(lengths, times), int(lengths.max()), lengths_seed(new, "ids"))

    new = new.model_copy(update={"index": {key: measured(f) for key, f in old.index.items()}})
    manifest = manifest.model_copy(update={"splits": {"train": Split(generations=(new,))}})
    (out / MANIFEST).unlink()
    (out / MANIFEST).write_bytes(manifest.to_bytes())
