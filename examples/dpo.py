"""Direct preference optimization: a model learns to prefer each row's chosen completion.

python examples/dpo.py PROJECT [--model NAME] [--epochs 3]
"""

import argparse
import copy

import torch
import torch.nn.functional as F
from transformers import AutoModelForCausalLM, LlamaConfig, set_seed

import shardmill

BETA = 0.1

parser = argparse.ArgumentParser()
parser.add_argument("project")
parser.add_argument("--model", help="a pretrained model; by default a tiny new one")
parser.add_argument("--epochs", type=int, default=3)
args = parser.parse_args()

set_seed(0)
data = shardmill.Dataset(args.project)
if args.model:
    policy = AutoModelForCausalLM.from_pretrained(args.model, dtype=torch.float32)
else:
    vocabulary = data.tokenizer("chosen").get_vocab_size()
    sizes = {"hidden_size": 16, "intermediate_size": 32, "num_attention_heads": 2}
    config = LlamaConfig(vocab_size=vocabulary, num_hidden_layers=1, **sizes)
    policy = AutoModelForCausalLM.from_config(config)
policy.eval()  # dropout would make it differ from the reference by chance
reference = copy.deepcopy(policy).requires_grad_(False)


def log_probability(model, batch, column):
    """Of each row's completion, given its prompt."""
    inputs = shardmill.causal_lm(batch, column)
    labels = inputs.pop("labels")[:, 1:]  # -100 on the prompt and on padding
    logits = model(**inputs).logits[:, :-1]
    losses = F.cross_entropy(logits.flatten(0, 1), labels.flatten(), reduction="none")
    return -losses.view_as(labels).sum(dim=1)


def preference(model, batch):
    return log_probability(model, batch, "chosen") - log_probability(model, batch, "rejected")


# Each of the two columns fills at most 512 tokens of a batch.
loader = shardmill.Loader(data, max_tokens=512)
optimiser = torch.optim.AdamW(policy.parameters(), lr=5e-6 if args.model else 1e-2)
for epoch in range(1, args.epochs + 1):
    margins = []
    for batch in loader:
        margin = BETA * (preference(policy, batch) - preference(reference, batch))
        loss = -F.logsigmoid(margin).mean()
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        margins.append(margin.detach())
    margin = torch.cat(margins)
    print(
        f"epoch {epoch}: {len(margin)} pairs, loss {-F.logsigmoid(margin).mean():.3f}, "
        f"accuracy {(margin > 0).float().mean():.0%}"
    )
