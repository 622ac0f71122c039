import json
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest

from shardmill import Dataset, Loader
from shardmill.formats.manifest import ORIGIN
from shardmill.project import Project
from shardmill.report.figures import compute_figures
from shardmill.report.length_figures import BATCH_ROWS, BATCH_TOKENS
from shardmill.report.metrics import write_metrics
from shardmill.report.mixing import independence, measure_mixing
from shardmill.revisions.resolve import open_revision
from tests.building import build

ROWS = 20_000


def sorted_by_label(folder, **params):
    lengths = np.random.default_rng(0).lognormal(3.5, 0.7, ROWS).astype(int).clip(1, 400)
    offsets = np.concatenate([[0], lengths.cumsum()])
    ids = pa.ListArray.from_arrays(offsets, np.ones(offsets[-1], np.int16))
    files = {"a.parquet": {"ids": ids, "label": np.arange(ROWS) * 10 // ROWS}}
    return build(folder, files, columns={"label": {"type": "label"}}, **params)


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    return sorted_by_label(tmp_path_factory.mktemp("sorted"))


def test_the_figures_are_those_of_the_rows(root):
    train = compute_figures(open_revision(root)).splits["train"]
    data = Dataset(root)
    assert train.rows == ROWS
    assert train.bytes == sum(Path(shard).stat().st_size for shard in data.shards)
    assert train.class_counts == {"label": [ROWS // 10] * 10}
    assert train.lengths.tokens == len(data.to_arrow()["ids"].combine_chunks().flatten())


@pytest.mark.parametrize(
    ("strategy", "settings"),
    [("random", {"batch_size": BATCH_ROWS}), ("sorted", {"max_tokens": BATCH_TOKENS})],
)
def test_the_padding_shown_is_what_the_loader_pads(root, strategy, settings):
    masks = [batch["ids_mask"] for batch in Loader(Dataset(root), **settings)]
    padded = 1 - sum(int(mask.sum()) for mask in masks) / sum(mask.numel() for mask in masks)
    shown = compute_figures(open_revision(root)).splits["train"].lengths.padding
    assert shown[strategy] == pytest.approx(padded, abs=0.01)


def test_shuffled_shards_score_one_from_a_bounded_sample(root):
    by_input, by_label = measure_mixing(open_revision(root).split("train"))
    assert min(by_input.score, by_label.score) > 0.99
    assert sum(sum(stretch.counts) for stretch in by_label.stretches) == 8000


def test_shards_left_in_input_order_would_score_zero(root, monkeypatch):
    reader = open_revision(root).split("train")
    sizes = reader.blocks(0)["rows"].astype(int)
    starts = sizes.cumsum() - sizes
    stored = pa.Table.from_batches(reader.read_blocks(0, range(len(sizes)), ["label"]))
    (unshuffled,) = stored.sort_by(ORIGIN).combine_chunks().to_batches()
    monkeypatch.setattr(
        reader,
        "read_blocks",
        lambda g, ids, _: [unshuffled.slice(starts[i], sizes[i]) for i in ids],
    )
    assert [mixing.score < 0.02 for mixing in measure_mixing(reader)] == [True, True]


def test_a_small_uniform_sample_is_not_taken_for_poor_mixing():
    tables = np.random.default_rng(0).multinomial(5, [0.1] * 10, (50, 20))
    assert np.mean([independence(table) for table in tables]) > 0.98


def test_metrics_and_plots_have_the_same_bytes_wherever_they_are_built(root, tmp_path):
    other = sorted_by_label(tmp_path, runtime={"memory": "100MB", "workers": 1})
    written = []
    for folder in (root, other):
        write_metrics(Project(folder))
        paths = [folder / "data/metrics.json", *(folder / "data/plots").iterdir()]
        written.append({path.name: path.read_bytes() for path in paths})
    assert written[0] == written[1]
    assert json.loads(written[0]["metrics.json"])["train"]["rows"] == ROWS
    assert sum(point["rows"] for point in json.loads(written[0]["lengths.json"])) == ROWS


def test_the_sample_does_not_grow_with_splits_and_generations(tmp_path):
    noise = np.random.default_rng(0).random((30, 4000, 20))
    files = {
        f"{n}.parquet": {"x": pa.FixedSizeListArray.from_arrays(x.ravel(), 20)}
        for n, x in enumerate(noise)
    }
    holdout = {"splits": {"validation": 0.3, "test": 0.3}}
    build(tmp_path, files, rows={"holdout": holdout}, shuffle={"generation_size": "1MB"})
    revision = open_revision(tmp_path)
    readers = [revision.split(name) for name in ("train", "validation", "test")]
    assert [len(reader.generations) for reader in readers] == [30, 30, 30]

    found = [measure_mixing(reader)[0] for reader in readers]
    assert [len(mixing.stretches) for mixing in found] == [8, 6, 6]
    assert min(mixing.score for mixing in found) > 0.98
