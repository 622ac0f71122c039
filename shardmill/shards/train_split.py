"""Reading the train split before the reshuffle, to learn from its rows."""

import logging
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa

from shardmill.base.disk import remove
from shardmill.base.errors import Error, suggest
from shardmill.base.wording import first_few
from shardmill.columns.convert import Recipe
from shardmill.columns.evidence import Seen
from shardmill.columns.findings import Findings
from shardmill.columns.fingerprint import SettledFacts
from shardmill.columns.prepare import Prepared
from shardmill.columns.schema import settle_facts
from shardmill.formats.manifest import ORIGIN, POSITION_BITS
from shardmill.jobs.exchange import Exchange
from shardmill.kinds.chat import Chat
from shardmill.params.sections import Params
from shardmill.project import WORK, Project
from shardmill.rows.corpus_step import rows_to_drop
from shardmill.rows.pipeline import RowPipeline
from shardmill.rows.pipeline_run import PipelineRun
from shardmill.rows.signatures import HELD_OUT, write_signatures
from shardmill.shards.budget import Budget
from shardmill.shards.generation_inputs import GenerationInputs
from shardmill.shards.order import Order
from shardmill.shards.step_sources import first_sources, pipeline_over, row_params_of

log = logging.getLogger(__name__)

_ARRAY_BYTES = 200  # what an array costs beyond its values, which matters when files are small


def plain_recipe(name: str, params: Params) -> Recipe:
    """Make the recipe of a column for which nothing is learned."""
    is_tags = any(column.tags == name for column in params.columns.values())
    is_prompt = any(isinstance(own, Chat) and own.prompt == name for own in params.columns.values())
    return Recipe(params.columns[name], is_tags=is_tags, is_prompt=is_prompt)


