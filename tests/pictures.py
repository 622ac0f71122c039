"""Made-up photos with masks and boxes, whose pixels show where everything went."""

import io

import numpy as np
import PIL.Image
import PIL.ImageOps

from tests.readers import samples

# What undoes each EXIF orientation, which is mostly the turn itself.
_STORED = {2: 0, 3: 3, 4: 1, 5: 5, 6: 2, 7: 6, 8: 4}


def encoded(pixels, format="PNG", orientation=1, **options):
    """A file that shows these pixels once it is upright."""
    image = pixels if isinstance(pixels, PIL.Image.Image) else PIL.Image.fromarray(pixels)
    if orientation != 1:
        image = image.transpose(_STORED[orientation])
        options["exif"] = PIL.Image.Exif()
        options["exif"][274] = orientation
    return samples.written(lambda file: image.save(file, format, **options))


def upright(content):
    return PIL.ImageOps.exif_transpose(PIL.Image.open(io.BytesIO(content)))


def noise(height, width, seed=0):
    return np.random.default_rng(seed).integers(0, 256, (height, width, 3), np.uint8)


def scene(seed, height=96, width=128):
    """A photo with up to three rectangles, one in each channel, with its mask and their boxes.

    Bit n of the mask is set within box n.
    """
    random = np.random.default_rng(seed)
    photo, mask = np.zeros((height, width, 3), np.uint8), np.zeros((height, width), np.uint8)
    boxes = []
    for n in range(seed % 4):
        w, h = (int(random.integers(side // 6, side // 2)) for side in (width, height))
        x, y = int(random.integers(width - w)), int(random.integers(height - h))
        photo[y : y + h, x : x + w, n] = 255
        mask[y : y + h, x : x + w] |= 1 << n
        boxes.append([x, y, w, h])
    return photo, mask, boxes


def assert_fills(is_inside, box, margin):
    """The pixels that are set are those of the box, give or take `margin` at its edges."""
    x, y, width, height = map(float, box)
    rows, columns = np.indices(is_inside.shape) + 0.5
    depth = np.minimum.reduce([columns - x, x + width - columns, rows - y, y + height - rows])
    assert is_inside[depth > margin].all()
    if width and height:
        assert not is_inside[depth < -margin].any()
    else:  # only blur from beyond the edge may remain
        inner = slice(int(margin + 1), -int(margin + 1))
        assert not is_inside[inner, inner].any()


def coco_files(count, **size):
    """A COCO source of scenes. The class of box n is n."""
    files, images, annotations = {}, [], []
    for number in range(count):
        photo, _, boxes = scene(number, **size)
        files[f"{number}.jpg"] = encoded(photo, "JPEG", quality=95, subsampling=0)
        height, width, _ = photo.shape
        images.append(
            {"id": number, "file_name": f"{number}.jpg", "width": width, "height": height}
        )
        annotations += [
            {"image_id": number, "category_id": n, "bbox": b} for n, b in enumerate(boxes)
        ]
    categories = [{"id": n, "name": name} for n, name in enumerate(["red", "green", "blue"])]
    listed = samples.coco(images=images, annotations=annotations, categories=categories)
    return files | {"objects.json": listed}
