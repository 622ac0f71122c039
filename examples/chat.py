"""Fine-tune a chat model on its replies, in packed rows. Run it again to resume.

python examples/chat.py PROJECT OUTPUT [--model NAME]
"""

import argparse
from pathlib import Path

from transformers import AutoModelForCausalLM, LlamaConfig, TrainingArguments, set_seed

import shardmill
from shardmill.integrations.transformers import Trainer

parser = argparse.ArgumentParser()
parser.add_argument("project")
parser.add_argument("output", type=Path)
parser.add_argument("--model", help="a pretrained model; by default a tiny new one")
parser.add_argument("--epochs", type=int, default=3)
args = parser.parse_args()

set_seed(0)
data = shardmill.Dataset(args.project)
if args.model:
    model = AutoModelForCausalLM.from_pretrained(args.model)
else:
    sizes = {"hidden_size": 32, "intermediate_size": 64, "num_attention_heads": 2}
    config = LlamaConfig(vocab_size=data.tokenizer().get_vocab_size(), num_hidden_layers=1, **sizes)
    model = AutoModelForCausalLM.from_config(config)

loader = shardmill.Loader(data, batch_size=1, pack=512, columns=["messages", "messages_loss"])
settings = TrainingArguments(
    args.output,
    num_train_epochs=args.epochs,
    learning_rate=5e-5 if args.model else 1e-2,
    logging_strategy="epoch",
    save_strategy="epoch",
    save_total_limit=1,
    disable_tqdm=True,
)
trainer = Trainer(model, settings, train_dataset=loader)
trainer.train(resume_from_checkpoint=any(args.output.glob("checkpoint-*")))
