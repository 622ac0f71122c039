"""An image column's `resize`, which the masks and boxes of its row follow."""

import re
from collections.abc import Mapping

import pyarrow as pa

from shardmill.base.errors import Error
from shardmill.columns.scaled_boxes import check_boxes, scaled_boxes
from shardmill.compute.boxes import column_and_path
from shardmill.kinds.image import Image, box_names
from shardmill.kinds.kind import ColumnKind

_MASK_NAME = re.compile(r"(.*_)?masks?", re.IGNORECASE)
_JPEG = b"\xff\xd8\xff"


def shrunk_columns(
    arrays: Mapping[str, pa.Array],
    kinds: Mapping[str, ColumnKind],
    shapes: Mapping[str, tuple[int, ...]],
    source: str,
) -> dict[str, pa.Array]:
    """Make the columns of a converted chunk that `resize` changes."""
    images = {n: kind for n, kind in sorted(kinds.items()) if isinstance(kind, Image)}
    images = {n: kind for n, kind in images.items() if n in arrays and not kind.drop}
    resized = {name: kind for name, kind in images.items() if kind.resize}
    if not resized:
        return {}
    from shardmill.compute.smaller_image import shrunk

    check_boxes(resized, arrays, kinds, shapes, source)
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
        factors = [pair for _, pair in results]
        for field in box_names(kind.boxes):
            column, path = column_and_path(field, arrays)
            if column not in arrays:
                continue
            boxes = changed.get(column, arrays[column])
            try:
                changed[column] = scaled_boxes(boxes, kinds.get(column), path, factors)
            except ValueError:
                raise Error(
                    f"{source}: columns.{name}.boxes names {field!r}, which does not hold "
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
