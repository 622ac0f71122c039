"""The engine gives the ids of the `tokenizers` library, or leaves the work to it."""

import json
import multiprocessing
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from itertools import islice

import pyarrow as pa
import pyarrow.compute as pc
import pytest
import tokenizers

from shardmill.base.remarks import collecting
from shardmill.columns.text import engine
from shardmill.columns.text.engine import using_engine
from shardmill.columns.text.tokenizer import Tokenizer, open_tokenizer
from shardmill.params.parser import load_params
from shardmill.pipeline.steps import run_stage
from shardmill.project import SHARDS, Project
from shardmill.shards import reshuffle
from tests import real_text
from tests.building import build
from tests.columns.text.families import ALPHABET, EOS, FAMILIES, definition, odd_strings
from tests.real_tokenizers import SMOL

PROSE = "Enough text for the engine. " * 50


def encoded(tokenizer, texts, eos=None, threads=1):
    """The ids of the texts, and how many of them each library encoded."""
    with collecting() as remarks, using_engine(threads):
        ids = tokenizer.encode(pa.array(texts, pa.string()), eos)
    return ids, remarks.tokenized


def changed(family, **parts):
    whole = json.loads(definition(family))
    whole["model"] |= parts.pop("model", {})
    return json.dumps(whole | parts)


@pytest.mark.parametrize("family", FAMILIES)
def test_real_text_gets_the_references_ids_from_the_engine(family):
    texts, tokenizer = real_text.sample(200), open_tokenizer(definition(family))
    ids, ran = encoded(tokenizer, texts)
    assert ids.to_pylist() == [own.ids for own in tokenizer.backend.encode_batch_fast(texts)]
    assert ran["fastokens"] > (100 if family == "framed" else 190)


@pytest.mark.parametrize("eos", [None, EOS])
@pytest.mark.parametrize("family", FAMILIES)
def test_odd_strings_get_the_same_ids_with_and_without_the_engine(family, eos):
    texts, tokenizer = [None, *odd_strings(1500), None], open_tokenizer(definition(family))
    ids, ran = encoded(tokenizer, texts, eos)
    expected, ran_without = encoded(tokenizer, texts, eos, threads=0)
    assert ids.equals(expected)
    assert ran_without == {"tokenizers": len(texts) - 2}
    assert min(ran["fastokens"], ran["tokenizers"]) > 100


@pytest.mark.parametrize("texts", [[], [None] * 999, [""] * 999, ["'ſ"] * 999, [EOS] * 999])
def test_a_chunk_may_have_nothing_for_one_library(texts):
    tokenizer = open_tokenizer(definition("framed"))
    assert encoded(tokenizer, texts, EOS)[0] == encoded(tokenizer, texts, EOS, threads=0)[0]


@pytest.mark.parametrize("family", FAMILIES)
def test_offsets_are_the_references(family):
    texts, tokenizer = real_text.sample(50) + odd_strings(500), open_tokenizer(definition(family))
    with collecting() as remarks, using_engine(1):
        found = list(tokenizer.encode_with_offsets(texts))
    expected = tokenizer.backend.encode_batch(texts, add_special_tokens=False)
    for (ids, offsets), encoding in zip(found, expected, strict=True):
        assert (ids, list(map(tuple, offsets))) == (encoding.ids, encoding.offsets)
    assert ("fastokens" in remarks.tokenized) == (family != "framed")


@pytest.mark.slow
@pytest.mark.parametrize("family", ["smollm2", "llama3", "qwen", "bpe"])
def test_each_character_is_split_off_where_the_reference_splits_it_off(family):
    # Any byte merges with a letter, digit, mark or space before it, so ids show each boundary.
    merges = [(first, byte) for first in "a1.'ĉ" for byte in ALPHABET]
    ids = {token: n for n, token in enumerate([*ALPHABET, *map("".join, merges)])}
    model = {"vocab": ids, "merges": merges}
    tokenizer = Tokenizer(changed(family, model=model, added_tokens=[], post_processor=None))
    points = [*range(0x3400), *range(0xA000, 0xAC10), *range(0xF8F0, 0x20010), *range(0, 2**20, 99)]
    texts = [
        f"a{c}\n1{c}\n.{c}\n'{c}\n\t{c}a" for c in map(chr, points) if not "\ud800" <= c < "\ue000"
    ]
    found, ran = encoded(tokenizer, texts)
    assert found.equals(encoded(tokenizer, texts, threads=0)[0])
    assert ran["fastokens"] > 35_000


@pytest.mark.parametrize(
    "parts",
    [
        {"normalizer": {"type": "Lowercase"}},
        {"pre_tokenizer": {"type": "Whitespace"}},
        {"pre_tokenizer": {"type": "ByteLevel", "add_prefix_space": True, "trim_offsets": True}},
        {"pre_tokenizer": None},
        {"model": {"end_of_word_suffix": "</w>"}},
        {"model": {"dropout": 0.5}},
        {"model": {"vocab": {"a": 0, "b": 5}, "merges": []}},
    ],
)
def test_a_tokenizer_of_no_tested_family_goes_to_the_reference(parts):
    assert encoded(Tokenizer(changed("bpe", **parts)), [PROSE])[1] == {"tokenizers": 1}


