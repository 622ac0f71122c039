"""The Arrow schema of a split's rows, with all that the manifest says of each column."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from shardmill.formats.column_description import DESCRIPTION, FILE_KEYS, ColumnDescription
from shardmill.formats.manifest import Column, File, Generation, Manifest
from shardmill.revisions.reader import SplitReader


def describe_revision(reader: SplitReader) -> dict[str, ColumnDescription]:
    """Describe each column of a whole split."""
    manifest = reader.manifest
    return {
        name: _description(name, manifest, reader.generations).model_copy(
            update={"is_key": name == manifest.key, "is_length": name == manifest.length}
        )
        for name in manifest.columns
    }


def describe_generation(manifest: Manifest, generation: Generation) -> dict[str, ColumnDescription]:
    """Describe each column of one generation, in a way that later generations leave alone."""
    descriptions = {name: _description(name, manifest, [generation]) for name in manifest.columns}
    for name, counts in generation.class_counts.items():
        used = manifest.classes[name][: np.flatnonzero(counts).max(initial=0) + 1]
        descriptions[name] = descriptions[name].model_copy(update={"classes": used})
    return descriptions


def described_field(
    reader: SplitReader, name: str, description: ColumnDescription, with_files: bool = True
) -> pa.Field:
    """A column's field, which holds its description and perhaps its tokenizer and template."""
    column, text = reader.manifest.columns[name], description.to_text()
    metadata = {DESCRIPTION: text.encode()} if text else {}
    for attribute, key in FILE_KEYS.items():
        if with_files and isinstance(file := getattr(column, attribute), File):
            metadata[key] = reader.read(file)
    return pa.field(name, column.arrow_type, metadata=metadata or None)


def _description(
    name: str, manifest: Manifest, generations: Sequence[Generation]
) -> ColumnDescription:
    column, classes = manifest.columns[name], manifest.classes.get(name)
    tokenizer = column.tokenizer
    return ColumnDescription.model_validate(
        {
            "type": "label" if classes is not None else _hidden_type(column),
            "kind": column.kind,
            "shape": column.shape,
            "classes": classes,
            "has_unlabelled": _has_unlabelled(name, column, generations),
            "multiple": column.multiple,
            "tokenizer": tokenizer.md5 if isinstance(tokenizer, File) else tokenizer,
            "template": column.template and column.template.md5,
            "pad_id": column.pad_id,
            "sample_rate": column.sample_rate,
            "max_length": column.max_length,
            "mean": column.mean,
            "std": column.std,
            "follows": column.follows,
        }
    )


def _hidden_type(column: Column) -> str | None:
    return column.type if column.type in ("image", "audio", "json") else None


def _has_unlabelled(name: str, column: Column, generations: Sequence[Generation]) -> bool:
    if column.type != "label" or column.multiple:
        return False
    return any(sum(g.class_counts.get(name, ())) < g.rows for g in generations)
