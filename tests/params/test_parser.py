import json
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st
from ruamel.yaml import YAML

from shardmill import Error
from shardmill.formats.columns_lock import ColumnsLock
from shardmill.params.parser import load_params
from shardmill.params.sections import Params
from shardmill.project import Project
from shardmill.scaffold.new_params import completed_params

SOURCES = "sources:\n  train:\n    - url: raw\n"


def load(folder, text, encoding="utf-8"):
    (folder / "params.yaml").write_bytes(text.encode(encoding, "replace"))
    return load_params(Project(folder))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("shuffle:\n  sead: 1\n", "line 5: shuffle.sead: unknown key. Did you mean 'seed'"),
        ("shufle: {seed: 1}\n", "line 4: shufle: unknown key. Did you mean 'shuffle'"),
        ("      chcksum: x\n", r"sources.train\[0\].chcksum: .* Did you mean 'checksum'"),
        ("columns: {t: {type: txt}}\n", "columns.t.type: 'txt' is not .* Did you mean 'text'"),
        ("columns: {t: {type: text, max_length: 5}}\n", "max_length counts tokens.* Add tokenizer"),
        ("columns: {t: {type: label, dtype: int8}}\n", "dtype does not apply to type label"),
        (
            "columns: {t: {type: image, colour: 3}}\n",
            "t.colour: unknown key. Choose from: type, resize, boxes, mask, drop",
        ),
        ("columns: {t: {type: audio, log_mel: {mel: 3}}}\n", "log_mel.mel: .* Did you mean 'mels'"),
        ("columns: {t: {type: audo, log_mel: {}}}\n", "t.type: 'audo' is not .* mean 'audio'"),
        ("columns: {t: {type: [text]}}\n", r"t.type: \['text'\] is not allowed"),
        ("columns: {t: {dtype: int8}}\n", "t.type: this key is required"),
        ("columns: {t: text}\n", r"columns.t: expected keys and values, as in \{type"),
        ("shuffle: {shard_size: 64 megs}\n", "shard_size: '64 megs' is not a size"),
        ("index: {buckets: 0}\n", "index.buckets: found 0, but it should be greater"),
        ("rows:\n  map:\n    functon: a:b\n", "line 6: rows.map.functon: .* mean 'function'"),
        ("rows: {dedup: no}\n", "rows.dedup: found 'no'"),
        ("rows: {holdout: {fraction: 10}}\n", "rows.holdout.fraction: found 10"),
        ("index: {}\nindex: {}\n", "line 5: the key 'index' appears twice"),
        ("index:\n\tbuckets: 3\n", "line 5: .*Correct the YAML"),
        ("index:\n  buckets:\xa03\n", "line 5: there is a no-break space"),
        ("x: " + "[" * 5000, "params.yaml"),
    ],
    ids=lambda value: value[:30],
)
def test_a_mistake_is_named_with_its_place(tmp_path, text, message):
    with pytest.raises(Error, match=message):
        load(tmp_path, SOURCES + text)
    with pytest.raises(Error, match=message):
        completed_params(Project(tmp_path), {})


def test_init_reads_values_as_the_build_does(tmp_path):
    text = "sources: {train: [{generator: 'a:b', args: {since: 2026-01-01}}]}\n"
    params = load(tmp_path, text + "columns: {c: {type: label, classes: [0x10, 2026-01-02]}}\n")
    assert params.columns["c"].classes == ("0x10", "2026-01-02")
    completed = completed_params(Project(tmp_path), {})[1]
    assert (completed.sources, completed.columns) == (params.sources, params.columns)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_params_read_as_people_save_them(tmp_path, encoding):
    text = SOURCES + (
        "columns: {c: {type: label, classes: [no, é]}}\nrows:\n"
        "shuffle: {shard_size: 2 MiB, seed: 010}\ntrain: {lr: 1e-3}\n"
    )
    params = load(tmp_path, text.replace("\n", "\r\n"), encoding)
    assert params.columns["c"].classes == ("no", "é")
    assert (params.shuffle.shard_size, params.shuffle.seed) == (2 * 2**20, 10)


PIECES = ["rows", "columns", "type", "label", ": ", "\n", "  ", "- ", "{", "}", "[", "]", ","]
PIECES += ["&a ", "*a", "<<", "!!int ", "!!float ", "!!bool ", "1", "? ", "null", "\x00"]


@given(st.lists(st.sampled_from(PIECES)).map("".join))
def test_any_params_text_is_refused_with_its_place_or_means_what_it_does_to_dvc(
    tmp_path_factory, text
):
    try:
        params = load(tmp_path_factory.getbasetemp(), SOURCES + text)
    except Error as error:
        assert re.match(r"params.yaml(, line \d+|: \w| is not readable)", str(error))
    else:
        fields = YAML(typ="safe").load(SOURCES + text)
        ours = {key: fields[key] for key in Params.model_fields if fields.get(key) is not None}
        assert params == Params.model_validate(ours)


@given(st.integers(0, 200), st.binary(max_size=3))
def test_a_damaged_columns_lock_is_refused_or_read_as_it_stands(place, junk):
    content = ColumnsLock(classes={"c": ("a", 1)}, max_lengths={"t": 5}).to_bytes()
    damaged = content[:place] + junk + content[place + 1 :]
    try:
        lock = ColumnsLock.from_bytes(damaged, "columns.lock")
    except Error as error:
        assert damaged != content and str(error).startswith("columns.lock")
    else:
        fields = json.loads(damaged)
        assert {k: list(v) for k, v in lock.classes.items()} == fields.get("classes", {})
        assert lock.max_lengths == fields.get("max_lengths", {})


def test_a_newer_format_is_refused():
    with pytest.raises(Error, match="format version 2.*Upgrade shardmill"):
        ColumnsLock.from_bytes(b'{"format_version": 2, "new": 1}', "columns.lock")
