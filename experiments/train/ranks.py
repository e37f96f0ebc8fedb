"""The processes that `torchrun` starts for one run. Without it there is one, and nothing is sent."""

import atexit
import os

import torch
import torch.distributed as dist
from torch import Tensor

from smd.experiments.checks import choose_device


def count() -> int:
    """Return the world size, after initialising the process group if need be."""
    if "TORCHELASTIC_RUN_ID" not in os.environ:
        return 1
    if not dist.is_initialized():
        gpus = torch.cuda.is_available() and dist.is_nccl_available()
        dist.init_process_group("cpu:gloo,cuda:nccl" if gpus else "gloo")
        atexit.register(dist.destroy_process_group)
    return dist.get_world_size()


def rank() -> int:
    """Return this process's rank. Only rank 0 writes files."""
    return dist.get_rank() if count() > 1 else 0


def device(name: str) -> torch.device:
    """Return this process's device, and make it the current one."""
    chosen = choose_device(name, float64=False)
    if count() > 1 and chosen.type == "cuda":
        chosen = choose_device(f"cuda:{os.environ['LOCAL_RANK']}")
    elif count() > 1 and name == "auto":
        chosen = torch.device("cpu")  # torch.distributed has no back end for MPS
    if chosen.type == "cuda":
        torch.cuda.set_device(chosen.index or 0)
    return chosen


def from_first[T](value: T) -> T:
    """Broadcast rank 0's value, so that all ranks act on one clock and one view of the disk."""
    values = [value]
    if count() > 1:
        dist.broadcast_object_list(values, src=0, device=torch.device("cpu"))
    return values[0]


def summed(tensor: Tensor) -> Tensor:
    """All-reduce a tensor in place, and return it."""
    if count() > 1:
        dist.all_reduce(tensor)
    return tensor


def share(batch: Tensor) -> Tensor:
    """Return this process's part of a batch."""
    return batch[rank() :: count()]
