"""The decoder of audio files."""

from collections.abc import Iterator, Mapping
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any, Self

import numpy as np

from shardmill.base.errors import Error, require
from shardmill.compute.waveform import read_waveform
from shardmill.formats.manifest import Column
from shardmill.loading.decoders.decoder import Decoder, Target
from shardmill.loading.planning.selection import Selection


@dataclass(frozen=True)
class Audio(Decoder):
    """Decode to a sequence of mono float32 samples, at `sample_rate` or else the column's.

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

    def for_column(self, column: Column) -> Self:
        return replace(self, sample_rate=self.sample_rate or column.sample_rate)

    def decode(self, content: bytes, seed: int) -> tuple[np.ndarray, int]:
        """Return a recording's samples and their rate."""
        samples, rate = read_waveform(content, self.sample_rate)
        if self.normalise and len(samples):
            samples = (samples - samples.mean()) / np.sqrt(samples.var() + 1e-12)
        return samples, rate

    def collate(self, rows: Iterator[tuple[np.ndarray, int]], target: Target) -> dict[str, Any]:
        return super().collate(_at_one_rate(rows), target)


def refuse_unmeasured_audio(decode: Mapping[str, Decoder], selection: Selection) -> None:
    """Refuse a token budget that would not count the recordings, which are most of a batch."""
    measured = selection.measured
    if selection.mix.datasets[0].columns[measured[0]].type == "number":
        return  # the user's own measure of a row
    for name, decoder in decode.items():
        if decoder.KIND != Audio.KIND:
            continue
        if name not in measured:
            cap = "" if selection.batching.pack else ", or add max_rows,"
            raise Error(
                f"max_tokens measures {' and '.join(map(repr, measured))} and not the audio "
                f"decoded from {name!r}, so a batch of short texts could hold any amount of it. "
                f"Use batch_size{cap} to bound the recordings in a batch. To count their samples, "
                f"give {name!r} a sample_rate in params.yaml, and let index.length name it."
            )
        rate = selection.columns[name].sample_rate
        if isinstance(decoder, Audio) and decoder.sample_rate not in (None, rate):
            raise Error(
                f"max_tokens counts the samples of {name!r} at its sample_rate, {rate}, but Audio "
                f"is given {decoder.sample_rate}. Give both the same rate."
            )


def _at_one_rate(recordings: Iterator[tuple[np.ndarray, int]]) -> Iterator[np.ndarray]:
    rates = set()
    for samples, rate in recordings:
        rates.add(rate)
        if len(rates) > 1:
            raise Error(f"the batch mixes the rates {sorted(rates)}. Give Audio a sample_rate.")
        yield samples
