"""Stores a project as the installed release builds it.

Run `python -m tests.released.recorder texts FILE`, or the same with `chats` or `packs`.
The archive holds `project/`, its DVC `remote/`, and in `expected.json` what that release saw.
"""

import json
import shutil
import sys
import tarfile
import tempfile
from itertools import islice
from pathlib import Path

import yaml
from tokenizers import ByteLevelBPETokenizer

import shardmill
from tests.environment import isolate
from tests.released import observing, observing_chats, observing_packs
from tests.released.observing import add_rows, key_paths, order, printed, run
from tests.released.observing_chats import BAD_CELL, LOG, append, chats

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
CHAT_PARAMS = {
    "sources": {"train": [{"url": "raw"}, {"url": LOG, "grows": True}]},
    "columns": {
        "messages": {"type": "chat", "tokenizer": "./model", "max_length": 64},
        "kind": {"type": "label"},
        "x": {"type": "number"},
    },
    "rows": {"dedup": True, "holdout": {"fraction": 0.1}, "max_bad": 1},
    "shuffle": {"seed": 7},
    "index": {},
}
PACK_PARAMS = {
    "sources": {"train": [{"url": "raw"}, {"url": "tables"}]},
    "columns": {
        "text": {"type": "text", "tokenizer": "bytes", "max_length": 120, "overflow": "drop"},
        "kind": {"type": "label", "min_count": 9, "unknown": "other"},
        "x": {"type": "number", "standardize": True},
    },
    "rows": {"where": "id <> 7", "dedup": True, "holdout": {"fraction": 0.1}, "max_bad": 1},
    "shuffle": {"seed": 7},
    "index": {},
}
TEMPLATE = """\
{% for message in messages %}<turn>{{ message.role }}: {{ message.content }}{{ eos_token }}\
{% endfor %}{% if add_generation_prompt %}<turn>assistant:{% endif %}"""


def start(root, params):
    run(root.parent, "shardmill", "init", root.name)
    (root / "params.yaml").write_text(yaml.safe_dump(params, sort_keys=False))
    run(root, "dvc", "remote", "add", "--default", "store", "../remote")


def publish_texts(root):
    start(root, PARAMS)
    add_rows(root, "held/test.csv", [*range(3000, 3060), 1])
    for name, numbers in {
        "raw/a.csv": [*range(1800), *range(5000, 5020)],
        "raw/b.jsonl": range(1790, 2400),
    }.items():
        add_rows(root, name, numbers)
        run(root, "git", "add", "raw", "held")
        run(root, "git", "commit", "--message", f"Add {name}")
        run(root, "shardmill", "refresh")


def save_chat_model(folder):
    tokenizer = ByteLevelBPETokenizer()
    texts = (row["text"] for row in observing.records(range(100)))
    tokenizer.train_from_iterator(texts, 300, special_tokens=["<turn>", "<end>"])
    folder.mkdir()
    tokenizer.save(str(folder / "tokenizer.json"))
    (folder / "tokenizer_config.json").write_text(json.dumps({"eos_token": "<end>"}))
    (folder / "chat_template.jinja").write_text(TEMPLATE)


def publish_chats(root):
    """A log and a file with a bad record, then an append to the log, then another file."""
    start(root, CHAT_PARAMS)
    save_chat_model(root / "model")
    append(root, "raw/a.jsonl", chats(range(120)))
    with (root / "raw/a.jsonl").open("a") as file:
        file.write(f'{{"id": {BAD_CELL}}}\n')
    for name, numbers in [
        (LOG, range(110, 200)),
        (LOG, [*range(200, 260), 5001]),
        ("raw/b.jsonl", range(255, 300)),
    ]:
        append(root, name, chats(numbers))
        run(root, "git", "add", "raw", "logs", "model")
        run(root, "git", "commit", "--message", f"Add to {name}")
        run(root, "shardmill", "refresh")


