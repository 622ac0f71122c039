"""Projects with a history of revisions, and an oracle that logs the ids that a run is given."""

import json
import random
from collections import Counter

import pyarrow as pa
import pyarrow.parquet as pq

from shardmill import Dataset, Loader
from shardmill.scaffold.new_project import init
from tests.projects import publish, set_params

IDS_PER_PROJECT = 100_000


class Changing:
    """A published project whose files change. A row's tokens are 1, 2, 3 and so on.

    An `id` names what must not come twice, so without a key an edited file's rows get new ones.
    """

    def __init__(self, root, number, has_key):
        self.root, self.has_key, self.revisions = root, has_key, []
        self._next, self._files, self._random = number * IDS_PER_PROJECT, {}, random.Random(number)
        init(root)
        (root / "raw").mkdir(exist_ok=True)
        set_params(root, rows={"key": "id"} if has_key else {})

    def add(self, rows):
        self._write(f"{self._next}.parquet", self._fresh(rows))
        return self

    def edit(self):
        """Drops a few rows of a file, adds a few, and changes the lengths of the rest."""
        name = self._random.choice(sorted(self._files))
        kept = self._files[name][3:] if self.has_key else self._fresh(len(self._files[name]))
        self._write(name, self._fresh(4) + kept)
        return self

    def delete(self):
        name = self._random.choice(sorted(self._files)[1:])
        (self.root / "raw" / name).unlink()
        del self._files[name]
        return self

    def publish(self, **request):
        self.revisions.append(Dataset(self.root, rev=publish(self.root, **request).tag))

    def _fresh(self, rows):
        self._next += rows
        return list(range(self._next - rows, self._next))

    def _write(self, name, ids):
        longest = self._random.choice([12, 30])
        tokens = [list(range(1, self._random.randint(2, longest))) for _ in ids]
        pq.write_table(pa.table({"id": ids, "tokens": tokens}), self.root / "raw" / name)
        self._files[name] = ids


def ids_in(data):
    return set(data.to_arrow()["id"].to_pylist())


def ranks(data, world_size, **options):
    return [Loader(data, rank=r, world_size=world_size, **options) for r in range(world_size)]


def saved(loader):
    return json.loads(json.dumps(loader.state_dict()))


def tokens_in(batch):
    """Each real token of a batch, with its row's id."""
    lengths = batch["tokens_length"][: len(batch["id"])]
    rows = batch["id"].repeat_interleave(lengths)
    return list(zip(rows.tolist(), batch["tokens"][batch["tokens_mask"]].tolist(), strict=True))


def tokens_by_project(batches):
    return Counter(row // IDS_PER_PROJECT for batch in batches for row, _ in tokens_in(batch))


class Oracle:
    """The ids that a run's epoch has given. A piece of a row counts as the row."""

    def __init__(self):
        self.seen = set()
        self.change()

    def change(self):
        self._earlier, self._tokens = set(self.seen), set()

    def repeats_in(self, step):
        """Logs the batches of a step, and returns the rows that have come before."""
        repeats = set()
        for row, token in (pair for batch in step for pair in tokens_in(batch)):
            if row in self._earlier or (row, token) in self._tokens:
                repeats.add(row)
            self._tokens.add((row, token))
            self.seen.add(row)
        return repeats
