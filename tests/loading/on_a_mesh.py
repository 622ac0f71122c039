"""Run on four processes by test_ranks.py. Each writes what it saw to a file."""

import json
import sys
import warnings
from pathlib import Path

import torch.distributed as dist
from torch.distributed.device_mesh import init_device_mesh

from shardmill import Dataset, Error, Loader

data = Dataset(sys.argv[1])
mesh = init_device_mesh("cpu", (2, 2), mesh_dim_names=("dp", "tp"))
rank = dist.get_rank()


def epoch(loader):
    with warnings.catch_warnings(record=True) as said:
        warnings.simplefilter("always")
        batches = [dist.barrier() or batch["id"].tolist() for batch in loader]
    return {"batches": batches, "warnings": [str(warning.message) for warning in said]}


if rank == 0:
    next(iter(Loader(data, 3)))  # a look that the other ranks do not take
seen = {
    "mesh": epoch(Loader(data, max_tokens=200, group=mesh["dp"])),
    "group": epoch(Loader(data, max_tokens=200, group=mesh.get_group("dp"))),
    "sweep": [epoch(Loader(data, 8, seed=seed)) for seed in range(2)],
    "own seeds": epoch(Loader(data, 8, seed=42 + rank)),
}
try:
    Loader(data, 8, group=mesh)
except Error as error:
    seen["whole mesh"] = str(error)
Path(sys.argv[2], f"{rank}.json").write_text(json.dumps(seen))
dist.barrier()
dist.destroy_process_group()
