"""What one batch holds, for a look before a long measurement."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import torch


def probe(batch: object, classes: Mapping[str, Sequence[object]]) -> list[dict[str, Any]]:
    """The key, type, shape and range of each member, with a warning where one looks wrong."""
    return [_facts(key, value, classes.get(key)) for key, value in _members("", batch)]


def _members(key: str, value: object) -> Iterator[tuple[str, object]]:
    if isinstance(value, Mapping):
        for name, member in value.items():
            yield from _members(f"{key}.{name}" if key else str(name), member)
    elif isinstance(value, tuple) or (isinstance(value, list) and not key):
        for position, member in enumerate(value):
            yield from _members(f"{key}[{position}]", member)
    else:
        yield key or "batch", value


def _facts(key: str, value: object, classes: Sequence[object] | None) -> dict[str, Any]:
    facts: dict[str, Any] = {"key": key, "type": type(value).__name__, "shape": []}
    if isinstance(value, np.ndarray) and value.dtype.kind in "biuf":
        value = torch.tensor(value)
    if isinstance(value, list):
        kinds = sorted({type(member).__name__ for member in value})
        return facts | {"type": f"list of {' or '.join(kinds)}", "shape": [len(value)]}
    if not isinstance(value, torch.Tensor):
        return facts
    facts |= {"type": str(value.dtype).removeprefix("torch."), "shape": list(value.shape)}
    if value.is_complex() or value.is_sparse:
        return facts
    numbers = (value.double() if value.is_floating_point() else value).numpy(force=True)
    finite = numbers[np.isfinite(numbers)]
    if finite.size < numbers.size:
        facts["warning"] = f"{numbers.size - finite.size} values are NaN or infinite"
    if finite.size:
        facts["range"] = low, high = finite.min().item(), finite.max().item()
        if classes is not None:
            facts["classes"] = count = _class_count(classes)
            if low < 0 or high >= count:
                facts["warning"] = f"labels should lie in 0..{count - 1}"
    return facts


def _class_count(classes: Sequence[object]) -> int:
    """The outputs that a model needs. Integer labels keep their values, gaps included."""
    return max([len(classes), *(name + 1 for name in classes if isinstance(name, int))])
