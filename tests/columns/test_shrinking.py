"""`resize` on an image column, with the masks and boxes of its row."""

import io

import numpy as np
import PIL.Image
import pytest

import shardmill
from shardmill.compute.smaller_image import shrunk
from tests.building import build
from tests.pictures import assert_fills, coco_files, encoded, noise, scene, upright

RESIZED = {"type": "image", "resize": 48}
COCO = {"train": [{"url": "raw", "format": "coco"}]}


def rows_of(folder, table, **columns):
    return list(shardmill.Dataset(build(folder, {"a.parquet": table}, columns=columns)))


@pytest.mark.parametrize("orientation", range(1, 9))
def test_a_lossless_photo_gets_the_pixels_that_pillow_gives(orientation):
    content = encoded(noise(90, 125), "PNG", orientation)

    small, factors = shrunk(content, 48, is_mask=False)

    expected = np.array(upright(content).resize((67, 48), PIL.Image.BILINEAR), int)
    np.testing.assert_allclose(upright(small), expected, atol=1)
    assert factors == (67 / 125, 48 / 90)


@pytest.mark.parametrize("size", [(90, 125), (403, 605)])
def test_a_jpeg_stays_one_and_is_antialiased(size):
    content = encoded(noise(*size)[..., 0], "JPEG", 6, icc_profile=b"profile")

    small, _ = shrunk(content, 48, is_mask=False)

    stored, shown = PIL.Image.open(io.BytesIO(small)), upright(small)
    assert (stored.format, stored.info["icc_profile"], shown.height) == ("JPEG", b"profile", 48)
    expected = np.array(upright(content).resize(shown.size, PIL.Image.BILINEAR), int)
    assert np.abs(shown - expected).mean() < 4  # without antialiasing it is about 60


@pytest.mark.parametrize(
    ("mode", "format"),
    [
        *[(mode, "PNG") for mode in ("1", "L", "P", "RGB", "I;16")],
        *[(mode, "TIFF") for mode in ("I", "F", "I;16B")],
        ("L", "JPEG"),
        ("P", "GIF"),
    ],
)
def test_a_mask_keeps_exactly_its_values(mode, format):
    values = noise(30, 45) if mode == "RGB" else noise(30, 45)[..., 0]
    deep = {"I;16": "<u2", "I;16B": ">u2", "I": "i4", "F": "f4"}.get(mode)
    image = PIL.Image.fromarray((values * 200.0).astype(deep) if deep else values)
    content = encoded(image if deep else image.convert(mode), format)

    small, _ = shrunk(content, 10, is_mask=True)

    np.testing.assert_array_equal(upright(small), np.array(upright(content))[1::3, 1::3])
    assert upright(small).getpalette() == upright(content).getpalette()


@pytest.mark.parametrize(
    ("mode", "format"),
    [
        ("1", "PNG"),
        ("P", "GIF"),
        ("RGBA", "PNG"),
        ("CMYK", "JPEG"),
        ("CMYK", "TIFF"),
        ("I;16", "PNG"),
    ],
)
def test_any_kind_of_photo_is_blended(mode, format):
    stripes = np.tile(np.array([0, 255], np.uint8), (32, 16))
    deep = stripes.astype(np.uint16) * 257
    image = (
        PIL.Image.fromarray(deep) if mode == "I;16" else PIL.Image.fromarray(stripes).convert(mode)
    )

    small, _ = shrunk(encoded(image, format), 8, is_mask=False)

    pixels = shardmill.Image().decode(small, 0).pixels
    assert pixels.shape == (3, 8, 8)
    np.testing.assert_allclose(pixels[..., 1:-1], 127.5, atol=3)


def test_small_files_and_animations_are_stored_as_they_came(tmp_path):
    frames = [PIL.Image.fromarray(noise(60, 60, seed)) for seed in (0, 1)]
    animation = encoded(frames[0], "GIF", save_all=True, append_images=frames[1:])
    files = [encoded(noise(48, 200), "JPEG"), animation, None]

    rows = rows_of(tmp_path, {"image": files}, image=RESIZED)

    assert {row["image"] for row in rows} == set(files)


