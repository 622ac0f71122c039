"""A copy of a tokenizer that spells each special token as it spells any other text."""

import json
from collections.abc import Collection

# Starts the other name of a special token. Unicode keeps it for a program's own use.
ALIAS = "\ufdd0"


def hiding(definition: str, special_tokens: Collection[str]) -> str:
    """Rename special tokens in a tokenizer.json, which leaves every id as it is.

    The library's switch for this only stops the search for added tokens. A model that has one in
    its vocabulary, as T5's has, would still arrive at it.
    """
    # A single character has no smaller pieces, and some models would drop it without a word.
    names = {token: ALIAS + token for token in special_tokens if len(token) > 1}
    whole = json.loads(definition)
    model = whole["model"]
    for token in whole["added_tokens"]:
        token["content"] = names.get(token["content"], token["content"])
    if isinstance(model["vocab"], list):
        model["vocab"] = [(names.get(piece, piece), score) for piece, score in model["vocab"]]
    else:
        model["vocab"] = {names.get(piece, piece): n for piece, n in model["vocab"].items()}
    if "merges" in model:
        prefix = model.get("continuing_subword_prefix") or ""
        model["merges"] = [
            (left, right)
            for left, right in model["merges"]
            if names.keys().isdisjoint((left, right, left + right.removeprefix(prefix)))
        ]
    return json.dumps(whole)
