"""Random crops and flips, and the masks and boxes that follow them."""

import math
from random import Random

import numpy as np
import PIL.Image
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import shardmill
from shardmill import Image, Loader, Padding
from shardmill.loading.decoders.crops import random_crop
from tests.building import build
from tests.pictures import assert_fills, encoded, noise, scene, upright

DRAWS = {"crop": "random", "flip": True}
USUAL = (0.08, 1), (3 / 4, 4 / 3)


@pytest.fixture(scope="module")
def scenes(tmp_path_factory):
    table = {"n": [], "image": [], "mask": [], "boxes": []}
    for n, (photo, mask, boxes) in enumerate(map(scene, range(32))):
        orientation = n // 4 + 1
        files = encoded(photo, "JPEG", orientation, subsampling=0), encoded(mask)
        for name, value in zip(table, (n, *files, boxes), strict=True):
            table[name].append(value)
    columns = {"image": {"type": "image"}, "mask": {"type": "image"}}
    columns["boxes"] = {"type": "sequence", "shape": [4]}
    folder = tmp_path_factory.mktemp("scenes")
    return shardmill.Dataset(build(folder, {"a.parquet": table}, columns=columns))


@pytest.mark.parametrize("format", ["JPEG", "PNG"])
@pytest.mark.parametrize("orientation", [1, 6, 7])
def test_a_random_crop_has_the_pixels_that_pillow_gives(format, orientation):
    content = encoded(noise(60, 78), format, orientation)
    decoder = Image((32, 40), dtype="uint8", **DRAWS)

    for seed in range(20):
        pixels, crop, is_flipped = decoder.decode(content, seed)

        expected = np.array(upright(content).crop(crop).resize((40, 32), PIL.Image.BILINEAR), int)
        expected = expected[:, ::-1] if is_flipped else expected
        np.testing.assert_allclose(pixels.transpose(1, 2, 0), expected, atol=2)


@given(
    st.tuples(st.integers(16, 150), st.integers(16, 150)),
    st.integers(1, 60),
    st.integers(0, 2),
    st.sampled_from([{}, {"progressive": True}, {"restart_marker_blocks": 2}]),
    st.integers(0, 1000),
)
def test_a_jpeg_gives_the_same_pixels_by_either_library(stored, side, subsampling, options, seed):
    content = encoded(noise(*stored), "JPEG", subsampling=subsampling, **options)
    decoder = Image(side, **DRAWS)

    # Stray bytes leave a file to Pillow.
    blemished = content.replace(b"\xff\xda", b"\0\0\xff\xda", 1)
    ours, pillows = (decoder.decode(file, seed).pixels for file in (content, blemished))

    np.testing.assert_array_equal(ours, pillows)


def test_a_mask_of_colours_is_not_blended():
    content = encoded(noise(60, 78))
    colours, numbers = Image(31, mask=True, **DRAWS), Image(31, mode="P", **DRAWS)
    known = set(map(tuple, noise(60, 78).reshape(-1, 3)))

    for seed in range(5):
        found = colours.decode(content, seed).pixels
        assert set(map(tuple, found.reshape(3, -1).T)) <= known
        reds = numbers.decode(encoded(noise(60, 78)[..., 0]), seed).pixels
        assert (found[0] == reds).mean() > 0.9  # a tie between two pixels may go either way


def test_a_jpeg_with_stray_bytes_decodes_as_in_pillow():
    content = encoded(noise(24, 40), "JPEG").replace(b"\xff\xda", b"\0\0\xff\xda", 1)

    pixels = Image().decode(content, 0).pixels

    np.testing.assert_array_equal(pixels.transpose(1, 2, 0), upright(content))


