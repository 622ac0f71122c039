import json
from pathlib import Path

import pytest

from tests.examples.running import run
from tests.loading.datasets import dataset, numbered

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def ranks(tmp_path_factory):
    folder = tmp_path_factory.mktemp("mesh")
    dataset(folder, numbered(range(101)))
    run(Path(__file__).with_name("on_a_mesh.py"), folder, folder, processes=4)
    return [json.loads((folder / f"{rank}.json").read_text()) for rank in range(4)]


@pytest.mark.parametrize("given", ["mesh", "group"])
def test_only_the_data_parallel_dimension_divides_the_rows(ranks, given):
    first, peer, second, its_peer = (seen[given]["batches"] for seen in ranks)
    assert (first, second) == (peer, its_peer)
    assert sorted(row for batch in first + second for row in batch) == list(range(101))


def test_a_mesh_of_two_dimensions_is_refused(ranks):
    assert 'mesh["dp"]' in ranks[0]["whole mesh"]


def test_ranks_are_told_when_their_seeds_differ_and_only_then(ranks):
    for rank, seen in enumerate(ranks):
        [warning] = seen["own seeds"]["warnings"]
        assert f"has seed={42 + rank} on rank {rank}, but seed=" in warning
        assert not any(one["warnings"] for one in (seen["mesh"], seen["group"], *seen["sweep"]))
