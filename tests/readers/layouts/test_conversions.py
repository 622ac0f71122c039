"""One table in two formats."""

import pandas as pd
import pytest

from shardmill import Error

FRAME = pd.DataFrame({"id": [1, 2, 3], "Text": ["a", None, "c"], "x": [0.5, None, 2.0]})
CSV = FRAME.to_csv(index=False)


@pytest.mark.parametrize(
    "files",
    [
        {"a.csv": CSV, "a.parquet": FRAME[::-1].to_parquet(index=False)},
        {"csv/a.csv": CSV, "jsonl/a.jsonl": FRAME.to_json(orient="records", lines=True)},
    ],
)
def test_a_converted_copy_is_read_once_with_its_types(read_set, caplog, files):
    assert sorted(read_set(files).column("id")) == [1, 2, 3]
    assert "a.csv has the rows of" in caplog.text


@pytest.mark.parametrize("copy", [FRAME[:2], FRAME.assign(x=pd.Timestamp("2026-01-01"))])
def test_an_edited_copy_is_refused_with_keys_that_work(read_set, copy):
    files = {"a.csv": CSV, "a.parquet": copy.to_parquet()}
    with pytest.raises(Error, match=r"a\.csv and .*a\.parquet.*options\.members.*layout: plain"):
        read_set(files)
    assert len(read_set(files, members=["*.csv"]).rows) == 3
    assert len(read_set(files, layout="plain").rows) == 3 + len(copy)


def test_a_namesake_with_other_rows_is_read(read_set):
    files = {"a.csv": CSV, "a.parquet": FRAME.assign(id=[4, 5, 6]).to_parquet()}
    assert len(read_set(files).rows) == 6
