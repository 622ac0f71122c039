import io
import struct
import zlib

import numpy as np
import PIL.Image
import PIL.ImageOps
import pytest
import soundfile
import torch
from hypothesis import given
from hypothesis import strategies as st

import shardmill
from shardmill import Audio, Image, Loader
from shardmill.compute.waveform import read_waveform
from shardmill.loading.decoders.decoder import Decoder
from tests.building import build


def encode(pixels, format="PNG", mode=None):
    image, file = PIL.Image.fromarray(pixels), io.BytesIO()
    (image.convert(mode) if mode else image).save(file, format)
    return file.getvalue()


def gradient(height, width):
    y, x = np.meshgrid(np.linspace(0, 255, height), np.linspace(0, 255, width), indexing="ij")
    return np.stack([y, x, np.full_like(x, 90)], axis=-1).astype(np.uint8)


def tone(hertz, rate, seconds=0.2):
    return 0.5 * np.sin(2 * np.pi * hertz * np.arange(int(rate * seconds)) / rate)


def recording(samples, rate, format="WAV"):
    file = io.BytesIO()
    soundfile.write(file, samples, rate, format=format)
    return file.getvalue()


def dataset(folder, contents):
    return shardmill.Dataset(build(folder, {"files.parquet": {"file": contents}}))


def decoded(folder, contents, decoder, **how):
    loader = Loader(dataset(folder, contents), batch_size=64, decode={"file": decoder}, **how)
    [batch] = loader
    return batch["file"]


@pytest.fixture(scope="module")
def pictures(tmp_path_factory):
    files = {f"c{n % 2}/{n}.jpg": encode(gradient(40 + n, 70), "JPEG") for n in range(9)}
    return shardmill.Dataset(build(tmp_path_factory.mktemp("pictures"), files))


@pytest.mark.parametrize(
    "how",
    [{}, {"num_workers": 1}, {"transform": dict}, {"batch_transform": dict, "num_workers": 1}],
)
def test_pixels_are_scaled_and_normalised_by_channel(tmp_path, how):
    pixels = np.random.default_rng(0).integers(0, 256, (5, 7, 3), np.uint8)
    mean, std = (0.1, 0.5, 0.9), (0.2, 0.3, 0.4)

    images = decoded(tmp_path, [encode(pixels)] * 2, Image(mean=mean, std=std), **how)

    expected = torch.tensor((pixels / 255 - mean) / std).float().permute(2, 0, 1)
    torch.testing.assert_close(images, expected.expand(2, -1, -1, -1))


@pytest.mark.parametrize("crop", [False, True])
def test_a_large_jpeg_matches_a_full_decode_and_resize(tmp_path, crop):
    content = encode(gradient(301, 603), "JPEG")

    [image] = decoded(tmp_path, [content], Image((32, 48), crop=crop))

    box = (75.75, 0, 527.25, 301) if crop else None
    full = PIL.Image.open(io.BytesIO(content)).resize((48, 32), PIL.Image.BILINEAR, box)
    np.testing.assert_allclose(image.permute(1, 2, 0) * 255, np.asarray(full), atol=4)


SIDES = st.tuples(st.integers(1, 70), st.integers(1, 70))


@given(SIDES, SIDES, st.sampled_from(["RGB", "L"]))
def test_resizing_agrees_with_pillow_at_any_size(stored, size, mode):
    pixels = np.random.default_rng(0).integers(0, 256, (*stored, 3), np.uint8)
    content = encode(pixels, mode=mode)

    resized = Image(size, mode=mode).decode(content, 0).pixels

    expected = PIL.Image.open(io.BytesIO(content)).resize(size[::-1], PIL.Image.BILINEAR)
    np.testing.assert_allclose(resized.transpose(1, 2, 0), np.atleast_3d(expected) * 1.0, atol=2)
    assert Image(size, mode=mode, crop=True).decode(content, 0).pixels.shape == resized.shape


