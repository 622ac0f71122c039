"""An image column's `resize`, which the masks and boxes of its row follow."""

import re
from collections.abc import Mapping
from typing import Any

import pyarrow as pa

from shardmill.base.errors import Error
from shardmill.compute.lists import leaf_type
from shardmill.kinds.image import BOXES, Image
from shardmill.kinds.kind import ColumnKind

_Factors = tuple[float, float]

_MASK_NAME = re.compile(r"(.*_)?masks?", re.IGNORECASE)
_JPEG = b"\xff\xd8\xff"


def shrunk_columns(
    arrays: Mapping[str, pa.Array], kinds: Mapping[str, ColumnKind], source: str
) -> dict[str, pa.Array]:
    """Make the columns of a converted chunk that `resize` changes."""
    images = {n: kind for n, kind in sorted(kinds.items()) if isinstance(kind, Image)}
    images = {n: kind for n, kind in images.items() if n in arrays and not kind.drop}
    resized = {name: kind for name, kind in images.items() if kind.resize}
    if not resized:
        return {}
    from shardmill.compute.smaller_image import shrunk

    has_boxes = BOXES in arrays and not (BOXES in kinds and kinds[BOXES].drop)
    if has_boxes and all(kind.boxes is None for kind in resized.values()):
        raise Error(
            f"{source}: columns.{min(resized)} has resize, and {BOXES!r} would no longer fit it. "
            f"Add `boxes: {BOXES}` to scale them with it, or `boxes: false` to leave them alone."
        )
    changed: dict[str, pa.Array] = {}
    for name, kind in images.items():
        is_mask = bool(_MASK_NAME.fullmatch(name)) if kind.mask is None else kind.mask
        if not (kind.resize or is_mask):
            continue
        files = arrays[name].to_pylist()
        if kind.mask is None and not is_mask and name != "image" and len(images) > 1:
            _require_photos(name, files, source)
        side = kind.resize or max(other.resize or 0 for other in resized.values())
        results = [shrunk(file, side, is_mask) if file else (file, (1, 1)) for file in files]
        changed[name] = pa.array([file for file, _ in results], pa.binary())
        if kind.boxes and kind.boxes in arrays and not kinds[kind.boxes].drop:
            if kind.boxes in changed:
                raise Error(f"Two image columns have `boxes: {kind.boxes}`. Keep it on one.")
            factors = [pair for _, pair in results]
            keeps_type = kinds[kind.boxes].dtype is not None
            try:
                changed[kind.boxes] = _scaled_boxes(arrays[kind.boxes], factors, keeps_type)
            except ValueError:
                raise Error(
                    f"{source}: columns.{name}.boxes names {kind.boxes!r}, which does not hold "
                    "boxes of four numbers each. Name another column."
                ) from None
    return changed


def _require_photos(name: str, files: list[bytes | None], source: str) -> None:
    """Refuse files that may be masks, whose pixels look like any others but must not be blended."""
    if not all(file.startswith(_JPEG) for file in files if file):
        raise Error(
            f"{source}: columns.{name} has resize, and may hold the masks of another image. Add "
            "`mask: true` to keep its values exact, or `mask: false` to blend them as a photo's."
        )


def _scaled_boxes(boxes: pa.Array, factors: list[_Factors], keeps_type: bool) -> pa.Array:
    """Scale each row's boxes. Whole numbers become floats, or with `keeps_type` are rounded."""
    are_whole = pa.types.is_integer(leaf_type(boxes.type))

    def scaled(values: list[Any] | None, pair: _Factors) -> list[Any] | None:
        if not values:
            return values
        if any(isinstance(value, list) for value in values):
            return [scaled(value, pair) for value in values]
        if len(values) % 4:
            raise ValueError
        numbers = [None if v is None else v * pair[n % 2] for n, v in enumerate(values)]
        return [v and round(v) for v in numbers] if are_whole and keeps_type else numbers

    rows = [scaled(row, pair) for row, pair in zip(boxes.to_pylist(), factors, strict=True)]
    return pa.array(rows, _of_floats(boxes.type) if are_whole and not keeps_type else boxes.type)


def _of_floats(lists: pa.DataType) -> pa.DataType:
    if pa.types.is_fixed_size_list(lists):
        return pa.list_(_of_floats(lists.value_type), lists.list_size)
    return pa.list_(_of_floats(lists.value_type)) if pa.types.is_list(lists) else pa.float32()
