"""Encoded audio to samples at a chosen rate."""

import io
import math
import struct
from functools import lru_cache

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from shardmill.base.causes import BadValue
from shardmill.base.errors import require
from shardmill.compute.audio_headers import whole_streams

_MAX_SAMPLES = 2**27
_FIT_16_BITS = ("PCM_16", "PCM_S8", "PCM_U8", "ULAW", "ALAW")
_CLIP_RATE = 24_000
_ZERO_CROSSINGS = 16
_PASSBAND = 0.95  # of the lower rate's Nyquist frequency; the filter rolls off above it


class Recording:
    """An open audio file, which is as long as its sound, whatever its header claims."""

    def __init__(self, content: bytes) -> None:
        soundfile = require("soundfile", "audio", "Decoding audio")
        streams = whole_streams(content, lambda stream: soundfile.SoundFile(stream).frames)
        self._streams = [soundfile.SoundFile(io.BytesIO(stream)) for stream in streams]
        if len({(stream.samplerate, stream.channels) for stream in self._streams}) > 1:
            raise BadValue("it joins recordings that differ in their rates or channels")
        self.rate: int = self._streams[0].samplerate
        self.channels: int = self._streams[0].channels
        self.length: int = sum(stream.frames for stream in self._streams)
        self.has_16_bits = all(stream.subtype in _FIT_16_BITS for stream in self._streams)

    def read(self, start: int, stop: int, dtype: str = "float32") -> np.ndarray:
        """Decode the samples from `start` up to `stop`, as `[samples, channels]`."""
        _check_size((stop - start) * self.channels)
        parts = []
        for stream in self._streams:
            first, last = max(start, 0), min(stop, stream.frames)
            if first < last:
                # After a seek, a lossy codec needs some sound to settle on.
                lead = 0 if self.has_16_bits else min(first, self.rate)
                if stream.tell() != first - lead:
                    stream.seek(first - lead)
                parts.append(stream.read(last - first + lead, dtype, always_2d=True)[lead:])
            start, stop = start - stream.frames, stop - stream.frames
        if len(parts) == 1:
            return parts[0]
        return np.concatenate([np.empty((0, self.channels), dtype), *parts])

    def length_at(self, rate: int) -> int:
        """Count the samples that it has once it is resampled to `rate`."""
        return -(-self.length * rate // self.rate)

    def as_wav(self, start: int, stop: int) -> bytes:
        """Encode a segment without loss. libsndfile would write the time into a float WAV."""
        encoding, dtype = (1, "int16") if self.has_16_bits else (3, "float32")
        samples = self.read(start, stop, dtype)
        if start < stop and not len(samples):
            raise ValueError("it is cut short before the row's segment")
        step = self.channels * samples.itemsize
        header = struct.pack(
            "<4sI8sIHHIIHH4sI", b"RIFF", 36 + samples.nbytes, b"WAVEfmt ", 16, encoding,
            self.channels, self.rate, self.rate * step, step, 8 * samples.itemsize,
            b"data", samples.nbytes,
        )  # fmt: skip
        return header + samples.tobytes()


def _check_size(samples: float) -> None:
    if samples > _MAX_SAMPLES:
        raise BadValue(f"it has more than {_MAX_SAMPLES:,} samples")


def read_waveform(content: bytes, sample_rate: int | None) -> tuple[np.ndarray, int]:
    """Decode mono float32 samples and their rate, which is the file's own unless one is given."""
    recording = Recording(content)
    rate = recording.rate
    _check_size(recording.length * (sample_rate or rate) / rate)
    channels = recording.read(0, recording.length)
    samples = channels[:, 0] if channels.shape[1] == 1 else channels.mean(axis=1)
    if sample_rate in (None, rate) or not len(samples):
        return samples, sample_rate or rate
    return _resample(samples, rate, sample_rate or rate), sample_rate or rate


def mp3_clip(recording: Recording, seconds: int) -> bytes:
    """Encode a recording's start as a small mono MP3, which every browser plays."""
    soundfile = require("soundfile", "audio", "Encoding audio")
    channels = recording.read(0, min(recording.length, seconds * recording.rate))
    if not len(channels):
        return b""
    # The encoder aborts the process on a sample that is not finite.
    mono = np.nan_to_num(channels).clip(-1, 1).mean(axis=1)
    samples = _resample(mono, recording.rate, _CLIP_RATE)
    soundfile.write(clip := io.BytesIO(), samples, _CLIP_RATE, format="MP3")
    return clip.getvalue()


def _resample(samples: np.ndarray, old_rate: int, new_rate: int) -> np.ndarray:
    """Resample with a polyphase filter."""
    common = math.gcd(old_rate, new_rate)
    up, down = new_rate // common, old_rate // common
    filters = _filters(up, down)
    reach = filters.shape[1] // 2
    windows = sliding_window_view(np.pad(samples, reach), filters.shape[1])
    out = np.empty(-(-len(samples) * up // down), np.float32)
    for phase, taps in enumerate(filters[: len(out)]):
        target = out[phase::up]
        np.einsum("ij,j->i", windows[phase * down // up :: down][: len(target)], taps, out=target)
    return out


@lru_cache(maxsize=8)
def _filters(up: int, down: int) -> np.ndarray:
    """Make a Hann-windowed sinc for each place that an output can have between two inputs."""
    cutoff = _PASSBAND * min(1, up / down)
    reach = math.ceil(_ZERO_CROSSINGS / cutoff)
    distance = np.arange(-reach, reach + 1) - (np.arange(up) * down % up / up)[:, None]
    window = np.cos(np.clip(distance / reach, -1, 1) * np.pi / 2) ** 2
    taps = np.sinc(distance * cutoff) * window
    return (taps / taps.sum(axis=1, keepdims=True)).astype(np.float32)
