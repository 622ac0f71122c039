"""The block table and the index files of a real build, read as a training run reads them."""

import hashlib
import json
from collections import defaultdict
from contextlib import contextmanager
from random import Random

import pyarrow as pa

import shardmill
from tests.building import build
from tests.fuzz.cases import damage

_rng = Random(0)
ROWS = [(n, [n % 50] * _rng.randint(1, 40), f"row {n}") for n in range(300)]


@contextmanager
def _damaged(rng, folder, pattern):
    """Most cases also put the damaged file's digest in the manifest, so that it is parsed."""
    if not (root := folder / "project").exists():
        columns = dict(zip(("n", "ids", "text"), zip(*ROWS, strict=True), strict=True))
        build(root, {"a.parquet": columns}, shuffle={"shards": 3}, index={"buckets": 4})
    path, manifest = rng.choice(sorted(root.glob(pattern))), root / "data/index/manifest.json"
    sound = {file: file.read_bytes() for file in (path, manifest)}
    content = damage(sound[path], rng, may_shift=rng.random() < 0.3)

    def seal(entry):
        if entry.get("path") == str(path.relative_to(root)):
            entry.update(md5=hashlib.md5(content).hexdigest(), size=len(content))
        return entry

    sealed = json.dumps(json.loads(sound[manifest], object_hook=seal)).encode()
    is_sealed = rng.random() < 0.9 and not _is_retyped(content)
    _write({path: content, manifest: sealed if is_sealed else sound[manifest]})
    try:
        yield root
    finally:
        _write(sound)


def _is_retyped(content):
    """A block table that calls the ids booleans is sound, and only its digest gives it away."""
    try:
        return pa.ipc.read_schema(pa.py_buffer(content[24:]))[1].type == pa.list_(pa.bool_())
    except Exception:
        return False


def _write(files):
    for path, content in files.items():
        path.unlink()  # it may be linked into the working store
        path.write_bytes(content)


def blocks(rng, folder):
    with _damaged(rng, folder, "data/shards/*/*/blocks.bin") as root:
        try:
            table = shardmill.Dataset(root).to_arrow()
        except shardmill.Error:
            return "refused"
    table.validate(full=True)
    # A table with another name for a column is a sound one, of a generation that lacks the column.
    kept = [n for n, column in enumerate(table.columns) if column.null_count < len(ROWS)]
    found = zip(*(table.column(n).to_pylist() for n in kept), strict=True)
    assert sorted(found) == sorted(tuple(row[n] for n in kept) for row in ROWS)
    return "read"


def index_files(rng, folder):
    packed = {"batch_size": 4, "pack": 64, "columns": ["ids"], "row_ids": True}
    with _damaged(rng, folder, "data/index/*/*/*.bin") as root:
        settings = rng.choice(
            [{"max_tokens": 400}, {"batch_size": 32}, packed, packed | {"cut": True}]
        )
        try:
            batches = list(shardmill.Loader(shardmill.Dataset(root), **settings))
        except shardmill.Error:
            return "refused"
    if "pack" in settings:
        pieces = defaultdict(list)
        for b in batches:
            split = b["ids"][b["ids_mask"]].split(b["ids_length"].tolist())
            for row, piece in zip(b["row_id"].tolist(), split, strict=True):
                pieces[row] += piece.tolist()
        assert sorted(pieces.values()) == sorted(ids for _, ids, _ in ROWS)
        return "read"
    rows = [
        (int(n), ids[mask].tolist(), text)
        for b in batches
        for n, ids, mask, text in zip(b["n"], b["ids"], b["ids_mask"], b["text"], strict=True)
    ]
    assert sorted(rows) == ROWS
    largest = max(batch["ids"].numel() for batch in batches)
    assert largest <= settings.get("max_tokens", largest)
    return "read"
