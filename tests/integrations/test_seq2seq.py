import json
import re
from pathlib import Path

import torch
import transformers

from shardmill import Dataset, Loader
from shardmill.integrations.transformers import Trainer
from tests.building import build

PAGE = Path(__file__).parents[2] / "docs" / "preferences.md"


def test_t5_learns_under_trainer_with_the_docs_transform(tmp_path):
    exec(re.search(r"```python\n(.*?)```", PAGE.read_text(), re.DOTALL)[1], page := {})
    answers = {"aaaa": "x", "bb": "yzy", "c": "zz"}
    lines = [json.dumps({"article": a, "summary": s}) for a, s in answers.items()]
    text = {"type": "text", "tokenizer": "bytes", "eos": "\1"}
    root = build(
        tmp_path, {"a.jsonl": "\n".join(lines)}, columns={"article": text, "summary": text}
    )
    loader = Loader(Dataset(root), max_tokens=64, batch_transform=page["for_t5"])
    torch.manual_seed(0)
    sizes = {"d_model": 32, "d_kv": 8, "d_ff": 32, "num_layers": 1, "num_heads": 2}
    config = transformers.T5Config(
        vocab_size=128, decoder_start_token_id=0, dropout_rate=0.0, **sizes
    )
    model = transformers.T5ForConditionalGeneration(config)
    args = transformers.TrainingArguments(
        tmp_path / "run",
        num_train_epochs=50,
        learning_rate=2e-2,
        save_strategy="no",
        use_cpu=True,
        disable_tqdm=True,
    )

    Trainer(model, args, train_dataset=loader).train()

    for article, summary in answers.items():
        [written] = model.generate(torch.tensor([[*article.encode(), 1]]), max_length=8)
        assert bytes(written.tolist()) == f"\0{summary}\1".encode()
