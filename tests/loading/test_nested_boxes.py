"""Boxes inside another column, or under any name, in the build and in the loader."""

import json

import numpy as np
import pytest

from shardmill import Dataset, Error, Image, Loader
from tests.building import build
from tests.pictures import assert_fills, encoded, noise, scene

IMAGE = {"type": "image"}
# By the field that has the boxes: how a row holds them, how to find them again, and its keys.
LAYOUTS = {
    "objects.bbox": (lambda found: {"bbox": found, "id": [7]}, lambda row: row["bbox"], None),
    "faces.at": (
        lambda found: [{"at": box, "id": 7} for box in found],
        lambda row: [face["at"] for face in row],
        None,
    ),
    "rects": (lambda found: found, lambda row: row, None),
    "meta.bbox": (
        lambda found: json.dumps({"bbox": found, "id": 7}),
        lambda row: row["bbox"],
        {"type": "json"},
    ),
}


def built(folder, field, **keys):
    held, _, declared = LAYOUTS[field]
    photos, _, boxes = zip(*map(scene, range(8)), strict=True)
    name = field.partition(".")[0]
    table = {"image": list(map(encoded, photos)), name: list(map(held, boxes)), "n": range(8)}
    columns = {"image": IMAGE | keys} | ({name: declared} if declared else {})
    return Dataset(build(folder, {"a.parquet": table}, columns=columns))


@pytest.mark.parametrize("field", LAYOUTS)
def test_they_follow_a_crop_and_a_flip_once_they_are_named(tmp_path, field):
    data, found = built(tmp_path, field), LAYOUTS[field][1]
    with pytest.raises(Error, match=f"'{field}' would no longer fit.*boxes=\"{field}\""):
        list(Loader(data, batch_size=8, decode={"image": Image(40)}))

    image = Image(64, crop="random", scale=(0.5, 1), flip=True, boxes=field, dtype="uint8")
    [batch] = Loader(data, batch_size=8, decode={"image": image})

    rows = [found(row) for row in batch[field.partition(".")[0]]]
    assert list(map(len, rows)) == (batch["n"] % 4).tolist()
    for pixels, boxes in zip(batch["image"].numpy(), rows, strict=True):
        for n, box in enumerate(boxes):
            assert_fills(pixels[n] > 127, box, margin=1.5)


@pytest.mark.parametrize("field", LAYOUTS)
def test_they_follow_a_resize_once_they_are_named(tmp_path, field):
    with pytest.raises(Error, match=f"'{field}' would no longer fit.*`boxes: {field}`"):
        built(tmp_path, field, resize=48)

    for row in built(tmp_path, field, resize=48, boxes=field):
        found = LAYOUTS[field][1](row[field.partition(".")[0]])
        assert found == (np.array(scene(row["n"])[2]) / 2).tolist()


def test_several_fields_follow_and_the_rest_of_their_column_stays(tmp_path):
    page = {"words": [[2, 4, 6, 8]], "lines": [[0, 2, 16, 4]], "ids": [5]}
    table = {"image": [encoded(noise(16, 16))], "page": [page]}
    both = ["page.lines", "page.words"]
    columns = {"image": IMAGE | {"resize": 8, "boxes": both}}
    data = Dataset(build(tmp_path, {"a.parquet": table}, columns=columns))

    assert data[0]["page"] == {"words": [[1, 2, 3, 4]], "lines": [[0, 1, 8, 2]], "ids": [5]}
    [batch] = Loader(data, batch_size=1, decode={"image": Image(16, boxes=both)})
    assert batch["page"] == [page]
    for wrong, message in (("page.word", "Did you mean 'page.words'"), ("page.ids", "four")):
        with pytest.raises(Error, match=message):
            list(Loader(data, batch_size=1, decode={"image": Image(16, boxes=wrong)}))


@pytest.mark.parametrize("as_json", [False, True])
def test_naming_some_boxes_leaves_no_others_behind(tmp_path, as_json):
    found = {"bbox": [[2, 4, 6, 8]], "box_labels": [3]}
    cells = [json.dumps(found) if as_json else found]
    files = {"a.parquet": {"image": [encoded(noise(16, 16))], "things": cells, "faces": cells}}
    kinds = {name: {"type": "json"} for name in ("things", "faces") if as_json}
    both = ["things.bbox", "faces.bbox"]

    with pytest.raises(Error, match=r"'faces.bbox' would no.*`boxes: \[things.bbox, faces.bbox\]`"):
        build(tmp_path, files, columns=kinds | {"image": IMAGE | {"resize": 8, "boxes": both[0]}})
    data = Dataset(build(tmp_path, files, columns=kinds | {"image": IMAGE}))
    with pytest.raises(Error, match=r"'faces\.bbox' would no longer fit"):
        list(Loader(data, batch_size=1, decode={"image": Image(8, boxes=both[0])}))
    [batch] = Loader(data, batch_size=1, decode={"image": Image(8, boxes=both)})
    assert batch["things"] == batch["faces"] == [found | {"bbox": [[1, 2, 3, 4]]}]


@pytest.mark.parametrize("other", [{"bbox": [[1, 2, 3, 4]]}, {"xmin": [1]}, {"box": [{"x": 1}]}])
def test_one_box_is_known_by_its_name(tmp_path, other):
    files = {"a.parquet": {"image": [encoded(noise(16, 16))], **other}}
    with pytest.raises(Error, match="would no longer fit"):
        build(tmp_path, files, columns={"image": IMAGE | {"resize": 8}})


def test_other_numbers_are_no_boxes(tmp_path):
    table = {
        "image": [encoded(noise(16, 16))],
        "box_office": [1.5],
        "scores": [[0.1, 0.2, 0.3, 0.4]],
        "pose": [np.eye(4).tolist()],
        "steps": [[[1, 2, 3], [4, 5, 6]]],
        "exif": [{"size": [16, 16], "iso": 100, "box": "B"}],
        "meta": ['{"sizes": [[1, 2]], "boxed": true}'],
    }
    types = {"pose": "tensor", "steps": "sequence", "meta": "json"}
    columns = {name: {"type": kind} for name, kind in types.items()}
    columns["image"] = IMAGE | {"resize": 8}
    data = Dataset(build(tmp_path, {"a.parquet": table}, columns=columns))

    [batch] = Loader(data, batch_size=1, decode={"image": Image(4, flip=True)})

    assert batch["steps"].tolist() == table["steps"]
