"""Chat columns with `prompt`."""

import csv
import io
import json
import random
from functools import cache
from types import SimpleNamespace

import pytest

from shardmill import Dataset, Error, Loader
from tests.building import build
from tests.real_tokenizers import BERT, GPT2, SMOL, load
from tests.shards.stored import rows, shuffled

SIDES = ("chosen", "rejected")
load = cache(load)


def user(text):
    return {"role": "user", "content": text}


def reply(text):
    return {"role": "assistant", "content": text}


def numbered(triples):
    keys = ("id", "prompt", *SIDES)
    return [dict(zip(keys, (n, *triple), strict=True)) for n, triple in enumerate(triples)]


def lines(records):
    return {"a.jsonl": "".join(json.dumps(record) + "\n" for record in records)}


def columns(tokenizer, **keys):
    return dict.fromkeys(SIDES, {"type": "chat", "tokenizer": tokenizer, "prompt": "prompt"} | keys)


def built(folder, files, declared, **params):
    found = rows(shuffled(folder, files, columns=declared, **params))
    return sorted(found, key=lambda row: row["id"])


def learnt(row, name):
    return [token for token, mark in zip(row[name], row[f"{name}_loss"], strict=True) if mark]


CONVERSATIONAL = numbered([
    ([user("Où est Zürich?")], [reply("In Switzerland 🙂")], [reply("In Sweden.")]),
    ([{"role": "system", "content": "Be brief."}, user("2+2?")], [reply("4")], [reply("")]),
    ([user("Hi"), reply("Hello!"), user("And now?")], [reply("Still\n\nhere")], [reply("Hello!")]),
])  # fmt: skip
PLAIN = numbered([
    ("The sky is", " blue.", " green."),
    ("Q: 6 x 7\nA:", "42", '"41"'),
    ("It ends in a space ", "here", "there"),
    ("As JSON:", '[{"role": "CEO"}]', "null"),
    ("Ended", " well<|endoftext|>", " badly"),
])  # fmt: skip


@pytest.mark.slow
@pytest.mark.parametrize(("name", "records"), [(SMOL, CONVERSATIONAL), (GPT2, PLAIN)])
def test_pairs_get_the_ids_and_the_loss_that_trl_gives(tmp_path, name, records):
    from accelerate import PartialState
    from datasets import Dataset as Table
    from trl import DPOTrainer

    PartialState()
    tokenizer = load(name)
    trainer = SimpleNamespace(_tokenizer=tokenizer)
    args = SimpleNamespace(dataset_num_proc=None, max_length=None)
    theirs = DPOTrainer._prepare_dataset(trainer, Table.from_list(records), tokenizer, args, "")
    for row, own in zip(built(tmp_path, lines(records), columns(name)), theirs, strict=True):
        for side in SIDES:
            assert row[side] == own["prompt_ids"] + own[f"{side}_ids"]
            assert learnt(row, side) == own[f"{side}_ids"]


def test_layouts_mix_and_read_alike_from_json_lines_parquet_and_cells(tmp_path):
    asked, answer = [user("Hi"), reply("Yes?"), user("Why?")], [reply("So.")]
    records = numbered([
        (asked, answer, "So."),
        ("Q:", "42", '"no"'),
        ("Why?", asked + answer, answer),
        (asked, asked + answer, answer),
    ])  # fmt: skip
    cells = [
        [v if isinstance(v, int | str) else json.dumps(v) for v in r.values()] for r in records
    ]
    csv.writer(table := io.StringIO()).writerows([records[0], *cells])
    parquet = dict(zip(records[0], map(list, zip(*cells, strict=True)), strict=True))
    files = lines(records) | {"b.csv": table.getvalue(), "c.parquet": parquet}
    found = built(tmp_path, files, columns(SMOL))

    assert found[::3] == found[1::3] == found[2::3]
    both, plain, named, repeated = found[::3]
    tokenizer = load(SMOL)
    whole = tokenizer.apply_chat_template(asked + answer)["input_ids"]
    assert both["chosen"] == both["rejected"] == named["chosen"] == repeated["chosen"] == whole
    assert named["rejected"] == tokenizer.apply_chat_template(asked[2:] + answer)["input_ids"]
    for row in (both, named, repeated):
        assert {tokenizer.decode(learnt(row, side)) for side in SIDES} == {"So.<|im_end|>\n"}
    assert tokenizer.decode(plain["rejected"]) == 'Q:"no"<|im_end|>'
    assert tokenizer.decode(learnt(plain, "chosen")) == ":42<|im_end|>"  # as `:"` is one token


def test_plain_text_cannot_end_itself_early(tmp_path):
    files = lines(numbered([("a<|endoftext|>", "b<|endoftext|>c", "d")]))
    (row,) = built(tmp_path, files, columns(GPT2))
    assert row["chosen"].count(load(GPT2).eos_token_id) == 1
    (row,) = built(tmp_path, files, columns(GPT2, control_tokens=True))
    assert row["chosen"].count(load(GPT2).eos_token_id) == 3