@pytest.mark.parametrize("mode", ["RGB", "L", "RGBA"])
def test_every_kind_of_image_comes_out_in_one_mode(tmp_path, mode):
    grey = np.full((20, 30), 102, np.uint8)
    contents = [encode(grey, "PNG", stored) for stored in ("L", "P", "LA", "RGBA")]
    contents += [encode(grey, "JPEG", stored) for stored in ("L", "RGB", "CMYK")]
    contents.append(encode(grey.astype(np.uint16) * 257))

    images = decoded(tmp_path, contents, Image(8, mode=mode))

    assert images.shape == (8, len(mode), 8, 8)
    np.testing.assert_allclose(images[:, :3], 0.4, atol=0.01)


def test_images_of_several_sizes_need_a_size_or_a_transform(pictures):
    def corner(row):
        return {**row, "image": row["image"][:, :16, :16]}

    [batch] = Loader(pictures, batch_size=9, decode={"image": Image()}, transform=corner)

    assert batch["image"].shape == (9, 3, 16, 16)
    with pytest.raises(shardmill.Error, match=r"\.jpg.*Give Image a size"):
        list(Loader(pictures, batch_size=9, decode={"image": Image()}))


def test_a_rank_with_no_rows_gets_every_key(tmp_path):
    row = {"image": [encode(gradient(4, 4))], "audio": [recording(tone(440, 8000), 8000)]}
    data = shardmill.Dataset(build(tmp_path, {"one.parquet": row}))
    how = {"batch_size": 2, "world_size": 2, "decode": {"image": Image(6), "audio": Audio()}}

    batches = [batch for rank in (0, 1) for batch in Loader(data, rank=rank, **how)]

    empty, full = sorted(batches, key=lambda batch: len(batch["image"]))
    assert empty["image"].shape == (0, 3, 6, 6)
    assert {k: v.dtype for k, v in empty.items()} == {k: v.dtype for k, v in full.items()}


@pytest.mark.parametrize(
    "bad",
    [b"text", encode(gradient(64, 64), "JPEG")[:700], encode(np.ones((2, 2), "f4"), "TIFF"), None],
    ids=["no picture", "truncated", "floats", "null"],
)
def test_a_file_that_does_not_decode_is_named(tmp_path, bad):
    good = encode(gradient(4, 4))
    data = dataset(tmp_path, [good, bad, good])
    origin = data.trace(data.to_arrow()["file"].to_pylist().index(bad))

    with pytest.raises(shardmill.Error, match="Decoding 'file' failed") as caught:
        list(Loader(data, batch_size=3, decode={"file": Image(4)}, num_workers=1))

    assert str(origin) in str(caught.value)


@pytest.mark.parametrize("how", [{}, {"transform": dict, "num_workers": 1}])
def test_recordings_become_padded_mono_sequences_at_one_rate(tmp_path, how):
    stereo = np.stack([tone(440, 44100) + 0.1, tone(440, 44100) - 0.1], axis=1)
    files = {
        "a/short.wav": recording(tone(440, 8000, 0.1), 8000),
        "b/long.flac": recording(stereo, 44100, "FLAC"),
    }
    data = shardmill.Dataset(build(tmp_path, files))

    [batch] = Loader(data, batch_size=2, decode={"audio": Audio(16000)}, **how)

    assert batch["audio"].dtype == torch.float32
    assert batch["audio_length"][batch["label"].argsort()].tolist() == [1600, 3200]
    assert batch["audio_mask"].sum(dim=1).tolist() == batch["audio_length"].tolist()
    np.testing.assert_allclose(
        batch["audio"][:, 100:1500], [tone(440, 16000)[100:1500]] * 2, atol=2e-3
    )
    with pytest.raises(shardmill.Error, match="Give Audio a sample_rate"):
        list(Loader(data, batch_size=2, decode={"audio": Audio()}))


def test_a_token_budget_that_would_not_count_the_recordings_is_refused(tmp_path):
    table = {"file": [recording(tone(440, 8000), 8000)] * 3, "words": [[1, 2]] * 3}
    data = shardmill.Dataset(build(tmp_path, {"a.parquet": table}))
    how = {"max_tokens": 99, "decode": {"file": Audio()}}

    with pytest.raises(shardmill.Error, match="measures 'words' and not the audio.*max_rows"):
        Loader(data, **how)
    assert sorted(len(batch["file"]) for batch in Loader(data, max_rows=2, **how)) == [1, 2]


