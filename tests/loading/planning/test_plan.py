import tracemalloc
from collections import Counter
from dataclasses import replace
from functools import partial
from itertools import pairwise

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from scipy import stats

from shardmill.loading.planning.batching import Batching
from shardmill.loading.planning.counts import count_tokens
from shardmill.loading.planning.hashing import derive, hashes, permutation
from shardmill.loading.planning.plan import Plan
from shardmill.loading.planning.rank_steps import EpochSteps, Position
from shardmill.loading.planning.slices import Component
from tests.loading.simulation import all_steps, component_of, flat, rank_batches, token_lengths

LONGEST = 40


def tokens_in(plan):
    return partial(count_tokens, [component.lengths for component in plan.components], True)


@st.composite
def plans(draw, most_rows=120, cut=False):
    """A plan over a few generations, and the length of each of their rows."""
    random = np.random.default_rng(draw(st.integers(0, 2**16)))
    sizes = draw(st.lists(st.integers(1, most_rows), min_size=1, max_size=3))
    lengths = [random.integers(0, draw(st.integers(1, LONGEST)) + 1, size) for size in sizes]
    components = [
        component_of(some, draw(st.integers(1, 9)), draw(st.integers(1, 6))) for some in lengths
    ]
    budget = st.integers(LONGEST, 4 * LONGEST)
    sizing = st.one_of(
        st.fixed_dictionaries({"batch_size": st.integers(1, 17)}),
        st.fixed_dictionaries({"batch_size": st.integers(1, 3), "pack": budget}),
        st.fixed_dictionaries(
            {"max_tokens": budget},
            optional={
                "max_rows": st.integers(1, 9),
                "multiple": st.sampled_from([4, 8]),
                "quadratic_length": st.integers(10, 100),
            },
        ),
    )
    if cut:
        blocks = {"batch_size": st.integers(1, 4), "pack": st.integers(7, 2 * LONGEST)}
        sizing = st.fixed_dictionaries(blocks)
    batching = Batching(
        **draw(sizing),
        cut=cut,
        shuffle=draw(st.sampled_from([True, True, False])),
        seed=draw(st.integers(0, 9)),
        window=draw(st.sampled_from([1, 300, 3000, 30_000, 10**9])),
    )
    return Plan(components, batching, draw(st.integers(0, 3))), np.concatenate(lengths)


