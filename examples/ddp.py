"""DistributedDataParallel that can be killed, then resumed on any number of processes.

torchrun --nproc-per-node 2 examples/ddp.py PROJECT checkpoint.pt
torchrun --nproc-per-node 3 examples/ddp.py PROJECT checkpoint.pt
"""

import argparse
from pathlib import Path

import torch
import torch.distributed as dist
from common import BagOfNgrams, accuracy
from torch.nn.functional import cross_entropy

import shardmill

parser = argparse.ArgumentParser()
parser.add_argument("project")
parser.add_argument("checkpoint", type=Path)
parser.add_argument("--epochs", type=int, default=2)
args = parser.parse_args()

dist.init_process_group("gloo")
train = shardmill.Dataset(args.project, "train")
# The rank and the world size come from the process group.
loader = shardmill.Loader(train, max_tokens=1024, row_ids=True)
model = BagOfNgrams(len(train.classes["category"]), buckets=2**13)
optimiser = torch.optim.Adam(model.parameters(), lr=0.05)
visits = torch.zeros(len(train))  # only to show that no row is lost or repeated
parts = {"model": model, "optimiser": optimiser, "loader": loader}


def say(text):
    if dist.get_rank() == 0:
        print(text, flush=True)


def save():
    dist.all_reduce(visits)
    if dist.get_rank() == 0:  # the loader's state is the same on every rank
        state = {name: part.state_dict() for name, part in parts.items()}
        torch.save({**state, "visits": visits}, f"{args.checkpoint}.new")
        Path(f"{args.checkpoint}.new").replace(args.checkpoint)
    else:
        visits.zero_()
    say(f"saved after {visits.sum():.0f} rows")


if args.checkpoint.exists():
    state = torch.load(args.checkpoint)
    for name, part in parts.items():
        part.load_state_dict(state[name])
    visits += state["visits"] * (dist.get_rank() == 0)
    say(f"resumed after {visits.sum():.0f} rows on {dist.get_world_size()} processes")

parallel = torch.nn.parallel.DistributedDataParallel(model)
while loader.epoch < args.epochs:
    for step, batch in enumerate(loader, start=1):
        optimiser.zero_grad()
        # A sum is also right for the batch of no rows that can end a rank's epoch.
        cross_entropy(parallel(batch), batch["category"], reduction="sum").backward()
        optimiser.step()
        visits[batch["row_id"]] += 1
        if step % 20 == 0:
            save()
    save()

if dist.get_rank() == 0:
    test = shardmill.Dataset(args.project, "test")
    score = accuracy(
        model, shardmill.Loader(test, batch_size=512, rank=0, world_size=1), "category"
    )
    say(f"each row was seen {visits.min():.0f} to {visits.max():.0f} times")
    say(f"test accuracy {score:.1%}")
dist.destroy_process_group()
