import json
import re
import subprocess

import pytest

from tests import real_tokenizers
from tests.examples.running import EXAMPLES, accuracies, project_for, run


def project_of(page, params, folder):
    """With the rows that the page's own commands write."""
    real_tokenizers.fetch()
    text = (EXAMPLES.parent / "docs" / page).read_text()
    loop = re.search(r"^(for .*?done) > ", text, re.MULTILINE | re.DOTALL)[1]
    return project_for(params, folder, {"a.jsonl": subprocess.check_output(["bash", "-c", loop])})


@pytest.mark.slow
def test_a_chat_model_learns_its_replies_and_resumes(tmp_path):
    project, output = project_of("chat.md", "chat.yaml", tmp_path / "chats"), tmp_path / "out"
    first = run("chat.py", project, output, "--epochs=1")
    second = run("chat.py", project, output, "--epochs=2")
    (state,) = output.glob("checkpoint-*/trainer_state.json")
    losses = [entry["loss"] for entry in json.loads(state.read_text())["log_history"]]
    assert len(losses) == 2 and losses[1] < losses[0]
    assert first.count("'loss'") == second.count("'loss'") == 1


@pytest.mark.slow
def test_a_tagger_learns_the_words_tags(tmp_path):
    project = project_of("token-labels.md", "token_labels.yaml", tmp_path)
    assert accuracies(run("token_labels.py", project))[-1] > 90
