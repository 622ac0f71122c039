"""rows.map, in real builds."""

import datetime
import decimal
import json
import textwrap

import numpy as np
import psutil
import pyarrow as pa
import pytest

from shardmill import Dataset, Error
from shardmill.params.parser import load_params
from shardmill.params.row_keys import Rows
from shardmill.pipeline.steps import run_stage
from shardmill.project import STAGES, Project
from shardmill.rows.pipeline import RowPipeline
from shardmill.rows.step import StepContext
from tests.building import build

NUMBERS = {"a.csv": "n,text\n" + "".join(f"{n},word {n}\n" for n in range(30))}


def mapped(folder, code, files=NUMBERS, args=None, rows=None, **params):
    folder.mkdir(exist_ok=True)
    (folder / "prep.py").write_text(textwrap.dedent(code).lstrip())
    given = {"function": "prep:clean", "args": args} if args else "prep:clean"
    return build(folder, files, rows={"map": given, **(rows or {})}, **params)


def rows_of(root, split="train"):
    return Dataset(root, split=split).to_arrow().to_pylist()


def summary_of(root):
    return run_stage("reshuffle", Project(root), load_params(Project(root))).summary()


def shard_bytes(root):
    return {str(p.relative_to(root)): p.read_bytes() for p in root.glob("data/shards/*/*/*.arrow")}


def test_rows_are_changed_dropped_and_multiplied_and_each_traces_to_its_source_row(tmp_path):
    code = """
        def clean(row, least):
            assert isinstance(row["n"], int) and isinstance(row["text"], str)
            if row["n"] < least:
                return None
            if row["n"] % 3:
                return {"n": row["n"], "part": 0, "text": row["text"].upper()}
            return [{**row, "part": part} for part in range(4)]
    """
    files = {"a.csv": NUMBERS["a.csv"].replace("\n7,", "\nseven,")}
    rows = {"max_bad": 1, "where": "part <> 2"}

    root = mapped(tmp_path, code, files, {"least": 5}, rows, columns={"n": {"type": "number"}})

    data, found = Dataset(root), rows_of(root)
    expected = [(n, 0, f"WORD {n}") for n in range(5, 30) if n % 3 and n != 7]
    expected += [(n, part, f"word {n}") for n in range(6, 30, 3) for part in (0, 1, 3)]
    assert sorted((row["n"], row["part"], row["text"]) for row in found) == sorted(expected)
    assert [data.trace(i).position for i in range(len(data))] == [row["n"] for row in found]
    summary = summary_of(root)
    for line in ("5 rows left out by rows.map", "24 rows added by rows.map", "1 bad records"):
        assert line in summary
    assert "8 rows left out by rows.where" in summary
    assert "line 9" in next(root.glob("data/shards/*/*/quarantine.jsonl")).read_text()


def test_the_rows_made_from_one_are_shuffled_deduplicated_and_held_out_by_a_column(tmp_path):
    code = """
        def clean(row):
            for n in range(400):
                row["n"] = n % 300
                yield row
    """
    policy = {"dedup": True, "holdout": {"fraction": 0.3, "by": "n"}}

    root = mapped(tmp_path, code, {"a.csv": "n,text\n0,only\n"}, rows=policy)

    train, held = ([row["n"] for row in rows_of(root, s)] for s in ("train", "validation"))
    assert sorted(train + held) == list(range(300))
    assert 60 < len(held) < 120
    assert abs(np.corrcoef(train, range(len(train)))[0, 1]) < 0.25


def test_the_rows_made_from_one_record_take_one_side(tmp_path):
    code = """
        def clean(row):
            document = int(row["n"]) % 15
            return [{"document": document, "part": part} for part in range(5)]
    """
    root = mapped(tmp_path, code, rows={"holdout": {"fraction": 0.4}})
    train, held = ({row["document"] for row in rows_of(root, s)} for s in ("train", "validation"))
    assert train and held and not train & held

    with pytest.raises(Error, match=r"a\.csv, line 2 would go to train and to test.*holdout\.by"):
        mapped(root, code, rows={"holdout": {"splits": {"test": "part > 2"}}})


