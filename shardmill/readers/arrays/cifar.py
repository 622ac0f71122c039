"""CIFAR-10 and CIFAR-100, as pickles or in the binary form.

The pickles name three NumPy classes. Each is given a stand-in that only keeps its arguments, and
any other name is refused, so loading a file runs none of its code and none of NumPy's.
"""

import io
import json
import pickle
import pickletools
import posixpath
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from shardmill.base.errors import Error
from shardmill.readers.archives.compression import decompressed
from shardmill.readers.arrays.array_rows import to_column
from shardmill.readers.input_file import InputFile, damaged, reporting_damage
from shardmill.readers.reading import CLASSES, TYPE, Chunk, Reading, batch_of, numbered_chunk

_SHAPE = (3, 32, 32)
_PIXELS = 3 * 32 * 32
_MAX_PICKLE_STEPS = 2_000_000
# A batch's key for labels, their column, and the key of their names.
_LABELS = (
    ("labels", "label", "label_names"),
    ("fine_labels", "label", "fine_label_names"),
    ("coarse_labels", "coarse_label", "coarse_label_names"),
)


def read_with_classes(files: Sequence[InputFile], reading: Reading) -> Iterator[Chunk]:
    """Reads the first file as a batch, with the class names that the other files give."""
    classes: dict[str, Any] = {}
    for file in files[1:]:
        with reporting_damage(file.place, "cifar"):
            classes |= _class_names(file)
    with reporting_damage(files[0].place, "cifar"):
        yield from read(decompressed(files[0]), reading, classes)


def read(
    file: InputFile, reading: Reading, classes: Mapping[str, Any] | None = None
) -> Iterator[Chunk]:
    images, labels = (_binary if file.name.endswith(".bin") else _pickled)(file)
    columns = [to_column("image", images.reshape(-1, *_SHAPE), file.place)]
    for key, column, names_key in _LABELS:
        if key in labels:
            metadata = {TYPE: "label"}
            if isinstance(names := (classes or {}).get(names_key), list):
                metadata[CLASSES] = json.dumps([_text(name) for name in names])
            columns.append((pa.field(column, pa.int64(), metadata=metadata), labels[key]))
    rows = batch_of(columns)
    step = max(1, reading.chunk_bytes // _PIXELS)
    for start in range(0, rows.num_rows, step):
        yield numbered_chunk(rows.slice(start, step), file.place, start)


def _binary(file: InputFile) -> tuple[np.ndarray, dict[str, pa.Array]]:
    is_hundred = posixpath.basename(file.name) in ("train.bin", "test.bin")
    keys = ["coarse_labels", "fine_labels"] if is_hundred else ["labels"]
    content = file.content()
    if len(content) % (_PIXELS + len(keys)):
        raise damaged(file.place, "cifar", "it ends within an image")
    records = np.frombuffer(content, np.uint8).reshape(-1, _PIXELS + len(keys))
    labels = {key: pa.array(records[:, i], pa.int64()) for i, key in enumerate(keys)}
    return records[:, len(keys) :], labels


def _pickled(file: InputFile) -> tuple[np.ndarray, dict[str, pa.Array]]:
    batch = _unpickle(file)
    try:
        images = batch["data"].pixels()
        labels = {key: pa.array(batch[key], pa.int64()) for key, _, _ in _LABELS if key in batch}
    except (LookupError, AttributeError, TypeError, ValueError, OverflowError):
        raise damaged(file.place, "cifar", "it holds no uint8 images with labels") from None
    if not labels or any(len(values) != len(images) for values in labels.values()):
        raise damaged(file.place, "cifar", f"it lacks a label for each of {len(images)} images")
    return images, labels


def _class_names(file: InputFile) -> dict[str, Any]:
    if not file.name.endswith(".txt"):
        return _unpickle(file)
    stem = posixpath.basename(file.name).removesuffix(".txt")
    return {stem if stem.endswith("names") else "label_names": file.content().split()}


def _text(value: object) -> str:
    if isinstance(value, bytes):
        return value.decode("latin-1")
    return value if isinstance(value, str) else ""


class _StandIn:
    """What a pickle gets in place of a NumPy array or type. It only keeps its arguments."""

    def __init__(self, *arguments: Any) -> None:
        self.arguments = arguments

    def __setstate__(self, state: Any) -> None:
        self.state = state

    def pixels(self) -> np.ndarray:
        if hasattr(self, "state"):
            _, shape, dtype, is_fortran, content = self.state
            order: Any = {False: "C", True: "F"}[is_fortran]
        else:  # pickle's protocol 5
            content, dtype, shape, order = self.arguments[:4]
        if (_text(dtype.arguments[0]), *shape[1:]) != ("u1", _PIXELS) or order not in ("C", "F"):
            raise ValueError
        return np.frombuffer(content, np.uint8).reshape(shape, order=order)


_ALLOWED = {
    ("numpy", "dtype"): _StandIn,
    ("numpy", "ndarray"): _StandIn,
    ("numpy.core.multiarray", "_reconstruct"): _StandIn,
    ("numpy.core.numeric", "_frombuffer"): _StandIn,
    ("_codecs", "encode"): lambda text, _: text.encode("latin-1"),  # bytes, in protocol 2
}


def _unpickle(file: InputFile) -> dict[str, Any]:
    """Loads a pickled dict without running any code that it names."""

    class Unpickler(pickle.Unpickler):
        def find_class(self, module: str, name: str) -> Any:
            allowed = _ALLOWED.get((module.replace("._core", ".core"), name))
            if allowed is None:
                raise Error(
                    f"{file.place} is not loaded: it asks for {module}.{name}, which could run "
                    "code. A CIFAR batch holds only arrays, lists and text. Check its origin."
                )
            # A fresh function each time: a pickle can set attributes on whatever it is given.
            return lambda *arguments: allowed(*arguments)

    content = file.content()
    try:
        # The unpickler allocates what a length or an index claims, so check them first.
        for step, (code, argument, _) in enumerate(pickletools.genops(content)):
            if step > _MAX_PICKLE_STEPS or ("PUT" in code.name and int(argument or 0) > step + 1):
                raise ValueError("it is too intricate for a batch")
        loaded = Unpickler(io.BytesIO(content), encoding="bytes").load()
        if not all(isinstance(key, str | bytes) for key in loaded):
            raise ValueError("one of its keys is not text")
        return {_text(key): value for key, value in loaded.items()}
    except Error:
        raise
    except Exception as error:  # pickle documents no limit on what a damaged stream raises
        raise damaged(file.place, "cifar", error) from None
