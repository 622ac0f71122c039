"""Encoded audio to samples at a chosen rate."""

import io
import math
from functools import lru_cache

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from shardmill.base.causes import BadValue
from shardmill.base.errors import require

_MAX_SAMPLES = 2**27
_ZERO_CROSSINGS = 16
_PASSBAND = 0.95  # of the lower rate's Nyquist frequency; the filter rolls off above it


def read_waveform(content: bytes, sample_rate: int | None) -> tuple[np.ndarray, int]:
    """Decode mono float32 samples and their rate, which is the file's own unless one is given."""
    soundfile = require("soundfile", "audio", "Decoding audio")
    # libsndfile reads a truncated WAV as a shorter one. Streaming writers leave the size unset.
    promised = int.from_bytes(content[4:8], "little") if content[:4] == b"RIFF" else 0
    if len(content) < promised < 0x7FFF0000:
        raise BadValue(f"it is truncated: {len(content)} of {promised + 8} bytes")
    with soundfile.SoundFile(io.BytesIO(content)) as file:
        rate = file.samplerate
        if file.frames * max(file.channels, (sample_rate or rate) / rate) > _MAX_SAMPLES:
            raise BadValue(f"it has more than {_MAX_SAMPLES:,} samples")
        channels = file.read(dtype="float32", always_2d=True)
    samples = channels[:, 0] if channels.shape[1] == 1 else channels.mean(axis=1)
    if sample_rate in (None, rate) or not len(samples):
        return samples, sample_rate or rate
    return _resample(samples, rate, sample_rate or rate), sample_rate or rate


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
