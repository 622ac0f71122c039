"""How much of an epoch's batches is padding, and how much of the budget they fill."""

from collections.abc import Iterable
from types import SimpleNamespace as Job

import numpy as np
import pyarrow.parquet as pq

BUDGET = 16_384


def shardmill(job: Job) -> dict:
    from shardmill import Dataset, Loader

    loader = Loader(Dataset(job.project), max_tokens=BUDGET, columns=["ids"], **job.settings)
    masks = (batch["ids_mask"].numpy() for batch in loader)
    return _figures((np.count_nonzero(mask), mask.size) for mask in masks)


def lhotse(job: Job) -> dict:
    """Its buffer holds every row, and it chooses its buckets from all of them."""
    from lhotse.dataset.sampling import DynamicBucketingSampler
    from lhotse.testing.dummies import dummy_cut

    lengths = lengths_of(job.raw).tolist()
    sampler = DynamicBucketingSampler(
        [dummy_cut(number, duration=length) for number, length in enumerate(lengths)],
        max_duration=BUDGET,
        num_buckets=job.buckets,
        num_cuts_for_bins_estimate=len(lengths),
        buffer_size=len(lengths) + 1,
        shuffle=True,
    )
    return _figures(_counts([cut.duration for cut in cuts]) for cuts in sampler)


def random_batches(job: Job) -> dict:
    lengths = np.random.default_rng(0).permutation(lengths_of(job.raw))
    figures = _figures(map(_counts, np.split(lengths, range(64, len(lengths), 64))))
    del figures["full"]  # it has no budget
    return figures


def lengths_of(raw: str) -> np.ndarray:
    chunks = pq.read_table(raw, columns=["ids"])["ids"].chunks
    return np.concatenate([chunk.value_lengths().to_numpy() for chunk in chunks])


def _counts(lengths: list[int] | np.ndarray) -> tuple[int, int]:
    return sum(lengths), len(lengths) * max(lengths)


def _figures(batches: Iterable[tuple[int, int]]) -> dict:
    """From each batch's real tokens and its padded size."""
    real, padded = np.array(list(batches), np.int64).T
    return {
        "padding": 100 * (1 - real.sum() / padded.sum()),
        "full": 100 * padded.mean() / BUDGET,
        "rows": int(real.sum()),
    }
