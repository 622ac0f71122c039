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
    """`partners` lists the names that give rows together. It is called only when it matters."""

    size: float = math.inf
    partners: Callable[[], Iterable[Sequence[str]]] = tuple


_UNBOUNDED = Cap()


def assign(
    sizes: Mapping[str, int],
    before: Mapping[str, int],
    compaction: Compaction,
    cap: Cap = _UNBOUNDED,
) -> dict[str, int]:
    """Generations by name. Known names keep theirs, and the new ones share the next, or several."""
    generations = {} if compaction == "all" else {n: before[n] for n in sizes if n in before}
    first = max(generations.values(), default=-1) + 1
    if len(generations) < len(sizes) and sum(sizes.values()) > cap.size:
        new = []
        for unit in _units(sizes, cap.partners()):
            if known := [generations[name] for name in unit if name in generations]:
                generations |= dict.fromkeys(set(unit).difference(before), min(known))
            else:
                new.append(unit)
        hands = _deal([sum(sizes[name] for name in unit) for unit in new], cap.size)
        generations |= {n: first + hand for ns, hand in zip(new, hands, strict=True) for n in ns}
    generations = {name: generations.get(name, first) for name in sizes}
    if compaction == "automatic":
        totals: Counter[int] = Counter()
        for name, generation in generations.items():
            totals[generation] += max(sizes[name], 1)
        while merged := _worth_merging(totals, cap.size):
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


def _deal(sizes: Sequence[int], cap: float) -> list[int]:
    """A hand for each size, in turn, so that each gets a part of every class of sorted files."""
    fitting = [size for size in sizes if size <= cap]
    hands = _in_turn(fitting, cap, max(1, math.ceil(sum(fitting) / cap)))
    # A hand that was opened late holds only the last files, so deal again with it from the start.
    hands = _in_turn(fitting, cap, max(hands, default=0) + 1)
    dealt, alone = iter(hands), iter(range(max(hands, default=-1) + 1, len(sizes)))
    return [next(dealt if size <= cap else alone) for size in sizes]


def _in_turn(sizes: Sequence[int], cap: float, count: int) -> list[int]:
    """A hand without room misses its turn. If none has room, there is a new one."""
    totals, hands, hand = [0] * count, [], -1
    for size in sizes:
        turns = ((hand + step) % len(totals) for step in range(1, len(totals) + 1))
        hand = next((turn for turn in turns if totals[turn] + size <= cap), len(totals))
        if hand == len(totals):
            totals.append(0)
        totals[hand] += size
        hands.append(hand)
    return hands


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
