import random
import runpy

import torch
from torch.nn.utils.rnn import pad_sequence

from tests.examples.running import EXAMPLES, accuracies, project_for, run


def test_the_memory_carries_the_first_segment_to_the_last(tmp_path):
    rng = random.Random(0)
    labels = rng.choices("ABCD", k=600)
    texts = [label * 4 + "".join(rng.choices("wxyz ", k=rng.randint(20, 90))) for label in labels]
    project = project_for("demo.yaml", tmp_path, {"a.parquet": {"text": texts, "category": labels}})

    output = run("long_sequences.py", project, "--segment=16", "--epochs=5")

    assert accuracies(output)[-1] > 90


def test_padding_changes_neither_the_answer_nor_the_ponder_cost(monkeypatch):
    monkeypatch.syspath_prepend(EXAMPLES)
    torch.manual_seed(0)
    model = runpy.run_path(EXAMPLES / "long_sequences.py")["Reader"](classes=3, segment=8)
    rows = [torch.randint(256, (length,)) for length in (3, 8, 21, 40)]

    def read(rows):
        tokens = pad_sequence(rows, batch_first=True, padding_value=-1)
        return model({"text": tokens.abs(), "text_mask": tokens >= 0}), model.ponder

    together = read(rows)
    alone = [torch.cat(part) for part in zip(*(read([row]) for row in rows), strict=True)]

    torch.testing.assert_close(list(together), alone)
    assert together[1][0] < together[1][3]
