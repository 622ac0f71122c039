"""Finding this process's rank and the world size."""

import os

import torch.distributed
from torch.distributed.device_mesh import DeviceMesh

from shardmill.base.errors import Error
from shardmill.loading.planning.batching import whole_number

_MAX_WORLD_SIZE = 1 << 20


def find_rank(rank: int | None, world_size: int | None) -> tuple[int, int]:
    """The rank and world size, each as given or else as the process group has it."""
    found_rank, found_size = _launched_as()
    size = found_size if world_size is None else world_size
    size = whole_number("world_size", size, least=1, below=_MAX_WORLD_SIZE + 1)
    if rank is None:
        if size not in (1, found_size):
            raise Error(
                f"world_size is {size}, but the process group has {found_size}, so this "
                "process's rank is unknown. Pass rank too."
            )
        rank = found_rank if size > 1 else 0
    return whole_number(f"With world_size {size}, rank", rank, below=size), size


def given_rank(
    rank: int | None, world_size: int | None, group: object
) -> tuple[int | None, int | None]:
    """Checks a loader's arguments, and returns a group or a mesh as its rank and size."""
    if group is None:
        both = rank is not None and world_size is not None
        return find_rank(rank, world_size) if both else (rank, world_size)
    if rank is not None or world_size is not None:
        raise Error("group takes the place of rank and world_size. Remove those.")
    if isinstance(group, DeviceMesh):
        if group.ndim != 1:
            raise Error(
                f"group is a mesh of {group.ndim} dimensions. Pass the one that divides the data, "
                'as in mesh["dp"].'
            )
        group = group.get_group()
    if not isinstance(group, torch.distributed.ProcessGroup):
        raise Error(
            f"group is {group!r}. Pass the data-parallel process group that this process is in, "
            "or its DeviceMesh."
        )
    return group.rank(), group.size()


def is_in_group() -> bool:
    return torch.distributed.is_available() and torch.distributed.is_initialized()


def _launched_as() -> tuple[int, int]:
    if is_in_group():
        return torch.distributed.get_rank(), torch.distributed.get_world_size()
    # torchrun sets these before the script has joined the group.
    rank, size = os.environ.get("RANK", ""), os.environ.get("WORLD_SIZE", "")
    return (int(rank), int(size)) if rank.isdecimal() and size.isdecimal() else (0, 1)
