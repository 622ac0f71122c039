"""Which generation each file of a split belongs to."""

from collections import Counter
from collections.abc import Mapping
from typing import Literal

Compaction = Literal["none", "automatic", "all"]

_LEAST_MERGED = 4
_LEAST_GROWTH = 3


def assign(
    sizes: Mapping[str, int], before: Mapping[str, int], compaction: Compaction
) -> dict[str, int]:
    """Generations by name. Known names keep theirs, and the new ones share the next."""
    if compaction == "all":
        return dict.fromkeys(sizes, 0)
    new = max((before[name] for name in sizes if name in before), default=-1) + 1
    generations = {name: before.get(name, new) for name in sizes}
    if compaction == "automatic":
        totals: Counter[int] = Counter()
        for name, generation in generations.items():
            totals[generation] += max(sizes[name], 1)
        while merged := _worth_merging(totals):
            into = min(merged)
            totals[into] = sum(totals.pop(generation) for generation in merged)
            generations = {name: into if g in merged else g for name, g in generations.items()}
    return generations


def _worth_merging(totals: Mapping[int, int]) -> set[int]:
    """The most of the smallest generations that together are three times their largest.

    So a byte is rewritten only when its generation triples, at most log3(total / first size)
    times. And where nothing can merge, each generation is over half the sum of the smaller
    ones, so their number is logarithmic too.
    """
    ordered = sorted(totals, key=lambda generation: (totals[generation], generation))
    count = running = 0
    for taken, generation in enumerate(ordered, start=1):
        running += totals[generation]
        if taken >= _LEAST_MERGED and running >= _LEAST_GROWTH * totals[generation]:
            count = taken
    return set(ordered[:count])
