"""A generation's files: its gathered shards, and those that describe them."""

import json
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa

from shardmill.formats.blocks import BLOCK, encode_blocks
from shardmill.formats.dvc_files import md5_of_file
from shardmill.formats.manifest import File, Generation, Provenance, Shard, SourceList, SourceRecord
from shardmill.shards.gather import Gathered, GatherJob
from shardmill.shards.generation_inputs import GenerationInputs
from shardmill.shards.spill import DamagedSpill
from shardmill.shards.survey import Survey


def file_in(folder: Path, name: str) -> File:
    return File(path=name, md5=md5_of_file(folder / name), size=(folder / name).stat().st_size)


def write_file(folder: Path, name: str, content: bytes) -> File:
    (folder / name).parent.mkdir(parents=True, exist_ok=True)
    (folder / name).write_bytes(content)
    return file_in(folder, name)


def assemble(
    folder: Path,
    split: str,
    inputs: GenerationInputs,
    survey: Survey,
    results: Sequence[tuple[GatherJob, Gathered]],
    arrow_schema: pa.Schema,
    provenance: Provenance,
) -> Generation:
    """Write below `folder` what `inputs` gave to one split."""
    sources = SourceList(
        sources=tuple(
            SourceRecord(name=item.source.name, digests=item.digests, rows=rows)
            for item, rows in zip(inputs.inputs, survey.findings.source_rows, strict=True)
        )
    )
    shards, blocks = _collect(folder, split, results)
    rows = sum(shard.rows for shard in shards)
    counts = [result.class_counts for _, result in results]
    # A holdout shares its sources, whose bad and cut rows are counted once, where they belong.
    own = survey if split == inputs.split else Survey()
    bad = "".join(f"{json.dumps(vars(record))}\n" for record in own.findings.bad).encode()
    return Generation(
        number=0,
        rows=rows,
        shards=shards,
        blocks=write_file(folder, f"{split}/blocks.bin", encode_blocks(blocks, arrow_schema)),
        sources=write_file(folder, f"{split}/sources.json", sources.to_bytes()),
        quarantine=write_file(folder, f"{split}/quarantine.jsonl", bad) if bad else None,
        class_counts={
            name: np.sum([part[name] for part in counts], axis=0).tolist()
            for name in (counts[0] if counts else ())
        },
        quarantined=len(own.findings.bad),
        duplicates=survey.rows[split] - rows,
        cut_rows=dict(sorted((+own.findings.cut_rows).items())),
        cut_tokens=dict(sorted((+own.findings.cut_tokens).items())),
        counts=dict(sorted(own.remarks.counts.items())),
        steps=tuple(tally.as_stored() for tally in own.steps),
        built_from=provenance,
    )


def _collect(
    folder: Path, split: str, results: Sequence[tuple[GatherJob, Gathered]]
) -> tuple[tuple[Shard, ...], np.ndarray]:
    """Bring a split's shards into `folder`, and return them with their block table."""
    shards: list[Shard] = []
    blocks = []
    for job, result in results:
        for number, written in result.shards.items():
            name = f"{split}/{len(shards):05}.arrow"
            if job.is_collected:
                job.exchange.collect(job.key_of(number), folder / name)
                if not job.exchange.is_local and md5_of_file(folder / name) != written.md5:
                    raise DamagedSpill(f"{name} changed on its way from the cluster. Run again.")
            blocks += [(len(shards), *block) for block in written.blocks]
            rows = sum(block[0] for block in written.blocks)
            shards.append(Shard(path=name, md5=written.md5, size=written.size, rows=rows))
    return tuple(shards), np.array(blocks, BLOCK)
