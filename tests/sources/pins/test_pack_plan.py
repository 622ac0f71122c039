import random

import pytest

from shardmill.sources.pins.pack_plan import USUAL_WEIGHT, cut_into_packs


def packs_of(sizes, generations=None):
    return [tuple(pack) for pack in cut_into_packs(sizes, generations or dict.fromkeys(sizes, 0))]


@pytest.mark.parametrize("largest", [20, 200_000, 999_999])
def test_packs_are_few_and_bounded_and_an_edit_moves_few_of_them(largest):
    rng = random.Random(largest)
    sizes = {f"class {n % 7}/{n}.jpg": rng.randrange(largest) for n in range(20_000)}
    packs = packs_of(sizes)
    assert [name for pack in packs for name in pack] == sorted(sizes)
    assert max(sum(sizes[name] for name in pack) for pack in packs) <= 2 * USUAL_WEIGHT
    assert len(packs) <= 1.5 * (len(sizes) / 1000 + sum(sizes.values()) / USUAL_WEIGHT)
    for name in rng.sample(sorted(sizes), 3):
        without = {other: size for other, size in sizes.items() if other != name}
        for changed in (without, sizes | {name: 999_999}):
            assert len(set(packs_of(changed)) - set(packs)) <= 4


def test_new_files_leave_the_packs_of_earlier_generations_alone():
    old = {f"{n % 7}/{n}.txt": 10 for n in range(5000)}
    new = {f"{n % 7}/{n}.txt": 10 for n in range(5000, 5050)}
    packs = packs_of(new | old, dict.fromkeys(new, 1) | dict.fromkeys(old, 0))
    assert packs == packs_of(old) + packs_of(new)
