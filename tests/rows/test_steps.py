"""rows.steps: their order, splits, counts and mistakes, and maps with classes or batches."""

import io
import json
import random

import numpy as np
import pyarrow as pa
import pytest
import yaml
from PIL import Image

from shardmill import Dataset, Error
from shardmill.params.parser import parse_params
from shardmill.params.step_keys import ROW_STEPS
from shardmill.readers.reading import BadRecord
from shardmill.rows.batching import in_whole_batches
from shardmill.rows.step import StepInput
from shardmill.shards import step_totals
from tests.real_text import fortunes
from tests.real_tokenizers import fetch_embedder
from tests.rows.stepping import SPLITS, ids_of, noted, rows_of, stepped, stored_bytes, write_code
from tests.test_docs import CHECKOUT


def numbers(ids):
    return "id,text\n" + "".join(f"{n},word {n}\n" for n in ids)


FILES = {"train/a.csv": numbers(range(30)), "test/a.csv": numbers(range(100, 110))}


def test_steps_run_in_order_on_their_splits_and_each_is_counted(tmp_path, monkeypatch):
    monkeypatch.setattr(step_totals, "_SLOW_SECONDS", 1e-9)
    write_code(tmp_path, "def twice(row): return [row | {'part': n} for n in (0, 1)]")
    steps = [
        {"where": "id % 2 = 0"},
        {"name": "twice", "map": "prep:twice", "cache": True},
        {"where": "part = 0 OR id < 10", "splits": ["train"]},
    ]

    result = stepped(tmp_path, steps, FILES, sources=SPLITS)

    assert ids_of(tmp_path) == sorted([*range(0, 30, 2), *range(0, 10, 2)])
    assert ids_of(tmp_path, "test") == sorted([*range(100, 110, 2)] * 2)
    (generation,) = result.catalog.splits["train"].generations
    why = "it does not meet the condition"
    assert [tuple(dict(step).values()) for step in generation.steps] == [
        ("where", 30, 15, {why: 15}),
        ("twice", 15, 30, {}),
        ("where-2", 30, 20, {why: 10}),
    ]
    first, second, third = result.describe().splitlines()[-3:]
    assert first.startswith("  where: 40 rows in, 20 out, ") and "`cache: true`" in first
    assert second.startswith("  twice: 20 rows in, 40 out, ") and second.endswith(" s")
    assert third.startswith("  where-2: 30 rows in, 20 out, ")

    steps[2]["where"] = "part = 0"
    assert stepped(tmp_path, steps, sources=SPLITS).written == {"train": [0]}
    again = stepped(tmp_path, steps, sources=SPLITS).describe()
    assert again.endswith("where-2: 30 rows in, 15 out, not run")


def test_a_renamed_step_is_renamed_in_the_manifest(tmp_path):
    for name in ("old", "new"):
        result = stepped(
            tmp_path, [{"name": name, "where": "id > 3"}], {"a.csv": numbers(range(9))}
        )
        assert result.catalog.generations()[0].steps[0].name == name


def test_a_step_may_empty_a_generation_but_not_a_split(tmp_path):
    with pytest.raises(Error, match=r"rows\.steps\.small left no rows of the 10 .* split test"):
        stepped(tmp_path, [{"name": "small", "where": "id < 50"}], FILES, sources=SPLITS)

    steps = [{"where": "id < 50", "splits": "train"}]
    stepped(tmp_path, steps, sources=SPLITS)
    stepped(tmp_path, steps, {"train/b.csv": numbers([60])}, sources=SPLITS)
    assert ids_of(tmp_path) == list(range(30))


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("steps: [{wehre: a}]", r"rows\.steps\[0\]: unknown step 'wehre'\. Did you mean 'where'"),
        ("steps: [{map: 'a:b', bacth: 2}]", "unknown key 'bacth'. Did you mean 'batch'"),
        ("steps: [{map: 'a:b', batch: 0}]", r"rows\.steps\[0\]\.batch: found 0"),
        ("steps: [{map: 'a:b', where: c}]", "both map and where"),
        ("steps: [{name: a}]", "one of the keys map, where, join, decontaminate"),
        ("steps: [{dedup: true}]", r"Write it as rows\.dedup"),
        ("steps: [where]", "expected keys and values"),
        ("steps: [{join: a.csv}]", r"rows\.steps\[0\]\.by: this key is required"),
        ("steps: [{name: a, where: b}, {name: a, where: c}]", "'a' is taken"),
        ("steps: [{where: a}], where: b", "where beside steps"),
        ("steps: [{where: a, splits: [trian]}]", r"where\.splits: .* Did you mean 'train'"),
        ("steps: [{decontaminate: a, against: tset}]", "no split 'tset'. Did you mean 'test'"),
        ("steps: [{decontaminate: a, against: test, splits: test}]", "no other to check"),
        ("steps: [{where: a, splits: validation}], holdout: {fraction: 0.1}", "after the steps"),
    ],
)
def test_a_mistake_in_a_step_is_refused_as_params_are_read(rows, message):
    with pytest.raises(Error, match=message):
        parse_params(f"{yaml.safe_dump({'sources': SPLITS})}rows: {{{rows}}}".encode())


