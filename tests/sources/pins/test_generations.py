import math
import random
from collections import Counter

import numpy as np
import pytest

from shardmill.sources.pins.generations import Cap, assign
from tests.building import build, write_params


def totals(sizes, generations):
    found = Counter()
    for name, generation in generations.items():
        found[generation] += sizes[name]
    return found


def test_more_than_the_cap_is_dealt_in_turn():
    sizes = {f"{number:03}": 10 for number in range(100)}
    assert list(assign(sizes, {}, "none", Cap(50)).values()) == list(range(20)) * 5


@pytest.mark.parametrize("seed", range(40))
def test_only_what_cannot_be_parted_passes_the_cap(seed):
    chance = random.Random(seed)
    cap, sizes, generations, pairs = chance.choice([30, 100, 1000]), {}, {}, []
    for day in range(12):
        for number in range(chance.choice([0, 1, 3, 40])):
            names = [f"{part}-{day}-{number}" for part in "xy"[: chance.randint(1, 2)]]
            sizes |= {name: int(chance.lognormvariate(2, 1.3)) for name in names}
            pairs.append(names)
        compaction = chance.choice(["none", "automatic", "automatic", "all"])
        before, generations = (
            generations,
            assign(sizes, generations, compaction, Cap(cap, pairs.copy)),
        )
        assert generations.keys() == sizes.keys()
        assert all(len({generations[name] for name in pair}) == 1 for pair in pairs)
        units = Counter(generations[pair[0]] for pair in pairs)
        assert all(size <= cap or units[g] == 1 for g, size in totals(sizes, generations).items())
        assert compaction != "none" or before.items() <= generations.items()


def test_a_new_file_joins_its_partner_and_a_shared_file_binds_all_that_use_it():
    cap = Cap(10, lambda: [("table", "a", "b"), ("x", "meta"), ("y", "meta")])
    sizes = dict.fromkeys(["table", "a", "b", "x", "y", "meta", "z"], 6)
    found = assign(sizes, {"table": 3, "a": 3}, "none", cap)
    assert found == {"table": 3, "a": 3, "b": 3, "z": 4, "x": 5, "y": 5, "meta": 5}


@pytest.mark.parametrize("cap", [math.inf, 30_000, 5_000])
@pytest.mark.parametrize("days", [100, 400])
def test_daily_refreshes_rewrite_n_log_n_in_all(days, cap):
    chance, sizes, generations, rewritten = random.Random(days), {}, {}, 0
    for day in range(days):
        sizes[f"{day:04}"] = chance.randint(500, 1500)
        before, generations = generations, assign(sizes, generations, "automatic", Cap(cap))
        touched = {g for name, g in generations.items() if before.get(name) != g}
        rewritten += sum(totals(sizes, generations)[g] for g in touched)
    total = sum(sizes.values())
    assert rewritten <= total * (1 + math.log(min(days, cap / 1000), 3))
    assert len(set(generations.values())) <= 4 * total / cap + 3 * math.log(days, 3)


def test_paired_files_and_samples_are_pinned_in_one_generation(site):
    for number in range(6):
        for name in ("x", "y"):
            (site.root / "raw/arrays").mkdir(exist_ok=True)
            np.save(site.root / f"raw/arrays/{name}_{number}.npy", np.zeros(100))
        site.write({f"samples/{number}.{end}": "1" * 900 for end in ("jpg", "cls")})
    sources = {"train": [{"url": "raw/arrays"}, {"url": "raw/samples"}]}
    write_params(site.root, sources=sources, shuffle={"generation_size": "4kB"})
    site.look_again()
    found = site.generations
    assert len(set(found.values())) == 6
    for number in range(6):
        assert found[f"train/x_{number}.npy"] == found[f"train/y_{number}.npy"]
        assert found[f"train/{number}.jpg"] == found[f"train/{number}.cls"]


def test_setting_the_cap_changes_nothing_until_a_compaction(site):
    files = {f"{n}.csv": "a,b\n" + f"{n},x\n" * 100 for n in range(8)}
    build(site.root, files)
    manifest, lock = site.root / "data/index/manifest.json", site.lock_bytes
    before = manifest.read_bytes()
    build(site.root, shuffle={"generation_size": "1kB"})
    assert not site.look_again().moved
    assert (manifest.read_bytes(), site.lock_bytes) == (before, lock)

    assert site.look_again(compact=True).merged == 0
    assert list(site.generations.values()) == [0, 1, 2, 3] * 2
    assert not site.look_again(compact=True).moved
    site.write({"5.csv": files["5.csv"].replace("x", "y")})
    assert site.look_again().rewrite_bytes == 2 * len(files["5.csv"])
