"""Random runs over random histories, against a log of the ids that they were given."""

import random
from functools import cache
from itertools import islice

import pytest

from shardmill import Loader, Mix
from shardmill.revisions.resolve import resolve
from tests.loading.datasets import plain
from tests.loading.runs import IDS_PER_PROJECT, Changing, Oracle, ids_in, ranks, saved

pytestmark = pytest.mark.slow

SIZINGS = [
    {"batch_size": 9},
    {"max_tokens": 150},
    {"batch_size": 2, "pack": 64},
    {"batch_size": 3, "pack": 20, "cut": True},
]
FOUND = {}


@pytest.fixture(scope="module")
def projects(tmp_path_factory):
    """The views of each revision of a project with a key, and of one without."""
    found = []
    for number, rows in enumerate([300, 60]):
        project = Changing(tmp_path_factory.mktemp("runs") / "project", number, has_key=not number)
        project.add(rows).add(rows // 3).add(9).publish()
        changes = [["add"], ["edit", "delete"], ["add", "compact"]]
        random.Random(number + 4).shuffle(changes)
        for some in changes:
            if "add" in some:
                project.add(rows // 4)
            if "edit" in some:
                project.delete().edit()
            project.publish(compact="compact" in some, accept=True)
        found.append([[data, data, data.where("id % 3 > 0")] for data in project.revisions])
    return found


@pytest.fixture(autouse=True)
def revisions_found_once(monkeypatch):
    """Each of hundreds of loaders would otherwise ask Git for the same few revisions."""

    def find(repository, digest):
        if (key := (repository.name, digest)) not in FOUND:
            FOUND[key] = resolve(repository, digest)
        return FOUND[key]

    monkeypatch.setattr("shardmill.revisions.reopening.resolve", find)


def random_mix(datasets, rng):
    weights = [rng.choice([1, 2, 5]) for _ in datasets]
    return rng.choice(
        [
            lambda: Mix(datasets),
            lambda: Mix(datasets, weights),
            lambda: Mix(datasets, weights, by="tokens"),
            lambda: Mix(datasets, weights, rows=rng.randint(1, 400)),
            lambda: Mix(datasets, weights, tokens=rng.randint(1, 4000)),
        ]
    )()


@pytest.mark.parametrize("seed", range(14))
def test_no_row_comes_twice_before_the_others_of_its_dataset_and_none_is_lost(projects, seed):
    rng, oracle, state, rows_of = random.Random(seed), Oracle(), None, cache(ids_in)
    changes = rng.randint(1, 5)
    revisions = sorted(rng.choices(range(4), k=changes + 1))
    for leg, revision in enumerate(revisions):
        is_last = leg == changes
        numbers = [0, 1] if is_last else rng.choice([[0], [0, 1], [1, 0]])
        views = {n: rng.choice(projects[n][revision]) for n in numbers}
        stages = [random_mix(list(views.values()), rng) for _ in range(rng.choice([1, 1, 2, 3]))]
        if is_last:
            stages = [Mix(list(views.values()))]
        options = rng.choice(SIZINGS) | {
            "window": rng.choice(["1GB", "30kB", "8kB"]),
            "seed": rng.randrange(3),
            "shuffle": rng.random() < 0.85,
        }
        world_size = rng.randint(1, 3)
        loaders = ranks(stages, world_size, after=state, **options)
        wanted = set().union(*map(rows_of, views.values()))
        is_complete = wanted <= oracle.seen
        if is_complete:
            assert loaders[0].epoch == state["epoch"] + 1
            oracle = Oracle()
        # An ordinary epoch of one Mix shuffles its repeats in with the rest.
        is_strict = (state and not is_complete) or len(stages) > 1 or stages[0].tokens
        oracle.change()
        length = len(loaders[0])
        stop = (
            length
            if is_last
            else rng.randint(0 if leg and not is_complete else 1, max(length * 2 // 3, 1))
        )
        steps = zip(*loaders, strict=True)
        for step in islice(steps, stop):
            repeats = oracle.repeats_in(step)
            assert not (is_last and repeats)
            for number in {row // IDS_PER_PROJECT for row in repeats if is_strict}:
                assert rows_of(views[number]) <= oracle.seen
        state = saved(loaders[0])
        assert len(state.get("history", [])) == leg
        assert all(saved(loader) == state for loader in loaders)
        if not state["finished"]:
            resumed = Loader(stages, rank=0, world_size=world_size, **options)
            resumed.load_state_dict(state)
            assert resumed.remaining == length - stop
            assert plain(islice(resumed, 1)) == plain(next(steps)[:1])
    assert next(steps, None) is None
    assert wanted <= oracle.seen
