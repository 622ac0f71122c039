"""The params.yaml that `init` writes, or adds to."""

import json
from collections.abc import Sequence

from shardmill.params.parser import parse_params, read_sections
from shardmill.params.sections import Params
from shardmill.pipeline.user_yaml import UserYaml
from shardmill.project import PARAMS, RAW, Project

_SOURCES = """\
sources:                        # a list for each split
  train:                        # url: a file, folder, glob, archive, http(s):// or s3://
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
  max_bad: 0                    # bad records to quarantine before the build stops
  dedup: false                  # drop exact duplicates
  holdout: null                 # such as {fraction: 0.1}: a validation split taken from train
""",
    "shuffle": """\
shuffle:
  seed: 0
  shard_size: 64MB
  shards: null                  # a number of shards, in place of shard_size
  compression: null             # zstd or lz4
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


def completed_params(project: Project, urls: Sequence[str]) -> tuple[str, Params]:
    """The user's params.yaml with the sections that it lacks, and with `urls` in train."""
    path = project / PARAMS
    present = read_sections(path.read_bytes() if path.exists() else b"")
    sections = {"sources": _SOURCES + "".join(map(_entry, urls or [RAW])), **_SECTIONS}
    document = UserYaml.read(path).followed_by([s for n, s in sections.items() if n not in present])
    params = parse_params(document.text.encode())
    known = {entry.url for entry in params.sources.get("train", ())}
    if "sources" in present and (new := [{"url": url} for url in urls if url not in known]):
        document.fields["sources"].setdefault("train", []).extend(new)
        return document.dumped(), parse_params(document.dumped().encode())
    return document.text, params


def _entry(url: str) -> str:
    return f"    - url: {json.dumps(url, ensure_ascii=False)}\n"