@settings(max_examples=70)
@given(plans(most_rows=500), st.integers(1, 7))
def test_each_row_comes_once_within_the_budget_in_equal_steps(planned, world_size):
    plan, lengths = planned
    batching, steps = plan.batching, all_steps(plan, world_size)
    assert len(steps) == len(EpochSteps(plan, Position(), world_size))
    assert flat(steps) == flat(all_steps(plan, 1))
    assert (sorted(flat(steps)) if batching.shuffle else flat(steps)) == list(range(len(lengths)))
    assert all(batch for step in steps[:-1] for batch in step)
    for batch in filter(None, (batch for step in steps for batch in step)):
        if batching.pack:
            assert lengths[batch].sum() <= batching.pack * batching.batch_size
        elif batching.batch_size:
            assert len(batch) <= batching.batch_size
        else:
            width = -(-lengths[batch].max() // batching.multiple) * batching.multiple
            assert len(batch) * width <= batching.max_tokens
            assert len(batch) <= (batching.max_rows or len(batch))
            if batching.quadratic_length and len(batch) > 1:
                cost = width + width**2 / batching.quadratic_length
                assert len(batch) * cost <= batching.max_tokens


@settings(max_examples=60)
@given(plans(cut=True), st.integers(1, 7), st.booleans())
def test_cut_rows_give_each_token_once_in_full_blocks_and_equal_steps(planned, world_size, drop):
    plan, lengths = planned
    block, full = plan.batching.pack, plan.batching.full_size
    pieces = flat(all_steps(plan, 1))
    tokens = [(row, place) for row, start, stop in pieces for place in range(start, stop)]
    stored = [(row, place) for row, length in enumerate(lengths) for place in range(length)]
    assert (sorted(tokens) if plan.batching.shuffle else tokens) == stored
    assert sorted(row for row, start, _ in pieces if not start) == list(range(len(lengths)))
    assert plan.batches == max(1, -(-len(stored) // full))
    ends = np.cumsum([stop - start for _, start, stop in pieces])
    assert set(range(block, len(stored), block)) <= set(ends)
    for (row, _, stop), end in zip(pieces, ends, strict=True):
        assert stop == lengths[row] or end % block == 0

    plan = Plan(plan.components, replace(plan.batching, drop_last=drop), plan.epoch)
    steps, ahead = all_steps(plan, world_size), EpochSteps(plan, Position(), world_size)
    sizes = [[sum(stop - start for _, start, stop in batch) for batch in step] for step in steps]
    assert ahead.totals(tokens_in(plan), 1) == list(map(sum, sizes))
    assert flat(steps) == pieces[: len(pieces) - ahead.rows_dropped()]
    if drop:
        assert sizes == [[full] * world_size] * (len(stored) // (full * world_size))
    else:
        assert (len(ahead), ahead.rows_dropped()) == (-(-plan.batches // world_size), 0)


def test_one_huge_row_is_not_held_by_many_windows():
    component = component_of(np.append(np.full(50_000, 20), 200_000), 10)
    plan = Plan([component], Batching(2, pack=64, cut=True, window=3_000_000), 0)
    held = sum(plan.slices(window).sizes([component]).sum() for window in range(plan.windows))
    assert plan.lanes > 1
    assert held < 1.5 * component.block_bytes.sum()


def test_rows_that_are_all_empty_are_cut_into_one_block_of_padding():
    plan = Plan([component_of(np.zeros(5), 2)], Batching(2, pack=8, cut=True, shuffle=False), 0)
    assert rank_batches(plan) == [[(row, 0, 0) for row in range(5)]]


@settings(max_examples=40)
@given(plans(most_rows=30) | plans(most_rows=10, cut=True), st.integers(1, 5), st.integers(1, 5))
def test_resuming_from_every_step_on_any_world_size_gives_the_rest(planned, before, after):
    plan, _ = planned
    steps = all_steps(plan, before)
    for done in range(len(steps) + 1):
        position = EpochSteps(plan, Position(), before).after(done)
        assert all_steps(plan, before, position) == steps[done:]
        assert flat(all_steps(plan, after, position)) == flat(steps[done:])


@given(plans(), st.integers(1, 5), st.integers(1, 4), st.booleans())
def test_step_totals_and_dropped_rows_are_known_ahead(planned, world_size, every, drop_last):
    plan, lengths = planned
    plan = Plan(plan.components, replace(plan.batching, drop_last=drop_last), plan.epoch)
    steps, ahead = all_steps(plan, world_size), EpochSteps(plan, Position(), world_size)
    assert len(ahead) == len(steps)
    assert ahead.totals(tokens_in(plan), every) == [
        lengths[flat(steps[first : first + every])].sum() for first in range(0, len(steps), every)
    ]
    assert ahead.rows_dropped() == len(lengths) - len(flat(steps))
    if drop_last:
        sizes = {len(batch) for step in steps for batch in step}
        assert 0 not in sizes
        assert not plan.batching.fixed_rows or sizes <= {plan.batching.batch_size}


@given(st.integers(1, 5000), st.integers(1, 40), st.sampled_from([500, 5000, 50_000]))
def test_only_the_last_fixed_batch_is_short(rows, size, window):
    plan = Plan([component_of(np.ones(rows), 2)], Batching(batch_size=size, window=window), 0)
    expected = [size] * (rows // size) + [rows % size] * bool(rows % size)
    assert list(map(len, rank_batches(plan))) == expected


@given(st.integers(1, 60), st.integers(1, 200), st.integers(0, 59), st.sampled_from([200, 10**9]))
def test_a_span_can_take_part_of_a_generation_or_go_round_it(size, rows, start, window):
    component = component_of(np.arange(size) % 9, 4, rows=rows, start=start % size)
    taken = flat(all_steps(Plan([component], Batching(max_tokens=20, window=window), 0), 2))
    assert Counter(taken) == Counter((start + row) % size for row in range(rows))


def test_lanes_of_rows_that_cannot_share_a_batch_may_differ_in_length():
    lengths = np.random.default_rng(0).integers(51, 100, 3000)
    plan = Plan([component_of(lengths, 3)], Batching(max_tokens=100, window=400_000), 0)
    assert plan.lanes > 1
    assert sorted(rank_batches(plan)) == [[row] for row in range(3000)]


def test_the_hash_is_splitmix64():
    assert hashes(1234567, np.arange(2)).tolist() == [6457827717110365317, 3203168211198807973]


@pytest.mark.parametrize(
    ("rows", "batching", "expected"),
    [
        (10, Batching(batch_size=4), [[3, 9, 0, 7], [2, 6, 5, 8], [1, 4]]),
        (12, Batching(max_tokens=36), [[7, 4, 1], [10, 5, 2], [0], [9, 6, 11, 3, 8]]),
        (12, Batching(batch_size=1, pack=24), [[5, 10, 8], [4, 9, 6, 11, 3, 0], [2, 7, 1]]),
        (
            9000,
            Batching(batch_size=3, window=100_000),
            [[5723, 2665, 5720], [8665, 6484, 5453], [2816, 2818, 302], [4792, 6761, 1843]],
        ),
        (
            9000,
            Batching(max_tokens=36, window=100_000),
            [
                [8664, 409, 5284, 97, 2203, 7429, 8768],
                [6962, 1775, 6806],
                [8795, 4349, 1827],
                [1278, 5399, 4242, 2448],
            ],
        ),
        (
            9000,
            Batching(batch_size=1, pack=12, cut=True, window=100_000),
            [
                [(5723, 0, 2), (2665, 0, 0), (5720, 0, 0), (3863, 0, 10)],
                [(8665, 5, 9), (8667, 0, 6), (6486, 0, 2)],
                [(233, 6, 8), (1520, 0, 8), (3658, 0, 2)],
                [(8439, 1, 6)],
            ],
        ),
    ],
)
def test_epoch_orders_never_change(rows, batching, expected):
    """Saved states mean a place in these orders. Changing them needs a new state version."""
    components = [component_of(np.arange(rows) * 5 % 13, 4, buckets=4)]
    batches = rank_batches(Plan(components, replace(batching, seed=7), 2))
    assert (batches if rows < 20 else batches[:2] + batches[-2:]) == expected


def test_seed_and_epoch_do_not_stand_in_for_each_other():
    components = [component_of(np.ones(50), 5)]
    plans = [
        Plan(components, Batching(50, seed=seed), epoch) for seed in range(4) for epoch in range(4)
    ]
    assert len({tuple(rank_batches(plan)[0]) for plan in plans}) == 16


def test_permutations_are_uniform():
    orders = Counter(tuple(permutation(derive(key), 4).tolist()) for key in range(2400))
    assert len(orders) == 24
    assert stats.chisquare(list(orders.values())).pvalue > 0.001
    order = permutation(derive(0), 200_000)
    assert np.array_equal(np.sort(order), np.arange(200_000))
    for digits in (order // 12_500, order % 16):
        assert stats.chisquare(np.bincount(digits[1:] * 16 + digits[:-1])).pvalue > 0.001


def test_batches_change_members_each_epoch_even_when_no_lengths_tie():
    components = [component_of(np.arange(500, 2500), 10)]
    first, second = (
        set(map(frozenset, rank_batches(Plan(components, Batching(max_tokens=16_384), epoch))))
        for epoch in (0, 1)
    )
    assert len(first & second) < 0.1 * len(first)


@pytest.fixture(scope="module")
def tokens():
    lengths = token_lengths(1_000_000)
    return lengths, component_of(lengths, 250)


@pytest.mark.parametrize("window", [64_000_000, 768_000_000, 2_000_000_000])
def test_batches_are_at_most_3_percent_padding_and_90_percent_full(tokens, window):
    lengths, component = tokens
    batches = rank_batches(Plan([component], Batching(max_tokens=16_384, window=window), 0))
    padded = sum(len(batch) * lengths[batch].max() for batch in batches)
    assert lengths.sum() / padded > 0.97
    assert padded / (16_384 * len(batches)) > 0.9


@pytest.mark.parametrize("pack", [2048, 16_384])
@pytest.mark.parametrize("window", [20_000_000, 10**9])
def test_packed_rows_are_under_1_percent_padding(tokens, pack, window):
    lengths = tokens[0][:50_000]
    plan = Plan([component_of(lengths, 50)], Batching(batch_size=2, pack=pack, window=window), 0)
    packs = sum(len(plan.partition(window).packs) - 1 for window in range(plan.windows))
    assert lengths.sum() / (packs * pack) > 0.99


@pytest.mark.parametrize("sizing", [{"batch_size": 64}, {"max_tokens": 16_384}])
def test_a_small_generation_spreads_over_the_whole_epoch(tokens, sizing):
    components = [tokens[1], component_of(token_lengths(10_000, seed=1), 10)]
    plan = Plan(components, Batching(**sizing, window=200_000_000), 0)
    is_new = np.array(flat([rank_batches(plan)])) >= 1_000_000
    assert all(0.85 < tenth.mean() / is_new.mean() < 1.15 for tenth in np.array_split(is_new, 10))


@pytest.mark.parametrize(
    "sizing",
    [{"batch_size": 64}, {"max_tokens": 16_384}, {"batch_size": 8, "pack": 2048, "cut": True}],
)
@pytest.mark.parametrize(
    ("nodes", "ranks", "window"), [(4, 1, 10**8), (3, 1, 10**8), (4, 1, 768e6), (4, 8, 768e6)]
)
def test_a_node_reads_little_more_than_its_share(tokens, sizing, nodes, ranks, window):
    component = tokens[1]
    plan = Plan([component], Batching(**sizing, window=int(window)), 0)
    steps = EpochSteps(plan, Position(), nodes * ranks)
    for first, last in pairwise(range(0, nodes * ranks + 1, ranks)):
        batches = [share.batches for rank in range(first, last) for share in steps.of_rank(rank)]
        windows = np.unique(plan.locate(np.concatenate(batches))[0])
        blocks = np.unique(np.concatenate([plan.slices(window).block for window in windows]))
        assert component.block_bytes[blocks].sum() < 1.3 * component.block_bytes.sum() / nodes


def test_a_billion_rows_are_planned_from_block_histograms_in_little_memory(tokens):
    lengths, measured = tokens[0], []
    small = component_of(lengths, 1000)

    def lengths_of(rows):
        measured.append(len(rows))
        return lengths[rows % len(lengths)]

    histograms = np.tile(small.buckets.histograms, (1000, 1))
    buckets = replace(small.buckets, histograms=histograms, counts=small.buckets.counts * 1000)
    component = Component(
        np.tile(small.block_rows, 1000), np.tile(small.block_bytes, 1000), buckets, lengths_of
    )
    tracemalloc.start()
    try:
        plan = Plan([component], Batching(max_tokens=16_384), 0)
        assert plan.units(np.array([0, plan.batches * 9 // 10])).all()
        assert tracemalloc.get_traced_memory()[1] < 400_000_000
    finally:
        tracemalloc.stop()
    assert plan.rows == 10**9
    assert sum(measured) < 100_000


@settings(max_examples=60)
@given(st.booleans().flatmap(lambda cut: plans(cut=cut)), st.integers(1, 5), st.floats(0, 1))
def test_an_epoch_made_longer_keeps_its_rows_and_only_divides_batches(planned, world_size, share):
    plan, _ = planned
    assume(plan.batching.shuffle and not plan.batching.fixed_rows)
    before = [batch for [batch] in all_steps(plan, 1)]
    least = plan.batches + int(share * (sum(map(len, before)) - plan.batches))

    longer = Plan(plan.components, plan.batching, plan.epoch, least)

    after = [batch for [batch] in all_steps(longer, 1)]
    assert len(after) == least and all(after)
    assert sorted(flat([after])) == sorted(flat([before]))
    home = {row: number for number, batch in enumerate(before) for row in batch}
    assert plan.batching.max_tokens or all(len({home[row] for row in b}) == 1 for b in after)
    assert flat(all_steps(longer, world_size)) == flat([after])
