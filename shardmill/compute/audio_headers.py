"""Audio files with headers that say what the files hold.

libsndfile stops where a header says that the sound ends. Recorders that were cut off and encoders
that wrote to a pipe leave that too early, and files that were joined have several headers.
"""

import io
import re
from collections.abc import Callable, Iterator
from itertools import islice
from typing import IO, Literal, NamedTuple

from shardmill.base.causes import BadValue

_UNSET_SIZE = 0x7EFF0000  # streaming writers put a size of at least this
_MOST_STRAY_BYTES = 512  # after the samples, so few are not sound
_CHUNK_NAME = re.compile(rb"[A-Za-z_][\w ]{3}")
_TAG = re.compile(rb"ID3[\2-\4]|TAG|APETAGEX")
_FLAC_START = re.compile(rb"(?=fLaC[\0\x80]\0\0\x22)")
_FLAC_FRAMES_TRIED = 3
_FLAC_TOTAL = (1 << 36) - 1
_MP3_FRAME = re.compile(rb"\xff[\xe2\xe3\xf2\xf3\xfa\xfb][\x10-\xef].|ID3[\2-\4]\0", re.DOTALL)
_MP3_KILOBITS = {
    1152: (0, 32, 40, 48, 56, 64, 80, 96, 112, 128, 160, 192, 224, 256, 320),
    576: (0, 8, 16, 24, 32, 40, 48, 56, 64, 80, 96, 112, 128, 144, 160),
}


def whole_streams(content: bytes, claimed_length: Callable[[IO[bytes]], int]) -> list[bytes]:
    """Split a file into the recordings that follow one another in it, each with a true header.

    `claimed_length` gives the number of samples that libsndfile expects in a stream.
    """
    start = _after_id3(content, 0)
    magic = content[start : start + 4]
    if magic in (b"RIFF", b"RIFX", b"FORM"):
        return list(_chunked_streams(content[start:]))
    if magic == b"RF64" and content[12:16] == b"ds64" and not any(content[28:36]):
        size = len(content) - content.find(b"data") - 8
        return [_patched(content, 28, size.to_bytes(8, "little"))]
    if magic == b"fLaC":
        return [_flac(part) for part in _FLAC_START.split(content[start:]) if part]
    if magic == b"OggS":
        return _ogg_links(content)
    if start or magic.startswith(b"\xff"):
        streams = [_mp3(content, frames, claimed_length) for frames in _mp3_runs(content)]
        return streams or [content]
    return [content]


def _patched(content: bytes, offset: int, new: bytes) -> bytes:
    if content.startswith(new, offset):
        return content
    return content[:offset] + new + content[offset + len(new) :]


def _after_id3(content: bytes, offset: int) -> int:
    """Return the offset after the ID3 tags that start here, if any do."""
    while content.startswith(b"ID3", offset):
        size = 0
        for byte in content[offset + 6 : offset + 10]:
            size = size << 7 | byte & 0x7F
        offset += 10 + size
    return offset


# WAV and AIFF


def _chunked_streams(content: bytes) -> Iterator[bytes]:
    """Yield each WAV or AIFF. Its samples run on unless a chunk, a tag or a file follows them."""
    order: Literal["little", "big"] = "little" if content.startswith(b"RIFF") else "big"

    def number(offset: int) -> int:
        return int.from_bytes(content[offset : offset + 4], order)

    def starts_chunk(offset: int) -> bool:
        fits = offset + 8 + number(offset + 4) <= len(content)
        return bool(_TAG.match(content, offset) or (_CHUNK_NAME.match(content, offset) and fits))

    start = 0
    while True:
        end = start + 8 + number(start + 4)
        # libsndfile would read a truncated WAV as a shorter one.
        if order == "little" and len(content) + 8 < end < _UNSET_SIZE:
            raise BadValue(f"it is truncated: {len(content)} of {end} bytes")
        if end < start + 48 or not content.startswith(content[:4], end):
            break
        yield content[start:end]
        start = end
    content = content[start:]

    chunk = 12
    while chunk < len(content) and not content.startswith((b"data", b"SSND"), chunk):
        chunk += 8 + (number(chunk + 4) + 1) // 2 * 2
    size = number(chunk + 4)
    end = chunk + 8 + size
    rest = len(content) - end
    is_stray = size > 8 and (rest <= _MOST_STRAY_BYTES or content.count(0, end) == rest)
    # Some writers do not pad an odd size.
    if rest > 0 and not (is_stray or starts_chunk(end) or starts_chunk(end + size % 2)):
        content = _patched(content, 4, (len(content) - 8).to_bytes(4, order))
        content = _patched(content, chunk + 4, (len(content) - chunk - 8).to_bytes(4, order))
    yield content


# FLAC


def _flac(content: bytes) -> bytes:
    """Set a FLAC's number of samples to where its last frame ends."""
    info = int.from_bytes(content[18:26], "big")
    block = int.from_bytes(content[10:12], "big")
    end = len(content) - 128 * content.startswith(b"TAG", len(content) - 128)
    # A frame's first bytes also occur within frames, so the checksum at the end must agree.
    for start, total in islice(_flac_frames_backwards(content, block), _FLAC_FRAMES_TRIED):
        if total == info & _FLAC_TOTAL:
            break
        if not _crc(content[start:end], 0x8005, 16):
            return _patched(content, 18, (info & ~_FLAC_TOTAL | total).to_bytes(8, "big"))
    return content


