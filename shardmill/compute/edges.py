"""Bucket edges that minimise padding."""

import numpy as np

# With more distinct lengths than this, edges are chosen among evenly spaced ones.
_MAX_CANDIDATES = 16_384


def choose_edges(lengths: np.ndarray, counts: np.ndarray, buckets: int) -> np.ndarray:
    """Choose at most `buckets` ascending edges, so that padding each row to its own costs least.

    `lengths` are distinct and ascending, and `counts` says how many rows have each.
    """
    lengths = lengths.astype(np.int64)
    if len(lengths) <= buckets:
        return lengths
    size = min(len(lengths), _MAX_CANDIDATES)
    kept = np.arange(size) * (len(lengths) - 1) // (size - 1)
    # Entry j of each array below is about the rows of the j shortest candidates.
    edge = np.append(0, lengths[kept])
    rows = np.append(0, np.cumsum(counts, dtype=np.int64)[kept])
    padded = edge * rows
    starts = []
    for _ in range(buckets - 1):
        padded, start = _add_bucket(padded, edge, rows)
        starts.append(start)
    ends = [size]
    for start in reversed(starts):
        ends.append(start[ends[-1]])
    return edge[sorted(set(ends) - {0})]


def _add_bucket(
    padded: np.ndarray, edge: np.ndarray, rows: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The least padded size of each prefix given one more bucket, and where that one starts.

    The best start never falls as the prefix grows, so two solved prefixes bound the search for
    the one midway. Each pass solves all the midpoints of one spacing at once.
    """
    size = len(edge) - 1
    best = np.zeros(size + 1, np.int64)
    start = np.append(np.zeros(size + 1, np.int64), size)
    for level in reversed(range(size.bit_length())):
        gap = 1 << level
        ends = np.arange(gap, size + 1, 2 * gap)
        low = start[ends - gap]
        tries = np.minimum(start[np.minimum(ends + gap, size + 1)], ends - 1) - low + 1
        first = np.cumsum(tries) - tries
        begin = np.arange(tries.sum()) + np.repeat(low - first, tries)
        end = np.repeat(ends, tries)
        cost = padded[begin] + edge[end] * (rows[end] - rows[begin])
        best[ends] = np.minimum.reduceat(cost, first)
        cheapest = np.where(cost == best[end], begin, size)
        start[ends] = np.minimum.reduceat(cheapest, first)
    return best, start
