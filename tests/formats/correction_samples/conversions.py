"""Samples of the column types, and of tokenizers."""

import json

from tests.formats.correction_samples.sample import Sample, jsonl, png
from tests.readers.samples import (
    wav,
)

WORDS = "./raw/.words/tokenizer.json"


def converted(files, **columns):
    return Sample(files, params={"columns": columns})


def noise(count):
    return [n * n * 7919 % 20011 - 10000 for n in range(count)]


def word_tokenizer():
    """A tokenizer's folder. It lies in raw/, where its leading dot keeps it from being data."""
    special = ["[UNK]", "[CLS]", "[SEP]", "<turn>", "<end>"]
    words = [*special, "user", "assistant", "system", "a", "b", "c", "d"]
    flags = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized"), False)
    document = {
        "version": "1.0",
        "added_tokens": [
            {"id": n, "content": token, "special": True, **flags} for n, token in enumerate(special)
        ],
        "pre_tokenizer": {"type": "Whitespace"},
        "post_processor": {"type": "BertProcessing", "cls": ["[CLS]", 1], "sep": ["[SEP]", 2]},
        "model": {
            "type": "WordLevel",
            "vocab": {word: n for n, word in enumerate(words)},
            "unk_token": "[UNK]",
        },
    }
    template = (
        "{% for m in messages %}<turn> {{ m.role }} {{ m.content }} {{ eos_token }} {% endfor %}"
        "{% if add_generation_prompt %}<turn> assistant {% endif %}"
    )
    return {
        ".words/tokenizer.json": json.dumps(document),
        ".words/tokenizer_config.json": json.dumps({"eos_token": "<end>"}),
        ".words/chat_template.jinja": template,
    }


def chat(*texts):
    roles = ("user", "assistant")
    return [{"role": roles[n % 2], "content": text} for n, text in enumerate(texts)]