@pytest.mark.parametrize(
    ("size", "settings"),
    [
        (64, DRAWS),
        ((16, 24), DRAWS | {"scale": (0.5, 1)}),  # at which a JPEG is decoded at a reduced size
        ((40, 30), {"crop": True}),
        ((40, 30), {}),
        (None, {"flip": True}),
    ],
)
def test_masks_and_boxes_follow_the_image(scenes, size, settings):
    decode = {
        "image": Image(size, boxes="boxes", dtype="uint8", **settings),
        "mask": Image(size, mode="P", **settings),
    }
    padding = Padding(-1, side="left")

    [batch] = Loader(scenes, batch_size=32, decode=decode, padding=padding)

    assert (batch["image"].dtype, batch["boxes"].dtype) == (torch.uint8, torch.float32)
    assert batch["boxes_length"].tolist() == (batch["n"] % 4).tolist()
    assert (batch["boxes"][~batch["boxes_mask"]] == -1).all()
    rows = zip(*(batch[key].numpy() for key in decode | {"boxes": 0, "boxes_mask": 0}), strict=True)
    for image, mask, boxes, is_real in rows:
        for n, box in enumerate(boxes[is_real]):
            assert_fills(image[n] > 127, box, margin=1.5)
            assert_fills(mask >> n & 1 > 0, box, margin=0.51)


def test_a_box_that_is_cropped_away_is_empty_and_keeps_its_place(tmp_path):
    boxes = [[0, 0, 5, 5], [8, 2, 4, 4], [25, 0, 5, 5], [12, 5, 2, 2]]
    table = {"image": [encoded(noise(10, 30))], "corners": [boxes]}
    data = shardmill.Dataset(
        build(tmp_path, {"a.parquet": table}, columns={"corners": {"type": "tensor"}})
    )

    [batch] = Loader(data, batch_size=1, decode={"image": Image(20, crop=True, boxes="corners")})

    assert batch["corners"].tolist() == [[[0] * 4, [0, 4, 4, 8], [0] * 4, [4, 10, 4, 4]]]


def test_draws_differ_by_row_and_epoch_and_by_nothing_else(tmp_path):
    table = {"n": range(12), "image": [encoded(noise(40, 40))] * 12}
    data = shardmill.Dataset(build(tmp_path, {"a.parquet": table}))

    def loader(**how):
        return Loader(data, decode={"image": Image(8, dtype="uint8", **DRAWS)}, **how)

    def images(batches):
        rows = (row for batch in batches for row in zip(batch["n"], batch["image"], strict=True))
        return {int(n): image.numpy().tobytes() for n, image in rows}

    plain = loader(batch_size=4)
    first, second = images(plain), images(plain)
    assert len({*first.values(), *second.values()}) == 24

    stopped, resumed = loader(batch_size=5), loader(batch_size=5, num_workers=2)
    before = images([next(iter(stopped))])
    resumed.load_state_dict(stopped.state_dict())
    assert before | images(resumed) == first
    assert images(resumed) == second
    resumed.close()


SIZES = st.tuples(st.integers(1, 3000), st.integers(1, 3000))
SCALES = st.tuples(st.floats(0.001, 1), st.floats(0.001, 1)).map(sorted).map(tuple)
RATIOS = st.tuples(st.floats(0.2, 5), st.floats(0.2, 5)).map(sorted).map(tuple)


@given(SIZES, SIZES, SCALES, RATIOS, st.integers(0, 2**64))
def test_a_crop_lies_in_its_image_and_within_the_bounds(image, output, scale, ratio, seed):
    crop = random_crop(image, output, scale, ratio, Random(seed))

    assert 0 <= crop.left < crop.right <= image[0] and 0 <= crop.top < crop.bottom <= image[1]
    width, height = crop.size
    assert (width - 1) * (height - 1) <= scale[1] * math.prod(image)
    assert (width - 1) / (height + 1) <= ratio[1] * output[0] / output[1]
    assert (height - 1) / (width + 1) <= output[1] / output[0] / ratio[0]


