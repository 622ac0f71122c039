"""Stores a project as the installed release builds it: `python -m tests.released.recorder FILE`.

The archive holds `project/`, its DVC `remote/`, and in `expected.json` what that release saw.
"""

import json
import sys
import tarfile
import tempfile
from itertools import islice
from pathlib import Path

import yaml

from tests.environment import isolate
from tests.released import observing
from tests.released.observing import add_rows, key_paths, order, printed, run

PARAMS = {
    "sources": {"train": [{"url": "raw"}], "test": [{"url": "held/test.csv"}]},
    "columns": {
        "text": {"type": "text", "tokenizer": "bpe", "bpe": {"vocab_size": 290}, "max_length": 48},
        "kind": {"type": "label"},
    },
    "rows": {"dedup": True, "holdout": {"fraction": 0.1}},
    "shuffle": {"seed": 7, "shard_size": "48kB"},
    "index": {},
}


def publish_twice(root):
    run(root.parent, "shardmill", "init", root.name)
    (root / "params.yaml").write_text(yaml.safe_dump(PARAMS, sort_keys=False))
    add_rows(root, "held/test.csv", [*range(3000, 3060), 1])
    run(root, "dvc", "remote", "add", "--default", "store", "../remote")
    for name, numbers in {
        "raw/a.csv": [*range(1800), *range(5000, 5020)],
        "raw/b.jsonl": range(1790, 2400),
    }.items():
        add_rows(root, name, numbers)
        run(root, "git", "add", "raw", "held")
        run(root, "git", "commit", "--message", f"Add {name}")
        run(root, "shardmill", "refresh")


def observe_loader(root, kind):
    loader = observing.loader(root, kind)
    first = order(loader)
    batches = iter(loader)
    taken = order(islice(batches, 5))
    state = loader.state_dict()
    return {"epochs": [first, taken + order(batches)], "state": state, "taken": len(taken)}


def observe(root):
    expected = {
        "contents": {rev: observing.contents(root, rev) for rev in ("data-v1", "data-v2")},
        "shards": observing.shard_digests(root),
        "loaders": {kind: observe_loader(root, kind) for kind in observing.LOADERS},
        "keys": {name: sorted(key_paths(printed(root, name))) for name in observing.COMMANDS},
    }
    observing.add_third_file(root)
    for name in ("refresh --dry-run", "refresh"):
        expected["keys"][name] = sorted(key_paths(printed(root, name)))
    return {**expected, "shards_with_third_file": observing.shard_digests(root)}


def anonymous(member):
    """Without what names the machine: owners, hooks, and caches that are keyed by path."""
    if member.name.endswith((".dvc/tmp", ".git/hooks", "store/.local.json")):
        return None
    return member.replace(uid=0, gid=0, uname="", gname="", deep=False)


def main(target):
    with tempfile.TemporaryDirectory() as name, tarfile.open(target, "w:xz") as archive:
        folder = Path(name)
        isolate(folder / "home")
        publish_twice(folder / "project")
        run(folder / "project", "git", "gc", "--quiet")
        for part in ("project", "remote"):
            archive.add(folder / part, part, filter=anonymous)
        (folder / "expected.json").write_text(json.dumps(observe(folder / "project")))
        archive.add(folder / "expected.json", "expected.json", filter=anonymous)


if __name__ == "__main__":
    main(sys.argv[1])