def test_recordings_of_one_length_still_have_a_mask_and_can_be_normalised(tmp_path):
    data = dataset(tmp_path, [recording(tone(440, 8000) / 9 + 0.2, 8000)] * 2)

    [batch] = Loader(data, batch_size=2, decode={"file": Audio(normalise=True)})

    assert batch["file_mask"].all()
    np.testing.assert_allclose(torch.std_mean(batch["file"]), (1, 0), atol=1e-3)


RATES = st.sampled_from([8000, 11025, 16000, 22050, 44100, 48000])


@given(RATES, RATES, st.integers(100, 3000))
def test_resampling_keeps_a_tone(old, new, hertz):
    samples, rate = read_waveform(recording(tone(hertz, old), old), new)

    assert (rate, len(samples)) == (new, new // 5)
    np.testing.assert_allclose(samples[200:-200], tone(hertz, new)[200:-200], atol=2e-3)


def test_resampling_removes_what_the_new_rate_cannot_hold():
    samples, _ = read_waveform(recording(tone(6000, 48000), 48000), 8000)

    assert np.abs(samples[100:-100]).max() < 1e-3


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: {"image": Image(0)}, "size is 0"),
        (lambda: {"image": Image((1, 2, 3))}, "Give .height, width."),
        (lambda: {"image": Image(crop=True)}, "crop needs a size"),
        (lambda: {"image": Image(mode="HSV")}, "not a mode"),
        (lambda: {"image": Image(mean=(0.5, 0.5))}, "each of the 3 channels"),
        (lambda: {"image": Image(std=0)}, "std is 0"),
        (lambda: {"image": Audio(16.0)}, "sample_rate is 16.0"),
        (lambda: {"image": Audio()}, "Audio decodes audio files"),
        (lambda: {"label": Image()}, "'label' is label"),
        (lambda: {"imgae": Image()}, "Did you mean 'image'"),
        (lambda: {"image": Image}, r"Give shardmill.Image\(\)"),
        (lambda: Image(), "maps columns to decoders"),
    ],
)
def test_mistakes_are_explained(pictures, make, message):
    with pytest.raises(shardmill.Error, match=message):
        Loader(pictures, batch_size=2, decode=make())


@pytest.mark.parametrize("how", [{}, {"transform": dict}])
def test_a_mask_gives_its_class_numbers_and_resizes_without_blending(tmp_path, how):
    numbers = np.array([[0, 1, 1], [21, 255, 0]], np.uint8)
    coloured, file = PIL.Image.fromarray(numbers), io.BytesIO()
    coloured.putpalette(np.random.default_rng(0).bytes(768))
    coloured.save(file, "PNG")
    deep = numbers.astype(np.uint16) * 200
    contents = [file.getvalue(), encode(numbers), encode(deep), encode(numbers > 0)]
    data = dataset(tmp_path, contents)
    by_content = dict(zip(contents, [numbers, numbers, deep, numbers > 0], strict=True))
    expected = np.stack([by_content[row["file"]] for row in data])

    for size, scale in ((None, 1), ((4, 6), 2)):
        decode = {"file": Image(size, mode="P")}
        [batch] = Loader(data, batch_size=4, decode=decode, shuffle=False, **how)
        assert batch["file"].dtype == torch.int64
        assert batch["file"].tolist() == expected.repeat(scale, 1).repeat(scale, 2).tolist()


def test_colours_are_not_taken_for_class_numbers(tmp_path):
    with pytest.raises(shardmill.Error, match="RGB pixels, not class numbers"):
        decoded(tmp_path, [encode(gradient(2, 2))], Image(mode="P"))
    with pytest.raises(shardmill.Error, match="Remove mean and std"):
        Image(mode="P", std=0.5)


class Seeds(Decoder):
    def decode(self, content, seed):
        return np.uint64(seed)


def test_a_decoder_gets_a_seed_that_only_the_row_and_the_epoch_decide(tmp_path):
    files = [bytes([n]) for n in range(12)]
    data = shardmill.Dataset(build(tmp_path, {"a.parquet": {"a": files, "b": files}}))

    def loader(**how):
        return Loader(data, decode={"a": Seeds(), "b": Seeds()}, row_ids=True, **how)

    def seeds(batches):
        keys = ("row_id", "a", "b")
        rows = (zip(*(batch[key].tolist() for key in keys), strict=True) for batch in batches)
        return {row: (a, b) for batch in rows for row, a, b in batch}

    plain = loader(batch_size=4)
    first, second = seeds(plain), seeds(plain)
    assert all(a == b for a, b in first.values())
    assert len({*first.values(), *second.values()}) == 24

    stopped, resumed = loader(batch_size=5), loader(batch_size=5, num_workers=1)
    before = seeds([next(iter(stopped))])
    resumed.load_state_dict(stopped.state_dict())
    assert before | seeds(resumed) == first
    resumed.close()


