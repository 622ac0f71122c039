import pytest

from shardmill import Dataset, Loader


@pytest.mark.slow
@pytest.mark.parametrize("sizing", [{"batch_size": 4}, {"max_tokens": 256}])
def test_a_clone_streams_the_same_epoch_through_a_small_cache(project, clone, store, sizing):
    local = Dataset(project)
    size = sum(path.stat().st_size for path in local.shards)
    options = {**sizing, "window": size // 6, "row_ids": True}
    batches = iter(Loader(Dataset(clone, cache_size=size // 2), **options))
    first = next(batches)
    assert sum(store.sent) < size / 2
    for streamed, expected in zip([first, *batches], Loader(local, **options), strict=True):
        assert streamed["row_id"].equal(expected["row_id"])
        assert streamed["text"].equal(expected["text"])
