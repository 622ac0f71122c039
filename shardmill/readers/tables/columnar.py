"""What Parquet and Arrow files say about their columns, in the readers' own terms."""

import json
import math
from collections.abc import Callable, Iterator

import numpy as np
import pyarrow as pa

from shardmill.base.errors import Error
from shardmill.readers.limits import MAX_NESTING
from shardmill.readers.reading import CLASSES, NUMBERING, SHAPE, TYPE, batch_of
from shardmill.readers.tables.described import described_metadata


def leaf_types(arrow_type: pa.DataType, place: str, depth: int = 0) -> list[pa.DataType]:
    """Returns the types within all lists and objects, and refuses nesting beyond the limit."""
    if depth > MAX_NESTING:
        raise Error(f"{place} nests values more than {MAX_NESTING} deep. Flatten them.")
    if not arrow_type.num_fields:
        return [arrow_type]
    children = (arrow_type.field(i).type for i in range(arrow_type.num_fields))
    return [leaf for child in children for leaf in leaf_types(child, place, depth + 1)]


def decoded_bytes(batch: pa.RecordBatch) -> int:
    """The size of a batch once its dictionaries are written out."""
    size = 0
    for values in batch.columns:
        if pa.types.is_dictionary(values.type):
            words = values.dictionary
            size += len(values) * (4 + words.get_total_buffer_size() // max(1, len(words)))
        else:
            size += values.get_total_buffer_size()
    return max(size, batch.num_rows, 1)


def interpreter(schema: pa.Schema, place: str) -> Callable[[pa.RecordBatch], pa.RecordBatch]:
    """Returns a function that gives a file's batches the readers' own types and metadata.

    Keeps tensor shapes, and the class names, images and audio of Hugging Face files.
    """
    for field in schema:
        leaf_types(field.type, place)
    if len(set(schema.names)) < len(schema):
        twice = next(name for name in schema.names if schema.names.count(name) > 1)
        raise Error(f"{place} has two columns named {twice!r}. Rename one.")
    features = _features(schema)

    def interpret(batch: pa.RecordBatch) -> pa.RecordBatch:
        columns = zip(batch.schema, batch.columns, strict=True)
        return batch_of(
            [_column(f, values, features.get(f.name, {}), place) for f, values in columns]
        )

    return interpret


def _features(schema: pa.Schema) -> dict[str, dict]:
    """Returns the features that `datasets` noted in a schema, by column."""
    try:
        features = json.loads((schema.metadata or {})[b"huggingface"])["info"]["features"]
        return {name: v if isinstance(v, dict) else {"feature": v} for name, v in features.items()}
    except (KeyError, ValueError, TypeError, AttributeError, RecursionError):
        return {}


def _column(
    field: pa.Field, values: pa.Array, feature: dict, place: str
) -> tuple[pa.Field, pa.Array]:
    """Unwraps a column's Arrow type, and notes its shape, classes or kind of media."""
    kind, names, metadata = feature.get("_type"), feature.get("names"), {}
    if described := described_metadata(field, place):
        metadata = described
    elif isinstance(field.type, pa.FixedShapeTensorType):
        metadata = {SHAPE: json.dumps(field.type.shape)}
        values = _in_logical_order(values, metadata)
    elif isinstance(field.type, pa.BaseExtensionType):
        values = values.storage
    elif pa.types.is_dictionary(field.type):
        values = values.dictionary_decode()
    elif shape := _noted_shape(field):
        metadata = {SHAPE: json.dumps(shape)}
    elif kind == "ClassLabel" and pa.types.is_integer(field.type) and isinstance(names, list):
        metadata = {TYPE: "label", CLASSES: json.dumps([str(name) for name in names])}
    elif field.type.num_fields and (nested := dict(_class_lists(feature))):
        if list(nested) == [""]:
            metadata = {CLASSES: json.dumps(nested[""])}
        else:
            numbers = {f"{path}: {n}": i for path, own in nested.items() for i, n in enumerate(own)}
            metadata = {NUMBERING: json.dumps(numbers)}
    elif kind in ("Image", "Audio") and _holds_bytes(field.type):
        content = values.flatten()[field.type.get_field_index("bytes")]
        if content.null_count > values.null_count:
            raise Error(
                f"{place}: column {field.name!r} gives paths to media, not their bytes. Write the "
                "file again with the bytes embedded, or give the media files as the source."
            )
        values, metadata = content, {TYPE: kind.lower()}
    return pa.field(field.name, values.type, metadata=metadata or None), values


def _class_lists(feature: object, path: str = "") -> Iterator[tuple[str, list[str]]]:
    """Yields each ClassLabel within lists and objects, by the keys that lead to it."""
    if isinstance(feature, list) and feature:
        yield from _class_lists(feature[0], path)
    elif isinstance(feature, dict) and isinstance(names := feature.get("names"), list):
        if feature.get("_type") == "ClassLabel":
            yield path, list(map(str, names))
    elif isinstance(feature, dict):
        for key, inner in feature.items():
            inner_path = path if key == "feature" else f"{path}.{key}".lstrip(".")
            yield from _class_lists(inner, inner_path)


def _noted_shape(field: pa.Field) -> list[int] | None:
    """The shape in a generator's output: of a tensor, or of a sequence's steps."""
    flat = field.type.value_type if pa.types.is_list(field.type) else field.type
    try:
        shape = json.loads((field.metadata or {})[SHAPE])
        fits = all(type(n) is int and n > 0 for n in shape) and math.prod(shape) == flat.list_size
    except (KeyError, ValueError, TypeError, AttributeError, RecursionError):
        return None
    return shape if fits else None


def _holds_bytes(arrow_type: pa.DataType) -> bool:
    return pa.types.is_struct(arrow_type) and arrow_type.get_field_index("bytes") >= 0


def _in_logical_order(tensors: pa.FixedShapeTensorArray, metadata: dict) -> pa.Array:
    """Returns tensors in row-major order, and corrects their shape in `metadata`."""
    order = tensors.type.permutation
    if not order or order == sorted(order):
        return tensors.storage
    logical = np.ascontiguousarray(tensors.to_numpy_ndarray())
    metadata[SHAPE] = json.dumps(logical.shape[1:])
    return pa.FixedSizeListArray.from_arrays(logical.reshape(-1), tensors.storage.type.list_size)
