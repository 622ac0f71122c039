"""Log-mel frames of a waveform."""

from functools import lru_cache

import numpy as np

from shardmill.params.column_keys import LogMel

_FLOOR = 1e-10
_FRAMES_AT_ONCE = 2048


def log_mel(samples: np.ndarray, params: LogMel) -> np.ndarray:
    """float32 [1 + samples // hop, mels]: the log of Hann-windowed power in HTK mel bands."""
    window = max(round(params.sample_rate * params.window_ms / 1000), 2)
    hop = max(round(params.sample_rate * params.hop_ms / 1000), 1)
    size = 1 << (window - 1).bit_length()
    padded = np.pad(samples, (window // 2, window - window // 2))
    frames = np.lib.stride_tricks.sliding_window_view(padded, window)[::hop]
    hann = np.hanning(window + 1)[:-1]
    bands = _bands(params.sample_rate, size, params.mels)
    parts = []
    for start in range(0, len(frames), _FRAMES_AT_ONCE):
        power = np.abs(np.fft.rfft(frames[start : start + _FRAMES_AT_ONCE] * hann, size)) ** 2
        # einsum, since BLAS sums in an order that depends on its thread count.
        energy = np.einsum("tf,mf->tm", power, bands)
        parts.append(np.log(np.maximum(energy, _FLOOR)).astype(np.float32))
    return np.concatenate(parts)


@lru_cache(maxsize=8)
def _bands(rate: int, size: int, count: int) -> np.ndarray:
    edges = 700 * np.expm1(np.linspace(0, np.log1p(rate / 2 / 700), count + 2))[:, None]
    hertz = np.fft.rfftfreq(size, 1 / rate)
    rising = (hertz - edges[:-2]) / (edges[1:-1] - edges[:-2])
    falling = (edges[2:] - hertz) / (edges[2:] - edges[1:-1])
    return np.maximum(0, np.minimum(rising, falling))