@pytest.mark.parametrize(("name", "keys"), [("mask", {}), ("classes", {"mask": True})])
def test_masks_and_boxes_shrink_with_their_photo(tmp_path, name, keys):
    photos, masks, boxes = zip(*map(scene, range(8)), strict=True)
    table = {
        "image": [encoded(photo, "JPEG", n + 1) for n, photo in enumerate(photos)],
        name: list(map(encoded, masks)),
        "found": boxes,
        "n": range(8),
    }
    columns = {"image": RESIZED | {"boxes": "found"}, name: {"type": "image", **keys}}

    rows = rows_of(tmp_path, table, **columns)

    assert len(rows) == 8
    for row in rows:
        photo, mask = np.array(upright(row["image"])), np.array(upright(row[name]))
        assert photo.shape[:2] == (48, 64)
        np.testing.assert_array_equal(mask, masks[row["n"]][1::2, 1::2])
        assert row["found"] == (np.array(boxes[row["n"]]) / 2).tolist()
        for n, box in enumerate(row["found"]):
            assert_fills(photo[..., n] > 127, box, margin=2)


def test_one_box_a_row_keeps_its_declared_type(tmp_path):
    table = {"image": [encoded(noise(144, 144))], "box": [[3, 5, 30, 61]]}
    box = {"type": "tensor", "dtype": "int16"}

    [row] = rows_of(tmp_path, table, image=RESIZED | {"boxes": "box"}, box=box)

    assert list(row["box"]) == [1, 2, 10, 20]


def test_files_of_whole_and_fractional_boxes_and_of_none_load_together(tmp_path):
    boxes = {"a": [[2, 4, 6, 9]], "b": [[2.5, 4, 6, 8]], "c": []}
    photo = encoded(noise(96, 96))
    files = {f"{n}.parquet": {"image": [photo], "boxes": [found]} for n, found in boxes.items()}
    build(tmp_path, files, columns={"image": RESIZED | {"boxes": "boxes"}})
    decode = {"image": shardmill.Image(96, boxes="boxes")}

    [batch] = shardmill.Loader(shardmill.Dataset(tmp_path), batch_size=3, decode=decode)

    assert sorted(batch["boxes"][batch["boxes_mask"]].tolist()) == boxes["a"] + boxes["b"]


def test_coco_is_resized_only_once_its_boxes_are_settled(tmp_path):
    def boxes(**keys):
        build(tmp_path, coco_files(4), sources=COCO, columns={"image": RESIZED | keys})
        return {row["image_id"]: row["boxes"] for row in shardmill.Dataset(tmp_path)}

    with pytest.raises(shardmill.Error, match="'boxes' would no longer fit.*`boxes: boxes`"):
        boxes()
    assert boxes(boxes=False) == {n: scene(n)[2] for n in range(4)}
    assert boxes(boxes="boxes") == {n: (np.array(scene(n)[2]) / 2).tolist() for n in range(4)}


def test_a_holdout_does_not_move_with_resize(tmp_path):
    def held_out(folder, image):
        table = {"image": [encoded(noise(50, 50, n)) for n in range(20)], "n": range(20)}
        rows = {"holdout": {"fraction": 0.5, "split": "test"}}
        build(folder, {"a.parquet": table}, columns={"image": image}, rows=rows)
        return {int(row["n"]) for row in shardmill.Dataset(folder, split="test")}

    assert held_out(tmp_path / "a", RESIZED) == held_out(tmp_path / "b", {"type": "image"})


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"image": RESIZED, "other": RESIZED}, "columns.other has resize.*`mask: true`"),
        ({"image": RESIZED | {"boxes": "triple"}}, "boxes of four numbers"),
        ({"image": RESIZED | {"boxes": "tripel"}}, "no source has this column"),
        ({"image": {"type": "image", "boxes": "triple"}}, "Add resize"),
        ({"image": RESIZED | {"boxes": True}}, "boxes: Name a column of boxes"),
        ({"image": {"type": "image", "resize": 0}}, "columns.image.resize"),
        ({"image": {"type": "image", "tokenizer": "bytes"}}, "are resize, boxes, mask, drop"),
        ({"image": {"type": "image", "colour": 1}}, "(?!.*tokenizer)resize"),
    ],
)
def test_mistakes_are_explained(tmp_path, columns, message):
    file = encoded(noise(50, 50))

    with pytest.raises(shardmill.Error, match=message):
        rows_of(tmp_path, {"image": [file], "other": [file], "triple": [[1, 2, 3]]}, **columns)
