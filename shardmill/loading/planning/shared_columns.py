"""The columns that a loader reads, in types that hold the values of every dataset of its mix."""

from collections.abc import Sequence

import pyarrow as pa

from shardmill.base.errors import Error, suggest
from shardmill.formats.manifest import Column, encode_type
from shardmill.loading.planning.mix import Mix


def shared_columns(mix: Mix, names: Sequence[str] | None) -> dict[str, Column]:
    """Returns the named columns, or all, and refuses those that the datasets disagree on."""
    if names is None:
        names = list(dict.fromkeys(name for data in mix.datasets for name in data.columns))
    elif not (isinstance(names, list | tuple) and names and all(isinstance(n, str) for n in names)):
        raise Error(f'columns is {names!r}. Give a list of names, as in ["text", "label"].')
    for data in mix.datasets:
        if missing := [name for name in names if name not in data.columns]:
            remedy = suggest(missing[0], data.columns)
            if len(mix.datasets) > 1:
                remedy = "Name the columns that all the datasets have, with columns=[...]."
            raise Error(f"{data!r} has no column {missing[0]!r}. {remedy}")
    return {name: _shared_column(mix, name) for name in names}


def _shared_column(mix: Mix, name: str) -> Column:
    """One column that holds each dataset's values, provided that they mean the same."""
    shared, all_classes = mix.datasets[0].columns[name], mix.classes.get(name, [])
    for data in mix.datasets:
        column, classes = data.columns[name], data.classes.get(name, [])
        arrow_type = _wider(shared.arrow_type, column.arrow_type)
        if arrow_type is None or (column.type, column.shape) != (shared.type, shared.shape):
            cause = f"is {column.describe()}, not {shared.describe()}. Declare one type"
        elif _tokenizer(column) != _tokenizer(shared):
            cause = "has another tokenizer. Name the same tokenizer.json"
        elif column.sample_rate != shared.sample_rate:
            cause = "has another sample_rate. Give the same"
        elif (column.mean, column.std) != (shared.mean, shared.std):
            cause = "is standardized differently. Build them as one project, or remove standardize"
        elif column.follows != shared.follows:
            cause = "belongs to another sequence. Declare it alike"
        elif classes != all_classes[: len(classes)]:
            cause = "numbers its classes differently. Declare the same classes"
        else:
            if arrow_type != shared.arrow_type:
                shared = Column(**{**shared.model_dump(), "arrow": encode_type(arrow_type)})
            continue
        raise Error(
            f"Column {name!r} cannot be mixed: in {data!r} it {cause} in each params.yaml, or "
            "leave the column out with columns=[...]."
        )
    return shared


def _wider(first: pa.DataType, second: pa.DataType) -> pa.DataType | None:
    schemas = [pa.schema([("", arrow_type)]) for arrow_type in (first, second)]
    try:
        return pa.unify_schemas(schemas, promote_options="permissive").types[0]
    except pa.ArrowException:
        return None


def _tokenizer(column: Column) -> object:
    return getattr(column.tokenizer, "md5", column.tokenizer)
