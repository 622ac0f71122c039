import json
import shutil

import pytest

from shardmill import Dataset
from tests import real_tokenizers
from tests.examples.running import EXAMPLES, project_for, run


@pytest.mark.slow
def test_documents_are_cleaned_ended_and_learned_from_in_blocks(tmp_path):
    real_tokenizers.fetch()
    documents = run("pretraining_prep.py")
    shutil.copy(EXAMPLES / "pretraining_prep.py", tmp_path)
    project = project_for("pretraining.yaml", tmp_path, {"python.jsonl": documents})
    data = Dataset(project)
    assert 50 < len(data) < documents.count("\n")
    assert {row["text"][-1] for row in data} == {data.tokenizer().token_to_id("<|endoftext|>")}

    run("pretraining.py", project, tmp_path / "out", "--context=32", "--steps=20")
    state = json.loads((tmp_path / "out/checkpoint-20/trainer_state.json").read_text())
    first, second = (entry["loss"] for entry in state["log_history"])
    assert second < first - 1