SAMPLES = {
    "type: audio": [
        converted(
            {"a.parquet": {name: [wav(noise(400))] for name in ("file", "frames", "stacked")}},
            file={"type": "audio"},
            frames={"type": "audio", "log_mel": {"mels": 4}, "max_length": 3},
            stacked={"type": "audio", "log_mel": {"mels": 2, "sample_rate": 8000}, "stack": 2},
        ),
        converted(
            {"a.parquet": {"open": [wav([]) + wav(noise(100))[44:]]}},
            open={"type": "audio", "log_mel": {"mels": 8, "sample_rate": 8000, "window_ms": 1}},
        ),
    ],
    "type: bytes": [
        converted(
            {"a.parquet": {"raw": [b"\0\xff", None], "text": ["é", ""]}},
            raw={"type": "bytes"}, text={"type": "bytes"},
        ),
    ],
    "type: chat": [
        converted(
            word_tokenizer() | {"a.jsonl": jsonl(
                {"talk": chat("a b", "c")},
                {"talk": [
                    {"from": "human", "value": "a <end>"},
                    {"from": "gpt", "value": "b", "weight": 0},
                    *chat([{"type": "text", "text": "c"}], "d"),
                ]},
                {"talk": [{"role": "system", "content": "d"}, *chat("a", "b", "c", "d a b c d")]},
            )},
            talk={"type": "chat", "tokenizer": "./raw/.words", "max_length": 23},
        ),
        converted(
            word_tokenizer() | {"a.jsonl": jsonl(
                {"q": chat("a"), "good": chat("a", "b c")[1:], "bad": "d"},
                {"q": "a b", "good": " c", "bad": " d <end> a"},
                {"q": "a", "good": " b" * 12 + " c", "bad": " b" * 12},
            )},
            good={"type": "chat", "tokenizer": "./raw/.words", "prompt": "q", "max_length": 9},
            bad={"type": "chat", "tokenizer": "./raw/.words", "prompt": "q", "max_length": 9},
        ),
    ],
    "type: image": [
        converted({"a.parquet": {"photo": [png(1), png(2), None]}}, photo={"type": "image"}),
    ],
    "type: json": [
        converted(
            {
                "a.jsonl": jsonl({"v": {"b": 1, "a": [0.1, None, "é"]}}, {"v": "text"}, {"v": 2}),
                "b.csv": 'v\n"{""a"": 1.0}"\n',
                "c.parquet": {"v": [{"a": [1]}]},
            },
            v={"type": "json"},
        ),
    ],
    "type: label": [
        converted(
            {
                "a.csv": "name,number,signed,several,gaps\n"
                'dog,3,-1,a|b,\ne\u0301,0,1,"[""c""]",x\né,1.0,1,,x\n',
                "b.jsonl": jsonl({"name": "cat", "number": 2, "signed": -1, "several": ["b"]}),
            },
            name={"type": "label"},
            number={"type": "label", "num_classes": 5},
            signed={"type": "label", "classes": [1, -1]},
            several={"type": "label", "multiple": True},
            gaps={"type": "label", "missing": "none"},
        ),
    ],
    "type: number": [
        converted(
            {
                "a.csv": "free,small,half,flag,gaps\n007,1.0,0.1,true,NA\n 1e3 ,+2,N/A,0,\n",
                "b.jsonl": jsonl({"free": "2.5", "small": 3, "half": 1, "flag": False}),
            },
            free={"type": "number"},
            small={"type": "number", "dtype": "int8"},
            half={"type": "number", "dtype": "float16"},
            flag={"type": "number", "dtype": "bool"},
            gaps={"type": "number", "missing": -1},
        ),
    ],
    "type: sequence": [
        converted(
            {"a.jsonl": jsonl(
                {"split": [1, 2, 3, 4, 5], "left": [1, 2, 3], "steps": [[1, 2], [3, 4], [5, 6]],
                 "tags": ["B", "O"]},
                {"split": [], "left": [4], "steps": [[7, 8]], "tags": []},
            )},
            split={"type": "sequence", "dtype": "int16", "max_length": 2, "overflow": "split"},
            left={"type": "sequence", "max_length": 2, "truncate_side": "left"},
            steps={"type": "sequence", "dtype": "float32", "shape": [2], "stack": 2},
            tags={"type": "sequence", "classes": ["O", "B"]},
        ),
    ],
    "type: tensor": [
        converted(
            {
                "a.csv": 'grid,free\n1 2 3 4,"[0.1, 2]"\n',
                "b.jsonl": jsonl({"grid": [[5, 6], [7, 8]], "free": [3, 4]}),
            },
            grid={"type": "tensor", "dtype": "uint8", "shape": [2, 2]},
            free={"type": "tensor"},
        ),
    ],
    "type: text": [
        converted(
            word_tokenizer() | {"a.jsonl": jsonl(
                {"number": 12, "raw": "é b c", "one": "a b", "two": "c d a b", "long": "a b c d ?",
                 "words": ["a b", "c"], "tags": ["X", "Y"]},
                {"number": 0.5, "raw": "", "one": "d", "two": "a", "long": "[CLS]", "gaps": "here",
                 "words": ["d"], "tags": ["Y"]},
            )},
            number={"type": "text"},
            gaps={"type": "text", "missing": "none"},
            raw={"type": "text", "tokenizer": "bytes", "eos": "\0", "max_length": 4},
            one={"type": "text", "tokenizer": WORDS, "pair": "two", "max_length": 7},
            long={"type": "text", "tokenizer": WORDS, "max_length": 5, "overflow": "split"},
            words={"type": "text", "tokenizer": WORDS, "tags": "tags"},
        ),
    ],
    "tokenizer": [
        converted(
            word_tokenizer() | {"a.jsonl": jsonl({
                "kept": "[CLS] a <end> b [SEP]", "meant": "a <end> b", "one": "a [SEP]",
                "two": "<turn> b", "words": ["<end>", "c"], "tags": ["X", "Y"],
            })},
            kept={"type": "text", "tokenizer": WORDS},
            meant={"type": "text", "tokenizer": WORDS, "control_tokens": True},
            one={"type": "text", "tokenizer": WORDS, "pair": "two"},
            words={"type": "text", "tokenizer": WORDS, "tags": "tags"},
        ),
    ],
}  # fmt: skip
