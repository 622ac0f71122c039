"""`shardmill tune` measures the best number of loader workers."""

import json
import multiprocessing
import sys
import time
from argparse import ArgumentParser, Namespace
from collections.abc import Callable, Iterator, Sequence
from contextlib import redirect_stdout
from itertools import islice
from pathlib import Path
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any

from shardmill.base.errors import Error
from shardmill.project import Project

if TYPE_CHECKING:
    from shardmill.loading.workers.tuning import TuningSample
    from shardmill.loading.workers.workers import Item, Pipeline
    from shardmill.revisions.dataset import Dataset

_DEFAULT_BATCH_SIZE = 64


def configure(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("--transform", metavar="MODULE:FUNCTION", help="a function of one row")
    add("--batch-transform", metavar="MODULE:FUNCTION", help="a function of one batch")
    add("--decode", metavar="MODULE:NAME", help="a dict of columns to decoders")
    size = parser.add_mutually_exclusive_group()
    size.add_argument("--batch-size", metavar="N", type=int, help="rows a batch (default: 64)")
    size.add_argument("--max-tokens", metavar="N", type=int, help="padded tokens a batch")
    add("--split", default="train", help="default: train")
    add("--rev", help="default: the latest build")
    add(
        "--start-method",
        choices=multiprocessing.get_all_start_methods(),
        help="default: Python's own",
    )
    add("--json", action="store_true", help="print the facts as JSON")


def run(args: Namespace) -> None:
    project = Project.find()
    # These load torch, which neither --help nor a wrong folder should wait for.
    from shardmill.loading.workers.cores import usable_cores
    from shardmill.loading.workers.probe import probe
    from shardmill.loading.workers.transforms import WorkError
    from shardmill.loading.workers.tuning import TuningSample, choose, measure_speeds
    from shardmill.revisions.dataset import Dataset

    out = sys.stdout
    data = Dataset(project.root, args.split, args.rev)
    sys.path[:0] = [str(Path.cwd()), str(project.root)]
    with redirect_stdout(sys.stderr):  # what a transform prints is not among the facts
        pipeline = _pipeline(data, args)
        sample = TuningSample.take(_items(data, args))
        if not sample.items:
            raise Error(f"The split {args.split!r} has no rows to measure. Name another --split.")
        cores = usable_cores()
        try:
            members = probe(_first_batch(pipeline, sample, 1)[0], data.classes)
            if not args.json:
                print(_describe_batch(members), file=out, flush=True)
            pool = pipeline.start_pool(cores)
            speeds = measure_speeds(pipeline.work, sample, pool, cores)
            pool.close()
            startups = [_first_batch(pipeline, sample, speed.workers)[1] for speed in speeds]
        except WorkError as error:
            raise pipeline.explain(error) from None

    rows = sum(len(item.row_ids) for item in sample.items) / len(sample.items)
    counts = [
        {
            "num_workers": speed.workers,
            "startup_seconds": startup,
            "rows_per_second": speed.steady * rows,
            "spread": speed.spread,
        }
        for speed, startup in zip(speeds, startups, strict=True)
    ]
    facts = {"batch": members, "cores": cores, "counts": counts, "num_workers": choose(speeds)}
    print(json.dumps(facts, indent=2) if args.json else _describe_speeds(facts))


def _pipeline(data: "Dataset", args: Namespace) -> "Pipeline":
    from shardmill.loading.batches.collate import Collate
    from shardmill.loading.batches.output import paddings
    from shardmill.loading.workers.workers import Pipeline

    return Pipeline(
        data.columns,
        transform=_imported(args.transform, "--transform"),
        batch_transform=_imported(args.batch_transform, "--batch-transform"),
        decode=_imported(args.decode, "--decode"),
        collate_rows=Collate(data.columns, *paddings(None)),
        num_workers="auto",
        pin_memory=False,
        prefetch=2,
        start_method=args.start_method,
        describe_row=lambda row_id: f"row {row_id} ({data.trace(row_id)})",
    )


def _items(data: "Dataset", args: Namespace) -> "Iterator[Item]":
    from shardmill.loading.loader import Loader
    from shardmill.loading.workers.workers import Item

    unsized = args.batch_size is None and args.max_tokens is None
    size = _DEFAULT_BATCH_SIZE if unsized else args.batch_size
    loader = Loader(data, size, max_tokens=args.max_tokens, row_ids=True, rank=0, world_size=1)
    for batch in loader:
        row_ids = batch.pop("row_id").numpy()
        arrays = {key: v if isinstance(v, list) else v.numpy() for key, v in batch.items()}
        yield Item(arrays, row_ids, 0)


def _first_batch(pipeline: "Pipeline", sample: "TuningSample", workers: int) -> tuple[Any, float]:
    """A batch, and the seconds until each of `workers` new workers has given one."""
    items, start = islice(sample.replay(), max(1, workers)), time.perf_counter()
    pool = pipeline.start_pool(workers) if workers else None
    batch, *_ = pool.run(items) if pool else pipeline.work.run_here(items)
    return batch, time.perf_counter() - start


def _imported(name: str | None, flag: str) -> Any:
    if name is None:
        return None
    module, _, attribute = name.partition(":")
    if not module or not attribute or module.endswith(".py") or "/" in module:
        raise Error(f"{flag} is {name!r}. For `flip` in augment.py, write augment:flip.")
    try:
        return resolve_name(name)
    except Exception as error:
        raise Error(
            f"{flag} {name} cannot be imported: {type(error).__name__}: {error}. Modules are "
            "looked for in this folder, in the project's, and on Python's path."
        ) from error


def _describe_batch(members: list[dict[str, Any]]) -> str:
    rows = [("key", "type", "shape", "range", "")]
    for member in members:
        ends = [f"{end:.4g}" if type(end) is float else str(end) for end in member.get("range", ())]
        note = f"{member['classes']} classes" if "classes" in member else ""
        if "warning" in member:
            note = f"warning: {member['warning']}"
        rows.append((member["key"], member["type"], str(member["shape"]), "..".join(ends), note))
    return _table(rows, str.ljust) + "\n"


def _describe_speeds(facts: dict[str, Any]) -> str:
    rows = [("workers", "start-up", "rows/s", "spread")]
    for count in facts["counts"]:
        speed, spread = f"{count['rows_per_second']:,.0f}", f"{count['spread']:.0%}"
        rows.append((str(count["num_workers"]), f"{count['startup_seconds']:.2f} s", speed, spread))
    return (
        f"{_table(rows, str.rjust)}\n\nUse num_workers={facts['num_workers']}: the fewest within "
        f"noise of the fastest. Usable cores: {facts['cores']}."
    )


def _table(rows: Sequence[Sequence[str]], align: Callable[[str, int], str]) -> str:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(align, row, widths)).rstrip() for row in rows)
