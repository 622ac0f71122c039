"""The decoder of audio files."""

from collections.abc import Iterator
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np

from shardmill.base.errors import Error, require
from shardmill.compute.waveform import read_waveform
from shardmill.loading.decoders.decoder import Decoder, Target


@dataclass(frozen=True)
class Audio(Decoder):
    """Decode to a sequence of mono float32 samples, resampled if `sample_rate` is given.

    `normalise` gives each recording a mean of 0 and a variance of 1.
    """

    KIND = "audio"

    sample_rate: int | None = None
    _: KW_ONLY
    normalise: bool = False

    def __post_init__(self) -> None:
        require("soundfile", "audio", "Decoding audio")
        rate = self.sample_rate
        if rate is not None and not (type(rate) is int and rate > 0):
            raise Error(f"Audio: sample_rate is {rate!r}. Give one such as 16000.")

    def decode(self, content: bytes, seed: int) -> tuple[np.ndarray, int]:
        """Return a recording's samples and their rate."""
        samples, rate = read_waveform(content, self.sample_rate)
        if self.normalise and len(samples):
            samples = (samples - samples.mean()) / np.sqrt(samples.var() + 1e-12)
        return samples, rate

    def collate(self, rows: Iterator[tuple[np.ndarray, int]], target: Target) -> dict[str, Any]:
        return super().collate(_at_one_rate(rows), target)


def _at_one_rate(recordings: Iterator[tuple[np.ndarray, int]]) -> Iterator[np.ndarray]:
    rates = set()
    for samples, rate in recordings:
        rates.add(rate)
        if len(rates) > 1:
            raise Error(f"the batch mixes the rates {sorted(rates)}. Give Audio a sample_rate.")
        yield samples
