"""Finished generations, kept in the working store so that later builds only link them.

A folder is named for its inputs and then for how they were finished (schema, classes, duplicates
and layout). The survey in any folder with the same inputs spares reading them to learn the latter.
"""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pyarrow as pa

from shardmill.project import BUILT, SHARDS, Project
from shardmill.readers.reading import BadRecord
from shardmill.running.exchange import Exchange
from shardmill.shards.gather import Gathered, GatherJob
from shardmill.shards.generation_inputs import GenerationInputs
from shardmill.shards.records import load_record, save_record
from shardmill.shards.scatter import Survey
from shardmill.shards.spill import DamagedSpill
from shardmill.shards.writer import md5_of
from shardmill.stored.blocks import BLOCK, checksum, encode_blocks
from shardmill.stored.manifest import File, Generation, Shard, SourceList, SourceRecord

_RECORD = "built.json"


@dataclass
class Built:
    """`generations` is by split, with paths below the folder. `times` are files' st_mtime_ns."""

    survey: Survey
    fingerprints: dict[str, int] = field(default_factory=dict)
    generations: dict[str, Generation] = field(default_factory=dict)
    times: dict[str, int] = field(default_factory=dict)


def find_built(project: Project, pattern: str) -> tuple[Path, Built] | None:
    """A whole folder whose name matches `pattern`."""
    for folder in sorted((project / BUILT).glob(pattern)):
        built = load_record(Exchange.in_folder(folder), _RECORD, Built)
        if built and _is_whole(folder, built):
            return folder, built
    return None


def _is_whole(folder: Path, built: Built) -> bool:
    try:
        return all(
            (folder / file.path).stat().st_mtime_ns == built.times[file.path]
            or md5_of(folder / file.path) == file.md5
            for generation in built.generations.values()
            for file in files_of(generation)
        ) and all(checksum((folder / n).read_bytes()) == c for n, c in built.fingerprints.items())
    except FileNotFoundError:
        return False


def files_of(generation: Generation) -> Iterator[File]:
    yield from (*generation.shards, generation.blocks, generation.sources)
    if generation.quarantine:
        yield generation.quarantine


def placed(generation: Generation, split: str, number: int) -> Generation:
    """A built generation under its number, with the paths that it has in the project."""

    def moved(file: File) -> File:
        return file.model_copy(update={"path": f"{SHARDS}/{split}/{number}/{Path(file.path).name}"})

    return generation.model_copy(
        update={
            "number": number,
            "shards": tuple(map(moved, generation.shards)),
            "blocks": moved(generation.blocks),
            "sources": moved(generation.sources),
            "quarantine": generation.quarantine and moved(generation.quarantine),
        }
    )


def write_file(folder: Path, name: str, content: bytes) -> File:
    path = folder / name
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content)
    return File(path=name, md5=md5_of(path), size=len(content))


def assemble(
    folder: Path,
    inputs: GenerationInputs,
    built: Built,
    gathered: Mapping[str, Sequence[tuple[GatherJob, Gathered]]],
    arrow_schema: pa.Schema,
    exchange: Exchange,
) -> None:
    """Fill `folder` with each split's gathered shards and the files that describe them."""
    findings = built.survey.findings
    records = tuple(
        SourceRecord(name=item.source.name, digests=item.digests, rows=rows)
        for item, rows in zip(inputs.inputs, findings.source_rows, strict=True)
    )
    for split, results in gathered.items():
        shards, blocks = _collect(folder, split, results, exchange)
        rows = sum(shard.rows for shard in shards)
        counts = [result.class_counts for _, result in results]
        # A holdout shares its sources, whose bad and cut rows are counted once, where they belong.
        own = findings if split == inputs.split else type(findings)()
        built.generations[split] = Generation(
            number=0,
            rows=rows,
            shards=shards,
            blocks=write_file(folder, f"{split}/blocks.bin", encode_blocks(blocks, arrow_schema)),
            sources=write_file(
                folder, f"{split}/sources.json", SourceList(sources=records).to_bytes()
            ),
            quarantine=_quarantine(folder, split, own.bad),
            class_counts={
                name: np.sum([part[name] for part in counts], axis=0).tolist()
                for name in (counts[0] if counts else ())
            },
            quarantined=len(own.bad),
            duplicates=built.survey.rows[split] - rows,
            counts=dict(sorted(built.survey.remarks.counts.items() if own is findings else ())),
            cut_rows=dict(sorted((+own.cut_rows).items())),
            cut_tokens=dict(sorted((+own.cut_tokens).items())),
        )
        for file in files_of(built.generations[split]):
            built.times[file.path] = (folder / file.path).stat().st_mtime_ns
    save_record(Exchange.in_folder(folder), _RECORD, built)


def _collect(
    folder: Path, split: str, results: Sequence[tuple[GatherJob, Gathered]], exchange: Exchange
) -> tuple[tuple[Shard, ...], np.ndarray]:
    shards: list[Shard] = []
    blocks = []
    for job, result in results:
        for number, written in result.shards.items():
            name = f"{split}/{len(shards):05}.arrow"
            exchange.collect(job.key_of(number), folder / name)
            if not exchange.is_local and md5_of(folder / name) != written.md5:
                raise DamagedSpill(f"{name} changed on its way from the cluster. Run again.")
            blocks += [(len(shards), *block) for block in written.blocks]
            rows = sum(block[0] for block in written.blocks)
            shards.append(Shard(path=name, md5=written.md5, size=written.size, rows=rows))
    return tuple(shards), np.array(blocks, BLOCK)


def _quarantine(folder: Path, split: str, bad: list[BadRecord]) -> File | None:
    lines = "".join(json.dumps({"place": b.place, "reason": b.reason}) + "\n" for b in bad)
    return write_file(folder, f"{split}/quarantine.jsonl", lines.encode()) if bad else None
