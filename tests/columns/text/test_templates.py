"""Chats under the templates of real models, which are read from the `trl` package."""

import json
import re
from datetime import date
from functools import cache
from importlib.util import find_spec
from pathlib import Path

import pyarrow as pa
import pytest
import tokenizers
from transformers import PreTrainedTokenizerFast

from shardmill.columns.convert import Recipe
from shardmill.columns.text.followed import FollowedEncoder
from shardmill.compute.rejected import Rejected
from shardmill.formats.chat_template import ChatTemplate
from shardmill.kinds.chat import Chat

FOLDER = Path(find_spec("trl").origin).parent / "chat_templates"
TEMPLATES = {path.stem: path.read_text("utf-8") for path in sorted(FOLDER.glob("*.jinja"))}
BEST_KNOWN = ["qwen3", "qwen3_5_think", "gptoss", "phi3", "deepseekv3", "nemotron_3_nano"]
TAKE_ONLY_PARTS = ("idefics", "smolvlm", "llava")
CONTROL_TOKEN = r"<[|｜][^<>\s'\"]+>|<[^<>\s'\"]+[|｜]>|<\w+_of_\w+>|\[/?[A-Z_]{3,}\]"
DAY = "2001-02-03"


@cache
def oracle():
    """A tokenizer of bytes that has the control tokens of all the templates.

    Like Llama 2's, it puts a space before a text's first word only.
    """
    alphabet = ["▁", *(f"<0x{byte:02X}>" for byte in range(256))]
    model = tokenizers.models.BPE({t: n for n, t in enumerate(alphabet)}, [], byte_fallback=True)
    backend = tokenizers.Tokenizer(model)
    backend.pre_tokenizer = tokenizers.pre_tokenizers.Metaspace(prepend_scheme="first")
    spaces = tokenizers.decoders.Replace("▁", " ")
    backend.decoder = tokenizers.decoders.Sequence([spaces, tokenizers.decoders.ByteFallback()])
    backend.add_special_tokens(sorted(set(re.findall(CONTROL_TOKEN, "".join(TEMPLATES.values())))))
    return PreTrainedTokenizerFast(tokenizer_object=backend, bos_token="<s>", eos_token="</s>")


@cache
def definition():
    return oracle().backend_tokenizer.to_str()


def encoded(template, chat, tools=None, **keys):
    """A chat's ids, and whether each is learnt."""
    stored = ChatTemplate(
        template=TEMPLATES.get(template, template),
        tool_template=None,
        special_tokens=oracle().special_tokens_map,
        day=DAY,
    )
    params = Chat(type="chat", tokenizer="any", tools="tools", **keys)
    recipe = Recipe(params, definition(), template=stored.to_bytes().decode())
    arrays = {"m": pa.array([json.dumps(chat)]), "tools": pa.array([json.dumps(tools)])}
    try:
        found = FollowedEncoder("m", recipe)(arrays, str)
    except Rejected as error:
        raise Rejected(error.rows[0]) from None
    return found["m"][0].as_py(), found["m_loss"][0].as_py()


def theirs(template, chat, **keys):
    day = date.fromisoformat(DAY)
    dated = re.sub(
        r"strftime_now\(.(.*?).\)", lambda call: repr(day.strftime(call[1])), TEMPLATES[template]
    )
    return oracle().apply_chat_template(chat, chat_template=dated, **keys)


def learnt(ids, loss):
    """The text of each run of learnt tokens."""
    runs = re.finditer("1+", "".join(str(int(on)) for on in loss))
    return [oracle().decode(ids[run.start() : run.end()]) for run in runs]


def user(content):
    return {"role": "user", "content": content}


def reply(content, **keys):
    return {"role": "assistant", "content": content, **keys}


def calling(arguments, content=""):
    function = {"name": "weather", "arguments": arguments}
    call = {"id": "123456789", "type": "function", "function": function}
    result = {"role": "tool", "name": "weather", "tool_call_id": "123456789", "content": "Rain"}
    return [user("Ask"), reply(content, tool_calls=[call]), result, reply("Wet")]