def publish_packs(root):
    """Many small files and a table with a bad record, then another table."""
    start(root, PACK_PARAMS)
    observing_packs.add_small_files(root)
    add_rows(root, "tables/a.csv", range(110, 140))
    with (root / "tables/a.csv").open("a") as file:
        file.write("140,too few cells\n")
    run(root, "shardmill", "refresh")
    add_rows(root, "tables/b.jsonl", [*range(200, 240), 5001])
    run(root, "shardmill", "refresh")
    shutil.rmtree(root / "raw")  # the packs hold these


def observe_loader(loader):
    first = order(loader)
    batches = iter(loader)
    taken = order(islice(batches, 5))
    state = loader.state_dict()
    return {"epochs": [first, taken + order(batches)], "state": state, "taken": len(taken)}


def observe_texts(root):
    expected = {
        "contents": {rev: observing.contents(root, rev) for rev in ("data-v1", "data-v2")},
        "shards": observing.shard_digests(root),
        "loaders": {k: observe_loader(observing.loader(root, k)) for k in observing.LOADERS},
        "keys": {name: sorted(key_paths(printed(root, name))) for name in observing.COMMANDS},
    }
    observing.add_third_file(root)
    for name in ("refresh --dry-run", "refresh"):
        expected["keys"][name] = sorted(key_paths(printed(root, name)))
    return {**expected, "shards_with_third_file": observing.shard_digests(root)}


def observe_chats(root):
    loaders = {kind: observing_chats.loader(root, kind) for kind in observing_chats.LOADERS}
    expected = {
        "contents": {rev: observing_chats.contents(root, rev) for rev in observing_chats.TAGS},
        "shards": observing.shard_digests(root),
        "loaders": {kind: observe_loader(loader) for kind, loader in loaders.items()},
        "keys": {name: sorted(key_paths(printed(root, name))) for name in observing.COMMANDS},
    }
    observing_chats.append_again(root)
    expected["keys"]["refresh"] = sorted(key_paths(printed(root, "refresh")))
    return {**expected, "shards_after_append": observing.shard_digests(root)}


def observe_packs(root):
    expected = {
        "contents": {rev: observing_packs.contents(root, rev) for rev in observing_packs.TAGS},
        "keys": {name: sorted(key_paths(printed(root, name))) for name in observing.COMMANDS},
        "loaders": {},
    }
    first = shardmill.Loader(shardmill.Dataset(root, rev="data-v1"), batch_size=4, seed=1)
    order(islice(first, 5))
    state = first.state_dict()
    for kind in observing_packs.LOADERS:
        after = state if kind.startswith("after") else None
        loader = observing_packs.loader(root, kind, after)
        batches = iter(loader)
        taken = order(islice(batches, 5))
        state = loader.state_dict()
        epochs = [taken + order(batches), order(loader)]
        expected["loaders"][kind] = {"epochs": epochs, "after": after, "state": state, "taken": 5}
    run(root, "shardmill", "pull")
    observing_packs.add_last_file(root)
    expected["keys"]["refresh"] = sorted(key_paths(printed(root, "refresh")))
    return {**expected, "shards_with_last_file": observing.shard_digests(root)}


PROJECTS = {
    "texts": (publish_texts, observe_texts),
    "chats": (publish_chats, observe_chats),
    "packs": (publish_packs, observe_packs),
}


def anonymous(member):
    """Without what names the machine: owners, hooks, and caches that are keyed by path."""
    if member.name.endswith((".dvc/tmp", ".git/hooks", "store/.local.json")):
        return None
    return member.replace(uid=0, gid=0, uname="", gname="", deep=False)


def main(project, target):
    publish, observe = PROJECTS[project]
    with tempfile.TemporaryDirectory() as name, tarfile.open(target, "w:xz") as archive:
        folder = Path(name)
        isolate(folder / "home")
        publish(folder / "project")
        run(folder / "project", "git", "gc", "--quiet")
        for part in ("project", "remote"):
            archive.add(folder / part, part, filter=anonymous)
        # A loader's state says in which folder each revision was opened.
        expected = json.dumps(observe(folder / "project")).replace(str(folder), "/recorded")
        (folder / "expected.json").write_text(expected)
        archive.add(folder / "expected.json", "expected.json", filter=anonymous)


if __name__ == "__main__":
    main(*sys.argv[1:])
