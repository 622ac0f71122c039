"""A misspelt column or argument under `rows` is refused before a model is even made."""

import pytest

from shardmill import Error
from shardmill.jobs.user_code import require_defined
from tests.rows.stepping import SPLITS, ids_of, noted, stepped, write_code

FILES = {
    "train/a.csv": "id,text\n1,one thing\n2,another\n",
    "test/a.csv": "id,text\n3,a third\n",
    "stars.csv": "id,stars\n1,5\n",
}
CODE = """
    class Scorer:
        def __init__(self):
            note("made")
        def __call__(self, row):
            others = {f"{name}{end}": 1 for name in row for end in ("_n", 2, "s")}
            return row | others | {"score": 1}
"""
STEPS = [
    {"join": "raw/stars.csv", "by": "id"},
    {"map": "prep:Scorer", "processes": 1},
    {"decontaminate": "text", "against": "test"},
]


@pytest.mark.parametrize(
    ("steps", "rows", "message"),
    [
        ([], {"key": "idd"}, "rows.key: train/a.csv has no column 'idd'. Did you mean 'id'"),
        ([], {"dedup": {"by": "txet"}}, "rows.dedup.by: .* Did you mean 'text'"),
        ([], {"holdout": {"by": "strs", "fraction": 0.5}}, "holdout.by: .* Did you mean 'stars'"),
        ([{"where": "scor > 0"}], {}, "rows.steps.where: .* Did you mean 'score'"),
        ([{"decontaminate": "texd", "against": "test"}], {}, "Did you mean 'text'"),
    ],
)
def test_a_misspelt_column_is_refused_before_the_model_is_made(tmp_path, steps, rows, message):
    write_code(tmp_path, CODE)
    with pytest.raises(Error, match=message):
        stepped(tmp_path, STEPS + steps, FILES, rows, sources=SPLITS)
    assert not noted(tmp_path)


def test_a_column_whose_name_a_function_works_out_is_taken(tmp_path):
    write_code(tmp_path, CODE)
    steps = [*STEPS, {"where": "score + text_n + text2 + texts = 4"}]
    stepped(tmp_path, steps, FILES, sources=SPLITS, columns={"texts": {"type": "number"}})
    assert ids_of(tmp_path) == [1, 2]


@pytest.mark.parametrize(
    ("code", "is_refused"),
    [
        ("def f(row, *, least): ...", True),
        ("class f:\n def __init__(self, least): ...", True),
        ("def f(row, /, lest): ...", False),
        ("def f(row, **others): ...", False),
        ("@wrap\ndef f(row): ...", False),
        ("def f(row): ...\nf = wrap(f)", False),
        ("class f(Base):\n class Inner:\n  def __init__(self): ...", False),
    ],
)
def test_an_argument_is_refused_only_if_the_definition_plainly_lacks_it(tmp_path, code, is_refused):
    (tmp_path / "prep.py").write_text(code)
    if is_refused:
        with pytest.raises(Error, match="takes no argument 'lest'. Did you mean 'least'"):
            require_defined(tmp_path, "prep:f", ["lest"])
    else:
        require_defined(tmp_path, "prep:f", ["lest"])