@pytest.mark.parametrize("image", [(500, 375), (300, 900)])
def test_crops_are_spread_as_those_that_are_drawn_until_they_fit(image):
    random = np.random.default_rng(0)
    areas = random.uniform(0.08, 1, 100_000) * math.prod(image)
    ratios = (4 / 3) ** random.uniform(-1, 1, len(areas))
    usual = np.sqrt([areas * ratios, areas / ratios]).T
    usual = usual[(usual <= image).all(axis=1)]

    ours = [random_crop(image, (1, 1), *USUAL, Random(seed)).size for seed in range(4000)]

    shares = [0.1, 0.3, 0.5, 0.7, 0.9]
    np.testing.assert_allclose(np.quantile(ours, shares, 0), np.quantile(usual, shares, 0), 0.03)


def test_a_mask_of_another_size_gets_the_same_part():
    for seed in range(2000):
        photo, mask = (
            random_crop(s, (1, 1), *USUAL, Random(seed)) for s in [(500, 375), (125, 93)]
        )
        np.testing.assert_allclose(np.array(mask) * 4, photo, atol=12)


def test_half_of_the_images_are_flipped():
    content, decoder = encoded(noise(2, 2)), Image(flip=True)

    assert 170 < sum(decoder.decode(content, seed).is_flipped for seed in range(400)) < 230


def test_uint8_rounds_deep_shades_and_refuses_classes_that_it_cannot_hold():
    content = encoded(np.array([[0, 257 * 9 + 200, 65535]], np.uint16))

    assert Image(mode="L", dtype=torch.uint8).decode(content, 0).pixels.tolist() == [[[0, 10, 255]]]
    with pytest.raises(shardmill.Error, match="uint8 cannot hold"):
        Image(mode="P", dtype="uint8").decode(content, 0)


def test_boxes_are_left_alone_on_request(scenes):
    [batch] = Loader(scenes, batch_size=32, decode={"image": Image(8, boxes=False)})

    assert batch["boxes"][batch["n"] == 3].tolist() == [scene(3)[2]]


def test_a_rank_with_no_rows_gets_its_boxes(scenes):
    how = {"batch_size": 31, "world_size": 33, "decode": {"image": Image(8, boxes="boxes")}}

    batches = [batch for rank in range(33) for batch in Loader(scenes, rank=rank, **how)]

    assert min(len(batch["boxes"]) for batch in batches) == 0
    assert {batch["boxes"].dtype for batch in batches} == {torch.float32}


@pytest.mark.parametrize(
    ("image", "mask", "message"),
    [
        ({}, None, "'boxes' would no longer fit.*boxes=False"),
        ({"size": None, "flip": True}, None, "'boxes' would no longer fit"),
        ({"boxes": "boxs"}, None, "Did you mean 'boxes'"),
        ({"boxes": "n"}, None, r"shape: \[4\]"),
        ({"boxes": True}, None, "Name a column"),
        ({"boxes": "boxes"}, {"boxes": "boxes"}, "both move 'boxes'"),
        ({"boxes": "boxes", **DRAWS}, {}, "cropped or flipped differently"),
        ({"boxes": "boxes", **DRAWS}, {"size": (8, 9), **DRAWS}, "same proportions"),
        ({"crop": "centre"}, None, "True for the centre"),
        ({"scale": (0.5, 1)}, None, 'Add crop="random"'),
        ({"scale": (0, 1), **DRAWS}, None, "the least and the most"),
        ({"scale": 0.5, **DRAWS}, None, "the least and the most"),
        ({"ratio": (2, 1), **DRAWS}, None, "the least and the most"),
        ({"flip": 0.5}, None, "flip is 0.5"),
        ({"dtype": "float16"}, None, "dtype is float16"),
        ({"dtype": "uint8", "mean": 0.5}, None, "Remove mean and std"),
    ],
)
def test_mistakes_are_explained(scenes, image, mask, message):
    with pytest.raises(shardmill.Error, match=message):
        decode = {"image": Image(**{"size": 8} | image)}
        if mask is not None:
            decode["mask"] = Image(**{"size": 8, "mode": "P"} | mask)
        Loader(scenes, batch_size=2, decode=decode)
