"""What a user sees of a project, through the public interface only, as plain JSON.

The recorder runs these with a release, and the tests run them with today's code.
"""

import hashlib
import json
import os
import random
import subprocess

import shardmill

WORDS = ["mill", "grain", "wheel", "flour", "sack", "stone", "water", "café", "sieve", "rye", "oat"]

# A `window` this small divides the data into lanes.
LOADERS = {
    "rows": {"batch_size": 16, "seed": 1},
    "stored order": {"max_tokens": 256, "shuffle": False},
    "tokens": {"max_tokens": 256, "seed": 2},
    "bounded tokens": {"max_tokens": 256, "max_rows": 9, "quadratic_length": 64},
    "packed": {"batch_size": 4, "pack": 96, "seed": 3},
    "ranks": {"max_tokens": 256, "rank": 1, "world_size": 3, "drop_last": True},
    "rows in lanes": {"batch_size": 8, "window": "128kB", "rank": 1, "world_size": 2},
    "tokens in lanes": {"max_tokens": 48, "window": "128kB"},
    "packed in lanes": {"batch_size": 1, "pack": 48, "window": "128kB"},
    "mix": {"max_tokens": 256, "seed": 4},
}

COMMANDS = [
    "revisions",
    "diff data-v1 data-v2",
    "trace 0 7 --rev data-v1",
    "verify --all",
    "report data-v2",
    "gc",
]


def run(root, *command):
    done = subprocess.run(command, cwd=root, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, f"{command} failed:\n{done.stdout}{done.stderr}"
    return done.stdout


def printed(root, command):
    return json.loads(run(root, "shardmill", *command.split(), "--json"))


def key_paths(value, above=""):
    """Every key of a JSON value, as `outer.inner`."""
    if isinstance(value, list):
        return {path for item in value for path in key_paths(item, above)}
    if not isinstance(value, dict):
        return set()
    below = (key_paths(item, f"{above}{key}.") for key, item in value.items())
    return {above + key for key in value}.union(*below)


def records(numbers):
    """Made-up rows. Two numbers that are 5,000 apart give the same row."""
    for number in numbers:
        draw = random.Random(number % 5000).random  # the one method whose results Python keeps
        words = [WORDS[int(draw() * len(WORDS))] for _ in range(1 + int(draw() ** 2 * 30))]
        yield {"id": number % 5000, "text": " ".join(words), "kind": words[0], "x": number % 8 / 4}


def add_rows(root, name, numbers):
    rows = list(records(numbers))
    if name.endswith(".csv"):
        # Release 0.1.0 took 1.0 for another value than 1, and that has been corrected.
        cells = ((str(value).removesuffix(".0") for value in row.values()) for row in rows)
        lines = [",".join(rows[0]), *map(",".join, cells)]
    else:
        lines = map(json.dumps, rows)
    (root / name).parent.mkdir(parents=True, exist_ok=True)
    (root / name).write_text("\n".join(lines) + "\n", encoding="utf-8")


def add_third_file(root):
    add_rows(root, "raw/c.csv", [*range(2500, 2550), 5003])


def contents(root, rev):
    found = {}
    for split in ("train", "validation", "test"):
        data = shardmill.Dataset(root, split, rev)
        rows = data.to_arrow().to_pylist()
        found[split] = {
            "revision": data.revision,
            "classes": data.classes,
            "rows": [
                [row["id"], data.tokenizer().decode(row["text"]), row["kind"], row["x"]]
                for row in rows
            ],
            "origins": [[data.trace(n).source, data.trace(n).position] for n in (0, len(rows) - 1)],
        }
    return found


def whole_split(data):
    return {
        "revision": data.revision,
        "classes": data.classes,
        "rows": data.to_arrow().to_pylist(),
        "origins": [str(data.trace(n)) for n in range(len(data))],
    }


def shard_digests(root):
    folder = root / "data" / "shards"
    return {
        os.path.relpath(path, folder): hashlib.sha256(path.read_bytes()).hexdigest()
        for path in folder.rglob("*.arrow")
    }


def loader(root, kind):
    data = shardmill.Dataset(root, rev="data-v2")
    if kind == "mix":
        data = shardmill.Mix([data, shardmill.Dataset(root, "test", "data-v1")], [0.8, 0.2])
    return shardmill.Loader(data, **LOADERS[kind])


def order(batches):
    return [batch["id"].tolist() for batch in batches]