def photo(pixels, orientation, format):
    (exif := PIL.Image.Exif())[274] = orientation
    PIL.Image.fromarray(pixels).save(file := io.BytesIO(), format, exif=exif)
    return file.getvalue()


@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP", "TIFF"])
@pytest.mark.parametrize("orientation", range(10))
def test_a_photo_is_turned_as_its_exif_says(format, orientation):
    content = photo(gradient(40, 96), orientation, format)
    upright = PIL.ImageOps.exif_transpose(PIL.Image.open(io.BytesIO(content)))

    np.testing.assert_array_equal(Image().decode(content, 0).pixels.transpose(1, 2, 0), upright)
    small = Image((24, 10)).decode(content, 0).pixels.transpose(1, 2, 0)
    np.testing.assert_allclose(small, np.array(upright.resize((10, 24), 2), float), atol=6)


def test_masks_are_turned_too_and_nothing_is_if_asked():
    numbers = np.arange(6, dtype=np.uint8).reshape(2, 3)
    content = photo(numbers, 6, "PNG")

    assert Image(mode="P").decode(content, 0).pixels.tolist() == np.rot90(numbers, -1).tolist()
    assert Image(mode="L", upright=False).decode(content, 0).pixels.tolist() == [numbers.tolist()]


@pytest.mark.parametrize("stored", ["RGBA", "LA", "P"])
@pytest.mark.parametrize("mode", ["RGB", "L"])
def test_transparency_is_laid_on_white(stored, mode):
    ink = np.zeros((1, 3, 4), np.uint8)
    ink[..., 3] = 0, 102, 255

    assert Image(mode=mode).decode(encode(ink, mode=stored), 0).pixels[0].tolist() == [
        [255, 153, 0]
    ]
    assert Image(mode="RGBA").decode(encode(ink, mode=stored), 0).pixels[3].tolist() == [
        [0, 102, 255]
    ]


def deep_png(values):
    """Pillow writes 16 bits only for grey."""
    height, width, channels = values.shape
    chunks = [
        b"IHDR" + struct.pack(">IIBB3x", width, height, 16, (0, 4, 2, 6)[channels - 1]),
        b"IDAT" + zlib.compress(b"".join(b"\0" + row.astype(">u2").tobytes() for row in values)),
        b"IEND",
    ]
    framed = (struct.pack(f">I{len(c)}sI", len(c) - 4, c, zlib.crc32(c)) for c in chunks)
    return b"\x89PNG\r\n\x1a\n" + b"".join(framed)


@pytest.mark.parametrize("channels", [1, 2, 3, 4])
def test_16_bit_images_keep_their_shades(channels):
    values = np.random.default_rng(0).integers(0, 65536, (6, 4, channels))
    shades = values.transpose(2, 0, 1) / 65535
    colours, alpha = (shades, 1) if channels % 2 else (shades[:-1], shades[-1])
    expected = np.broadcast_to(colours * alpha + 1 - alpha, (3, 6, 4))

    for decoder, rows in ((Image(), slice(None)), (Image(4, crop=True), slice(1, 5))):
        [image] = decoder.finish(decoder.decode(deep_png(values), 0).pixels[None])
        np.testing.assert_allclose(image, expected[:, rows], atol=1e-6)


@pytest.mark.parametrize("format", ["PNG", "TIFF", "PPM"])
def test_a_scan_of_12_bits_is_resized_with_all_its_shades(format):
    scan = np.arange(0, 4096, 16, dtype=np.uint16).reshape(16, 16)

    [found] = Image(8, mode="L").decode(encode(scan, format), 0).pixels

    expected = PIL.Image.fromarray(scan.astype("f4")).resize((8, 8), PIL.Image.BILINEAR)
    np.testing.assert_allclose(found * 257, expected, atol=0.01)
