"""Which tokenizers and texts the engine is trusted with, and the form in which it gets them.

The engine accepts far more than this. Trusted is only what the tests compare with the reference.
"""

import json
import re
import unicodedata
from dataclasses import dataclass
from statistics import mode
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardmill.compute.lists import bytes_as_lists

_LLAMA_3 = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*"
    r"|\s*[\r\n]+|\s+(?!\S)|\s+"
)
_QWEN = _LLAMA_3.replace(r"\p{N}{1,3}", r"\p{N}")


def _split(pattern: str) -> dict[str, Any]:
    return {"type": "Split", "pattern": {"Regex": pattern}, "behavior": "Isolated", "invert": False}


_BYTES = {"type": "ByteLevel", "add_prefix_space": False, "use_regex": False}
_GPT_2 = _BYTES | {"use_regex": True}
_DIGITS = {"type": "Digits", "individual_digits": True}
_PRE_TOKENIZERS = [
    [_GPT_2],
    [_DIGITS, _GPT_2],
    [_split(_LLAMA_3), _BYTES],
    [_split(_QWEN), _BYTES],
]
_NFC = {"type": "NFC"}
_MODEL_OPTIONS = ("dropout", "continuing_subword_prefix", "end_of_word_suffix", "byte_fallback")
_MATCHING_OPTIONS = ("single_word", "lstrip", "rstrip")

# Where case is ignored, only the reference takes this for the s of a contraction.
_LONG_S = "ſ"


@dataclass(frozen=True)
class ByteLevelBpe:
    """A byte-level BPE tokenizer, cut down to what the engine does exactly as the reference does.

    `definition` is its tokenizer.json, which neither normalizes nor adds special tokens. Its ids
    are right unless a text is `doubtful`, or gets one of the ids from `first_stand_in` on.
    """

    definition: str
    first_stand_in: int
    omitted_tokens: list[str]
    splits_digits: bool
    needs_nfc: bool

    def doubtful(self, text: pa.Array, strings: list[str]) -> np.ndarray:
        """Mark the texts, given in both forms, whose ids only the reference can tell."""
        marked = np.zeros(len(text), bool)
        if parts := [*self.omitted_tokens, *filter(self._is_doubtful, _beyond_ascii(text))]:
            pattern = "|".join(map(re.escape, parts))
            marked |= pc.match_substring_regex(text, pattern).to_numpy(False)
        if self.needs_nfc:
            marked |= np.array([not unicodedata.is_normalized("NFC", s) for s in strings], bool)
        return marked

    def _is_doubtful(self, character: str) -> bool:
        category = unicodedata.category(character)
        # Libraries differ in their version of Unicode, and so in what they take a new one for.
        is_unassigned = category == "Cn"
        is_numeral = category.startswith("N")
        return is_unassigned or character == _LONG_S or (is_numeral and self.splits_digits)


def _beyond_ascii(text: pa.Array) -> list[str]:
    """List the distinct characters of some texts that are not ASCII."""
    encoded = bytes_as_lists(text).flatten().to_numpy()
    characters = encoded[encoded >= 0x80].tobytes().decode()
    points = pc.unique(np.frombuffer(characters.encode("utf-32-le"), "<u4"))
    return list(map(chr, points.to_numpy().tolist()))


def as_byte_level_bpe(definition: str, alphabet: list[str]) -> ByteLevelBpe | None:
    """Cut down a tokenizer.json, if it is of a trusted family. `alphabet` spells the 256 bytes."""
    whole = json.loads(definition)
    model, steps = whole["model"], _steps(whole.get("pre_tokenizer"), "pretokenizers")
    normalizers = _steps(whole.get("normalizer"), "normalizers")
    is_plain_bpe = model.get("type") == "BPE" and not any(map(model.get, _MODEL_OPTIONS))
    if not is_plain_bpe or steps not in _PRE_TOKENIZERS or normalizers not in ([], [_NFC]):
        return None

    vocabulary, added = model["vocab"], whole["added_tokens"]
    if any(_also_spells_bytes(token["content"], alphabet) for token in added):
        return None
    # The engine wants ids without gaps, and a token for every byte.
    vocabulary |= {token["content"]: token["id"] for token in added}
    first_stand_in = len(vocabulary)
    if sorted(vocabulary.values()) != list(range(first_stand_in)):
        return None
    for byte in sorted(alphabet):
        vocabulary.setdefault(byte, len(vocabulary))

    plain = _plain_tokens(added)
    omitted = sorted({t["content"] for t in added} - {t["content"] for t in plain})
    if splits_digits := steps[0] == _DIGITS:
        # Added tokens split a text just as this step does, and the engine finds them much faster.
        plain += [_added_token(digit, vocabulary[digit]) for digit in "0123456789"]
        steps = steps[1:]
    cut_down = {
        "added_tokens": [_added_token(token["content"], token["id"]) for token in plain],
        "pre_tokenizer": {"type": "Sequence", "pretokenizers": steps} if steps[1:] else steps[0],
        "model": model,
    }
    return ByteLevelBpe(
        json.dumps(cut_down), first_stand_in, omitted, splits_digits, bool(normalizers)
    )


def _steps(component: dict[str, Any] | None, key: str) -> list[dict[str, Any]]:
    """List the steps of a normalizer or pre-tokenizer, less the option that only moves offsets."""
    if component is None:
        return []
    steps = component[key] if component["type"] == "Sequence" else [component]
    return [{k: v for k, v in step.items() if k != "trim_offsets"} for step in steps]


def _also_spells_bytes(content: str, alphabet: list[str]) -> bool:
    """Whether a vocabulary would take this text for other bytes than its own, as it does "é"."""
    return not content.isascii() and set(content) <= set(alphabet)


def _plain_tokens(added: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Choose the added tokens that one search for their text finds.

    The reference looks for those that are `normalized` in a second search, so the fewer kind goes.
    """
    plain = [token for token in added if not any(token[key] for key in _MATCHING_OPTIONS)]
    usual = plain and mode(token["normalized"] for token in plain)
    return [token for token in plain if token["normalized"] == usual]


def _added_token(content: str, number: int) -> dict[str, Any]:
    options = dict.fromkeys((*_MATCHING_OPTIONS, "normalized", "special"), False)
    return {"id": number, "content": content, **options}
