"""A chat's messages: read from the usual layouts, and put in the forms that templates expect."""

import itertools
import json
import re
from collections.abc import Callable, Iterator
from typing import Any

from shardmill.compute.rejected import Rejected

Message = dict[str, Any]

REASONING_KEYS = ("reasoning_content", "thinking", "reasoning")
_NAMES_OF_ROLES = {
    "system": ("system",),
    "developer": ("developer",),
    "user": ("user", "human", "prompter"),
    "assistant": ("assistant", "gpt", "chatgpt", "bing", "bard", "model", "bot", "chatbot", "ai"),
    "tool": ("tool", "observation", "function", "function_response"),
    "ipython": ("ipython",),
}
_ROLES = {name: role for role, names in _NAMES_OF_ROLES.items() for name in names}
_SHAREGPT_KEYS = {"from": "role", "value": "content"}
# The keys that say whether a reply is learnt, as OpenAI, Axolotl and torchtune write them, each
# with the value that says it is.
_LEARNT_IF = {"weight": 1, "train": True, "training": True, "masked": False}
_TEXT_PARTS = ("text", "input_text", "output_text")
_OTHER_PARTS = re.compile(
    r"(input_)?(image|audio|video|file|document|thinking|refusal|tool)(_\w+)?"
)


def read_messages(chat: object) -> list[Message]:
    """Check a chat's messages, and spell their keys and roles as templates do."""
    if not (isinstance(chat, list) and chat and is_list_of_objects(chat)):
        raise Rejected('expected a list of messages, as in [{"role": "user", "content": "Hi"}]')
    messages = [read_message(written, number) for number, written in enumerate(chat, 1)]
    roles = {message["role"] for message in messages}
    if "assistant" not in roles and not roles <= _NAMES_OF_ROLES.keys():
        raise Rejected(
            "it has a role of an unknown name, and no reply. Give the replies the role assistant "
            "with rows.map"
        )
    return messages


def read_message(written: Message, number: int) -> Message:
    """Check one message, and spell its keys and its role as templates do."""
    # As in transformers, a null is an absent key, and reasoning goes by several names.
    message = {key: value for key, value in written.items() if value is not None}
    for theirs, ours in _SHAREGPT_KEYS.items():
        if theirs in message and ours not in message:
            message[ours] = message.pop(theirs)
    if not isinstance(role := message.get("role"), str):
        raise Rejected(
            f"message {number} has no role. Rename its keys to role and content with rows.map"
        )
    message["role"] = _ROLES.get(role.strip().lower(), role)
    if name := next((key for key in REASONING_KEYS if key in message), None):
        message = {"thinking": message[name], **message, "reasoning_content": message[name]}

    if calls := _take_calls(message, number):
        message["tool_calls"] = calls
    elif "content" not in message and not name:
        raise Rejected(
            f"message {number} has no content. Rename the key that holds its text with rows.map"
        )
    content = message.get("content")
    is_result = message["role"] in ("tool", "ipython")
    if content == [] and not is_result:
        message["content"] = ""
    elif isinstance(content, list) and not (is_result or has_parts(content)):
        raise Rejected(
            f"the content of message {number} is a list, but not of parts such as "
            '{"type": "text", "text": "Hi"}. Make it text with rows.map'
        )
    if message.get("weight", 1) not in (0, 1):
        raise Rejected(f"the weight of message {number} is neither 0 nor 1")
    for key in _LEARNT_IF:
        if message["role"] == "assistant" and message.get(key, True) not in (False, True):
            raise Rejected(f"the key {key!r} of message {number} is neither true nor false")
    return message


def _take_calls(message: Message, number: int) -> list[Message]:
    """Take a message's tool calls out of it, in whichever layout it has them."""
    if message["role"] == "function_call":  # ShareGPT's way to write a call
        message |= {"role": "assistant", "function_call": _parsed(message.pop("content", None))}
    if called := message.pop("function_call", None):  # also OpenAI's older way
        functions = called if isinstance(called, list) else [called]
        message["tool_calls"] = [{"type": "function", "function": f} for f in functions]
    calls = _parsed(message.pop("tool_calls", None) or [])
    if not (is_list_of_objects(calls) and is_list_of_objects([function_of(c) for c in calls])):
        raise Rejected(f"the tool_calls of message {number} are not a list of JSON objects")
    return [_with_parsed_arguments(call) for call in calls]