def _flac_frames_backwards(content: bytes, block: int) -> Iterator[tuple[int, int]]:
    start = len(content)
    while (start := content.rfind(b"\xff", 0, start)) > 0:
        if total := _flac_frame_end(content[start : start + 16], block):
            yield start, total


def _flac_frame_end(header: bytes, block: int) -> int | None:
    """Return the number of samples up to the end of a frame, or None if this starts no frame."""
    if len(header) < 8 or header[1] not in (0xF8, 0xF9) or header[2] < 16:
        return None
    # The frame's number, or its first sample's, is coded as UTF-8 codes a character.
    ones = 8 - (header[4] ^ 0xFF).bit_length()
    number, after = header[4] & 0x7F >> ones, 4 + max(ones, 1)
    for byte in header[5:after]:
        number = number << 6 | byte & 0x3F
    size_code, rate_code = divmod(header[2], 16)
    if size_code in (6, 7):
        size = int.from_bytes(header[after : after + size_code - 5], "big") + 1
        after += size_code - 5
    else:
        size = 192 if size_code == 1 else (144 if size_code < 6 else 1) << size_code
    after += {12: 1, 13: 2, 14: 2}.get(rate_code, 0)
    if _crc(header[: after + 1], 0x07, 8):
        return None
    return (number * (block if header[1] == 0xF8 else 1) + size) & _FLAC_TOTAL


def _crc(data: bytes, polynomial: int, bits: int) -> int:
    """Compute a CRC, which is 0 for data that ends in its own."""
    crc = 0
    for byte in data:
        crc ^= byte << bits - 8
        for _ in range(8):
            crc <<= 1
            if crc >> bits:
                crc ^= 1 << bits | polynomial
    return crc


# Ogg


def _ogg_links(content: bytes) -> list[bytes]:
    """Split a chained Ogg file at each first page that follows a page of another kind."""
    starts, page, was_first = [0], 0, True
    while content.startswith(b"OggS", page) and page + 27 < len(content):
        is_first = bool(content[page + 5] & 2)
        if is_first and not was_first:
            starts.append(page)
        body = page + 27 + content[page + 26]
        page, was_first = body + sum(content[page + 27 : body]), is_first
    return [content[a:b] for a, b in zip(starts, [*starts[1:], None], strict=True)]


# MP3


class _Mp3Frame(NamedTuple):
    start: int
    end: int
    samples: int
    rate: int
    xing: int  # where the Xing header lies, in a frame that holds one in place of sound


def _mp3_frame(content: bytes, start: int) -> _Mp3Frame | None:
    if not _MP3_FRAME.match(content, start) or content[start] != 0xFF:
        return None
    version, rate_code = content[start + 1] >> 3 & 3, content[start + 2] >> 2 & 3
    if rate_code == 3:
        return None
    samples = 1152 if version == 3 else 576
    rate = (44100, 48000, 32000)[rate_code] >> {3: 0, 2: 1, 0: 2}[version]
    kilobits = _MP3_KILOBITS[samples][content[start + 2] >> 4]
    size = samples * 125 * kilobits // rate + (content[start + 2] >> 1 & 1)
    is_mono = content[start + 3] >> 6 == 3
    side_info = (17 if is_mono else 32) if version == 3 else (9 if is_mono else 17)
    return _Mp3Frame(start, start + size, samples, rate, start + 4 + side_info)


def _has_xing(content: bytes, frame: _Mp3Frame) -> bool:
    return content.startswith((b"Xing", b"Info"), frame.xing)


def _mp3_runs(content: bytes) -> Iterator[list[_Mp3Frame]]:
    """Yield the frames of each recording. One starts at a Xing header or with another rate."""
    run: list[_Mp3Frame] = []
    offset = 0
    while found := _MP3_FRAME.search(content, offset):
        frame = _mp3_frame(content, found.start())
        follows_a_frame = bool(run) and found.start() == run[-1].end
        # Other data can look like the start of a frame, but hardly like three in a row.
        if not (frame and (follows_a_frame or _leads_frames(content, frame, 2))):
            offset = max(found.start() + 1, _after_id3(content, found.start()))
            continue
        if run and (frame.rate != run[0].rate or _has_xing(content, frame)):
            yield run
            run = []
        run.append(frame)
        offset = frame.end
    if run:
        yield run


def _leads_frames(content: bytes, frame: _Mp3Frame, count: int) -> bool:
    after = _mp3_frame(content, frame.end)
    if after is None or after.rate != frame.rate:
        return False
    return count == 1 or _leads_frames(content, after, count - 1)


def _mp3(
    content: bytes, frames: list[_Mp3Frame], claimed_length: Callable[[IO[bytes]], int]
) -> bytes:
    """Return these frames as a file whose length libsndfile gets right."""
    first = frames[0]
    stream = b"".join(content[frame.start : frame.end] for frame in frames)
    xing = first.xing - first.start
    if _has_xing(content, first):
        if stream[xing + 7] & 1:  # it has a count of frames
            return _patched(stream, xing + 8, (len(frames) - 1).to_bytes(4, "big"))
        stream, frames = stream[first.end - first.start :], frames[1:]
    # Without that count, the length is a guess from the size of the first frame.
    if 0 <= claimed_length(io.BytesIO(stream)) - len(frames) * first.samples <= first.samples:
        return stream
    header = bytes([0xFF, stream[1] | 1, 0x90 | stream[2] & 0x0C, stream[3]])
    added = _mp3_frame(header, 0)
    assert added
    header = header.ljust(xing, b"\0") + b"Xing\0\0\0\1" + len(frames).to_bytes(4, "big")
    return header.ljust(added.end, b"\0") + stream
