"""Samples of the keys under `rows`, and of the order in which rows are stored."""

from tests.formats.correction_samples.sample import Sample, jsonl

DAYS = "id,user,day\n" + "".join(f"{n},u{n % 9},2024-01-{n % 28 + 1:02}\n" for n in range(60))
MANY = {
    "a.csv": "id,text\n" + "".join(f"{n},{'x' * (n % 50)}\n" for n in range(400)),
    "b.jsonl": jsonl(*({"id": n, "text": "y"} for n in range(400, 500))),
}
TWICE = "def twice(row):\n    return [{**row, 'part': part} for part in range(2)]\n"
MAP = """\
import numpy as np

def change(row, times):
    if row["id"] == "1":
        return None
    if row["id"] == "2":
        return [row | {"text": word} for word in row["text"].split()]
    return row | {"twice": row["id"] * times, "steps": np.arange(times), "more": {"a": [0.5]}}
"""


def shaped(files, **rows):
    return Sample(files, params={"rows": rows})


SAMPLES = {
    "shuffle": [
        Sample(MANY),
        Sample(MANY, params={"shuffle": {"seed": 7, "shard_size": "6kB"}}),
        Sample(MANY, params={"shuffle": {"shards": 3, "compression": "zstd"}}),
    ],
    "wide blocks": [
        Sample({"a.parquet": {name: range(300) for name in ["id", *(f"c{n}" for n in range(40))]}}),
    ],
    "dedup": [
        shaped(
            {
                "a.csv": "n,text\n12,a\n12.0,a\n12,A\n,a\n3,é\n",
                "b.jsonl": jsonl({"text": "a", "n": 12}, {"n": 3, "text": "e\u0301"}),
                "c.jsonl": jsonl({"text": "a"}),
                "d.csv": ",n,text\n0,12,a\n1,4,a\n",
            },
            dedup=True,
        ),
        shaped(
            {
                "a.csv": "n,text\n1,one two three four five six\n2,One two three four five; six!\n"
                "3,one two three four five ten\n4,\n5,\n6,one\n7,One\n8,one\n"
            },
            dedup={"by": "text", "near": 0.8},
        ),
    ],
    "holdout": [
        shaped({"a.csv": DAYS}, holdout={"fraction": 0.3}),
        shaped(
            {"a.csv": "id,text\n" + "".join(f"{n},a b\n" for n in range(9)), "../rows.py": TWICE},
            map="rows:twice",
            holdout={"fraction": 0.3},
        ),
        shaped({"a.csv": DAYS}, holdout={"by": "user", "splits": {"validation": 0.3, "test": 0.3}}),
        shaped({"a.csv": DAYS}, holdout={"splits": {"test": "day >= '2024-01-25'"}}),
        Sample(
            {"a.csv": "v\n" + "".join(f"{n} 1\n" for n in range(9))},
            params={"columns": {"v": {"type": "sequence"}}, "rows": {"holdout": {"fraction": 0.3}}},
        ),
    ],
    "map": [
        shaped(
            {"a.csv": "id,text\n1,a\n2,b c\n3,d\n", "../change_rows.py": MAP},
            map={"function": "change_rows:change", "args": {"times": 2}},
        ),
    ],
    "where": [
        shaped(
            {"a.csv": DAYS + "60,,2024-02-01\n,u1,2024-01-01\n"},
            where="(id > 9 AND id <= 20 AND user NOT IN ('u1', 'u2')) OR day >= '2024-01-28' "
            "OR id IS NULL",
        ),
        shaped({"a.csv": "id,x\n1,0.9\n2,nan\n"}, where="x > 0.5"),
    ],
    "join": [
        shaped(
            {
                "a.csv": "id,x\n1,a\n2,b\n,c\n03,d\n",
                "../t.jsonl": '{"id": 1.0, "y": 5}\n{"id": 3, "y": 6}',
            },
            steps=[{"join": "t.jsonl", "by": "id"}],
        ),
    ],
    "decontaminate": [
        shaped(
            {
                "a.csv": "id,text\n1,x One-TWO three\n2,one two x\n3,so: hi!\n4,high\n5,看天气好\n",
                "../t.txt": "one two three four\nHi\n今天气好吗\n",
            },
            steps=[{"decontaminate": "text", "against": "t.txt", "words": 3}],
        ),
    ],
    "reasons": [
        Sample(
            {
                "a.csv": "id,kind\n1,cat\n2\nx,cat\n3,cow\n4,\n300,cat\n5,cat,more\n",
                "b.jsonl": b'{"id": 6, "kind": "cat"}\n[1]\n{"id": "\xff"}\n',
            },
            params={
                "columns": {
                    "id": {"type": "number", "dtype": "uint8"},
                    "kind": {"type": "label", "classes": ["cat"]},
                },
                "rows": {"max_bad": 20},
            },
        ),
    ],
}  # fmt: skip
