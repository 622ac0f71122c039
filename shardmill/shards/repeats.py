"""The record of the duplicates that each generation lost, with the kept row that each repeats.

The kept row can change while a generation stays as it is. So this file is no part of a finished
generation, and every build works it out again.
"""

from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa

from shardmill.content.store import store_of
from shardmill.formats.dropped_rows import DEDUP, GROUP_ROWS, row_group, write_dropped
from shardmill.formats.manifest import POSITION_BITS, DroppedFile
from shardmill.project import SHARDS, WORK
from shardmill.rows.signatures import MINHASH, SOURCE_ORIGINS, source_origins
from shardmill.shards.generation import PREFIX, ReshuffleContext, Surveyed


def record_repeats(
    context: ReshuffleContext, generations: Sequence[Surveyed], repeats: Sequence[np.ndarray]
) -> list[DroppedFile | None]:
    """Put each generation's `REPEAT` records in the store, if it has any whose places are known."""
    # After row steps, the signatures of a generation of 0.2.0 do not tell a row's position.
    has_places = [
        SOURCE_ORIGINS in g.signatures or not context.pipeline.steps_of(g.plan.inputs.split)
        for g in generations
    ]
    is_near = any(step.signature_kind == MINHASH for step in context.pipeline.corpus_steps)
    placed, files = _with_source_origins(generations, repeats), list[DroppedFile | None]()
    for generation, own, is_known in zip(generations, placed, has_places, strict=True):
        if not (len(own) and is_known):
            files.append(None)
            continue
        inputs, path = generation.plan.inputs, context.project / WORK / PREFIX / "repeats"
        name = f"{SHARDS}/{inputs.split}/{inputs.number}/repeats.parquet"
        file = write_dropped(path, name, _row_groups(own, generations, has_places, is_near))
        store_of(context.project).admit(path, file.md5)
        files.append(file)
    return files


def _with_source_origins(
    generations: Sequence[Surveyed], repeats: Sequence[np.ndarray]
) -> list[np.ndarray]:
    """The records with the origins that shards have, in their order."""
    whole = np.concatenate(repeats)
    parts = np.split(whole, np.cumsum(list(map(len, repeats)))[:-1])  # views of `whole`
    for number, (generation, own) in enumerate(zip(generations, parts, strict=True)):
        files, kept = generation.signatures, whole["kept_generation"] == number
        if len(own):
            own["origin"] = source_origins(files, own["origin"])
        if kept.any():
            whole["kept_origin"][kept] = source_origins(files, whole["kept_origin"][kept])
    return [own[own["origin"].argsort(kind="stable")] for own in parts]


def _row_groups(
    repeats: np.ndarray, generations: Sequence[Surveyed], has_places: list[bool], is_near: bool
) -> Iterator[pa.RecordBatch]:
    splits = pa.array([g.plan.inputs.split for g in generations])
    numbers = pa.array([g.plan.inputs.number for g in generations])
    for start in range(0, len(repeats), GROUP_ROWS):
        some = repeats[start : start + GROUP_ROWS]
        kept = some["kept_generation"]
        sources, positions = np.divmod(some["kept_origin"], np.uint64(2**POSITION_BITS))
        columns = {
            "step": pa.repeat(DEDUP, len(some)),
            "reason": pa.repeat("it is like" if is_near else "it repeats", len(some)),
            "kept_split": splits.take(kept),
            "kept_generation": numbers.take(kept),
            "kept_source": pa.array(sources),
            "kept_position": pa.array(positions, mask=~np.array(has_places)[kept]),
        }
        if is_near:
            columns["similarity"] = pa.array(some["similarity"])
        yield row_group(some["origin"], columns)
