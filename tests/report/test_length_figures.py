from itertools import combinations

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from shardmill.report import length_figures as module
from shardmill.report.length_figures import BATCH_TOKENS, summarize_lengths

some_lengths = st.lists(st.integers(0, 6000), min_size=1, max_size=200)


def summarize(rows, edges=None):
    return summarize_lengths(*np.unique(rows, return_counts=True), np.array(edges or [max(rows)]))


def padding(rows, cells):
    return pytest.approx(1 - sum(rows) / cells if cells else 0, abs=1e-4)


@given(some_lengths)
def test_percentiles_and_bins_are_those_of_the_rows(rows):
    found = summarize(rows)
    for rank, length in found.percentiles.items():
        assert length == sorted(rows)[-(-len(rows) * rank // 100) - 1]
    *most, _ = found.bins
    assert most == np.bincount(np.array(rows) // found.bin_width).tolist()[: len(most)]
    assert sum(found.bins) == len(rows)
    assert len(found.bins) <= 64


def test_one_very_long_row_gets_the_last_bin_and_squeezes_nothing():
    assert summarize([*range(1, 41), 10**6]).bins == (0, *[1] * 41)


@given(some_lengths)
def test_sorted_batches_cost_what_cutting_them_one_by_one_does(rows):
    waiting, cells = sorted(rows, reverse=True), 0
    while waiting:
        batch = waiting[: max(1, BATCH_TOKENS // max(1, waiting[0]))]
        cells += batch[0] * len(batch)
        del waiting[: len(batch)]
    assert summarize(rows).padding["sorted"] == padding(rows, cells)


@given(st.lists(st.integers(0, 30), min_size=1, max_size=200))
def test_packing_costs_what_first_fit_decreasing_does(rows):
    packs = []
    for length in sorted(filter(None, rows), reverse=True):
        fits = [i for i, used in enumerate(packs) if used + length <= max(rows)]
        if fits:
            packs[fits[0]] += length
        else:
            packs.append(length)
    assert summarize(rows).padding["packed"] == padding(rows, len(packs) * max(rows))


def test_random_batches_cost_the_mean_over_every_possible_batch(monkeypatch):
    monkeypatch.setattr(module, "BATCH_ROWS", 3)
    rows = [1, 2, 2, 5, 9, 9, 14, 30]
    mean = {n: np.mean([max(batch) for batch in combinations(rows, n)]) for n in (2, 3)}
    assert summarize(rows).padding["random"] == padding(rows, 6 * mean[3] + 2 * mean[2])


def test_rows_are_padded_to_the_first_edge_that_holds_them():
    rows = [1, 4, 5, 10]
    found = summarize(rows, [4, 10]).padding
    assert found["buckets"] == padding(rows, 4 + 4 + 10 + 10)
    assert found["longest"] == padding(rows, 40)


def test_a_billion_rows_cost_only_their_histogram():
    found = summarize_lengths(np.arange(1, 2001), np.full(2000, 500_000), np.array([2000]))
    assert found.tokens == 1000.5 * 10**9
    assert found.padding["packed"] < 0.001
