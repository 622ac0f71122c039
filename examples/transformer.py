"""A Transformer classifier on BPE text, in batches with a token budget.

python examples/transformer.py PROJECT [--epochs N]
"""

import argparse

import torch
from common import accuracy
from torch import nn
from torch.nn.functional import cross_entropy

import shardmill


class Classifier(nn.Module):
    def __init__(self, vocabulary, classes, width=64, longest=128):
        super().__init__()
        self.tokens = nn.Embedding(vocabulary, width)
        nn.init.normal_(self.tokens.weight, std=0.05)
        self.positions = nn.Parameter(torch.zeros(longest, width))
        layer = nn.TransformerEncoderLayer(width, 4, 2 * width, dropout=0.0, batch_first=True)
        self.encoder = nn.TransformerEncoder(layer, num_layers=2, enable_nested_tensor=False)
        self.head = nn.Linear(width, classes)

    def forward(self, batch):
        tokens, mask = batch["text"], batch["text_mask"]
        attention, padding = shardmill.transformer_masks(mask)
        states = self.tokens(tokens) + self.positions[: tokens.shape[1]]
        states = self.encoder(states, mask=attention, src_key_padding_mask=padding)
        total = (states * mask[..., None]).sum(dim=1)
        return self.head(total / batch["text_length"].clamp(min=1)[:, None])


parser = argparse.ArgumentParser()
parser.add_argument("project")
parser.add_argument("--epochs", type=int, default=4)
args = parser.parse_args()

train = shardmill.Dataset(args.project, "train")
test = shardmill.Dataset(args.project, "test")
loader = shardmill.Loader(train, max_tokens=1024)

torch.manual_seed(0)
model = Classifier(train.tokenizer().get_vocab_size(), len(train.classes["category"]))
optimiser = torch.optim.AdamW(model.parameters())
# len(loader) is exact, so the schedule ends on the last step.
schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 4e-3, args.epochs * len(loader))
for epoch in range(1, args.epochs + 1):
    for batch in loader:
        optimiser.zero_grad()
        # Batches differ in rows. A sum, unlike a mean, gives every row the same weight.
        cross_entropy(model(batch), batch["category"], reduction="sum").backward()
        optimiser.step()
        schedule.step()
    score = accuracy(model, shardmill.Loader(test, max_tokens=8192), "category")
    print(f"epoch {epoch}: test accuracy {score:.1%}")
