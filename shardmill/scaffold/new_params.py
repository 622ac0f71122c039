"""The params.yaml that `init` writes, or adds to."""

import json
from typing import Any

from shardmill.params.parser import parse_params, read_sections
from shardmill.params.sections import Params
from shardmill.pipeline.user_yaml import UserYaml
from shardmill.project import PARAMS, RAW, Project
from shardmill.scaffold.splits import Splits

_SOURCES = """\
sources:                        # for each split, a list of files, folders, globs or URLs
"""

_SECTIONS = {
    "columns": """\
# Undeclared columns are kept, with an inferred type. To declare some:
#   columns:
#     text: {type: text, tokenizer: bytes, max_length: 512}
#     category: {type: label}
columns: {}
""",
    "rows": """\
rows:
  key: null                     # a column that names each record for good, such as id
  map: null                     # such as "prep:clean": a function from a row to a row, rows or None
  where: null                   # such as "lang = 'en'": the rows to keep, in SQL
  max_bad: 0                    # bad records to quarantine before the build stops
  dedup: false                  # true drops equal rows, and {by: text, near: 0.8} similar ones
  holdout: null                 # such as {fraction: 0.1}: a validation split taken from train
""",
    "shuffle": """\
shuffle:
  seed: 0
  shard_size: 64MB
  shards: null                  # a number of shards, in place of shard_size
  compression: null             # zstd or lz4
  generation_size: 64GB         # of source files shuffled together; a changed file rewrites as much
""",
    "index": """\
index:
  length: null                  # the column to bucket by; null: the only sequence column
  buckets: 64
""",
    "gates": """\
gates:                          # what stops `shardmill refresh` from publishing
  max_row_drop: 0.1             # the share of a split's rows that may go; null: any
  allow_schema_change: false
  max_quarantined: 0.01         # the share of a split's records that may be bad; null: any
  allow_empty_source: false
  allow_stale_sources: false    # true: build though raw/ is behind sources.lock
  allow_pushing_dropped: false  # true: push the sources though a column has `drop: true`
""",
    "runtime": """\
runtime:                        # never changes the output
  memory: 1GB
  workers: 2
  offline: false
  store: null                   # a folder of downloads shared between projects
  cluster: null                 # {address: ..., exchange: ...} to build on Dask
""",
}


def completed_params(project: Project, splits: Splits) -> tuple[str, Params]:
    """The user's params.yaml with the sections that it lacks, and with `splits` as sources."""
    path = project / PARAMS
    present = read_sections(content := path.read_bytes() if path.exists() else b"")
    listed = "".join(_listed(*item) for item in (splits or {"train": [{"url": RAW}]}).items())
    sections = {"sources": _SOURCES + listed, **_SECTIONS}
    document = UserYaml.of(PARAMS, content)
    document = document.followed_by([s for n, s in sections.items() if n not in present])
    params = parse_params(document.text.encode())
    is_edited = False
    for split, entries in splits.items():
        known = {(e.url, e.options.config) for e in params.sources.get(split, ())}
        if new := [
            e for e in entries if (e["url"], e.get("options", {}).get("config")) not in known
        ]:
            document.fields["sources"].setdefault(split, []).extend(new)
            is_edited = True
    text = document.dumped() if is_edited else document.text
    return text, parse_params(text.encode())


def _listed(split: str, entries: list[dict[str, Any]]) -> str:
    items = (
        "\n      ".join(f"{key}: {json.dumps(v, ensure_ascii=False)}" for key, v in entry.items())
        for entry in entries
    )
    name = split if split.isalpha() else json.dumps(split)
    return f"  {name}:\n" + "".join(f"    - {item}\n" for item in items)
