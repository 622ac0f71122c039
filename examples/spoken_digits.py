"""An RNN on spoken digits: log-mel frames, stacked three at a time when the shards are built.

python examples/spoken_digits.py PROJECT
"""

import sys

import torch
from common import accuracy
from torch import nn
from torch.nn.functional import cross_entropy

import shardmill


class Listener(nn.Module):
    def __init__(self, features, classes, width=64):
        super().__init__()
        self.norm = nn.BatchNorm1d(features)
        self.rnn = nn.GRU(features, width, bidirectional=True)
        self.head = nn.Linear(2 * width, classes)

    def forward(self, batch):
        # A PackedSequence holds real frames only, so padding reaches neither layer.
        frames = shardmill.packed_sequence(batch["audio"], batch["audio_mask"])
        _, (forward, backward) = self.rnn(frames._replace(data=self.norm(frames.data)))
        return self.head(torch.cat([forward, backward], dim=1))


train = shardmill.Dataset(sys.argv[1], "train")
validation = shardmill.Dataset(sys.argv[1], "validation")
loader = shardmill.Loader(train, max_tokens=384)

torch.manual_seed(0)
model = Listener(len(train[0]["audio"][0]), len(train.classes["label"]))
optimiser = torch.optim.Adam(model.parameters(), lr=5e-3)
for epoch in range(1, 9):
    for batch in loader:
        optimiser.zero_grad()
        cross_entropy(model(batch), batch["label"]).backward()
        optimiser.step()
    score = accuracy(model, shardmill.Loader(validation, max_tokens=4096), "label")
    print(f"epoch {epoch}: validation accuracy {score:.1%}")
