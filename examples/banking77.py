"""The shortest training loop: a linear model on the 77 intents of Banking77.

python examples/banking77.py PROJECT
"""

import sys

import torch
from common import BagOfNgrams, accuracy
from torch.nn.functional import cross_entropy

import shardmill

train = shardmill.Dataset(sys.argv[1], "train")
test = shardmill.Dataset(sys.argv[1], "test")
loader = shardmill.Loader(train, batch_size=128, seed=0)

model = BagOfNgrams(len(train.classes["category"]))
optimiser = torch.optim.Adam(model.parameters(), lr=0.05)
for epoch in range(1, 4):
    for batch in loader:
        optimiser.zero_grad()
        cross_entropy(model(batch), batch["category"]).backward()
        optimiser.step()
    score = accuracy(model, shardmill.Loader(test, batch_size=512), "category")
    print(f"epoch {epoch}: test accuracy {score:.1%}")
