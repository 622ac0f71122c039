"""Hugging Face Accelerate. The Loader divides the data among ranks, so it is not prepared.

torchrun --nproc-per-node 2 examples/with_accelerate.py PROJECT
"""

import math
import sys
from contextlib import nullcontext

import torch
from accelerate import Accelerator
from accelerate.utils import send_to_device
from common import BagOfNgrams
from torch.nn.functional import cross_entropy

import shardmill

EPOCHS, ACCUMULATE = 2, 2

accelerator = Accelerator(cpu=not torch.accelerator.is_available())
train = shardmill.Dataset(sys.argv[1], "train")
test = shardmill.Dataset(sys.argv[1], "test")
loader = shardmill.Loader(train, max_tokens=1024, epochs=EPOCHS, row_ids=True)

model = BagOfNgrams(len(train.classes["category"]), buckets=2**13)
optimiser = torch.optim.Adam(model.parameters(), lr=0.05)
# The loader's length is already a rank's own, and a prepared scheduler would step once a process.
updates = EPOCHS * math.ceil(len(loader) / ACCUMULATE)
scheduler = torch.optim.lr_scheduler.LinearLR(optimiser, 1, 0.5, updates)
model, optimiser = accelerator.prepare(model, optimiser)
accelerator.register_for_checkpointing(loader, scheduler)  # save_state() then holds both

for epoch in range(1, EPOCHS + 1):
    visits = torch.zeros(len(train), device=accelerator.device)
    for batch in loader:
        batch = send_to_device(batch, accelerator.device)
        is_update = loader.remaining % ACCUMULATE == 0  # so the epoch's last batch is one
        with nullcontext() if is_update else accelerator.no_sync(model):
            accelerator.backward(cross_entropy(model(batch), batch["category"], reduction="sum"))
        if is_update:
            optimiser.step()
            optimiser.zero_grad()
            scheduler.step()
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
