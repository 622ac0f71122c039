"""PyTorch's .pt, loaded with `weights_only` so that the file cannot run code."""

import pickle
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import torch

from shardmill.base.errors import Error
from shardmill.readers.archives.archives import zip_members
from shardmill.readers.arrays.array_rows import UNNAMED, ArrayRows, array_chunks, as_steps
from shardmill.readers.input_file import InputFile, damaged
from shardmill.readers.layouts.file_set import chosen_members
from shardmill.readers.reading import Chunk, Reading

_SAFE_TORCH = "2.10"
_RESIDENT_BYTES = 16_000_000


def read(file: InputFile, reading: Reading) -> Iterator[Chunk]:
    if torch.__version__ < _SAFE_TORCH:  # compared as a version, not as text
        raise Error(
            f"{file.place} is not loaded: before PyTorch {_SAFE_TORCH}, a .pt file could run code "
            f"even with `weights_only` (CVE-2026-24747), and this is {torch.__version__}. Upgrade "
            "PyTorch, or save the arrays with numpy.savez."
        )
    with file.on_disk(reading.scratch) as path:
        is_zip = file.head(2) == b"PK"
        if is_zip:
            with zip_members(replace(file, path=path), reading.scratch):
                pass  # applies the limit on expansion
        loaded = _LoadedColumns(path, is_zip, file.place)
        names = chosen_members(list(loaded.columns), reading.source.options.members, file.place)
        for chunk in array_chunks(
            [_rows(name, loaded, file) for name in names], file.place, reading
        ):
            loaded.release(chunk.rows.nbytes)
            yield chunk


class _LoadedColumns:
    """A file's columns. A mapped file is mapped anew now and then, to free the pages read."""

    def __init__(self, path: Path, is_mapped: bool, place: str) -> None:
        self._load = lambda: _columns(_load(path, is_mapped, place), place)
        self.columns, self._read_bytes = self._load(), 0
        self._is_cheap = is_mapped and all(map(torch.is_tensor, self.columns.values()))

    def release(self, size: int) -> None:
        self._read_bytes += size
        if self._is_cheap and self._read_bytes > _RESIDENT_BYTES:
            self.columns, self._read_bytes = self._load(), 0


def _load(path: Path, is_zip: bool, place: str) -> Any:
    try:
        return torch.load(path, map_location="cpu", weights_only=True, mmap=is_zip)
    except pickle.UnpicklingError:
        raise Error(
            f"{place} is not loaded: it is damaged, or holds objects whose loading could run code. "
            'Save only tensors, as with torch.save({"x": x, "y": y}, path).'
        ) from None
    except Exception as error:  # torch documents no limit on what a damaged file raises
        raise damaged(place, "pt", error) from None


def _columns(loaded: Any, place: str) -> dict[str, Any]:
    """Returns what a file holds as columns by name."""
    if isinstance(loaded, torch.Tensor):
        return {UNNAMED: loaded}
    if isinstance(loaded, dict):
        return {str(name): value for name, value in loaded.items() if _has_rows(value)}
    if not isinstance(loaded, list | tuple):
        raise _unusable(place, f"holds a {type(loaded).__name__}")
    if _are_columns(loaded):
        return dict(zip(_positional_names(len(loaded)), loaded, strict=True))
    if loaded and all(isinstance(row, dict) for row in loaded):
        names = dict.fromkeys(name for row in loaded for name in row)
        return {str(name): [row.get(name) for row in loaded] for name in names}
    if loaded and all(isinstance(row, tuple) and len(row) == len(loaded[0]) for row in loaded):
        columns = zip(*loaded, strict=True)
        return dict(zip(_positional_names(len(loaded[0])), columns, strict=True))
    return {UNNAMED: loaded}


def _has_rows(value: Any) -> bool:
    is_single = isinstance(value, torch.Tensor) and not value.ndim
    return not is_single and not isinstance(value, str | int | float | None)


def _are_columns(loaded: Sequence[Any]) -> bool:
    """Whether tensors are columns, as (x, y) is. A list is rows, if one column can hold them."""
    if not loaded or not all(isinstance(item, torch.Tensor) and item.ndim for item in loaded):
        return False
    return isinstance(loaded, tuple) or len({(item.dtype, item.shape[1:]) for item in loaded}) > 1


def _positional_names(count: int) -> list[str]:
    return ["x", "y"] if count == 2 else [f"column_{number + 1}" for number in range(count)]


def _rows(name: str, loaded: _LoadedColumns, file: InputFile) -> ArrayRows:
    place, values = f"{file.place}: {name!r}", loaded.columns[name]
    if isinstance(values, torch.Tensor) and values.ndim and not values.is_nested:
        # A view can repeat a few stored values without end.
        size = values.numel() * values.element_size()
        file.expansion.add(0 if values.layout == torch.strided and values.is_contiguous() else size)
        row_bytes = size // max(1, len(values))
        return ArrayRows(
            name, len(values), row_bytes, lambda a, b: _to_numpy(loaded.columns[name], place, a, b)
        )
    if not isinstance(values, list | tuple):
        raise _unusable(place, f"is a {type(values).__name__}")
    if values and all(isinstance(row, torch.Tensor) and row.ndim for row in values):
        return _tensor_rows(name, values, file, place)
    try:
        column = pa.array([v.item() if isinstance(v, torch.Tensor) else v for v in values])
    except (pa.ArrowException, RuntimeError, OverflowError, TypeError):
        raise _unusable(place, "mixes values of different types") from None
    return ArrayRows(
        name, len(column), column.nbytes // max(1, len(column)) + 1, lambda a, b: column[a:b]
    )


def _tensor_rows(name: str, rows: Sequence[torch.Tensor], file: InputFile, place: str) -> ArrayRows:
    """Makes a tensor column of tensors of one shape, and a sequence of several lengths."""
    if len({(row.dtype, row.shape[1:]) for row in rows}) > 1:
        raise _unusable(place, "has tensors that differ in more than their length")
    sizes = [row.numel() * row.element_size() for row in rows]
    file.expansion.add(sum(sizes))
    is_ragged = len({len(row) for row in rows}) > 1

    def take(start: int, stop: int) -> np.ndarray | pa.Array:
        parts = [_to_numpy(row, place, 0, len(row)) for row in rows[start:stop]]
        if not is_ragged:
            return np.stack(parts)
        steps = as_steps(np.concatenate(parts), place)
        return pa.ListArray.from_arrays(np.cumsum([0, *map(len, parts)], dtype=np.int32), steps)

    return ArrayRows(name, len(rows), max(sizes), take)


def _to_numpy(tensor: torch.Tensor, place: str, start: int, stop: int) -> np.ndarray:
    try:
        part = tensor.detach()[start:stop]
        # A copy, since the file is mapped. float32 holds every bfloat16 exactly.
        return (part.float() if part.dtype == torch.bfloat16 else part.clone()).numpy()
    except (RuntimeError, TypeError, NotImplementedError):
        raise _unusable(place, f"is a {tensor.layout} tensor of {tensor.dtype}") from None


def _unusable(place: str, problem: str) -> Error:
    return Error(
        f"{place} {problem}, which gives no rows. Save a dense tensor, a tuple or dict of tensors "
        "with a row each on their first axis, or a list of rows."
    )
