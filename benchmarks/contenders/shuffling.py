"""Files to shuffled files. A job has `raw`, a folder, and `memory`, in bytes."""

import tempfile
from pathlib import Path
from types import SimpleNamespace as Job

from benchmarks.clocks import CORES, measured


def unshuffled(job: Job) -> dict:
    """The floor: each Parquet file read and written as Arrow, on every core."""
    from concurrent.futures import ThreadPoolExecutor

    import pyarrow as pa
    import pyarrow.parquet as pq

    out = _out(job)

    def rewrite(path: str) -> None:
        file = pq.ParquetFile(path)
        with pa.ipc.new_file(str(out / f"{Path(path).stem}.arrow"), file.schema_arrow) as writer:
            for batch in file.iter_batches(8192, use_threads=False):
                writer.write_batch(batch)

    with measured() as figures, ThreadPoolExecutor(CORES) as pool:
        list(pool.map(rewrite, _inputs(job)))
    return checked(job, figures, out)


def duckdb_to_parquet(job: Job) -> dict:
    connection, query, out = _duckdb(job), _duckdb_query(job), _out(job)
    with measured() as figures:
        connection.execute(f"COPY ({query}) TO '{out}/all.parquet' (COMPRESSION uncompressed)")
    return checked(job, figures, out)


def duckdb_to_arrow(job: Job) -> dict:
    import pyarrow as pa

    connection, query, out = _duckdb(job), _duckdb_query(job), _out(job)
    with measured() as figures:
        reader = connection.execute(query).to_arrow_reader(16384)
        with pa.ipc.new_file(str(out / "all.arrow"), reader.schema) as writer:
            for batch in reader:
                writer.write_batch(batch)
    return checked(job, figures, out)


def polars(job: Job) -> dict:
    import polars as pl

    out = _out(job)
    with measured() as figures:
        rows = pl.read_parquet(_inputs(job))
        rows.sample(fraction=1, shuffle=True, seed=0).write_ipc(out / "all.arrow")
    return checked(job, figures, out)


def ray_data(job: Job) -> dict:
    import ray
    import ray.data

    out = _out(job)
    # Ray puts sockets in this folder, whose path must therefore be short.
    with tempfile.TemporaryDirectory(prefix="ray") as session:
        ray.init("local", num_cpus=CORES, include_dashboard=False, _temp_dir=session)
        ray.data.DataContext.get_current().enable_progress_bars = False
        with measured(with_children=True) as figures:
            rows = ray.data.read_parquet(_inputs(job)).random_shuffle(seed=0)
            rows.write_parquet(str(out), compression="none", use_dictionary=False)
        ray.shutdown()
    return checked(job, figures, out)


def hugging_face(job: Job, processes: int | None = CORES) -> dict:
    from datasets import Dataset

    inputs, out = _inputs(job), _out(job)
    read = {".parquet": Dataset.from_parquet, ".csv": Dataset.from_csv}
    with measured(with_children=True) as figures:
        rows = read[Path(inputs[0]).suffix](inputs, num_proc=processes)
        rows.shuffle(seed=0).save_to_disk(out, num_proc=processes)
    return checked(job, figures, out)


def hugging_face_alone(job: Job) -> dict:
    return hugging_face(job, processes=None)


def checked(job: Job, figures: dict, out: Path) -> dict:
    from benchmarks import tally

    return {**figures, "rows": tally.of_folder(out)} if job.check else figures


def _duckdb(job: Job):
    import duckdb

    settings = {"temp_directory": f"{job.scratch}/spill", "autoinstall_known_extensions": False}
    return duckdb.connect(config=settings | {"memory_limit": f"{job.memory}B"})


def _duckdb_query(job: Job) -> str:
    return f"SELECT * FROM read_parquet('{job.raw}/*.parquet') ORDER BY random()"


def _inputs(job: Job) -> list[str]:
    return sorted(map(str, Path(job.raw).iterdir()))


def _out(job: Job) -> Path:
    (out := Path(job.scratch) / "out").mkdir()
    return out
