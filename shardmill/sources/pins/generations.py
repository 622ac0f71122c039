"""Which generation each file of a split belongs to."""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

Compaction = Literal["none", "automatic", "all"]

_LEAST_MERGED = 4
_LEAST_GROWTH = 3


@dataclass(frozen=True)
class Cap:
    """The limit on a generation's size in bytes.

    `partners` lists the names that give rows together. It is called only when it matters.
    """

    size: float = math.inf
    partners: Callable[[], Iterable[Sequence[str]]] = tuple


_UNBOUNDED = Cap()


def assign(
    sizes: Mapping[str, int],
    before: Mapping[str, int],
    compaction: Compaction,
    cap: Cap = _UNBOUNDED,
) -> dict[str, int]:
    """Give each file a generation. Known names keep theirs, and new ones share one, or several."""
    generations = {} if compaction == "all" else {n: before[n] for n in sizes if n in before}
    first = max(generations.values(), default=-1) + 1
    if len(generations) < len(sizes) and sum(sizes.values()) > cap.size:
        generations = _with_new_files_under_cap(generations, sizes, first, cap)
    generations = {name: generations.get(name, first) for name in sizes}
    if compaction == "automatic":
        generations = _compacted(generations, sizes, cap.size)
    return generations


def _with_new_files_under_cap(
    known: Mapping[str, int], sizes: Mapping[str, int], first: int, cap: Cap
) -> dict[str, int]:
    """Put each new file with its known partners, or else in a generation from `first` on."""
    generations, new_units = dict(known), []
    for unit in _units(sizes, cap.partners()):
        if joined := [known[name] for name in unit if name in known]:
            generations |= dict.fromkeys(set(unit).difference(known), min(joined))
        else:
            new_units.append(unit)
    bins = _pack([sum(sizes[name] for name in unit) for unit in new_units], cap.size)
    for unit, number in zip(new_units, bins, strict=True):
        generations |= dict.fromkeys(unit, first + number)
    return generations


def _compacted(generations: dict[str, int], sizes: Mapping[str, int], cap: float) -> dict[str, int]:
    """Merge small generations for as long as that is worth their rewriting."""
    totals: Counter[int] = Counter()
    for name, generation in generations.items():
        totals[generation] += max(sizes[name], 1)
    while merged := _worth_merging(totals, cap):
        into = min(merged)
        totals[into] = sum(totals.pop(generation) for generation in merged)
        generations = {name: into if g in merged else g for name, g in generations.items()}
    return generations


def _units(names: Iterable[str], partners: Iterable[Sequence[str]]) -> list[list[str]]:
    """The names in groups that cannot be parted, in order. Partners may share a file."""
    unit_of = {name: [name] for name in names}
    for group in partners:
        for name in group[1:]:
            small, large = sorted((unit_of[group[0]], unit_of[name]), key=len)
            if small is not large:
                large += small
                unit_of |= dict.fromkeys(small, large)
    return sorted({id(unit): unit for unit in unit_of.values()}.values(), key=min)


def _pack(sizes: Sequence[int], cap: float) -> list[int]:
    """A bin for each size, round-robin, so that each gets a part of every class of sorted files.

    A size over `cap` has a bin to itself.
    """
    fitting = [size for size in sizes if size <= cap]
    bins = _round_robin(fitting, cap, max(1, math.ceil(sum(fitting) / cap)))
    # A bin that was opened late holds only the last files, so go again with it from the start.
    bins = _round_robin(fitting, cap, max(bins, default=0) + 1)
    shared, alone = iter(bins), iter(range(max(bins, default=-1) + 1, len(sizes)))
    return [next(shared if size <= cap else alone) for size in sizes]


def _round_robin(sizes: Sequence[int], cap: float, count: int) -> list[int]:
    """A bin for each size. A bin without room is passed over, and if none has any, one is added."""
    totals, bins, last = [0] * count, [], -1
    for size in sizes:
        in_turn = ((last + step) % len(totals) for step in range(1, len(totals) + 1))
        last = next((number for number in in_turn if totals[number] + size <= cap), len(totals))
        if last == len(totals):
            totals.append(0)
        totals[last] += size
        bins.append(last)
    return bins


def _worth_merging(totals: Mapping[int, int], cap: float) -> set[int]:
    """The most of the smallest generations that fit `cap` and are three times their largest.

    So a byte is rewritten only when its generation triples, at most log3(total / first size)
    times. And where nothing can merge, each generation is over half the sum of the smaller
    ones or over a quarter of the cap, so the number of small ones is logarithmic too.
    """
    ordered = sorted(totals, key=lambda generation: (totals[generation], generation))
    count = running = 0
    for taken, generation in enumerate(ordered, start=1):
        running += totals[generation]
        if taken >= _LEAST_MERGED and _LEAST_GROWTH * totals[generation] <= running <= cap:
            count = taken
    return set(ordered[:count])