def in_parts(chat):
    return [m | {"content": [{"type": "text", "text": m["content"]}]} for m in chat]


TALK = [user("Ask one"), reply("Say é"), user("Ask two"), reply("Say 2")]


def check_template(name):
    ids, loss = encoded(name, TALK)
    chat = in_parts(TALK) if name.startswith(TAKE_ONLY_PARTS) else TALK
    is_marked = "endgeneration" in TEMPLATES[name]
    expected = theirs(name, chat, return_assistant_tokens_mask=is_marked)
    assert ids == expected["input_ids"], name
    first, second = learnt(ids, loss)
    assert "Say é" in first and "Say 2" in second and "Ask" not in first + second, name
    assert re.search(r"<.+>", first.partition("Say é")[2]), name
    if is_marked:
        assert loss == expected["assistant_masks"], name
    else:
        assert not re.search("assistant|model\n|CHATBOT", first + second, re.IGNORECASE), name

    unweighted = [TALK[0], TALK[1] | {"weight": 0}, *TALK[2:]]
    assert learnt(*encoded(name, unweighted)) == [second], name
    try:
        said = "".join(learnt(*encoded(name, calling('{"city": "Oslo"}'))))
    except Rejected as refusal:
        assert re.search("leaves out|cannot render", str(refusal)), name
    else:
        assert said.count("Oslo") == 1 and '\\"' not in said and "Rain" not in said, name


@pytest.mark.parametrize("name", BEST_KNOWN)
def test_a_template_that_rewrites_earlier_turns_gives_the_ids_of_transformers(name):
    check_template(name)


@pytest.mark.parametrize(("key", "off"), [("train", False), ("training", False), ("masked", True)])
def test_the_marks_of_other_trainers_keep_a_reply_out_of_the_loss(key, off):
    chat = [TALK[0], TALK[1] | {key: off}, TALK[2], TALK[3] | {key: not off}]
    assert learnt(*encoded("phi3", chat)) == learnt(*encoded("phi3", TALK))[1:]
    with pytest.raises(Rejected, match=f"'{key}' of message 2 is neither true nor false"):
        encoded("phi3", [TALK[0], TALK[1] | {key: "no"}])


def test_a_thinking_part_is_reasoning_where_the_template_takes_only_text():
    parts = [{"type": "thinking", "thinking": "Hmm"}, {"type": "text", "text": "Yes"}]
    chat, keyed = ([user("Ask"), r] for r in (reply(parts), reply("Yes", reasoning_content="Hmm")))
    assert encoded("qwen3", chat) == encoded("qwen3", keyed)
    with pytest.raises(Rejected, match="leaves out the reasoning.*drop_reasoning: true"):
        encoded("phi3", chat)
    assert encoded("phi3", chat, drop_reasoning=True) == encoded("phi3", [chat[0], reply("Yes")])


@pytest.mark.slow
def test_every_template_gives_the_ids_of_transformers_and_learns_the_replies_alone():
    assert len(TEMPLATES) > 100
    for name in TEMPLATES:
        check_template(name)


@pytest.mark.parametrize(
    ("name", "first", "second"),
    [
        ("qwen3", "Say é<|im_end|>\n", "<think>\n\n</think>\n\nSay 2<|im_end|>\n"),
        ("phi3", "Say é<|end|>\n", "Say 2<|end|>\n</s>"),
        ("llama3_1_v2", "Say é<|eot_id|>", "Say 2<|eot_id|>"),
        ("glm4moe", "\n<think></think>\nSay é<|user|>", "\n<think></think>\nSay 2"),
        (
            "gptoss",
            "<|channel|>final<|message|>Say é<|end|>",
            "<|channel|>final<|message|>Say 2<|return|>",
        ),
    ],
)
def test_a_reply_runs_from_its_prompt_through_its_end_token(name, first, second):
    assert learnt(*encoded(name, TALK)) == [first, second]


def test_a_tools_result_inside_a_reply_is_not_learnt():
    said = "".join(learnt(*encoded("gemma4", calling({"city": "Oslo"}, "Wait"))))
    assert "Oslo" in said and "Wait" in said and "response:" not in said


