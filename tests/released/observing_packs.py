"""What a user sees of the project of packs, through the public interface only, as plain JSON."""

import shardmill
from tests.released.observing import add_rows, whole_split

TAGS = ("data-v1", "data-v2")
LOADERS = ("after", "after twice", "stages")


def add_small_files(root):
    """Enough files for packs. Most are duplicates, whose pins take little room in the archive."""
    for number in range(1000):
        add_rows(root, f"raw/{number:03}.jsonl", [number % 120])


def add_last_file(root):
    add_rows(root, "tables/c.csv", [*range(400, 420), 5003])


def contents(root, rev):
    found = {}
    for split in ("train", "validation"):
        data = shardmill.Dataset(root, split, rev)
        found[split] = whole_split(data) | {
            "moments": [data.columns["x"].mean, data.columns["x"].std],
        }
    return found | {"dropped": shardmill.Dataset(root, rev=rev).dropped().to_pylist()}


def loader(root, kind, after=None):
    earlier, data = (shardmill.Dataset(root, rev=rev) for rev in TAGS)
    if kind == "after":
        return shardmill.Loader(data, max_tokens=256, seed=2, after=after)
    parts = [data.where("x < 0"), data.where("x >= 0")]
    if kind == "after twice":
        return shardmill.Loader(shardmill.Mix(parts, [0.7, 0.3]), 4, seed=3, after=after)
    stages = [shardmill.Mix([earlier], rows=12), shardmill.Mix(parts, [0.2, 0.8], tokens=6000)]
    return shardmill.Loader(stages, batch_size=4, seed=4)
