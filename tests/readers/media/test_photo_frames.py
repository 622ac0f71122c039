"""A decoded photo fits its boxes and masks, whichever way up they were drawn."""

import io

import numpy as np
import pytest
from PIL import Image, ImageOps

from tests.readers import samples
from tests.readers.reading import read_all

STORED = np.zeros((8, 16), np.uint8)
STORED[:, :8] = 255


def encoded(pixels, format, orientation=None):
    exif = Image.Exif()
    exif.update({274: orientation} if orientation else {})
    return samples.written(lambda file: Image.fromarray(pixels).save(file, format, exif=exif))


def shown(content):
    return (np.array(ImageOps.exif_transpose(Image.open(io.BytesIO(content)))) > 127).tolist()


@pytest.mark.parametrize("format", ["PNG", "TIFF"])
@pytest.mark.parametrize("drawn", [STORED, np.rot90(STORED, -1)], ids=["as stored", "upright"])
def test_a_mask_turns_with_its_photo(read_set, drawn, format):
    files = {"1.jpg": encoded(STORED, "JPEG", 6), f"1.mask.{format}": encoded(drawn, format)}
    (row,) = read_set(files).rows
    assert shown(row["mask"]) == shown(row["image"]) == (np.rot90(STORED, -1) > 0).tolist()


def test_another_photo_keeps_its_own_way_up(tmp_path):
    files = {"1.a.jpg": encoded(STORED, "JPEG", 6), "1.b.jpg": encoded(STORED, "JPEG")}
    assert read_all(tmp_path, files).column("b") == [files["1.b.jpg"]]


def test_a_photo_decodes_to_the_size_that_coco_gives_or_is_refused(tmp_path):
    def read(width, height, **options):
        images = [{"id": 9, "file_name": "a.jpg", "width": width, "height": height}]
        files = {"a.jpg": photo, "a.json": samples.coco(images=images)}
        return read_all(tmp_path, files, format="coco", **options)

    photo = encoded(STORED, "JPEG", 6)
    assert read(8, 16).column("image") == read(32, 16, layout="plain").column("image") == [photo]
    assert shown(read(16, 8).rows[0]["image"]) == (STORED > 0).tolist()
    assert "for 32 by 16 pixels, but the image has 8 by 16" in read(32, 16).bad[0].reason