@pytest.mark.slow
def test_bytes_depend_on_neither_workers_nor_budget_even_if_the_function_draws(tmp_path):
    code = """
        import random
        def clean(row):
            words = " ".join(set(row["text"].split()))
            return [{"seen": repr(row.get("late", "absent")), "words": words}] * random.randrange(3)
    """
    lines = [json.dumps({"text": f"a b c d {n} " + "x" * 900}) for n in range(3000)]
    lines[2500], lines[1200] = json.dumps({"text": "e", "late": 2.5}), "{broken"
    files, rows = {"a.jsonl": "\n".join(lines)}, {"max_bad": 1}

    builds = [
        shard_bytes(mapped(tmp_path / memory, code, files, rows=rows, runtime=runtime))
        for memory, workers in (("6MB", 1), ("1GB", 3))
        for runtime in [{"memory": memory, "workers": workers}]
    ]

    assert builds[0]
    assert builds[0] == builds[1]


def test_a_function_that_changes_nothing_stores_what_no_function_does(tmp_path):
    moment = datetime.datetime(2026, 6, 1, 12, tzinfo=datetime.UTC)
    table = pa.table(
        {
            "small": pa.array([1, None], pa.int8()),
            "real": pa.array([0.1, 2], pa.float32()),
            "huge": pa.array([2**64 - 1, 0], pa.uint64()),
            "money": pa.array([decimal.Decimal("1.50"), None], pa.decimal128(9, 2)),
            "at": pa.array([moment, None], pa.timestamp("ms", "UTC")),
            "ids": pa.array([[1, 2], []], pa.list_(pa.int32())),
            "grid": pa.FixedShapeTensorArray.from_numpy_ndarray(np.ones((2, 2, 3), np.uint8)),
            "point": pa.array([[1, 2], [3, 4]], pa.list_(pa.float32(), 2)),
            "nested": pa.array([{"x": 1}, None], pa.struct([("x", pa.int16())])),
            "pairs": pa.array([[("a", 1)], []], pa.map_(pa.string(), pa.int32())),
            "nothing": pa.array([None, None], pa.string()),
            "kind": [1, 0],
        }
    )
    features = {"kind": {"_type": "ClassLabel", "names": ["dog", "cat"]}}
    table = table.replace_schema_metadata(
        {"huggingface": json.dumps({"info": {"features": features}})}
    )
    files = {
        "a.parquet": table,
        "b.csv": 'age,code,extra\n41,007,"{""a"": 1}"\n,12,"""text"""\n',
        "c.jsonl": '{"extra": {"hours": 2}}\n{"extra": "words"}\n{"extra": [1.0]}\n',
    }
    code = """
        def clean(row):
            assert row.get("kind") in ("cat", "dog", None) and row.get("age") in ("41", "", None)
            assert "grid" not in row or row["grid"].shape == (2, 3)
            return row
    """
    columns = {"extra": {"type": "json"}}

    plain = Dataset(build(tmp_path / "plain", files, columns=columns))
    same = Dataset(mapped(tmp_path / "same", code, files, columns=columns))

    assert same.to_arrow().equals(plain.to_arrow(), check_metadata=True)
    assert same.classes == plain.classes == {"kind": ["dog", "cat"]}


@pytest.mark.slow
def test_new_columns_can_be_tokenized_learned_from_and_kept_as_json(tmp_path):
    code = """
        import numpy as np
        def clean(row):
            return {"line": row["text"] * 2, "meta": {row["n"]: 1}, "eye": np.eye(2, dtype="f4")}
    """
    line = {"type": "text", "tokenizer": "bytes", "max_length": "p100"}

    data = Dataset(mapped(tmp_path, code, columns={"line": line, "meta": {"type": "json"}}))

    row = next(data[i] for i in range(len(data)) if "12" in data[i]["meta"])
    assert (bytes(row["line"]), row["meta"]) == (b"word 12word 12", {"12": 1})
    assert (row["eye"], data.columns["eye"].shape) == ([1, 0, 0, 1], (2, 2))


