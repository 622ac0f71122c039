import csv
import shutil

import pytest

from shardmill import Dataset
from tests.examples.running import EXAMPLES, accuracies, project_for, run


@pytest.mark.slow
def test_orders_are_cleaned_split_by_customer_and_date_and_learned(tmp_path):
    (tmp_path / "raw").mkdir()
    run("table.py", "write", tmp_path)
    shutil.copy(EXAMPLES / "table_prep.py", tmp_path)
    root = project_for("table.yaml", tmp_path, {})

    splits = {name: Dataset(root, name).to_arrow() for name in ("train", "validation", "test")}
    with (root / "raw/orders.csv").open() as file:
        kept = [r for r in csv.DictReader(file) if r["status"] == "sent" and "-" not in r["price"]]
    customers = [set(rows["customer"].to_pylist()) for rows in splits.values()]
    assert sum(map(len, splits.values())) == len(kept)
    assert sum(map(len, customers)) == len(set.union(*customers))
    assert customers[2] == {int(r["customer"]) for r in kept if r["joined"] > "2026-06"}
    assert "email" not in splits["train"].column_names
    assert min(accuracies(run("table.py", "train", root))) > 90
