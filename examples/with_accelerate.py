"""Hugging Face Accelerate. The Loader divides the data among ranks, so it is not prepared.

torchrun --nproc-per-node 2 examples/with_accelerate.py PROJECT
"""

import sys

import torch
from accelerate import Accelerator
from accelerate.utils import send_to_device
from common import BagOfNgrams
from torch.nn.functional import cross_entropy

import shardmill

accelerator = Accelerator(cpu=not torch.accelerator.is_available())
train = shardmill.Dataset(sys.argv[1], "train")
test = shardmill.Dataset(sys.argv[1], "test")
loader = shardmill.Loader(train, max_tokens=2048, row_ids=True)
accelerator.register_for_checkpointing(loader)  # save_state() then holds its position

model = BagOfNgrams(len(train.classes["category"]), buckets=2**13)
model, optimiser = accelerator.prepare(model, torch.optim.Adam(model.parameters(), lr=0.05))
for epoch in range(1, 3):
    visits = torch.zeros(len(train), device=accelerator.device)
    for batch in loader:
        batch = send_to_device(batch, accelerator.device)
        optimiser.zero_grad()
        accelerator.backward(cross_entropy(model(batch), batch["category"], reduction="sum"))
        optimiser.step()
        visits[batch["row_id"]] += 1
    visits = accelerator.reduce(visits, "sum")
    seen = f"{visits.min():.0f} to {visits.max():.0f} times"
    accelerator.print(f"epoch {epoch}: each row was seen {seen}")

# No row is repeated to even out the ranks, so a plain sum gives the exact accuracy.
hits = torch.zeros((), device=accelerator.device)
with torch.no_grad():
    for batch in shardmill.Loader(test, batch_size=512):
        batch = send_to_device(batch, accelerator.device)
        hits += (model(batch).argmax(dim=1) == batch["category"]).sum()
accelerator.print(f"test accuracy {accelerator.reduce(hits, 'sum') / len(test):.1%}")
accelerator.end_training()
