"""The docs' commands and snippets run, their params are valid, and their links lead somewhere.

The tutorial runs in order from a checkout, and each other page in a small project with two
revisions. A block under `<!-- not run -->` is left out.
"""

import re
import shutil
import subprocess
import sys
from pathlib import Path
from typing import get_args

import pytest
import yaml
from pydantic import BaseModel

from shardmill.cli.main import COMMANDS
from shardmill.kinds.table import KINDS, kind_named
from shardmill.params.parser import parse_params
from shardmill.params.row_keys import Rows
from shardmill.params.sections import Params
from shardmill.params.step_keys import ROW_STEPS, row_step_class
from tests.projects import make_project, prefect_server, publish, run, tags, write_rows  # noqa: F401
from tests.real_tokenizers import fetch_embedder

CHECKOUT = Path(__file__).parents[1]
PAGES = [CHECKOUT / "README.md", *sorted((CHECKOUT / "docs").glob("*.md"))]
TUTORIAL = [
    PAGES[0],
    *(CHECKOUT / "docs" / f"{name}.md" for name in ("build", "refresh", "revisions", "loading")),
]
CURATION = CHECKOUT / "docs" / "curation.md"
IN_SHELL = """
import os, subprocess
done = subprocess.run(["bash", "-ec", {code!r} + "pwd"], stdout=subprocess.PIPE, check=True)
os.chdir(done.stdout.splitlines()[-1])
"""


def blocks(page, *languages):
    pattern = r"^(<!-- not run -->\n+)?```(\w*)\n(.*?)^```$"
    found = re.findall(pattern, page.read_text(), re.MULTILINE | re.DOTALL)
    return [(kind, code) for skipped, kind, code in found if kind in languages and not skipped]


@pytest.fixture(scope="module")
def published(tmp_path_factory):
    folder = tmp_path_factory.mktemp("docs")
    sources = {"train": [{"url": "raw/*.csv"}], "test": [{"url": "raw/test"}]}
    root = make_project(folder / "project", remote="../../remote", sources=sources)
    write_rows(root / "raw" / "test" / "a.csv", range(1000, 1050))
    publish(root)
    write_rows(root / "raw" / "b.csv", range(200, 260))
    publish(root)
    return folder


def follow(pages, folder, server):
    found = [block for page in pages for block in blocks(page, "sh", "python")]
    steps = [code if kind == "python" else IN_SHELL.format(code=code) for kind, code in found]
    (script := folder.parent / "page.py").write_text("\n".join(steps))
    return run(folder, sys.executable, script, env={"PREFECT_API_URL": server})


@pytest.mark.slow
def test_the_tutorial_runs_in_order(tmp_path, prefect_server):  # noqa: F811
    shutil.copytree(CHECKOUT / "raw", tmp_path / "checkout/raw")
    assert follow(TUTORIAL, tmp_path / "checkout", prefect_server).returncode == 0
    assert tags(tmp_path / "reviews") == ["data-v1", "data-v2"]
    assert run(tmp_path / "reviews", "shardmill", "verify", "--all", "--remote").returncode == 0


@pytest.mark.slow
def test_curating_a_corpus_scores_each_row_once(tmp_path, prefect_server):  # noqa: F811
    fetch_embedder()
    (tmp_path / "start").mkdir()
    log = follow([CURATION], tmp_path / "start", prefect_server).stderr
    assert tags(tmp_path / "corpus") == ["data-v1", "data-v2", "data-v3"]
    lines = re.findall(r"score: (\d+) rows in, \d+ out, [\d.]+ s(?:, (\d+) rows from)?", log)
    (first, _), (second, cached_second), (third, cached_third) = lines
    assert int(first) < int(second) == int(third)
    assert "wrote generation 1 whole, kept 1 unchanged" in log
    assert not cached_second  # the first file was not even read
    tests = (tmp_path / "corpus/raw/test/with.jsonl").read_text().count("\n")
    assert int(third) - tests <= int(cached_third) < int(third)


@pytest.mark.slow
@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if blocks(page, "sh", "python") and page not in (*TUTORIAL, CURATION)],
    ids=lambda page: page.name,
)
def test_commands_and_snippets_run(page, published, tmp_path, prefect_server):  # noqa: F811
    subprocess.run(["cp", "-a", f"{published}/.", tmp_path], check=True)
    write_rows(tmp_path / "project/raw/train/a.csv", range(100))  # as in the checkout
    assert follow([page], tmp_path / "project", prefect_server).returncode == 0


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_params_are_valid_and_links_lead_somewhere(page):
    for _, code in blocks(page, "yaml"):
        fields = yaml.safe_load(code)
        assert fields.keys() <= Params.model_fields.keys()
        parse_params(yaml.safe_dump({"sources": {"train": [{"url": "raw"}]}, **fields}).encode())
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]


def keys_in(annotation):
    """The keys of every model within a type."""
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        for name, field in annotation.model_fields.items():
            yield field.alias or name
            yield from keys_in(field.annotation)
    for argument in get_args(annotation):
        yield from keys_in(argument)


def test_the_reference_names_every_key_command_and_export():
    import shardmill

    reference = (CHECKOUT / "docs" / "reference.md").read_text()
    steps = [mark.step_class().Params for mark in Rows.step_keys().values()]
    steps += [row_step_class(kind).Params for kind in ROW_STEPS]
    keys = [key for model in (Params, *map(kind_named, KINDS), *steps) for key in keys_in(model)]
    assert {"url", "holdout", "args", "vocab_size"} <= set(keys)
    missing = [
        n for n in (*keys, *COMMANDS, *shardmill.__all__) if not re.search(rf"\b{n}\b", reference)
    ]
    assert not missing