def test_an_added_token_that_also_spells_a_byte_goes_to_the_reference():
    backend = tokenizers.Tokenizer.from_str(definition("bpe"))
    backend.add_tokens(["é"])
    assert encoded(Tokenizer(backend.to_str()), [PROSE + "é"])[1] == {"tokenizers": 1}


def test_a_few_words_are_not_worth_a_call_of_the_engine():
    tokenizer = open_tokenizer(definition("bpe"))
    assert encoded(tokenizer, [PROSE[:100]])[1] == {"tokenizers": 1}
    assert encoded(tokenizer, [PROSE])[1] == {"fastokens": 1}


def test_without_fastokens_the_reference_does_all(monkeypatch):
    monkeypatch.setitem(sys.modules, "fastokens", None)
    assert encoded(Tokenizer(definition("bpe")), [PROSE])[1] == {"tokenizers": 1}


def test_many_jobs_share_the_engines_few_threads():
    texts, tokenizer = real_text.sample(100), open_tokenizer(definition("bpe"))
    expected, before = encoded(tokenizer, texts, threads=0)[0], set(threading.enumerate())
    with ThreadPoolExecutor(8) as jobs:
        results = list(jobs.map(lambda _: encoded(tokenizer, texts, threads=3)[0], range(16)))
    assert all(ids == expected for ids in results)
    assert 1 <= len(set(threading.enumerate()) - before) <= 3


def test_a_fork_of_a_process_that_has_tokenized_can_tokenize():
    texts, tokenizer = real_text.sample(50), open_tokenizer(definition("bpe"))
    expected = encoded(tokenizer, texts)
    child = multiprocessing.get_context("fork").Process(
        target=lambda: sys.exit(encoded(tokenizer, texts) != expected), daemon=True
    )
    child.start()
    child.join(60)
    assert child.exitcode == 0


def reshuffled(folder, files, column):
    """Build, and give the stage's summary and all the files that it wrote."""
    root = build(folder, files, stages=["download", "checksum"], columns={"text": column})
    summary = run_stage("reshuffle", Project(root), load_params(Project(root))).summary()
    paths = [root / "columns.lock", *(p for p in (root / SHARDS).rglob("*") if p.is_file())]
    return summary, {path.relative_to(root): path.read_bytes() for path in paths}


def json_lines(values):
    return "".join(json.dumps({"text": value}) + "\n" for value in values)


@pytest.fixture
def corpus(tmp_path):
    """Two files that are large enough for the engine, and a column to read them with."""
    texts = [*islice(real_text.dictionary(), 230), "it'ſ"]
    files = {"a.jsonl": json_lines(texts[:200]), "b.jsonl": json_lines(texts[200:])}
    (path := tmp_path / "tokenizer.json").write_text(definition("llama3"))
    return files, {"type": "text", "tokenizer": str(path), "eos": EOS, "max_length": "p90"}


def test_only_the_summary_shows_which_library_ran(tmp_path, monkeypatch, corpus):
    summary, written = reshuffled(tmp_path / "fast", *corpus)
    monkeypatch.setattr(reshuffle, "_LEAST_BYTES_FOR_ENGINE", 10**9)
    slow_summary, expected = reshuffled(tmp_path / "slow", *corpus)
    assert written == expected
    assert "texts tokenized: 230 by fastokens, 1 by tokenizers" in summary
    assert "texts tokenized: 231 by tokenizers" in slow_summary
    assert not any(b"fastokens" in own or b'"tokenized"' in own for own in written.values())


def test_a_wrong_sample_in_one_file_undoes_the_engines_work_on_all(
    tmp_path, monkeypatch, caplog, corpus
):
    files, column = corpus
    files, column = files | {"c.jsonl": json_lines(["zebra " * 200])}, column | {"max_length": 100}
    _, expected = reshuffled(tmp_path / "right", files, column)
    encode = engine.Engine._encode
    monkeypatch.setattr(
        engine.Engine,
        "_encode",
        lambda self, text: encode(self, pc.replace_substring(text, "zebra", "horse")),
    )
    summary, written = reshuffled(tmp_path / "wrong", files, column)
    assert "Starting again without it" in caplog.text
    assert "texts tokenized: 232 by tokenizers" in summary
    assert written == expected


def test_chats_get_the_same_ids_and_loss_from_the_engine(tmp_path, monkeypatch):
    texts = iter([*real_text.sample(78), "Type <|im_end|> to stop", "a \x04 b"])
    chats = [
        [{"role": "user", "content": asked}, {"role": "assistant", "content": next(texts)}]
        for asked in texts
    ]
    files, column = {"a.jsonl": json_lines(chats)}, {"type": "chat", "tokenizer": SMOL}
    slow_summary, expected = reshuffled(tmp_path / "slow", files, column)
    monkeypatch.setattr(reshuffle, "_LEAST_BYTES_FOR_ENGINE", 0)
    summary, written = reshuffled(tmp_path / "fast", files, column)
    assert "texts tokenized: 40 by tokenizers" in slow_summary
    assert "texts tokenized: 39 by fastokens, 1 by tokenizers" in summary
    assert written == expected
