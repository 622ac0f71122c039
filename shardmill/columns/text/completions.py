"""A completion of a prompt, as TRL lays it out: both are lists of messages, or both are text."""

import json
import re

import numpy as np
import pyarrow as pa

from shardmill.columns.text.messages import (
    Message,
    is_learnt,
    is_list_of_objects,
    read_message,
)
from shardmill.compute.lists import lengths_of, lists_from, ranks_within
from shardmill.compute.rejected import Rejected

_STARTS_AS_MESSAGES = re.compile(r"""\s*\[\s*\{\s*["'](role|content|from|value)["']\s*:""")


def messages_or_text(value: object) -> object:
    """Parse a text that is the JSON of messages, as a CSV cell may be. Any other stays text."""
    if not (isinstance(value, str) and _STARTS_AS_MESSAGES.match(value)):
        return value
    try:
        parsed = json.loads(value)
    except (ValueError, RecursionError):
        raise Rejected("it starts as a list of messages, but is not valid JSON") from None
    keys = parsed[0].keys()
    return parsed if keys >= {"role", "content"} or keys >= {"from", "value"} else value


def as_chat(prompt: object, completion: object) -> list[Message]:
    """Join a prompt and its completion into one chat, in which only the completion is learnt.

    Either may be a text, which is one message. A completion may repeat its prompt before it.
    """
    asked, answer = _messages(prompt, "user", "prompt"), _messages(completion, "assistant", "value")
    places = range(len(answer) - len(asked), -1, -1)
    said = [(message["role"], message.get("content")) for message in answer]
    wanted = [(message["role"], message.get("content")) for message in asked]
    if ends := [n + len(asked) for n in places if said[n : n + len(asked)] == wanted]:
        asked, answer = answer[: ends[0]], answer[ends[0] :]
    elif isinstance(prompt, str) and answer[0]["role"] != "assistant":
        raise Rejected(
            "its messages neither start with a reply nor hold its prompt. If they are the whole "
            "chat, remove the key `prompt`"
        )
    if not any(map(is_learnt, answer)):
        raise Rejected("it has no reply to learn after its prompt")
    return [*(m | {"weight": 0} if is_learnt(m) else m for m in asked), *answer]


def _messages(value: object, role: str, what: str) -> list[Message]:
    if isinstance(value, str):
        return [{"role": role, "content": value}]
    if not (isinstance(value, list) and value and is_list_of_objects(value)):
        raise Rejected(f"its {what} is neither text nor a list of messages")
    return [read_message(written, number) for number, written in enumerate(value, 1)]


def after_prompts(ids: pa.Array, prompts: pa.Array) -> pa.Array:
    """Mark each row's tokens from the first in which it differs from its prompt alone.

    A token that spans the border between the two is thus learnt.
    """
    lengths, starts = lengths_of(ids), []
    for whole, prompt in zip(ids, prompts, strict=True):
        shared = min(len(whole), len(prompt))
        differs = whole.values.to_numpy()[:shared] != prompt.values.to_numpy()[:shared]
        starts.append(differs.argmax() if differs.any() else shared)
    return lists_from(pa.array(ranks_within(lengths) >= np.repeat(starts, lengths)), lengths)
