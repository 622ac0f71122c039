"""`cache: true`: what runs the function again, and what does not."""

import random
import textwrap

import pyarrow as pa
import pytest

from shardmill.compute.value_digest import value_digest
from shardmill.jobs.reached_code import reached_digest
from shardmill.project import STEP_CACHE
from tests.projects import make_project, publish, set_params, write_rows
from tests.rows.stepping import ids_of, noted, rows_of, stepped, stored_bytes, write_code

CODE = """
    SCALE = 2
    def score(row):
        note(row["id"])
        return [row | {"score": row["id"] * SCALE}] * (row["id"] % 3)
    def later(row):
        return row | {"tag": "a"}
"""
COLUMNS = {"id": {"type": "number"}}


def numbers(ids):
    return "id,text\n" + "".join(f"{n},private {n}\n" for n in ids)


def entries(root):
    return sorted((root / STEP_CACHE).glob("*/*"))


@pytest.mark.slow
def test_the_function_runs_only_on_what_changed_and_the_bytes_are_those_without_a_cache(tmp_path):
    root, code, columns = tmp_path / "cached", CODE, dict(COLUMNS)
    steps = [{"map": "prep:score", "cache": True}, {"where": "score > 4"}, {"map": "prep:later"}]
    files = {"a.csv": numbers([*range(10), "bad"]), "b.csv": numbers(range(10, 20))}

    def called_on(root=root):
        write_code(root, code)
        stepped(root, steps, files, {"max_bad": 1}, columns=columns, runtime={"workers": 1})
        return sorted(map(int, noted(root)))

    assert called_on() == list(range(20))

    steps[0]["name"], steps[1]["where"] = "renamed", "score > 8"
    code = code.replace('"a"', "TAG") + "    TAG = 'b'  # for `later`\n"
    columns["score"] = {"type": "number"}
    assert called_on() == []
    assert {row["tag"] for row in rows_of(root)} == {"b"} and min(ids_of(root)) == 5

    files["b.csv"] = numbers(range(10, 21))
    assert called_on() == list(range(10, 21))

    steps[0]["cache"] = False
    called_on(tmp_path / "plain")
    assert stored_bytes(tmp_path / "plain") == stored_bytes(root)

    steps[0]["cache"] = True
    steps.insert(0, {"where": "text <> 'private 13'"})
    assert called_on() == [n for n in range(10, 21) if n != 13]

    code = code.replace("SCALE = 2", "SCALE = 3")
    assert len(called_on()) == 20
    assert rows_of(root)[-1]["score"] == 60


def test_an_entry_holds_no_unchanged_column_and_a_damaged_one_is_made_again(tmp_path):
    write_code(tmp_path, CODE)

    def called_on(least):
        steps = [{"map": "prep:score", "cache": True}, {"where": f"id >= {least}"}]
        result = stepped(tmp_path, steps, {"a.csv": numbers(range(9))}, columns=COLUMNS)
        assert ids_of(tmp_path) == [n for n in range(least, 9) for _ in range(n % 3)]
        return len(noted(tmp_path)), "9 rows from its cache" in result.describe()

    assert [called_on(0), called_on(2)] == [(9, False), (0, True)]
    (entry,) = entries(tmp_path)
    content = entry.read_bytes()
    stored = pa.ipc.open_stream(content[16:]).read_all()
    assert pa.string() not in stored.schema.types
    entry.write_bytes(content[:-40] + b"\1" + content[-39:])
    assert called_on(3) == (9, False)


def test_a_function_that_reads_an_unwatched_file_is_not_cached(tmp_path, caplog):
    write_code(tmp_path, "def f(row): return row | {'word': open('word.txt').read()}")
    (tmp_path / "word.txt").write_text("a")

    stepped(tmp_path, [{"map": "prep:f", "cache": True}], {"a.csv": numbers([1])})

    assert not entries(tmp_path)
    assert "read word.txt" in caplog.text and "was not cached" in caplog.text


MODULE = """
    import re
    from rules import limit
    WORD, TABLE = re.compile("a"), {}
    USED = 1
    UNUSED = re.compile("old")
    def helper(): return USED
    def score(row): return helper() + limit()
    def later(row): return "old"
    class Later:
        def __call__(self, row): return 'old'
"""
RULES = "def limit(): return 5\ndef other(): return 6\n"