@pytest.mark.parametrize(
    ("side", "limits"), [("right", (6, 6)), ("right", (5, 8)), ("left", (4, 4))]
)
def test_a_row_is_left_out_on_record_just_if_truncation_spoils_it(tmp_path, side, limits):
    draw, tokenizer = random.Random(0), load(GPT2)

    def words(most):
        return "".join(draw.choices([" a", " b"], [4, 1], k=draw.randint(1, most)))

    records = numbered((words(7), words(6), words(6)) for _ in range(200))
    declared = {
        name: columns(GPT2, max_length=limit, truncate_side=side)[name]
        for name, limit in zip(SIDES, limits, strict=True)
    }
    data = Dataset(build(tmp_path, lines(records), columns=declared))

    kept, step = {}, 1 if side == "right" else -1
    for record in records:
        whole = [tokenizer(record["prompt"] + record[n] + "<|endoftext|>").input_ids for n in SIDES]
        cut = [ids[::step][:limit] for ids, limit in zip(whole, limits, strict=True)]
        shortest = min(map(len, cut))
        is_cut = any(len(own) == shortest < len(ids) for own, ids in zip(cut, whole, strict=True))
        is_alike = is_cut and cut[0][:shortest] == cut[1][:shortest]
        is_all_prompt = side == "right" and len(record["prompt"]) // 2 >= min(limits)
        if not (is_alike or is_all_prompt):
            kept[record["id"]] = [ids[::step] for ids in cut]
    stored = data.to_arrow().to_pylist()
    assert {row["id"]: [row[name] for name in SIDES] for row in stored} == kept
    dropped = data.dropped("overflow").to_pydict()
    assert sorted(dropped["position"]) == sorted(set(range(200)) - kept.keys())
    assert "max_length cuts off all that tells 'chosen' from 'rejected'" in dropped["reason"]
    assert 20 < len(kept) < 180


def test_max_tokens_bounds_each_sequence_of_a_batch_and_not_their_sum(tmp_path):
    records = numbered(("a", " b" * (n % 9), " c" * (n % 13 + 1)) for n in range(60))
    data = Dataset(build(tmp_path, lines(records), columns=columns(GPT2, max_length="p100")))
    sizes = [[batch[name].numel() for name in SIDES] for batch in Loader(data, max_tokens=40)]
    assert max(map(max, sizes)) <= 40 < max(map(sum, sizes))


def test_duplicates_and_holdouts_see_the_prompt(tmp_path):
    records = numbered((f"Is it {n % 20}?", " Yes" + "!" * (n // 40), " No") for n in range(80))
    declared = columns(GPT2) | {"id": {"drop": True}}
    steps = {"dedup": True, "holdout": {"by": "prompt", "fraction": 0.5}}
    root = shuffled(tmp_path, lines(records), columns=declared, rows=steps)
    train, held = ([row["prompt"] for row in rows(root, s)] for s in ("train", "validation"))
    assert len(train + held) == 40 and not set(train) & set(held)


@pytest.mark.parametrize(
    ("triple", "declared", "message"),
    [
        ((None, "a", "b"), columns(GPT2), "it has no 'prompt' to go with it"),
        (("a", "b", "c"), columns(GPT2, prompt="promt"), "Did you mean 'prompt'"),
        (("a", 4, "c"), columns(SMOL), "neither text nor a list of messages"),
        (("a", "[{'role': 'user'}]", "c"), columns(SMOL), "is not valid JSON"),
        (("a", [user("b"), reply("c")], "d"), columns(SMOL), "nor hold its prompt"),
        (([user("a")], [user("b")], "c"), columns(SMOL), "no reply to learn"),
        (([user("a")], "b", "c"), columns(GPT2), "has no chat template"),
        (("a", "b", "c"), columns(BERT), "names no end token"),
        (("a", "b", "c"), columns(GPT2, max_length=4, overflow="split"), "cannot be split"),
        (("a", "b", "c"), columns(GPT2, prompt="chosen"), "names the column itself"),
        (("a b c", " d", " e"), columns(GPT2, max_length=2), "max_length"),
    ],
)
def test_what_is_no_prompt_and_completion_is_refused(tmp_path, triple, declared, message):
    with pytest.raises(Error, match=message):
        built(tmp_path, lines(numbered([triple])), declared)


@pytest.mark.parametrize("kind", ["chat", "text"])
def test_pairs_that_hold_their_own_prompt_are_not_cut_until_they_are_alike(tmp_path, kind):
    def whole(asked, answer):
        return [user(asked), reply(answer)] if kind == "chat" else asked + answer

    long = " word" * 80
    triples = [("Hi", "a", "b"), (long, "a", "b"), ("Hi", long, long + "!"), ("Hi", long, "b")]
    records = [
        {"id": n, "text_j": whole(asked, good), "text_k": whole(asked, bad)}
        for n, (asked, good, bad) in enumerate(triples)
    ]
    keys = {"type": kind, "tokenizer": SMOL if kind == "chat" else "bytes", "max_length": 64}
    data = Dataset(build(tmp_path, lines(records), columns={"text_j": keys, "text_k": keys}))
    assert sorted(row["id"] for row in data) == [0, 3]
    assert data.dropped("overflow")["position"].to_pylist() == [1, 2]


@pytest.mark.parametrize("limit", [4, 8])
def test_a_copy_or_a_title_of_another_column_is_only_truncated(tmp_path, limit):
    pairs = [("same long text",) * 2, ("A title", "A title, and on"), ("a summary", "a long text")]
    pairs += [("the same start", "the same end")]
    records = [{"id": n, "short": short, "long": long} for n, (short, long) in enumerate(pairs)]
    keys = {"type": "text", "tokenizer": "bytes"}
    columns = {"short": keys | {"max_length": limit}, "long": keys | {"max_length": 8}}
    data = Dataset(build(tmp_path, lines(records), columns=columns))
    assert sorted(row["id"] for row in data) == [0, 1, 2]
