import csv
import io
import json

import pytest
from huggingface_hub import constants

import shardmill
from shardmill import Error
from shardmill.columns.text.pretrained import Pretrained
from shardmill.kinds.chat import Chat
from shardmill.params.parser import load_params
from shardmill.pipeline.graph import watched_paths
from shardmill.project import Project
from tests.building import build
from tests.real_tokenizers import GPT2, SMOL, load
from tests.shards.stored import catalog, column, digests, shuffled
from tests.sources.server import serving


def chat(*contents, first="user"):
    roles = [first, *["assistant", "user"] * 9] if first == "user" else [first, "user", "assistant"]
    return [{"role": role, "content": text} for role, text in zip(roles, contents, strict=False)]


def call(**arguments):
    return {"role": "assistant", "content": None, "tool_calls": [{"arguments": arguments}]}


def lines(chats, **others):
    rows = (
        {"id": n, "messages": c} | {k: v[n] for k, v in others.items()} for n, c in enumerate(chats)
    )
    return {"a.jsonl": "".join(json.dumps(row) + "\n" for row in rows)}


def messages(tokenizer=SMOL, **keys):
    return {"messages": {"type": "chat", "tokenizer": tokenizer, **keys}}


def saved(folder, template):
    tokenizer = load(SMOL)
    tokenizer.chat_template = template
    tokenizer.save_pretrained(folder / "saved")
    return load(folder / "saved")


CHATS = [
    chat("Hi", "Hello! 🙂"),
    chat("Be brief.", "Où est Zürich?", "In Switzerland.", first="system"),
    chat("2+2?", "4", "And now?", "\n  Still 4.\n", "Thanks"),
]
MARKED = """\
{{ bos_token }}
{% if tools %}{{ tools | tojson }}{% endif %}
{% for message in messages %}
  {% if message.role == "ignored" %}{% continue %}{% endif %}
{{ message.role }}:
  {% if message.role == "assistant" %}
{% generation %}{{ message.content }}{{ message.tool_calls | tojson if message.tool_calls }}\
{{ eos_token }}{% endgeneration %}
  {% else %}
{{ message.content or raise_exception("it says nothing") }}
  {% endif %}
{% endfor %}"""


def test_without_marks_a_reply_is_what_follows_the_prompt_for_it(tmp_path):
    root = shuffled(tmp_path, lines(CHATS), columns=messages())
    tokenizer = load(SMOL)
    assert column(root, "messages") == tokenizer.apply_chat_template(CHATS)["input_ids"]
    marked = tokenizer.chat_template.replace(
        "{{'<|im_start|>' + message['role'] + '\n' + message['content'] + '<|im_end|>' + '\n'}}",
        "{{ '<|im_start|>' + message.role + '\n' }}"
        "{% set said = message.content + '<|im_end|>\n' %}"
        "{% if message.role == 'assistant' %}{% generation %}{{ said }}{% endgeneration %}"
        "{% else %}{{ said }}{% endif %}",
    )
    theirs = tokenizer.apply_chat_template(
        CHATS, chat_template=marked, return_assistant_tokens_mask=True
    )
    assert column(root, "messages_loss") == theirs["assistant_masks"]


def test_marks_tools_and_tool_calls_give_what_transformers_gives(tmp_path):
    tokenizer = saved(tmp_path, MARKED)
    asking = chat("Steps:\n\n1. <b>é</b>?")
    chats = [*CHATS, [*asking, call(hours=2)], [*asking, call(zone="<é>", hours=0.5, city=None)]]
    tools = [None] * 3 + [[{"name": "wait", "b": 1, "a": 2}], [{"name": "go"}]]
    columns = messages("saved", tools="tools") | {"tools": {"drop": True}}
    root = shuffled(tmp_path, lines(chats, tools=tools), columns=columns)
    theirs = [
        tokenizer.apply_chat_template(c, tools=t, return_assistant_tokens_mask=True)
        for c, t in zip(chats, tools, strict=True)
    ]
    assert column(root, "messages") == [row["input_ids"] for row in theirs]
    assert column(root, "messages_loss") == [row["assistant_masks"] for row in theirs]
    assert '{"arguments": {"hours": 2}}' in tokenizer.decode(column(root, "messages")[3])
    watched = watched_paths(Project(root), load_params(Project(root)), "reshuffle")
    assert {"saved/chat_template.jinja", "saved/tokenizer.json"} <= set(watched)


def test_chats_read_alike_from_json_lines_parquet_and_cells(tmp_path):
    table = io.StringIO()
    csv.writer(table).writerows([("id", "messages"), *enumerate(map(json.dumps, CHATS))])
    files = {"b.parquet": {"id": range(3), "messages": CHATS}, "c.csv": table.getvalue()}
    found = column(shuffled(tmp_path, lines(CHATS) | files, columns=messages()), "messages")
    assert found[::3] == found[1::3] == found[2::3] and len(found) == 9


def test_only_replies_are_learned_and_a_chat_that_lost_them_is_counted(tmp_path):
    chats = [chat("Hi", "Hello"), chat("so long " * 40, "Bye")]
    root = build(tmp_path, lines(chats), columns=messages(max_length=48))
    data = shardmill.Dataset(root)
    counts = catalog(root).splits["train"].generations[0].counts
    assert counts == {"rows of 'messages' have no assistant token to learn from": 1}
    for settings in ({"batch_size": 2}, {"batch_size": 1, "pack": 128}):
        (batch,) = shardmill.Loader(data, columns=["messages", "messages_loss"], **settings)
        labels = shardmill.causal_lm(batch, "messages")["labels"]
        learned = data.tokenizer().decode(labels[labels >= 0].tolist(), skip_special_tokens=False)
        assert learned == "Hello<|im_end|>\n"
    assert data.chat_template() == load(SMOL).chat_template


