"""`standardize`, `min_count` and `unknown`, which are fitted on train and apply to every split."""

from collections import Counter
from collections.abc import Mapping

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardmill.base.errors import Error
from shardmill.base.remarks import count
from shardmill.columns.convert import Converter
from shardmill.columns.evidence import Seen, settle_column
from shardmill.columns.label_lists import without_repeats
from shardmill.columns.labels import class_name, grow_classes
from shardmill.columns.moments import RunningMoments, feature_count, features_of, standardized
from shardmill.compute.lists import is_listlike, items_of, lengths_of, lists_from
from shardmill.compute.rejected import Rejected
from shardmill.formats.columns_lock import Moments
from shardmill.kinds.kind import Classes
from shardmill.kinds.label import Label
from shardmill.kinds.number import MEAN

UNKNOWN = 0  # the number of the class that `unknown` names


class ClassCounter:
    """Fits the classes of a label column that has `unknown`."""

    def __init__(self, name: str, params: Label) -> None:
        self._name, self._params = name, params
        self._counts: Counter[str] = Counter()

    def add(self, labels: pa.Array) -> None:
        found = items_of(labels).drop_null().cast(pa.string()).value_counts()
        names, counts = (column.to_pylist() for column in found.flatten())
        self._counts.update(dict(zip(names, counts, strict=True)))

    def finish(self) -> tuple[str, ...]:
        """List `unknown`, and then the classes that are common enough, sorted."""
        params = self._params
        common = [name for name, times in self._counts.items() if times >= params.min_count]
        classes = grow_classes((class_name(params.unknown),), common, integers=False)
        if len(classes) == 1:
            remedy = "Lower min_count." if params.min_count > 1 else "Add labelled rows."
            raise Error(
                f"columns.{self._name}: no class occurs {params.min_count:,} or more times in "
                f"train, so every label would become {params.unknown!r}. {remedy}"
            )
        return tuple(map(str, classes))


class MomentsFitter:
    """Fits the moments of a column that has `standardize`."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._running: RunningMoments | None = None
        self._shape: tuple[int, ...] = ()

    def add(self, values: pa.Array, seen: Seen) -> None:
        if not len(items_of(values)):  # empty sequences do not show the shape of a step
            return
        if is_listlike(values.type):
            self._shape = settle_column(self._name, seen).shape
        features = feature_count(self._shape)
        self._running = self._running or RunningMoments(features)
        self._running.add(features_of(values, features))

    def finish(self) -> Moments:
        mean, std = (self._running or RunningMoments(1)).finish()
        for place in np.flatnonzero(~np.isfinite(mean + std))[:1]:
            which = f"its feature {place}" if self._shape else "it"
            cause = "no value" if std[place] == 1 else "values too large to square"
            raise Error(
                f"columns.{self._name} cannot be standardized, as {which} has {cause} in train. "
                "Correct the data, or remove standardize."
            )
        if self._shape:
            return Moments(mean=mean.tolist(), std=std.tolist())
        return Moments(mean=mean.item(), std=std.item())


def fitted_columns(
    arrays: Mapping[str, pa.Array], converters: Mapping[str, Converter], source: str
) -> dict[str, pa.Array]:
    """Apply what was fitted to each of a chunk's converted columns that has any."""
    fitted = {}
    for name in sorted(converters.keys() & arrays.keys()):
        converter = converters[name]
        recipe = converter.recipe
        if recipe.classes:
            fitted[name] = _numbered(name, arrays[name], recipe.classes, recipe.params.multiple)
        elif recipe.moments:
            try:
                fitted[name] = _standardized(arrays[name], recipe.moments, converter)
            except Rejected as error:
                raise Error(f"{source}: column {name!r} cannot be standardized: {error}") from None
    return fitted


def _numbered(name: str, labels: pa.Array, classes: Classes, is_set: bool) -> pa.Array:
    """Number labels by the fitted classes, and the rest as unknown. Unlabelled rows stay null."""
    names = items_of(labels).cast(pa.string())
    numbers = pc.index_in(names, pa.array(classes, pa.string())).cast(pa.int64())
    count(f"labels of {name!r} became {classes[UNKNOWN]!r}", numbers.null_count - names.null_count)
    numbers = pc.if_else(names.is_valid(), numbers.fill_null(UNKNOWN), None)
    if not is_listlike(labels.type):
        return numbers
    lists = lists_from(numbers, lengths_of(labels), labels)
    return without_repeats(lists) if is_set else lists


def _standardized(values: pa.Array, moments: Moments, converter: Converter) -> pa.Array:
    params, features = converter.recipe.params, feature_count(converter.shape)
    if items_of(values).type == pa.null() and is_listlike(values.type):
        return values  # empty sequences, whose type others settle
    if features != moments.features:
        raise Rejected(
            f"it has {features:,} features, but was fitted with {moments.features:,}. Declare its "
            "shape, which also fits it again."
        )
    try:
        scaled = standardized(values, moments, params.dtype or "float32")
    except Rejected:
        raise Rejected("a value lies too far from the mean for its dtype. Widen that.") from None
    if params.missing == MEAN:
        return pc.if_else(
            pc.is_null(scaled, nan_is_null=True), pa.scalar(0.0).cast(scaled.type), scaled
        )
    return scaled
