"""What must be learned from the train split before rows can be prepared."""

import hashlib
import logging
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa

from shardmill.base.errors import Error, suggest
from shardmill.columns.convert import Recipe
from shardmill.columns.findings import naming_split
from shardmill.columns.lists import lengths_of
from shardmill.columns.prepare import Preparer
from shardmill.columns.resizing import percentile
from shardmill.columns.tokens import fetch_tokenizer, read_tokenizer, train_bpe
from shardmill.params.column_keys import Bpe, ColumnParams
from shardmill.params.sections import Params
from shardmill.project import WORK, Project
from shardmill.running.exchange import Exchange
from shardmill.shards.budget import Budget
from shardmill.shards.generation_inputs import GenerationInputs
from shardmill.shards.order import Order
from shardmill.stored.columns_lock import ColumnsLock, digest
from shardmill.stored.manifest import ORIGIN

log = logging.getLogger(__name__)

# Training holds every distinct word, so beyond this much input it takes an even sample of rows.
_MAX_TRAINING_BYTES = 100_000_000


def learn_recipes(
    project: Project, params: Params, generations: Sequence[GenerationInputs], lock: ColumnsLock
) -> dict[str, Recipe]:
    """A recipe for each declared column. What `lock` lacks is learned, and added to it."""
    train = _Train(project, params, [g for g in generations if g.split == "train"])
    recipes = {}
    for name, column in params.columns.items():
        recipe = Recipe(column, _tokenizer(name, column, train, lock))
        limit = column.max_length
        if isinstance(limit, str):
            key = f"{name}@{digest(column, recipe.tokenizer)}"
            if key not in lock.max_lengths:
                counts: Counter[int] = Counter()
                for lists in train.values(name, recipe):
                    lengths, rows = np.unique(lengths_of(lists), return_counts=True)
                    counts.update(dict(zip(lengths.tolist(), rows.tolist(), strict=True)))
                lock.max_lengths[key] = percentile(counts, float(limit[1:]))
            limit = lock.max_lengths[key]
        recipes[name] = replace(recipe, max_length=limit)
    return recipes


def _tokenizer(name: str, column: ColumnParams, train: "_Train", lock: ColumnsLock) -> str | None:
    if column.tokenizer is None or column.tokenizer == "bytes":
        return None
    path = train.project / column.tokenizer
    is_file = column.tokenizer.endswith(".json")
    content = hashlib.sha256(path.read_bytes()).hexdigest() if is_file and path.is_file() else None
    key = f"{name}@{digest(column.tokenizer, column.bpe or Bpe(), content)}"
    if key not in lock.tokenizers:
        if column.tokenizer == "bpe":
            texts = train.values(name, Recipe(ColumnParams(type="text")), _MAX_TRAINING_BYTES)
            batches = (text.drop_null().to_pylist() for text in texts)
            lock.tokenizers[key] = train_bpe(batches, column.bpe or Bpe())
        elif is_file:
            lock.tokenizers[key] = read_tokenizer(path, name)
        else:
            offline = train.params.runtime.offline
            lock.tokenizers[key] = fetch_tokenizer(column.tokenizer, name, offline)
    return lock.tokenizers[key]


class _Train:
    def __init__(self, project: Project, params: Params, parts: list[GenerationInputs]) -> None:
        self.project, self.params = project, params
        self._inputs = [item for part in parts for item in part.inputs]

    def values(self, name: str, recipe: Recipe, max_bytes: int = 2**63) -> Iterator[pa.Array]:
        """A column's converted values in train, less the holdout."""
        if not self._inputs:
            raise Error(f"columns.{name} is learned from the train split. Add sources.train.")
        log.info("Reading the train split to learn from %r", name)
        share = min(max_bytes / max(sum(item.size for item in self._inputs), 1), 1)
        preparer = Preparer({name: recipe}, self.params.rows.model_copy(update={"dedup": False}))
        declared = {name: column.type for name, column in self.params.columns.items()}
        work = Exchange.in_folder(self.project / WORK)
        chunk_bytes, found = Budget.of(self.params.runtime).chunk_bytes, 0
        for item in self._inputs:
            order = Order.of(0, [item.source.name], None)
            chunks = item.read(
                work, declared, chunk_bytes, self.project / WORK / "reshuffle" / "learning"
            )
            with naming_split("train"):
                for prepared in preparer.prepare(f"train/{item.source.name}", chunks):
                    if name in prepared.rows.schema.names:
                        origins = pa.record_batch({ORIGIN: prepared.positions.astype(np.uint64)})
                        wanted = order.keys(origins) <= share * 2**64
                        if prepared.sides is not None:
                            wanted &= prepared.sides == 0
                        found += int(wanted.sum())
                        yield prepared.rows.column(name).filter(wanted)
        if not found:
            hint = suggest(name, preparer.findings.columns)
            raise Error(
                f"columns.{name}: the train split has no values of it to learn from. {hint}"
            )
