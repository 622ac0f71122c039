"""Rows that may have changed sides of a holdout between two builds."""

from collections.abc import Iterable, Iterator, Mapping

import numpy as np

from shardmill.base.wording import first_few
from shardmill.formats.manifest import ORIGIN, POSITION_BITS, Generation, Manifest
from shardmill.revisions.revision import Revision

_BLOCKS_AT_ONCE = 64


def edits_under_holdout(before: Revision, after: Revision) -> list[str]:
    """A warning, if a file has changed whose rows are held out by their content."""
    old, new = _train(before.manifest), _train(after.manifest)
    by_content = [g for g in new if g.built_from and g.built_from.holds_out_by_content]
    if not (by_content and (held := _held_out(before.manifest))):
        return []
    kept = {g.sources.md5 for g in old} & {g.sources.md5 for g in new}
    was, now = (
        digests_of(revision, (g for g in generations if g.sources.md5 not in kept))
        for revision, generations in ((before, old), (after, by_content))
    )
    changed = sorted(name for name, digest in now.items() if was.get(name, digest) != digest)
    message = (
        f"{first_few(changed)} changed, and rows are held out by their content, so an edited "
        f"row may have moved between train and {' or '.join(held)}. If rows get corrected, name a "
        "column that identifies them, as in `rows.holdout.by: id`."
    )
    return [message] if changed else []


def digests_of(revision: Revision, generations: Iterable[Generation]) -> dict[str, str]:
    """Those of the files that these generations were read from, by name."""
    return {
        name: digest
        for generation in generations
        for source in revision.sources(generation)
        for name, digest in source.digests.items()
    }


def count_moved(before: Revision, after: Revision, sources: Iterable[str]) -> int:
    """The rows of these sources of train that both builds have, but in different splits."""
    numbers = {name: number for number, name in enumerate(sources)}
    splits = set(_held_out(before.manifest)) & set(_held_out(after.manifest))
    unmatched = np.zeros(0, np.int64)
    for split in splits:
        old, new = ([unmatched[:0], *_rows(build, split, numbers)] for build in (before, after))
        unmatched = np.union1d(unmatched, np.setxor1d(np.concatenate(old), np.concatenate(new)))
    # One that only came or went, as a duplicate may, has not moved.
    for revision in (before, after):
        is_there = np.zeros(len(unmatched), bool)
        for split in ("train", *splits) if len(unmatched) else ():
            for rows in _rows(revision, split, numbers):
                places = unmatched.searchsorted(rows).clip(max=len(unmatched) - 1)
                is_there[places[unmatched[places] == rows]] = True
        unmatched = unmatched[is_there]
    return len(unmatched)


def _train(manifest: Manifest) -> tuple[Generation, ...]:
    return manifest.splits["train"].generations if "train" in manifest.splits else ()


def _held_out(manifest: Manifest) -> list[str]:
    """The splits that share train's sources."""
    lists = [generation.sources.md5 for generation in _train(manifest)]
    return [
        name
        for name, split in manifest.splits.items()
        if name != "train" and lists and lists == [g.sources.md5 for g in split.generations]
    ]


def _rows(revision: Revision, split: str, numbers: Mapping[str, int]) -> Iterator[np.ndarray]:
    """Each row of the numbered sources, as that number above its position."""
    reader = revision.split(split)
    for g in range(len(reader.generations)):
        known = np.array([numbers.get(source.name, -1) for source in reader.sources(g)])
        blocks = np.arange(len(reader.blocks(g)) if known.max() >= 0 else 0)
        for start in range(0, len(blocks), _BLOCKS_AT_ONCE):
            batches = reader.read_blocks(g, blocks[start : start + _BLOCKS_AT_ONCE], [])
            origins = np.concatenate([batch.column(ORIGIN).to_numpy() for batch in batches])
            sources, positions = np.divmod(origins.astype(np.uint64), 2**POSITION_BITS)
            number = known[sources]
            yield (number << POSITION_BITS | positions.astype(np.int64))[number >= 0]
