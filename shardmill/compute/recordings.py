"""Measuring and truncating a column of audio files, in samples at one rate."""

import numpy as np
import pyarrow as pa

from shardmill.compute.waveform import Recording


def sample_counts(files: pa.Array | pa.ChunkedArray, rate: int) -> np.ndarray:
    """Count each recording's samples at `rate`, without decoding it. A null has none."""
    counts = (Recording(file.as_py()).length_at(rate) if file.is_valid else 0 for file in files)
    return np.fromiter(counts, np.int64, len(files))


def truncated(files: pa.Array, rate: int, limit: int, side: str) -> pa.Array:
    """Cut each recording that has over `limit` samples at `rate` to a WAV file at its own rate."""

    def within_limit(content: bytes) -> bytes:
        recording = Recording(content)
        kept = limit * recording.rate // rate
        if recording.length <= kept:
            return content
        start = 0 if side == "right" else recording.length - kept
        return recording.as_wav(start, start + kept)

    return pa.array([file and within_limit(file) for file in files.to_pylist()], files.type)