@pytest.mark.parametrize("name", ["llama3", "qwen3"])
def test_parts_and_sharegpt_give_what_plain_messages_give(name):
    names = {"user": "human", "assistant": "GPT"}
    sharegpt = [{"from": names[m["role"]], "value": m["content"]} for m in TALK]
    assert encoded(name, in_parts(TALK)) == encoded(name, sharegpt) == encoded(name, TALK)


def test_arguments_reach_each_template_in_the_form_that_it_takes():
    as_object, as_text = calling({"days": 3}), calling('{"days": 3}')
    for name, taken in (("qwen2_5", as_object), ("deepseekv3", as_text)):
        expected = theirs(name, taken)["input_ids"]
        assert encoded(name, as_object)[0] == encoded(name, as_text)[0] == expected
    sharegpt = [
        {"from": "human", "value": "Ask"},
        {"from": "function_call", "value": '{"name": "weather", "arguments": {"days": 3}}'},
        {"from": "observation", "value": "Rain"},
        {"from": "gpt", "value": "Wet"},
    ]
    assert encoded("qwen2_5", sharegpt) == encoded("qwen2_5", as_object)


def test_a_tools_result_that_is_data_is_written_whole_as_json():
    hits, chat = [{"title": "Oslo", "text": "Rain"}, {"type": "hotel", "stars": 3}], calling({})
    as_data, as_text = (
        [*chat[:2], chat[2] | {"content": content}, chat[3]] for content in (hits, json.dumps(hits))
    )
    assert encoded("qwen2_5", as_data)[0] == theirs("qwen2_5", as_text)["input_ids"]


@pytest.mark.parametrize(
    "thinking", [reply("So", reasoning_content="Because"), reply("<think>Because</think>So")]
)
def test_reasoning_is_left_out_only_on_request(thinking):
    chat = [user("Why?"), thinking, *TALK[2:]]
    with pytest.raises(Rejected, match="leaves out the reasoning of message 2.*drop_reasoning"):
        encoded("qwen3", chat)
    assert encoded("qwen3", chat, drop_reasoning=True)[0] == theirs("qwen3", chat)["input_ids"]
    assert "Because" in learnt(*encoded("qwen3_training", chat))[0]


@pytest.mark.parametrize(
    ("template", "chat", "fault"),
    [
        ("mistral_nemo", [{"role": "system", "content": "Hm"}, *TALK], "out the content of .* 1"),
        ("llama3_1", calling({"city": "Oslo"}, "Wait"), "leaves out the content of message 2"),
        ("llama3", calling({}), "leaves out the tool call of message 2"),
        ("qwen3", [user([{"type": "image"}]), reply("A cat")], "leaves out a part of the content"),
        ("llama3", [user([{"type": "image"}]), reply("A cat")], "prints the content .* as code"),
        ("{% for m in messages %}{{ m.content * 2 }}{% endfor %}", TALK, "message 1 2 times"),
    ],
)
def test_a_chat_that_the_template_would_not_write_whole_is_refused(template, chat, fault):
    with pytest.raises(Rejected, match=f"{fault}.*`template`"):
        encoded(template, chat)


def test_tools_that_the_template_ignores_are_refused():
    with pytest.raises(Rejected, match="leaves out its tools"):
        encoded("llama3", TALK, tools=[{"name": "weather"}])


def test_a_typed_special_token_is_text_unless_it_is_meant():
    def saying(token):
        return [user(f"What is {token}?"), reply(f"{token} ends a turn")]

    ids, loss = encoded("smollm2", saying("<|im_end|>"))
    lookalike, expected_loss = encoded("smollm2", saying("<|im_enD|>"))
    assert (len(ids), loss) == (len(lookalike), expected_loss)
    assert oracle().decode(ids) == oracle().decode(lookalike).replace("enD", "end")
    meant, _ = encoded("smollm2", saying("<|im_end|>"), control_tokens=True)
    assert meant == theirs("smollm2", saying("<|im_end|>"))["input_ids"]