@pytest.mark.parametrize(
    ("step", "message"),
    [
        ({"map": "prep:slwo", "splits": "test"}, "prep:slwo does not exist. Did you mean 'slow'"),
        ({"map": "prep:slow", "args": {"lest": 1}}, "no argument 'lest'. Did you mean 'least'"),
        ({"where": "id <"}, "not a SQL condition"),
        ({"where": "txet = 'a'", "splits": "test"}, "Did you mean 'text'"),
        ({"join": "raw/test/b.csv", "by": "id"}, "Did you mean 'a.csv'"),
        ({"join": "raw/test/a.csv", "by": "idd"}, "Did you mean 'id'"),
        ({"decontaminate": "txet", "against": "test"}, "Did you mean 'text'"),
    ],
)
def test_a_mistake_in_a_later_step_is_refused_before_the_function_is_called(
    tmp_path, step, message
):
    write_code(tmp_path, "def slow(row, least=0): note(1); return row")
    with pytest.raises(Error, match=message):
        stepped(tmp_path, [{"map": "prep:slow", "splits": "train"}, step], FILES, sources=SPLITS)
    assert not noted(tmp_path)


BATCHED = """
    import os, random
    import numpy as np
    class Scorer:
        def __init__(self, scale):
            note("made", os.environ["SHARDMILL_PROCESS"], os.environ["OMP_NUM_THREADS"])
            self.scale, self.drawn = scale, random.random()
        def __call__(self, batch):
            ids = np.array(batch["id"])
            return {"id": ids, "score": ids * self.scale, "first": [ids[0]] * len(ids),
                    "pair": np.ones((len(ids), 2), "f4") * self.drawn * random.random()}
"""


