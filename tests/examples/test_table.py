import pandas as pd
import pytest

from shardmill import Dataset
from tests.examples.running import accuracies, project_for, run


@pytest.mark.slow
def test_a_table_trains_from_its_params_alone(tmp_path):
    (tmp_path / "raw").mkdir()
    run("table.py", "write", tmp_path)
    root = project_for("table.yaml", tmp_path, {})

    data = {name: Dataset(root, name) for name in ("train", "validation", "test")}
    splits = {name: split.to_arrow().to_pandas() for name, split in data.items()}
    sent = pd.read_csv(root / "raw/orders.csv").query("status == 'sent'")
    customers = [set(rows.customer) for rows in splits.values()]
    assert sum(map(len, splits.values())) == len(sent)
    assert sum(map(len, customers)) == len(set.union(*customers))
    assert customers[2] == set(sent.customer[sent.joined > "2026-06"])
    assert "email" not in splits["train"]

    train = sent[sent.customer.isin(customers[0])]
    assert data["test"].columns["age"].mean == pytest.approx(train.age.mean(), rel=1e-12)
    assert set(splits["test"].seller) <= set(splits["train"].seller)
    assert min(accuracies(run("table.py", "train", root))) > 90