def _with_parsed_arguments(call: Message) -> Message:
    """OpenAI's layout has the arguments as JSON text, but templates are written for objects."""
    arguments = _parsed(function_of(call).get("arguments"))
    return changed_call(call, arguments=arguments) if isinstance(arguments, dict) else call


def changed_call(call: Message, **keys: object) -> Message:
    """Copy a tool call, with other values for keys such as its name and arguments."""
    return call | {"function": call["function"] | keys} if call.get("function") else call | keys


def is_learnt(message: Message) -> bool:
    is_wanted = all(message.get(key, value) == value for key, value in _LEARNT_IF.items())
    return message["role"] == "assistant" and is_wanted


def function_of(call: Message) -> Any:
    """Give the part of a tool call that has its name and arguments."""
    return call.get("function") or call


def is_text_part(part: object) -> bool:
    if not (isinstance(part, dict) and isinstance(part.get("text"), str)):
        return False
    return part.get("type") in _TEXT_PARTS or part.keys() == {"text"}


def has_parts(content: object) -> bool:
    """Whether content is a list of parts, such as texts and images, and not plain data."""
    objects = [p for p in content if isinstance(p, dict)] if isinstance(content, list) else []
    return any(is_text_part(p) or _OTHER_PARTS.fullmatch(str(p.get("type"))) for p in objects)


def is_list_of_objects(value: object) -> bool:
    return isinstance(value, list) and all(isinstance(item, dict) for item in value)


def without_nulls(value: Any) -> Any:
    """Remove the null keys of all objects. An Arrow struct gives each value the keys of all."""
    if isinstance(value, dict):
        return {key: without_nulls(item) for key, item in value.items() if item is not None}
    return [without_nulls(item) for item in value] if isinstance(value, list) else value


def forms(messages: list[Message]) -> Iterator[list[Message]]:
    """Give the messages as they were written, and then in other forms that say the same.

    Some templates take content as text and some as parts, and some take a call's arguments as an
    object and some as JSON text. Some take reasoning as a part and some as a key. None says which.
    """
    yield messages
    given = [messages]
    for content, arguments in itertools.product((_as_text, _as_parts), (_parsed, _as_json)):
        form = []
        for message in messages:
            form.append(message | {"content": content(message.get("content", ""))})
            if calls := message.get("tool_calls"):
                form[-1]["tool_calls"] = [_in_openai_layout(call, arguments) for call in calls]
        if form not in given:
            given.append(form)
            yield form
    if (keyed := list(map(_with_reasoning_as_key, messages))) != messages:
        yield from forms(keyed)


def _with_reasoning_as_key(message: Message) -> Message:
    """Move the `thinking` parts of a message's content to the keys for reasoning."""
    content = message.get("content", "")
    if "reasoning_content" in message or not has_parts(content):
        return message
    if not (reasoning := "".join(map(_thought, content))):
        return message
    rest = [part for part in content if not _thought(part)]
    return message | {"content": rest or "", "thinking": reasoning, "reasoning_content": reasoning}


def _thought(part: object) -> str:
    """Give the text of a `thinking` part. Any other part has none."""
    if not (isinstance(part, dict) and part.get("type") == "thinking"):
        return ""
    text = part.get("thinking") or part.get("text")
    return text if isinstance(text, str) else ""


def _in_openai_layout(call: Message, convert: Callable[[Any], Any]) -> Message:
    function = {k: v for k, v in function_of(call).items() if k not in ("id", "type")}
    function["arguments"] = convert(function.get("arguments") or {})
    outer = {key: value for key, value in call.items() if key not in function}
    return {"type": "function", **outer, "function": function}


def _as_text(content: Any) -> Any:
    """Join parts that are all text, and write a value such as a tool's result as JSON."""
    if not has_parts(content):
        return _as_json(content)
    return "".join(part["text"] for part in content) if all(map(is_text_part, content)) else content


def _as_parts(content: Any) -> Any:
    text = _as_text(content)
    return [{"type": "text", "text": text}] if isinstance(text, str) else content


def _as_json(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def _parsed(value: Any) -> Any:
    """Parse JSON text. Anything else stays as it is."""
    try:
        return json.loads(value) if isinstance(value, str) else value
    except ValueError:
        return value