def digest_of(folder, module, rules=RULES):
    (folder / "prep.py").write_text(textwrap.dedent(module))
    (folder / "rules.py").write_text(rules)
    return reached_digest(folder, ["prep.py", "rules.py"], "prep:score")


def test_an_edit_that_the_function_cannot_reach_keeps_its_digest(tmp_path):
    edited = MODULE.replace("old", "new").replace("USED = 1", "USED = (1)  # one")
    edited += "    import json\n    def more(): return globals()\n"
    assert digest_of(tmp_path, MODULE) == digest_of(tmp_path, edited, RULES.replace("6", "7"))
    assert digest_of(tmp_path, MODULE) != digest_of(tmp_path, MODULE, RULES.replace("5", "7"))
    assert digest_of(tmp_path, MODULE) != digest_of(tmp_path, MODULE.replace("= 1", "= 2"))


@pytest.mark.parametrize(
    "way",
    [
        "TABLE['a'] = later",
        "def helper(): return Later()",
        "def helper(f=later): return f()",
        "def helper(): return globals()['la' + 'ter']()",
        "def helper(): return getattr(rules, name)",
        "def helper(): return getattr(prep, 'later')",
        "def helper(): return resolve('prep:later')",
        "def helper(): return pickle.loads(TABLE)",
        "@register\n    def plugin(): return 'old'",
        "class Plugin(Base): name = 'old'",
        "SEEDED = random.seed('old')",
        "def f(x=random.seed('old')): ...",
        "import old_codec",
        "def __getattr__(name): return 'old'",
    ],
)
def test_an_edit_that_the_function_may_reach_changes_its_digest(tmp_path, way):
    module = f"{MODULE}    {way}\n"
    assert digest_of(tmp_path, module) != digest_of(tmp_path, module.replace("old", "new"))


@pytest.mark.parametrize(
    ("kind", "values"),
    [
        (pa.string(), ["", "a", "aa", None]),
        (pa.large_string(), ["", "a", "aa"]),
        (pa.float32(), [0.0, -0.0, float("nan"), None]),
        (pa.bool_(), [True, False, None]),
        (pa.list_(pa.int8()), [[], [0], [0, 0], [None], None]),
        (pa.struct({"a": pa.string()}), [{"a": ""}, {"a": None}, None]),
    ],
)
def test_arrays_have_one_digest_just_if_they_have_the_same_values(kind, values):
    draw, seen = random.Random(0), {}
    for _ in range(300):
        array = pa.array(draw.choices(values, k=9), kind)[draw.randrange(5) :][:3]
        seen.setdefault(repr(array.to_pylist()), set()).add(value_digest(array))
    assert all(len(digests) == 1 for digests in seen.values())
    assert len(set.union(*seen.values())) == len(seen)


@pytest.mark.slow
def test_gc_keeps_only_the_entries_that_a_build_could_use_and_none_is_pushed(tmp_path, cli):
    root, columns = tmp_path / "p", {"secret": {"drop": True}}
    code = "def f(row): note(1); return row | {'secret': 'hush-hush'}"

    def calls_with(least):
        write_code(root, code)
        steps = [{"map": "prep:f", "cache": True}, {"where": f"length(secret) > {least}"}]
        set_params(root, rows={"steps": steps}, columns=columns)
        publish(root)
        return len(noted(root))

    make_project(root, rows=20, remote="../../remote")
    write_rows(root / "raw/b.csv", range(20, 25))
    assert calls_with(0) == 25
    code += " | {}"
    assert calls_with(0) == 25
    write_rows(root / "raw/b.csv", range(20, 26))
    assert (calls_with(0), len(entries(root))) == (6, 5)

    assert cli(root, "gc", "--yes")[0] == 0

    assert (len(entries(root)), calls_with(1)) == (2, 0)
    pushed = [path.read_bytes() for path in (tmp_path / "remote").rglob("*") if path.is_file()]
    secrets = [b"hush-hush", *(entry.read_bytes() for entry in entries(root))]
    assert pushed and not any(secret in content for content in pushed for secret in secrets)
