"""The step `decontaminate`, in real builds."""

import json
import random
import re
from collections import Counter

import pytest

from shardmill import Error
from tests.rows.stepping import SPLITS, ids_of, stepped, write_code


def table(texts, start=0):
    return {"id": range(start, start + len(texts)), "text": texts}


@pytest.mark.parametrize("length", [1, 3, 5])
def test_it_drops_the_rows_that_a_search_for_each_run_would(tmp_path, length):
    draw = random.Random(length)
    words = ["ab", "ba", "Ab", "a", "b", "École", "éCOLE", "x1", "天", "气", "да"]
    words += [f"w{n}" for n in range(3000 if length == 1 else 9)]

    def text(least, most):
        count = draw.randint(least, most)
        return "".join(
            draw.choice(words) + draw.choice([" ", ", ", "-", "!\n"]) for _ in range(count)
        )

    def spaced(text):
        return re.findall(r"\w+", (text or "").lower())

    tests = [*(text(2, 12) for _ in range(40)), "", "?", None]
    trains = [*(text(0, 25) for _ in range(500)), None]
    trains += [text(0, 3) + own[: len(own) // 4 * 3].upper() for own in tests[:40]]
    sought = {
        " ".join(own[start : start + length])
        for own in filter(None, map(spaced, tests))
        for start in range(max(len(own) - length + 1, 1))
    }
    kept = [
        n
        for n, own in enumerate(trains)
        if not any(f" {run} " in f" {' '.join(spaced(own))} " for run in sought)
    ]
    files = {"train/a.parquet": table(trains), "test/a.parquet": table(tests)}

    steps = [{"decontaminate": "text", "against": "test", "words": length}]
    stepped(tmp_path, steps, files, sources=SPLITS)

    assert 50 < len(kept) < len(trains) - 30
    assert ids_of(tmp_path) == kept
    assert ids_of(tmp_path, "test") == list(range(len(tests)))


@pytest.mark.slow
def test_train_follows_the_other_split_as_earlier_steps_leave_it(tmp_path):
    write_code(tmp_path, "def rename(row): return {'id': row['id'], 'text': row['question']}")
    steps = [
        {"map": "prep:rename", "splits": "test"},
        {"where": "id < 900", "splits": "test"},
        {"decontaminate": "text", "against": "test", "words": 3},
    ]
    files = {
        "train/a.parquet": table(
            ["so one two three", "say Hello!", "今天天气很好", "red or blue", "x"]
        ),
        "test/a.csv": "id,question\n100,one two three four\n900,red or blue\n",
    }

    stepped(tmp_path, steps, files, sources=SPLITS)
    assert ids_of(tmp_path) == [1, 2, 3, 4]

    added = {"test/b.csv": "id,question\n101,hello\n102,明天天气不好\n"}
    result = stepped(tmp_path, steps, added, sources=SPLITS)
    assert ids_of(tmp_path) == [3, 4]
    assert result.catalog.splits["train"].generations[0].steps[0].dropped == Counter(
        {"it shares a run of 3 words with test": 2, "it holds the whole of a short text of test": 1}
    )

    steps[1]["where"] = "id > 0"
    stepped(tmp_path, steps, sources=SPLITS)
    assert ids_of(tmp_path) == [4]

    added = {"train/b.parquet": table(["new", "hello"], 5)}
    assert stepped(tmp_path, steps, added, sources=SPLITS).written == {"train": [1]}
    assert ids_of(tmp_path) == [4, 5]


def test_chats_are_checked_against_the_columns_of_a_file(tmp_path):
    (tmp_path / "quiz.csv").write_text("question,answer\nWhat is it?,It is a user here\n")
    chats = [[{"role": "user", "content": text}] for text in ("what IS it", "here", "a user here")]
    files = {"a.jsonl": "\n".join(json.dumps({"id": n, "chat": c}) for n, c in enumerate(chats))}
    step = {"decontaminate": "chat", "against": "quiz.csv", "words": 2}

    with pytest.raises(Error, match="quiz.csv has no column 'chat'.*question.*against_columns"):
        stepped(tmp_path, [step], files)
    with pytest.raises(Error, match="has int64 in 'id'"):
        stepped(tmp_path, [step | {"decontaminate": "id", "against_columns": "answer"}])
    stepped(tmp_path, [step | {"against_columns": ["question", "answer"]}])

    assert ids_of(tmp_path) == [1]
