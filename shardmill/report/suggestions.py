"""The `columns` lines that a project's rows seem to want, for one that declares none."""

import json
import re
from collections import Counter

import pyarrow as pa
import pyarrow.compute as pc

from shardmill.base.wording import counted
from shardmill.formats.manifest import Column
from shardmill.kinds.table import KINDS, kind_named
from shardmill.revisions.revision import Revision
from shardmill.revisions.shown_rows import stored_blocks

_ROWS, _BYTES, _MOST_LINES = 2000, 4_000_000, 12
_LABEL_NAME = re.compile(r"^y$|(^|[\W_])(label|class|category|target)(_?id)?$", re.IGNORECASE)
_HEADING = (
    "No columns are declared. To get tensors, put these lines in params.yaml, in place of the {} "
    "after `columns:`"
)
_LONGEST_CLASS_NAME = 80


def suggest_columns(revision: Revision) -> list[str]:
    """Suggest lines for a build's summary, from the first rows of the shuffle.

    There may be none.
    """
    manifest = revision.manifest
    split = "train" if "train" in manifest.splits else next(iter(manifest.splits))
    reader, sample = revision.split(split), []
    if not reader.generations:
        return []
    g = max(range(len(reader.generations)), key=lambda g: reader.generations[g].rows)
    length = size = 0
    for batch in stored_blocks(reader, g, list(manifest.columns)):
        sample.append(batch)
        length, size = length + len(batch), size + batch.nbytes
        if length >= _ROWS or size >= _BYTES:
            break
    if not sample:
        return []
    rows = pa.Table.from_batches(sample)
    wanted = (
        (n, _suggested_keys(n, column, rows[n].drop_null()))
        for n, column in manifest.columns.items()
    )
    lines = [f"{_key(n)}: {{{keys}}}" for n, keys in wanted if keys]
    if unshown := len(lines[_MOST_LINES:]):
        lines[_MOST_LINES:] = [f"# and {counted(unshown, 'more column')} to declare likewise"]
    return [_HEADING, *lines] if lines else []


def _suggested_keys(name: str, column: Column, values: pa.ChunkedArray) -> str | None:
    """Guess a column's keys from a sample of its values, none of which is null."""
    if not len(values):
        return None
    if column.type == "text":
        return _keys_for_text(name, values.to_pylist())
    if column.type == "number" and pa.types.is_integer(values.type) and _LABEL_NAME.search(name):
        low, high = pc.min_max(values).as_py().values()
        return "type: label" if low >= 0 and high < len(values) / 2 else None
    if column.type == "bytes":
        return _keys_for_bytes(values)
    if column.type == "sequence" and len(values) > 1:
        return "type: tensor" if len(pc.unique(pc.list_value_length(values))) == 1 else None
    return None


def _keys_for_text(name: str, texts: list[str]) -> str | None:
    if max(map(len, texts)) <= _LONGEST_CLASS_NAME and "" not in texts:
        once = sum(count == 1 for count in Counter(texts).values())
        # The share of values seen once estimates how often a new one would come.
        if _LABEL_NAME.search(name) or (once <= len(texts) / 20 and len(set(texts)) > 1):
            return "type: label"
    # Ids, dates and paths have neither words nor another script.
    is_prose = sum(text.count(" ") > 1 or not text.isascii() for text in texts) > len(texts) / 2
    return "type: text, tokenizer: bytes" if is_prose else None


def _keys_for_bytes(values: pa.ChunkedArray) -> str | None:
    """Suggest the kind whose files start as all these values do."""
    heads = pc.binary_slice(values, 0, 12).to_pylist()
    for kind in KINDS:
        magic = kind_named(kind).MAGIC
        if magic and all(re.match(magic, head, re.DOTALL) for head in heads):
            return f"type: {kind}"
    return None


def _key(name: str) -> str:
    is_plain = (
        name.isascii() and name.isidentifier() and name.lower() not in ("true", "false", "null")
    )
    return name if is_plain else json.dumps(name, ensure_ascii=not name.isprintable())
