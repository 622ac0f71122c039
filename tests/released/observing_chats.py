"""What a user sees of the project of chats, through the public interface only, as plain JSON."""

import json

import shardmill
from tests.released.observing import records, whole_split

TAGS = ("data-v1", "data-v2", "data-v3")
LOG = "logs/chats.jsonl"
BAD_CELL = "ada@example.invalid"

LOADERS = {
    "whole": {"max_tokens": 512, "seed": 1},
    "packed": {"batch_size": 2, "pack": 128, "seed": 2},
    "where": {"max_tokens": 256, "seed": 3},
    "select": {"batch_size": 4, "seed": 4},
    "balanced": {"batch_size": 8, "seed": 5, "rank": 1, "world_size": 2},
    "mix of views": {"max_tokens": 256, "seed": 6},
}


def chats(numbers):
    for row in records(numbers):
        question, _, answer = row["text"].partition(" ")
        turns = {"user": f"{question}?", "assistant": answer or "No."}
        messages = [{"role": role, "content": text} for role, text in turns.items()]
        yield {"id": row["id"], "messages": messages, "kind": row["kind"], "x": row["x"]}


def append(root, name, rows):
    (root / name).parent.mkdir(parents=True, exist_ok=True)
    with (root / name).open("a", encoding="utf-8") as file:
        file.writelines(json.dumps(row) + "\n" for row in rows)


def append_again(root):
    append(root, LOG, chats([*range(400, 420), 5003]))


def contents(root, rev):
    found = {}
    for split in ("train", "validation"):
        data = shardmill.Dataset(root, split, rev)
        found[split] = whole_split(data) | {
            "template": data.chat_template(),
            "first text": data.tokenizer().decode(data[0]["messages"], skip_special_tokens=False),
        }
    return found


def loader(root, kind):
    data, earlier = (shardmill.Dataset(root, rev=rev) for rev in ("data-v3", "data-v2"))
    if kind == "where":
        data = data.where("x < 1 AND kind <> 'mill'")
    elif kind == "select":
        data = data.select(range(0, len(data), 3))
    elif kind == "balanced":
        data = data.where("id % 2 = 0").balanced("kind")
    elif kind == "mix of views":
        data = shardmill.Mix([data.where("x >= 1"), earlier.where("x < 1")], [0.7, 0.3])
    return shardmill.Loader(data, **LOADERS[kind])