def test_a_template_is_pinned_with_its_day_and_stored_once(tmp_path):
    saved(tmp_path, "{{ strftime_now('%Y-%m-%d') }}" + MARKED)
    columns = messages("saved") | {"other": messages("saved")["messages"]}
    root = shuffled(tmp_path, lines(CHATS, other=CHATS), columns=columns)
    assert sum("template" in name for name in digests(root)) == 1
    lock = json.loads((root / "columns.lock").read_text())
    ((key, pinned),) = lock["templates"].items()
    lock["templates"][key] = json.dumps(json.loads(pinned) | {"day": "1999-12-31"})
    (root / "columns.lock").write_text(json.dumps(lock))
    ids = column(shuffled(root, columns=columns), "messages")[0]
    assert load(SMOL).decode(ids).startswith("1999-12-31")


@pytest.mark.parametrize(
    ("template", "message"),
    [
        (
            "{% for m in messages %}{% generation %}{{ m.content }}{% endgeneration %}"
            "{{ eos_token }}{% endfor %}",
            "a.jsonl, line 1: the end token of a reply in 'messages' has no loss.*`template`",
        ),
        (
            "{% for m in messages %}{{ m.content }}\n{% endfor %}",
            "no reply in the train split is followed by an end token.*`template`",
        ),
        ("\n{% for %}", "its chat template, line 2"),
    ],
)
def test_a_template_that_cannot_serve_is_refused_whatever_max_bad(tmp_path, template, message):
    saved(tmp_path, template)
    with pytest.raises(Error, match=message):
        shuffled(tmp_path, lines(CHATS), columns=messages("saved"), rows={"max_bad": 9})


def test_a_template_that_the_hub_withholds_is_not_taken_for_absent(tmp_path, monkeypatch):
    with serving() as hub:
        template = hub.url + "/{repo_id}/resolve/{revision}/{filename}"
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path))
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setenv("HF_TOKEN", "")
        files = {"tokenizer.json": "{}", "chat_template.jinja": "new"}
        for name, text in files.items():
            keys = {"headers": {"X-Repo-Commit": "1" * 40}, "token": text == "new" and "secret"}
            hub.put(f"org/gated/resolve/main/{name}", text, **keys)
        with pytest.raises(Error, match="could not be fetched.*answered 40[13].*hf auth login"):
            Pretrained(Chat(type="chat", tokenizer="org/gated"), "c", tmp_path).chat_template()


def test_a_tokenizer_without_a_template_is_refused(tmp_path):
    with pytest.raises(Error, match="gpt2' has no chat template"):
        shuffled(tmp_path, lines(CHATS), columns=messages(GPT2))


def test_bad_chats_are_bad_records(tmp_path):
    bad = {
        "a list of messages": "Hi",
        "message 1 has no role": [{"speaker": "human", "value": "Hi"}],
        "message 2 has no content": [*chat("Hi"), {"role": "assistant", "text": "Hello"}],
        "starts with a reply": chat("Hi", "Hello")[1:],
        "it is empty": None,
        "leaves out the tool arguments of message 2": [*chat("Hi"), call(a=1) | {"content": "So"}],
        "a role of an unknown name": [*chat("Hi"), {"role": "asistant", "content": "Hello"}],
        "neither 0 nor 1": [*chat("Hi"), {"role": "assistant", "content": "So", "weight": 0.5}],
    }
    chats = [*bad.values(), chat("Hi", "Hello")]
    root = shuffled(tmp_path, lines(chats), columns=messages(), rows={"max_bad": len(bad)})
    listed = (root / catalog(root).splits["train"].generations[0].quarantine.path).read_text()
    assert all(cause in line for cause, line in zip(bad, listed.splitlines(), strict=True))


def test_a_split_with_no_token_to_learn_is_refused_though_it_has_a_holdout(tmp_path):
    chats = [chat(f"{n} " * 30, "Yes") for n in range(20)]
    rows = {"holdout": {"fraction": 0.3}}
    with pytest.raises(Error, match="the train split has no token to learn.*Raise max_length"):
        shuffled(tmp_path, lines(chats), columns=messages(max_length=20), rows=rows)


def test_a_split_whose_end_tokens_are_all_cut_off_is_refused(tmp_path):
    files = lines([chat("q", "word " * 80), chat("so long " * 40, "Bye")])
    with pytest.raises(Error, match="never learn to stop.*truncate_side: left"):
        shuffled(tmp_path / "right", files, columns=messages(max_length=50))
    root = shuffled(tmp_path / "left", files, columns=messages(max_length=50, truncate_side="left"))
    assert not catalog(root).splits["train"].generations[0].counts


def test_a_template_file_is_used_watched_and_gets_no_nulls_that_parquet_added(tmp_path):
    chats = [[*chat("Hi"), call(city="Oslo")], [*chat("Hi"), call(days=3)]]
    tools = [[{"name": "weather", "city": "text"}], [{"name": "wait", "days": "number"}]]
    files = {"a.parquet": {"id": [0, 1], "messages": chats, "tools": tools}}
    columns = messages(template="own.jinja", tools="tools")
    for template in (MARKED, "Edited. " + MARKED):
        (tmp_path / "own.jinja").write_text(template)
        root = shuffled(tmp_path, files, columns=columns)
        assert column(root, "messages") == [
            load(SMOL).apply_chat_template(c, tools=t, chat_template=template)["input_ids"]
            for c, t in zip(chats, tools, strict=True)
        ]
    assert "own.jinja" in watched_paths(Project(root), load_params(Project(root)), "reshuffle")
