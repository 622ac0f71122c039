from datetime import datetime

import pyarrow as pa
import pytest

import shardmill
from tests.building import build
from tests.readers import samples
from tests.readers.reading import read_all

NEAR, FAR, EARLY = datetime(2024, 1, 2, 3, 4, 5, 6), datetime(9999, 12, 31), datetime(1, 1, 1)


def as_spark_writes(**columns):
    return samples.parquet(
        pa.table(columns), use_deprecated_int96_timestamps=True, store_schema=False
    )


def test_only_a_file_with_far_dates_leaves_nanoseconds(tmp_path):
    near = read_all(tmp_path, {"a.parquet": as_spark_writes(t=[NEAR])})
    assert near.field("t").type == pa.timestamp("ns")
    times = [NEAR, None] * 40_000 + [EARLY]
    assert read_all(tmp_path, {"a.parquet": as_spark_writes(t=times)}).column("t") == times


@pytest.mark.parametrize("nest", [lambda time: time, lambda time: [{"until": time}]])
def test_a_far_date_arrives_beside_a_generation_in_nanoseconds(tmp_path, nest):
    build(tmp_path, {"a.parquet": as_spark_writes(t=[nest(NEAR)])})
    data = shardmill.Dataset(build(tmp_path, {"b.parquet": as_spark_writes(t=[nest(FAR)])}))
    assert [row["t"] for row in data] == [nest(NEAR), nest(FAR)]


def test_nanoseconds_beside_a_far_date_are_not_lost_in_silence(tmp_path, caplog):
    fine = pa.array([1], pa.timestamp("ns"))
    read_all(tmp_path, {"a.parquet": as_spark_writes(t=[FAR], u=fine)})
    assert "cut to microseconds" in caplog.text
    files = {"a.parquet": as_spark_writes(t=[FAR]), "b.parquet": as_spark_writes(t=fine)}
    with pytest.raises(shardmill.Error, match="2261 in train/a.parquet and nano.* train/b.parquet"):
        build(tmp_path, files)
    data = shardmill.Dataset(build(tmp_path, columns={"t": {"type": "text"}}))
    expected = ["1970-01-01 00:00:00.000000001", "9999-12-31 00:00:00.000000"]
    assert sorted(row["t"] for row in data) == expected
