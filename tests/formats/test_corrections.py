"""Each part's results are pinned beside its number, so that neither can move without the other."""

import hashlib
import json
from typing import get_args

import pyarrow as pa
import pytest

from shardmill.formats.corrections import CORRECTIONS
from shardmill.formats.manifest import ORIGIN
from shardmill.kinds.table import KINDS
from shardmill.params.options import Format
from shardmill.params.row_keys import Rows
from shardmill.params.step_keys import ROW_STEPS, row_step_class
from shardmill.readers.layouts.kinds import ARCHIVES
from tests.formats.correction_samples import SAMPLES
from tests.shards.stored import catalog, shuffled

STEPS = {key: mark.step_class().correction for key, mark in Rows.step_keys().items()}
STEPS |= {kind: row_step_class(kind).correction for kind in ROW_STEPS}
NUMBERS = {f"type: {name}": 0 for name in KINDS} | CORRECTIONS | STEPS

# By part: its number, and the digest of what its samples gave under that number.
PINS = {
    "grouping": (1, "27a63c7b1c1fdb52"),
    "types": (0, "7915ed0a874ab9c3"),
    "shuffle": (0, "551bd44b978837b3"),
    "wide blocks": (1, "44d3dd155d3b9a29"),
    "layout: plain": (1, "0a2201fd2fb74e06"),
    "arrow": (1, "55db5053066cb78b"),
    "audio": (1, "063fafcbf66a99b1"),
    "bytes": (0, "85fec94fd279d436"),
    "cifar": (0, "d54048a30ad2a848"),
    "coco": (2, "9f5b6205798414ab"),
    "csv": (2, "1a6fb87f450feccf"),
    "idx": (0, "3c634d215463ef6b"),
    "image": (1, "85dd7427554b7acc"),
    "json": (2, "6ff56b2ca3005b2f"),
    "jsonl": (1, "a1e7681a62164f3b"),
    "npy": (0, "5d46d945cf5b59bc"),
    "npz": (0, "6c784469bea48028"),
    "parquet": (1, "759c58f9c0770603"),
    "pt": (0, "6b011ea771114ea1"),
    "tar": (1, "fbde3f9bb81b852f"),
    "text": (2, "14c155e98e4d4502"),
    "tsv": (2, "d0d7818e019db494"),
    "webdataset": (2, "4e601c4cb9502ab2"),
    "xlsx": (0, "712d167ced758e02"),
    "zip": (2, "fbde3f9bb81b852f"),
    "type: audio": (1, "0ec050b7d0c9febe"),
    "type: bytes": (0, "574a6d3a93d3305a"),
    "type: chat": (1, "a4de37adfcbb5ca9"),
    "type: image": (1, "610f0eb778efd323"),
    "type: json": (0, "2191eb4bb69d44b3"),
    "type: label": (1, "d7891c04385f0a0f"),
    "type: number": (0, "cb29829c2cf764cc"),
    "type: sequence": (0, "38dbfd32a8de4658"),
    "type: tensor": (0, "db01337e9d695281"),
    "type: text": (2, "4bc147c4161e1770"),
    "tokenizer": (1, "d2a410678ca9fdf0"),
    "dedup": (2, "dfc57043488dac22"),
    "holdout": (2, "68a34e40b2bc179c"),
    "map": (0, "398dfce40e59f170"),
    "where": (1, "7e35843a3b1181c8"),
    "join": (0, "a7f8f2b3015d62a0"),
    "decontaminate": (0, "e55ffb87fda556ea"),
    "reasons": (0, "56e13731b13832ce"),
}


def built(folder, sample):
    entry = sample.entry if "files" in sample.entry else {"url": "raw", **sample.entry}
    return shuffled(folder, sample.files, sources={"train": [entry]}, **sample.params)


def blocks_of(root, shard):
    file = pa.ipc.open_file(root / shard.path)
    return [file.get_batch(n).to_pylist() for n in range(file.num_record_batches)]


def stored(root):
    """The columns, and each split's rows in their sources' order, which no shuffle changes."""
    manifest, splits = catalog(root), {}
    for name, split in manifest.splits.items():
        rows = [row for shard in split.shards for block in blocks_of(root, shard) for row in block]
        assert rows
        splits[name] = sorted(rows, key=lambda row: (row[ORIGIN], as_text(row)))
    columns = {name: [c.type, str(c.arrow_type), c.shape] for name, c in manifest.columns.items()}
    return {"columns": columns, "classes": manifest.classes, "splits": splits}


def order(root):
    """The ids in each block of each shard."""
    shards = catalog(root).splits["train"].shards
    return [[[row["id"] for row in block] for block in blocks_of(root, s)] for s in shards]


def quarantined(root):
    (generation,) = catalog(root).splits["train"].generations
    return (root / generation.quarantine.path).read_text().splitlines()


def rounded(root):
    """Machines differ in the last digits of a Fourier transform and a logarithm."""
    return json.loads(as_text(stored(root)), parse_float=lambda text: round(float(text), 1))


OBSERVERS = {"shuffle": order, "wide blocks": order, "reasons": quarantined, "type: audio": rounded}


def as_text(value):
    """Bytes and times are written by `repr`."""
    return json.dumps(value, default=repr)


@pytest.mark.parametrize("part", NUMBERS)
def test_a_part_gives_other_results_only_under_another_number(part, tmp_path):
    assert part in SAMPLES, f"Add a sample for {part!r} to correction_samples/."
    roots = [built(tmp_path / str(n), sample) for n, sample in enumerate(SAMPLES[part])]
    for root in roots:
        (generation,) = catalog(root).splits["train"].generations
        assert part in generation.built_from.corrections, "Raising its number would not rebuild it."

    results = [as_text(OBSERVERS.get(part, stored)(root)) for root in roots]
    print(*results, sep="\n")
    number, digest = NUMBERS[part], hashlib.sha256("".join(results).encode()).hexdigest()[:16]
    pinned_number, pinned_digest = PINS.get(part, (None, None))
    assert number == pinned_number, f'Set "{part}": ({number}, "{digest}") in PINS.'
    assert digest == pinned_digest, (
        f"The samples of {part!r} give other results ({digest}), and projects would keep their old "
        "shards. Raise the number of the part that you changed in formats/corrections.py. See "
        "docs/testing.md."
    )


def test_every_format_column_type_and_step_has_a_number():
    steps = {*Rows.model_fields, *ROW_STEPS} - {"key", "max_bad", "steps"}  # these are no steps
    parts = {*get_args(Format), *ARCHIVES, *(f"type: {name}" for name in KINDS), *steps}
    assert not parts - set(NUMBERS), "Add these to shardmill/formats/corrections.py, at 0."
    assert set(PINS) == set(SAMPLES) == set(NUMBERS)
