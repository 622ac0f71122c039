"""A tokenizer.json of each family that the engine serves, and strings that may tell them apart.

Llama 3's and Qwen's have that family's steps and added tokens around a small vocabulary.
"""

import random
from functools import cache

from huggingface_hub import hf_hub_download
from tokenizers import AddedToken, Regex, Tokenizer, models, normalizers, processors, trainers
from tokenizers.pre_tokenizers import ByteLevel, Sequence, Split

from shardmill.columns.text.tokenizer import train_bpe
from shardmill.kinds.kind import Bpe
from tests import real_text
from tests.real_tokenizers import GPT2, SMOL

EOS = "<|endoftext|>"
ALPHABET = sorted(ByteLevel.alphabet())
FAMILIES = ["gpt2", "smollm2", "llama3", "qwen", "bpe", "framed"]

_PIECES = [
    *" \t\n\r\x0b\x0c\x85\xa0\u2028\u3000\u200b\ufeff\x00\x04\x1d\x7f",
    *[
        "  ",
        "\r\n",
        " \n ",
        "    ",
        "the",
        " The",
        "ing",
        "'s",
        "'S",
        "'ll",
        "'LL",
        "'ſ",
        "'",
        "’s",
    ],
    *["1", "2024", "3.14", "²", "٣", "Ⅷ", "...", "!?", "/", "_", "é", "e\u0301", "\u212b", "Ġ"],
    *["한", "\u1112\u1161\u11ab", "\u0958", "\u0323\u1df9\u0301", "中文", "привет", "🙂", "👩‍👩‍👧"],
    *["\U00040000", "\U0010ffff", "\ufdd0", "\ue000", "\U0001e5d0", "\U00011f50", "\ufffe"],
    *[EOS, EOS[:-1], "<|", "<|im_start|>", "<|im_end|>", "<s>", "</s>", "<mask>", "<think>", "cat"],
]


def odd_strings(count, seed=0):
    draw = random.Random(seed)
    mixed = ["".join(draw.choices(_PIECES, k=draw.randint(2, 7))) for _ in range(count)]
    return ["", *_PIECES, *(piece * 300 for piece in _PIECES), *mixed]


def _split_as(numbers):
    words = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+"
    others = r" ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
    split = Split(Regex(f"{words}|{numbers}|{others}"), "isolated")
    return Sequence([split, ByteLevel(add_prefix_space=False, use_regex=False)])


def _texts():
    return real_text.sample(200, seed=1) + odd_strings(300, seed=1)


def _trained(pre_tokenizer):
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizer
    trainer = trainers.BpeTrainer(vocab_size=3000, initial_alphabet=ALPHABET, show_progress=False)
    tokenizer.train_from_iterator(_texts(), trainer)
    return tokenizer


def _llama3():
    """As it was converted from tiktoken, any two tokens merge that together spell a third."""
    tokenizer = _trained(_split_as(r"\p{N}{1,3}"))
    ids = tokenizer.get_vocab()
    halves = [(t[:n], t[n:]) for t in sorted(ids, key=ids.get) for n in range(1, len(t))]
    merges = [pair for pair in halves if pair[0] in ids and pair[1] in ids]
    # Some words are tokens that no merge leads to.
    tokenizer.model = models.BPE(ids, merges[:-500], ignore_merges=True)
    tokenizer.add_special_tokens(["<s>", EOS])
    start = [("<s>", tokenizer.token_to_id("<s>"))]
    template = processors.TemplateProcessing(single="<s> $A", special_tokens=start)
    tokenizer.post_processor = processors.Sequence(
        [processors.ByteLevel(trim_offsets=False), template]
    )
    return tokenizer


def _qwen():
    tokenizer = _trained(_split_as(r"\p{N}"))
    tokenizer.normalizer = normalizers.NFC()
    tokenizer.post_processor = processors.ByteLevel(trim_offsets=False)
    tokenizer.add_special_tokens([EOS, "<|im_start|>", "<|im_end|>"])
    tokenizer.add_tokens([AddedToken("<think>", normalized=False)])
    return tokenizer


def _framed():
    """RoBERTa's start and end tokens and trimmed offsets, with added tokens of every kind."""
    tokenizer = _trained(ByteLevel(add_prefix_space=False))
    tokenizer.add_special_tokens(["<s>", "</s>", EOS, AddedToken("<mask>", lstrip=True)])
    tokenizer.add_tokens(["    ", "g<s", AddedToken("cat", single_word=True)])
    tokenizer.add_tokens([AddedToken("\r\n", rstrip=True), AddedToken("中文", normalized=False)])
    end, start = ((token, tokenizer.token_to_id(token)) for token in ("</s>", "<s>"))
    tokenizer.post_processor = processors.RobertaProcessing(end, start, add_prefix_space=False)
    return tokenizer


@cache
def definition(family):
    if family == "bpe":
        return train_bpe([_texts()], Bpe(vocab_size=3000, special_tokens=(EOS,)))
    if name := {"gpt2": GPT2, "smollm2": SMOL}.get(family):
        return Tokenizer.from_file(hf_hub_download(name, "tokenizer.json")).to_str()
    return {"llama3": _llama3, "qwen": _qwen, "framed": _framed}[family]().to_str()