class TrainSplit:
    """The train split, read through the row pipeline whenever something is to be learned."""

    def __init__(self, project: Project, params: Params, parts: Sequence[GenerationInputs]) -> None:
        self.project, self.params, self._parts = project, params, parts
        self._train = [part for part in parts if part.split == "train"]
        self._size = sum(part.size for part in self._train)
        self._budget = Budget.of(params.runtime)
        self._scratch = project / WORK / "reshuffle" / "learning"

    def values(self, name: str, recipe: Recipe, max_bytes: int = 2**63) -> Iterator[pa.Array]:
        """A column's converted values in train, less the holdout."""
        self._announce([name])
        share = min(max_bytes / max(self._size, 1), 1)
        partners = {own: plain_recipe(own, self.params) for own in recipe.params.partners}
        found, seen = 0, dict[str, None]()
        with self._pipeline(self._train) as pipeline:
            run = self._run(pipeline, "train", {name: recipe} | partners)
            for source, prepared, _ in (c for part in self._train for c in self._read(run, part)):
                seen |= dict.fromkeys(prepared.rows.schema.names)
                if name in prepared.rows.schema.names:
                    origins = pa.record_batch({ORIGIN: prepared.positions.astype(np.uint64)})
                    wanted = Order.of(0, [source], None).keys(origins) <= share * 2**64
                    wanted &= _stays(prepared)
                    found += int(wanted.sum())
                    yield prepared.rows.column(name).filter(wanted)
        if not found:
            raise _no_values(name, seen)

    def columns(
        self, names: Sequence[str], recipes: Mapping[str, Recipe]
    ) -> Iterator[tuple[str, pa.Array, Seen]]:
        """Some columns' converted values in the rows that train keeps, with what was seen of each.

        All the `recipes` apply, since any column can make a row bad or decide its side. But no row
        is split, which would count it once for each segment.
        """
        self._announce(names)
        whole = {
            name: replace(recipe, max_length=None) if recipe.params.overflow == "split" else recipe
            for name, recipe in recipes.items()
        }
        present: dict[str, None] = {}
        parts = self._parts if self.params.rows.dedup else self._train
        with self._pipeline(parts) as pipeline:
            duplicates = self._duplicates(pipeline, whole, SettledFacts())
            run = self._run(pipeline, "train", whole)
            for part in self._train:
                dropped = duplicates.get(part.number, np.empty(0, np.uint64))
                for _, prepared, origins in self._read(run, part):
                    rows = prepared.rows
                    present |= dict.fromkeys(rows.schema.names)
                    rows = rows.select([name for name in names if name in rows.schema.names])
                    is_kept = dropped.searchsorted(origins) == dropped.searchsorted(origins + 1)
                    rows = rows.filter(is_kept & _stays(prepared))
                    for name, values in zip(rows.schema.names, rows.columns, strict=True):
                        yield name, values, run.findings.columns[name]
        if absent := [name for name in names if name not in present]:
            raise _no_values(absent[0], present)

    def _duplicates(
        self, pipeline: RowPipeline, recipes: Mapping[str, Recipe], settled: SettledFacts
    ) -> dict[int, np.ndarray]:
        """Find the sorted origins that the corpus steps drop from each generation of train.

        Every split is signed, since a row of another one displaces its copy in train.
        """
        if not pipeline.corpus_steps:
            return {}
        remove(folder := self._scratch.with_name("learning-signatures"))
        folder.mkdir(parents=True)
        signatures, findings, signed_as_numbers = [], Findings(), set[str]()
        for number, part in enumerate(self._parts):
            run = self._run(pipeline, part.split, recipes, settled)
            signatures.append((part.split, self._signed(run, part, folder / str(number))))
            findings.add(run.findings)
            signed_as_numbers |= run.signed_as_numbers
        facts = settle_facts(findings, list(recipes), signed_as_numbers)
        if settled == SettledFacts() != facts:  # the rows were signed on a wrong guess
            return self._duplicates(pipeline, recipes, facts)
        memory = self.params.runtime.memory
        dropped = rows_to_drop(pipeline.corpus_steps, signatures, memory, folder)
        remove(folder)
        found = zip(self._parts, dropped.origins, strict=True)
        return {part.number: origins for part, origins in found if part.split == "train"}

    def _signed(
        self, run: PipelineRun, part: GenerationInputs, stem: Path
    ) -> dict[str, list[Path]]:
        """Write the signatures of a generation's rows, and list the files of each kind."""
        files: dict[str, list[Path]] = {}
        held: dict[str, list[np.ndarray]] = {}

        def flush() -> None:
            for kind, records in held.items():
                own = files.setdefault(kind, [])
                own.append(stem.with_suffix(f".{kind}.{len(own)}"))
                write_signatures(own[-1], np.concatenate(records), kind)
            held.clear()

        size = 0
        for _, prepared, origins in self._read(run, part):
            stays = _stays(prepared)
            for kind, signatures in prepared.signatures.items():
                records = np.column_stack([signatures, origins])
                for name, is_own in ((kind, stays), (kind + HELD_OUT, ~stays)):
                    if is_own.any():
                        held.setdefault(name, []).append(records[is_own])
                size += records.nbytes + _ARRAY_BYTES
            if size >= self._budget.run_bytes // 2:
                flush()
                size = 0
        flush()
        return files

    def _announce(self, names: Sequence[str]) -> None:
        if not any(part.inputs for part in self._train):
            raise Error(f"columns.{names[0]} is learned from the train split. Add sources.train.")
        log.info("Reading the train split to learn from %s", first_few(list(map(repr, names))))

    @contextmanager
    def _pipeline(self, parts: Sequence[GenerationInputs]) -> Iterator[RowPipeline]:
        """Run the row pipeline, ready for the rows of these generations."""
        pipeline = pipeline_over(self.project, self.params, self._parts, self._budget.workers)
        with pipeline.running():
            pipeline.prepare(first_sources(self.project, parts))
            yield pipeline

    def _run(
        self,
        pipeline: RowPipeline,
        split: str,
        recipes: Mapping[str, Recipe],
        settled: SettledFacts | None = None,
    ) -> PipelineRun:
        rows = row_params_of(self.params, split)
        return PipelineRun(pipeline, split, rows, recipes, self._budget.chunk_bytes, settled)

    def _read(
        self, run: PipelineRun, part: GenerationInputs
    ) -> Iterator[tuple[str, Prepared, np.ndarray]]:
        """Each chunk of a generation, with its source's name and its rows' origins."""
        work = Exchange.of_project(self.project)
        for number, item in enumerate(part.inputs):
            read = partial(item.read, work, scratch=self._scratch)
            for prepared, _ in run.rows(item.source.name, item.digests, read):
                origins = prepared.positions.astype(np.uint64) + np.uint64(number << POSITION_BITS)
                yield item.source.name, prepared, origins


def _stays(prepared: Prepared) -> np.ndarray:
    """Mark the rows that no holdout takes."""
    return np.ones(len(prepared.rows), bool) if prepared.sides is None else prepared.sides == 0


def _no_values(name: str, present: Collection[str]) -> Error:
    hint = suggest(name, present)
    return Error(f"columns.{name}: the train split has no values of it to learn from. {hint}")
