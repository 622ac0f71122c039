"""`type: audio`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated, Self

from pydantic import Field, model_validator

from shardmill.base.errors import Error
from shardmill.base.sizes import format_size
from shardmill.base.values import Positive, Value
from shardmill.base.wording import duration
from shardmill.kinds.kind import LENGTH_KEYS, Classes, ColumnKind, Conversions
from shardmill.kinds.preview import Preview, data_address

if TYPE_CHECKING:
    import numpy as np
    import pyarrow as pa

    from shardmill.formats.manifest import Column

_CLIP_SECONDS = 10


class LogMel(Value):
    """The keys of the frames that are stored in place of a recording."""

    sample_rate: Positive = 16000
    mels: Annotated[int, Field(strict=True, ge=1, le=1024)] = 80
    window_ms: Annotated[float, Field(ge=1, le=1000)] = 25
    hop_ms: Annotated[float, Field(ge=1, le=1000)] = 10


class Audio(ColumnKind):
    """An audio file in each row, stored as it came or, with `log_mel`, as a sequence of frames.

    With `sample_rate`, a stored file has a length, which is its number of samples at that rate.
    """

    STORED_AS = "audio"
    SHARED_KEYS = ("stack", *LENGTH_KEYS)
    HOLDS_FILES = True
    MAGIC = rb"fLaC|OggS|ID3|RIFF....WAVE"

    sample_rate: Positive | None = None
    log_mel: LogMel | None = None

    @model_validator(mode="after")
    def _length_has_a_unit(self) -> Self:
        if self.log_mel:
            if self.sample_rate:
                raise ValueError("frames have a rate of their own. Move sample_rate into log_mel.")
        elif self.stack > 1:
            raise ValueError("stack joins frames. Add log_mel, or remove it.")
        elif self.overflow == "split":
            raise ValueError(
                "`overflow: split` divides frames. Add log_mel, or give each segment's start and "
                "end in a table beside the recordings."
            )
        elif not self.sample_rate and (stray := self.given_keys() & set(LENGTH_KEYS)):
            raise ValueError(f"{min(stray)} counts samples or frames. Add sample_rate or log_mel.")
        return self

    def convert(self, values: pa.Array, conversions: Conversions) -> pa.Array:
        from shardmill.compute.media import as_files, decode_each
        from shardmill.compute.mel import to_log_mel
        from shardmill.compute.waveform import read_waveform

        files = as_files(values)
        if self.log_mel:
            return to_log_mel(files, **dict(self.log_mel))
        # Only each rate is returned, so that no more than one recording is held at a time.
        decode_each(files, lambda content: read_waveform(content, None)[1], "audio")
        return files

    def lengths(self, converted: pa.Array) -> np.ndarray:
        from shardmill.compute.recordings import sample_counts

        rate = self.sample_rate
        return sample_counts(converted, rate) if rate else super().lengths(converted)

    @property
    def libraries(self) -> tuple[str, ...]:
        return ("soundfile",) if self.log_mel or self.max_length else ()

    @property
    def converted_shape(self) -> tuple[int, ...] | None:
        return (self.log_mel.mels,) if self.log_mel else None

    @classmethod
    def is_padded(cls, dimensions: int) -> bool:
        return True

    @classmethod
    def preview(cls, value: pa.Scalar, column: Column, classes: Classes) -> Preview:
        from shardmill.compute.waveform import Recording, mp3_clip

        content = value.as_py()
        size = format_size(len(content))
        try:
            recording = Recording(content)
            clip = mp3_clip(recording, _CLIP_SECONDS)
        except (Error, RuntimeError, ValueError):  # soundfile is missing, or cannot decode it
            return Preview(detail=size)
        seconds = recording.length / recording.rate
        detail = f"{duration(seconds)}, {recording.rate / 1000:g} kHz, {size}"
        if seconds > _CLIP_SECONDS:
            detail += f"; the first {_CLIP_SECONDS} s play"
        return Preview(detail=detail, audio=data_address("audio/mpeg", clip) if clip else "")
