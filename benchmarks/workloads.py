"""Seeded data to measure on. Each workload is a folder with raw/ and the tally of its rows."""

import csv
import gzip
import io
import json
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute
import pyarrow.csv
import pyarrow.parquet as pq

from benchmarks import tally
from benchmarks.clocks import CORES
from benchmarks.environment import CHECKOUT
from benchmarks.harness import Bench, CannotRun

FILES = 16
FASHION_MNIST = Path("/usr/share/datasets/fashion-mnist")
BANKING77 = CHECKOUT.parent / "shared" / "data" / "banking77"

Part = Callable[[np.random.Generator, int], dict]


@dataclass(frozen=True)
class Workload:
    folder: Path

    @property
    def raw(self) -> Path:
        return self.folder / "raw"

    @property
    def rows(self) -> tally.Tally:
        return json.loads((self.folder / "tally.json").read_text())

    @property
    def size(self) -> int:
        return sum(path.stat().st_size for path in self.raw.iterdir())


def table_part(random: np.random.Generator, rows: int) -> dict:
    x = pa.FixedSizeListArray.from_arrays(random.random(rows * 20, np.float32), 20)
    return {"x": x, "y": random.random(rows, np.float32)}


def tokens_part(random: np.random.Generator, rows: int) -> dict:
    return {"ids": _sequences(random, rows, 5.2, 50_000, np.int32)}


def table(
    bench: Bench, name: str = "table", rows: int = 12_000_000, files: int = FILES
) -> Workload:
    return _generated(bench, name, table_part, rows, files)


def tokens(bench: Bench, name: str = "tokens", rows: int = 1_000_000) -> Workload:
    return _generated(bench, name, tokens_part, rows)


def table_sample(bench: Bench) -> Workload:
    return table(bench, "table-sample", 100_000)


def tokens_sample(bench: Bench) -> Workload:
    return tokens(bench, "tokens-sample", 100_000)


def short_sequences(bench: Bench, rows: int) -> Workload:
    def part(random: np.random.Generator, rows: int) -> dict:
        return {"ids": _sequences(random, rows, 3.2, 256, np.uint8)}

    return _generated(bench, f"short-{rows}", part, rows)


def images(bench: Bench) -> Workload:
    """Fashion-MNIST where Debian's package is installed, else noise of the same shape."""

    def read(name: str, header: int) -> np.ndarray:
        content = gzip.decompress((FASHION_MNIST / name).read_bytes())
        return np.frombuffer(content, np.uint8, offset=header)

    def write(raw: Path) -> tally.Tally:
        if FASHION_MNIST.is_dir():
            pixels = read("train-images-idx3-ubyte.gz", 16)
            labels = read("train-labels-idx1-ubyte.gz", 8)
        else:
            pixels = np.random.default_rng(0).integers(0, 256, 60_000 * 784, np.uint8)
            labels = np.arange(60_000) % 10
        image = pa.FixedSizeListArray.from_arrays(pixels, 784)
        rows = pa.table({"image": image, "label": labels.astype(np.int32)})[: bench.scaled(60_000)]
        _write_parquet(rows, raw / "images.parquet")
        return tally.of_table(rows)

    return _kept(bench, "images", write)


def text(bench: Bench) -> Workload:
    """Rows of 5 to 60 made-up words, with an id and a score, as CSV."""

    def part(random: np.random.Generator, rows: int) -> dict:
        letters = np.array(list("abcdefghijklmnopqrstuvwxyz,"))
        words = pa.array("".join(random.choice(letters, n)) for n in random.integers(2, 9, 2000))
        offsets = np.cumsum([0, *random.integers(5, 61, rows)]).astype(np.int32)
        chosen = words.take(random.integers(0, len(words), offsets[-1]))
        sentences = pa.compute.binary_join(pa.ListArray.from_arrays(offsets, chosen), " ")
        scores = random.integers(0, 4000, rows) / 8
        return {"id": random.integers(0, 10**12, rows), "text": sentences, "score": scores}

    def write(raw: Path) -> tally.Tally:
        return write_parts(raw, part, bench.scaled(500_000), 0, "csv", pyarrow.csv.write_csv)

    return _kept(bench, "text", write)


def photos(bench: Bench) -> Workload:
    """1,000 JPEGs of 500 × 375, smooth with grain. Each one's label is its own number."""
    from PIL import Image

    def photo(number: int) -> bytes:
        random = np.random.default_rng(number)
        coarse = Image.fromarray(random.integers(0, 224, (24, 32, 3), np.uint8))
        grain = random.integers(0, 32, (375, 500, 1), np.uint8)
        image = Image.fromarray(np.asarray(coarse.resize((500, 375))) + grain)
        image.save(content := io.BytesIO(), "JPEG", quality=85)
        return content.getvalue()

    def write(raw: Path) -> tally.Tally:
        labels = np.arange(max(bench.scaled(1000), 128), dtype=np.int32)
        rows = pa.table({"image": list(map(photo, labels)), "label": labels})
        _write_parquet(rows, raw / "photos.parquet")
        return tally.of_table(rows.select(["label"]))

    return _kept(bench, "photos", write)


def banking77() -> Path:
    if not BANKING77.is_dir():
        raise CannotRun(f"it needs PolyAI's banking77, as train.csv and test.csv in {BANKING77}")
    return BANKING77


def banking77_rows(split: str) -> list[dict[str, str]]:
    with (banking77() / f"{split}.csv").open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def write_parts(
    raw: Path,
    part: Part,
    rows: int,
    seed: int = 0,
    suffix: str = "parquet",
    write: Callable[[pa.Table, Path], object] | None = None,
    files: int = FILES,
) -> tally.Tally:
    """Write `files` files, a label each."""

    def write_one(label: int) -> tally.Tally:
        table = _labelled(part, max(1, rows // files), label, seed)
        (write or _write_parquet)(table, raw / f"part-{label:03}.{suffix}")
        return tally.of_table(table)

    raw.mkdir(parents=True, exist_ok=True)
    with ThreadPoolExecutor(min(CORES, 4)) as pool:
        return tally.combine(pool.map(write_one, range(files)))


def _generated(bench: Bench, name: str, part: Part, rows: int, files: int = FILES) -> Workload:
    return _kept(bench, name, lambda raw: write_parts(raw, part, bench.scaled(rows), files=files))


def _kept(bench: Bench, name: str, write: Callable[[Path], tally.Tally]) -> Workload:
    def make(folder: Path) -> None:
        (folder / "raw").mkdir()
        (folder / "tally.json").write_text(json.dumps(write(folder / "raw")))

    return Workload(bench.kept(name, make))


def _labelled(part: Part, rows: int, label: int, seed: int = 0) -> pa.Table:
    columns = part(np.random.default_rng([seed, label]), rows)
    return pa.table({**columns, "label": np.full(rows, label, np.int32)})


def _sequences(
    random: np.random.Generator, rows: int, mu: float, vocabulary: int, dtype: type
) -> pa.Array:
    lengths = random.lognormal(mu, 0.85, rows).clip(4, 2048).astype(np.int32)
    offsets = np.concatenate([[0], np.cumsum(lengths)]).astype(np.int32)
    return pa.ListArray.from_arrays(offsets, random.integers(1, vocabulary, offsets[-1], dtype))


def _write_parquet(rows: pa.Table, path: Path) -> None:
    pq.write_table(rows, path, use_dictionary=False)
