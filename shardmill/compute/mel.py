"""Log-mel frames of recordings."""

from functools import lru_cache

import numpy as np
import pyarrow as pa

from shardmill.compute.lists import lists_from
from shardmill.compute.media import decode_each
from shardmill.compute.waveform import read_waveform

_FLOOR = 1e-10
_FRAMES_AT_ONCE = 2048


def to_log_mel(
    files: pa.Array, sample_rate: int, mels: int, window_ms: float, hop_ms: float
) -> pa.Array:
    """Convert audio files to lists of frames, each of `mels` values."""

    def frames(content: bytes) -> np.ndarray:
        samples, _ = read_waveform(content, sample_rate)
        return _log_mel(samples, sample_rate, mels, window_ms, hop_ms)

    rows = decode_each(files, frames, "audio")
    values = np.concatenate([np.empty(0, np.float32), *(r.ravel() for r in rows if r is not None)])
    lengths = np.array([0 if row is None else len(row) for row in rows], np.int64)
    return lists_from(pa.FixedSizeListArray.from_arrays(values, mels), lengths, files)


def _log_mel(
    samples: np.ndarray, sample_rate: int, mels: int, window_ms: float, hop_ms: float
) -> np.ndarray:
    """Take the log of Hann-windowed power in HTK mel bands, as [1 + samples // hop, mels]."""
    window = max(round(sample_rate * window_ms / 1000), 2)
    hop = max(round(sample_rate * hop_ms / 1000), 1)
    size = _fft_size(sample_rate, window, mels)
    padded = np.pad(samples, (window // 2, window - window // 2))
    frames = np.lib.stride_tricks.sliding_window_view(padded, window)[::hop]
    hann = np.hanning(window + 1)[:-1]
    bands = _bands(sample_rate, size, mels)
    parts = []
    for start in range(0, len(frames), _FRAMES_AT_ONCE):
        power = np.abs(np.fft.rfft(frames[start : start + _FRAMES_AT_ONCE] * hann, size)) ** 2
        # einsum, since BLAS sums in an order that depends on its thread count.
        energy = np.einsum("tf,mf->tm", power, bands)
        parts.append(np.log(np.maximum(energy, _FLOOR)).astype(np.float32))
    return np.concatenate(parts)


@lru_cache(maxsize=8)
def _fft_size(rate: int, window: int, mels: int) -> int:
    """Find the least power of two that holds the window and gives every band a frequency."""
    size = 1 << (window - 1).bit_length()
    while not _bands(rate, size, mels).any(axis=1).all():
        size *= 2
    return size


@lru_cache(maxsize=8)
def _bands(rate: int, size: int, count: int) -> np.ndarray:
    edges = 700 * np.expm1(np.linspace(0, np.log1p(rate / 2 / 700), count + 2))[:, None]
    hertz = np.fft.rfftfreq(size, 1 / rate)
    rising = (hertz - edges[:-2]) / (edges[1:-1] - edges[:-2])
    falling = (edges[2:] - hertz) / (edges[2:] - edges[1:-1])
    return np.maximum(0, np.minimum(rising, falling))
