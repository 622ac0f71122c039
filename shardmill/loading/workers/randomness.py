"""Seeding the global generators, so that a transform's draws do not depend on who runs it."""

import random
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np
import torch
from xxhash import xxh3_64_intdigest


class Generator(NamedTuple):
    """One of the global random generators, as the calls that seed it and draw from it."""

    seed: Callable[[int], object]
    draw: Callable[[], object]


# Each gets a different number: all three are Mersenne Twisters, and would otherwise agree.
GENERATORS = (
    Generator(random.seed, random.random),
    Generator(lambda seed: np.random.seed(seed >> 32), np.random.random),
    Generator(
        lambda seed: torch.default_generator.manual_seed(seed & 0xFFFFFFFF),
        lambda: torch.empty((), dtype=torch.float64, device="cpu").uniform_().item(),
    ),
)


def seed_for(epoch_seed: int, row_ids: np.ndarray) -> int:
    return xxh3_64_intdigest(row_ids.astype("<i8", copy=False).tobytes(), epoch_seed % 2**64)


def decoder_seeds(epoch_seed: int, row_ids: np.ndarray) -> list[int]:
    """Give each row a seed for its decoders, unrelated to the one that its transform gets."""
    return [seed_for(epoch_seed ^ 2**63, row_id) for row_id in row_ids.reshape(-1, 1)]


def seed_batch(epoch_seed: int, row_ids: np.ndarray) -> None:
    seed = seed_for(~epoch_seed, row_ids)
    for generator in GENERATORS:
        generator.seed(seed)


def seeded_rows(epoch_seed: int, row_ids: np.ndarray) -> Iterator[int]:
    """Each row's position, with the generators seeded for that row.

    Seeding costs more than a light transform does. So a generator that the first row left
    alone is not seeded again: later rows that draw from it continue the batch's stream.
    """
    if not len(row_ids):
        return
    seed = seed_for(epoch_seed, row_ids[:1])
    first_draws = []
    for generator in GENERATORS:
        generator.seed(seed)
        first_draws.append(generator.draw())
        generator.seed(seed)
    yield 0
    used = [g for g, first in zip(GENERATORS, first_draws, strict=True) if g.draw() != first]
    for position in range(1, len(row_ids)):
        if used:
            seed = seed_for(epoch_seed, row_ids[position : position + 1])
            for generator in used:
                generator.seed(seed)
        yield position


@contextmanager
def borrowed_generators() -> Iterator[None]:
    """Leave the training loop's own random streams as they were."""
    python, numpy, tensors = random.getstate(), np.random.get_state(False), torch.get_rng_state()
    try:
        yield
    finally:
        random.setstate(python)
        np.random.set_state(numpy)
        torch.set_rng_state(tensors)
