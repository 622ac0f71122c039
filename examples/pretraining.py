"""Pre-train a tiny GPT-2 on full blocks of tokens, 70% prose and 30% code. Run it again to resume.

python examples/pretraining.py PROJECT OUTPUT [--context TOKENS] [--steps N]
"""

import argparse
from pathlib import Path

from transformers import GPT2Config, GPT2LMHeadModel, TrainingArguments, set_seed

import shardmill
from shardmill.integrations.transformers import Trainer

parser = argparse.ArgumentParser()
parser.add_argument("project")
parser.add_argument("output", type=Path)
parser.add_argument("--context", type=int, default=256)
parser.add_argument("--steps", type=int, default=100)
args = parser.parse_args()

data = shardmill.Dataset(args.project)
prose, code = data.where("kind = 'prose'"), data.where("kind = 'code'")
mix = shardmill.Mix([prose, code], weights=[0.7, 0.3], by="tokens")
loader = shardmill.Loader(mix, batch_size=2, pack=args.context, cut=True, columns=["text"])

set_seed(0)
sizes = {"n_positions": args.context, "n_embd": 32, "n_layer": 2, "n_head": 2}
model = GPT2LMHeadModel(GPT2Config(vocab_size=data.tokenizer().get_vocab_size(), **sizes))
settings = TrainingArguments(
    args.output,
    max_steps=args.steps,
    learning_rate=1e-2,
    logging_steps=10,
    save_steps=10,
    save_total_limit=1,
    disable_tqdm=True,
)
trainer = Trainer(model, settings, train_dataset=loader)
trainer.train(resume_from_checkpoint=any(args.output.glob("checkpoint-*")))
