import json

import numpy as np
import pyarrow as pa
import pytest

from shardmill.base.errors import Error
from shardmill.readers.reading import CLASSES, SHAPE, TYPE
from tests.readers import samples
from tests.readers.reading import read_all

WRITERS = {
    "a.parquet": samples.parquet,
    "a.arrow": samples.arrow,
    "stream.arrow": lambda table: samples.arrow(table, pa.ipc.new_stream),
}
pytestmark = pytest.mark.parametrize("name", WRITERS)


@pytest.mark.parametrize("chunk", [1, 300, 1 << 20])
def test_rows_keep_their_values_and_order(tmp_path, name, chunk):
    table = pa.table(
        {
            "id": pa.array([2**64 - 1 - i for i in range(100)], pa.uint64()),
            "ids": [list(range(i % 5)) if i % 7 else None for i in range(100)],
            "word": pa.array([f"w{i % 3}" for i in range(100)]).dictionary_encode(),
        }
    )
    result = read_all(tmp_path, {name: WRITERS[name](table)}, chunk=chunk)
    assert result.rows == table.to_pylist()
    assert result.places[-1] == f"{name}, row 100"


@pytest.mark.parametrize("as_dictionary", [False, True])
def test_text_that_is_tiny_only_when_encoded_comes_in_small_chunks(tmp_path, name, as_dictionary):
    text = pa.array(["x" * 1000] * 5000)
    table = pa.table({"text": text.dictionary_encode() if as_dictionary else text})
    result = read_all(tmp_path, {name: WRITERS[name](table)}, chunk=100_000)
    assert len(result.rows) == 5000
    assert max(chunk.nbytes for chunk in result.chunks) < 120_000


def test_tensor_shapes_are_kept(tmp_path, name):
    images = np.arange(12).reshape(2, 2, 3)
    table = pa.table({"x": pa.FixedShapeTensorArray.from_numpy_ndarray(images)})
    result = read_all(tmp_path, {name: WRITERS[name](table)})
    assert result.column("x") == images.reshape(2, 6).tolist()
    assert json.loads(result.field("x").metadata[SHAPE]) == [2, 3]


def test_shape_that_a_generator_noted_is_kept(tmp_path, name):
    field = pa.field("x", pa.list_(pa.int8(), 4), metadata={SHAPE: "[2, 2]"})
    table = pa.table({"x": [[1, 2, 3, 4]]}, pa.schema([field]))
    assert read_all(tmp_path, {name: WRITERS[name](table)}).field("x").metadata[SHAPE] == b"[2, 2]"


def test_hugging_face_classes_and_images_are_kept(tmp_path, name):
    features = {"label": {"_type": "ClassLabel", "names": ["no", "yes"]}, "im": {"_type": "Image"}}
    table = pa.table(
        {"label": [1], "im": [{"bytes": b"png", "path": "a.png"}]},
        metadata={"huggingface": json.dumps({"info": {"features": features}})},
    )
    result = read_all(tmp_path, {name: WRITERS[name](table)})
    assert result.rows == [{"label": 1, "im": b"png"}]
    assert json.loads(result.field("label").metadata[CLASSES]) == ["no", "yes"]
    assert result.field("im").metadata[TYPE] == b"image"


def test_text_that_is_not_utf8_is_refused(tmp_path, name):
    table = pa.table({"text": pa.array([b"caf\xe9"]).view(pa.string())})
    with pytest.raises(Error, match=f"{name} cannot be read.*UTF"):
        read_all(tmp_path, {name: WRITERS[name](table)})


def test_file_cut_short_is_refused(tmp_path, name):
    content = WRITERS[name](pa.table({"x": range(1000)}))
    with pytest.raises(Error, match=f"{name} cannot be read"):
        read_all(tmp_path, {name: content[: len(content) // 2]})
