from itertools import combinations

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from shardmill.compute.buckets import make_buckets
from shardmill.compute.edges import choose_edges


def padded_size(edges, lengths, counts):
    return (np.array(edges)[np.searchsorted(edges, lengths)] * counts).sum()


@given(
    st.dictionaries(st.integers(0, 300), st.integers(1, 1000), min_size=1, max_size=11),
    st.integers(1, 5),
)
def test_no_other_edges_pad_less(histogram, buckets):
    lengths, counts = np.array(sorted(histogram.items())).T
    edges = choose_edges(lengths, counts, buckets)
    others = combinations(lengths[:-1], min(buckets, len(lengths)) - 1)
    assert len(edges) <= buckets
    assert padded_size(edges, lengths, counts) == min(
        padded_size([*other, lengths[-1]], lengths, counts) for other in others
    )


def test_a_hundred_thousand_distinct_lengths_get_even_edges():
    lengths = np.arange(1, 100_001)
    edges = choose_edges(lengths, np.ones_like(lengths), 4)
    assert edges[-1] == 100_000
    assert np.allclose(edges, [25_000, 50_000, 75_000, 100_000], atol=20)


@given(st.lists(st.lists(st.integers(0, 70_000), min_size=1, max_size=9), min_size=1, max_size=9))
def test_histograms_count_each_blocks_rows_by_edge(blocks):
    lengths = np.concatenate(blocks).astype(np.uint32)
    buckets = make_buckets([lengths], np.array([len(block) for block in blocks]), 3)
    for block, histogram in zip(blocks, buckets.histograms, strict=True):
        fitting = [sum(length <= edge for length in block) for edge in buckets.edges]
        assert np.cumsum(histogram).tolist() == fitting
    assert np.repeat(buckets.lengths, buckets.counts).tolist() == sorted(lengths)
