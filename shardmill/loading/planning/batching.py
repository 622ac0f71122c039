"""The settings that decide an epoch's batches."""

from dataclasses import dataclass
from numbers import Integral

import numpy as np

from shardmill.base.errors import Error

DEFAULT_WINDOW = 768_000_000

_COUNTS = ("batch_size", "max_tokens", "max_rows", "quadratic_length", "pack", "limit", "epochs")


@dataclass(frozen=True)
class Batching:
    """The settings that, with the data and the epoch's number, fix the plan.

    A saved state leaves out the settings that have their defaults, so these defaults are part of
    its format and must never change. `multiple` is what padded lengths round up to.
    """

    batch_size: int | None = None
    max_tokens: int | None = None
    max_rows: int | None = None
    quadratic_length: int | None = None
    pack: int | None = None
    multiple: int = 1
    shuffle: bool = True
    seed: int = 0
    window: int = DEFAULT_WINDOW
    limit: int | None = None
    drop_last: bool = False
    cut: bool = False
    epochs: int | None = None

    def __post_init__(self) -> None:
        for name in _COUNTS:
            if (value := getattr(self, name)) is not None:
                object.__setattr__(self, name, whole_number(name, value, least=1))
        object.__setattr__(self, "seed", whole_number("seed", self.seed, below=2**64))
        for name in ("shuffle", "drop_last", "cut"):
            if not isinstance(value := getattr(self, name), bool):
                raise Error(f"{name} must be True or False, not {value!r}.")
        if (self.batch_size is None) == (self.max_tokens is None):
            raise Error(
                "Give Loader exactly one of batch_size (rows in a batch) and max_tokens "
                "(tokens in a padded batch). To cap the rows under max_tokens, add max_rows."
            )
        for name in ("max_rows", "quadratic_length"):
            if getattr(self, name) and (self.pack or not self.max_tokens):
                raise Error(f"{name} applies only with max_tokens and without pack. Remove it.")
        if self.cut and not self.pack:
            raise Error("cut=True cuts rows into blocks of pack tokens. Add pack, as in pack=2048.")
        if self.pack and self.max_tokens and self.max_tokens < self.pack:
            raise Error(
                f"max_tokens={self.max_tokens} does not hold one packed row of pack={self.pack} "
                "tokens. Raise max_tokens."
            )

    @property
    def fixed_rows(self) -> int | None:
        """The rows in a batch, or None where that depends on their lengths."""
        return None if self.pack else self.batch_size

    @property
    def full_size(self) -> int | None:
        """Where only the last batch can be short, the rows in the others or, if cut, the tokens."""
        return self.pack * self.packed_rows if self.pack and self.cut else self.fixed_rows

    @property
    def packed_rows(self) -> int:
        return self.batch_size or (self.max_tokens or 1) // (self.pack or 1)

    def capacity(self, lengths: np.ndarray) -> np.ndarray:
        """Returns, for each length, the rows in a batch whose longest row has it. At least one."""
        cost = round_up(np.maximum(lengths.astype(np.int64), 1), self.multiple)
        if self.quadratic_length:
            cost += -(-cost * cost // self.quadratic_length)
        return np.clip(self.max_tokens // cost, 1, self.max_rows)


def round_up(lengths: np.ndarray, multiple: int) -> np.ndarray:
    return -(-lengths // multiple) * multiple


def whole_number(name: str, value: object, least: int = 0, below: int = 2**53) -> int:
    """Returns the argument `name` as an int, or refuses it if it is none or is out of range."""
    if (
        isinstance(value, bool)
        or not isinstance(value, Integral)
        or not least <= int(value) < below
    ):
        raise Error(f"{name} must be a whole number from {least} to {below - 1:,}, not {value!r}.")
    return int(value)