def test_only_new_files_and_edited_code_run_the_function_again(tmp_path, caplog):
    code = """
        from lib import rules
        def clean(row, words):
            with open("../calls", "a") as file:
                print(row["n"], file=file)
            return {**row, "text": rules.PREFIX + open(words).read() + open("other.txt").read()}
    """
    root, log = tmp_path / "p", tmp_path / "calls"
    (root / "lib").mkdir(parents=True)
    files = {"lib/rules.py": "from .deep import PREFIX", "lib/deep.py": "PREFIX = 'a'"}
    for name, text in {**files, "words.txt": "b", "other.txt": "c"}.items():
        (root / name).write_text(text)

    def calls_after(name, text):
        log.write_text("")
        (root / name).write_text(text)
        for stage in STAGES:
            run_stage(stage, Project(root), load_params(Project(root)))
        return len(log.read_text().split()), {row["text"] for row in rows_of(root)}

    mapped(root, code, args={"words": "words.txt"})

    assert "rows.map read other.txt. An edit there will not rebuild" in caplog.text
    assert calls_after("unrelated.py", "x = 1") == (0, {"abc"})
    assert calls_after("raw/b.csv", "n,text\n30,new\n") == (1, {"abc"})
    assert calls_after("lib/deep.py", "PREFIX = 'A'") == (31, {"Abc"})
    assert calls_after("words.txt", "B") == (31, {"ABc"})
    assert not list(root.rglob("__pycache__"))


def test_a_file_or_folder_in_args_is_watched_outside_the_project(tmp_path):
    root, lists, single = tmp_path / "p", tmp_path / "lists", tmp_path / "single.txt"
    for folder in (root, lists):
        folder.mkdir()
    single.write_text("a")
    (lists / "a.txt").write_text("a")
    args = {"file": str(single), "folders": ["../lists"], "not": ["/", ".", "", str(tmp_path)]}
    rows = Rows.model_validate({"map": {"function": "json:dumps", "args": args}})

    def pipeline():
        return RowPipeline(rows, StepContext(root, {}, 1))

    assert pipeline().dependencies() == ["../lists", str(single)]
    identities = [pipeline().digest_parts("train")]
    for path in (single, lists / "a.txt", lists / "new.txt"):
        path.write_text("b")
        identities.append(pipeline().digest_parts("train"))
    assert len(set(map(tuple, identities))) == 4

    moved = tmp_path.rename(tmp_path.with_name(f"{tmp_path.name}-moved"))
    rows = Rows.model_validate({"map": {"function": "json:dumps", "args": {"a": "../lists"}}})
    there = RowPipeline(rows, StepContext(moved / "p", {}, 1)).digest_parts("train")
    moved.rename(tmp_path)
    assert pipeline().digest_parts("train") == there


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (
            "return json.loads('{') if row['n'] == '3' else row",
            r"a\.csv, line 5: .*prep:clean failed: JSONDecodeError.*\(prep\.py, line 3\)",
        ),
        ("return {'a': row['txt']}", r"line 2: .*KeyError: 'txt'.*Did you mean 'text'"),
        ("return True", r"line 2: .*returned a bool as a row"),
        ("return {'a': 1 if row['n'] == '3' else 'x'}", r"a\.csv: .*values for 'a'.*type: json"),
        ("os.kill(os.getpid(), 9)", r"a\.csv: .*lack of memory"),
        ("return None", r"rows\.map.* no rows"),
        ("return (", r"cannot be imported: SyntaxError.*prep\.py, line 3"),
        ("open('prep.py', 'a').write('#'); return row", "edited during the build"),
        ("os.path.exists('prep.py') and os.remove('prep.py'); return row", "edited during"),
    ],
)
def test_a_failing_function_stops_the_build_and_is_not_quarantined(tmp_path, body, message):
    before = set(psutil.Process().children())

    with pytest.raises(Error, match=message):
        mapped(tmp_path, f"import json, os\ndef clean(row):\n    {body}\n", rows={"max_bad": 99})

    assert set(psutil.Process().children()) <= before


@pytest.mark.parametrize(
    ("given", "message"),
    [("prep:claen", "Did you mean 'clean'"), ("prep.clean", "expected module:function")],
)
def test_a_misnamed_function_is_refused(tmp_path, given, message):
    with pytest.raises(Error, match=message):
        mapped(tmp_path, "def clean(row): ...", rows={"map": given})