@pytest.mark.slow
def test_a_class_is_made_once_in_each_process_and_batches_follow_from_the_file(tmp_path):
    def lines(ids):
        return "".join(json.dumps({"id": n, "text": "x" * 900}) + "\n" for n in ids)

    files = {"a.jsonl": lines(range(3000)), "b.jsonl": lines(range(3000, 3100))}
    steps = [{"map": "prep:Scorer", "args": {"scale": 2}, "batch": 64, "threads": 2}]
    for root, memory, workers in ((tmp_path / "a", "6MB", 1), (tmp_path / "b", "1GB", 4)):
        write_code(root, BATCHED)
        stepped(root, steps, files, runtime={"memory": memory, "workers": workers})

    assert noted(tmp_path / "a") == ["made 0 2"]
    assert sorted(noted(tmp_path / "b")) == ["made 0 2", "made 1 2"]
    assert stored_bytes(tmp_path / "a") == stored_bytes(tmp_path / "b")
    firsts = [n // 64 * 64 for n in range(3000)] + [3000] * 64 + [3064] * 36
    found = [(row["score"], row["first"]) for row in rows_of(tmp_path / "a")]
    assert found == [(2 * n, first) for n, first in enumerate(firsts)]


@pytest.mark.parametrize("seed", range(30))
def test_batching_keeps_each_row_with_its_place_and_each_record_in_one_chunk(seed):
    draw, items, rows, record = random.Random(seed), [], [], 0
    for _ in range(12):
        records = range(record, record := record + draw.randint(1, 9))
        positions = [n for n in records for _ in range(draw.choice([1, 1, 1, 4]))]
        ids = list(range(len(rows), len(rows) + len(positions)))
        batch = pa.record_batch({"id": pa.array(ids, draw.choice(["int32"] + ["int64"] * 5))})
        items += [StepInput(batch, "a", np.array(positions), ids.__getitem__), BadRecord("", "")]
        rows += zip(ids, positions, ids, strict=True)

    found = list(in_whole_batches(items, draw.randint(1, 20)))

    chunks = [item for item in found if isinstance(item, StepInput)]
    assert len(found) - len(chunks) == 12
    assert rows == [
        (n, chunk.positions[row], chunk.place(row))
        for chunk in chunks
        for row, n in enumerate(chunk.rows["id"].to_pylist())
    ]
    assert sum(len(set(chunk.positions)) for chunk in chunks) == record


@pytest.mark.parametrize(
    ("code", "message"),
    [
        ("def f(b): return {'id': b['id'][1:]}", "line 2: .* returned 7 values of 'id' for 8 rows"),
        ("def f(b): return {'id': 'abcdefgh'}", "returned a str for 'id'"),
        ("class f:\n def __init__(self): open('weights')", r"not be made: .*'weights'.*prep\.py"),
    ],
)
def test_a_batched_function_that_fails_is_named(tmp_path, code, message):
    write_code(tmp_path, code)
    with pytest.raises(Error, match=message):
        stepped(tmp_path, [{"map": "prep:f", "batch": 8}], {"a.csv": numbers(range(30))})


def test_a_function_may_return_a_pillow_image(tmp_path):
    code = """
        from PIL import Image
        def draw(row):
            n = int(row["id"])
            return {"id": n, "picture": Image.new("RGB", (n + 1, 2), (n, 9, 0)) if n < 3 else None}
    """
    write_code(tmp_path, code)

    stepped(tmp_path, [{"map": "prep:draw"}], {"a.csv": numbers(range(4))})

    assert Dataset(tmp_path).columns["picture"].type == "image"
    *files, absent = (row["picture"] for row in rows_of(tmp_path))
    pixels = [np.asarray(Image.open(io.BytesIO(file))).tolist() for file in files]
    assert absent is None and pixels == [[[[n, 9, 0]] * (n + 1)] * 2 for n in range(3)]


def test_the_step_of_the_architecture_page_needs_one_file_and_one_line(tmp_path, monkeypatch):
    page = (CHECKOUT / "docs/architecture.md").read_text().partition("### A row step")[2]
    (tmp_path / "min_words.py").write_text(page.split("```python\n")[1].partition("```")[0])
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setitem(ROW_STEPS, "min_words", "min_words:MinWords")
    files = {"a.csv": "id,text\n0,a b c\n1,a b\n2,\n3,a b c d\n"}

    result = stepped(tmp_path, [{"min_words": 3, "cache": True}], files)

    assert ids_of(tmp_path) == [0, 3]
    assert result.catalog.generations()[0].steps[0].dropped == {"it has too few words": 2}


@pytest.mark.slow
def test_the_model_of_the_docs_gives_the_embeddings_that_it_gives_alone(tmp_path):
    import torch
    from transformers import AutoModel, AutoTokenizer

    name = fetch_embedder()
    page = (CHECKOUT / "docs/models.md").read_text()
    write_code(tmp_path, page.split("```python\n")[1].partition("```")[0])
    texts = [text[:200] for text in fortunes("en")[:20]]
    step = {"map": "prep:Embedder", "args": {"model": name}, "batch": 8, "threads": 2}

    stepped(tmp_path, [step], {"a.parquet": {"id": range(20), "text": texts}})

    tokenizer, model = AutoTokenizer.from_pretrained(name), AutoModel.from_pretrained(name)
    for row, text in zip(rows_of(tmp_path), texts, strict=True):
        with torch.no_grad():
            alone = model(**tokenizer(text, return_tensors="pt")).last_hidden_state[0].mean(0)
        assert row["text"] == text
        np.testing.assert_allclose(row["embedding"], alone, atol=1e-4)
