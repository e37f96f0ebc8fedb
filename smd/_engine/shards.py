"""Sharded tensors, as FSDP2 and tensor parallelism make them. Each rank steps on its own part."""

import sys
from collections.abc import Iterable
from typing import Any, NamedTuple

import torch
from torch import Tensor


class Sharding(NamedTuple):
    """A device mesh, and those of its dimensions along which a tensor is cut."""

    mesh: Any
    dimensions: tuple[int, ...]


def any_sharded(tensors: Iterable[object]) -> bool:
    """Return whether any of these is a DTensor. None can be unless something has imported the class."""
    sharded = getattr(sys.modules.get("torch.distributed.tensor"), "DTensor", None)
    return sharded is not None and sharded in map(type, tensors)


def sharding(tensor: Any) -> Sharding | None:
    """Return how a tensor is cut among ranks, or None if this one has all of it."""
    placements = enumerate(tensor.placements) if any_sharded([tensor]) else ()
    dimensions = tuple(number for number, placement in placements if not placement.is_replicate())
    return Sharding(tensor.device_mesh, dimensions) if dimensions else None


def sharded_dims(tensor: Any) -> list[int]:
    """Return the dimensions of a tensor that are cut among ranks."""
    return [x.dim for x in tensor.placements if hasattr(x, "dim")] if any_sharded([tensor]) else []


def local_part(tensor: Tensor, like: Any) -> Tensor:
    """Return the part of a whole tensor that broadcasts to this rank's shard of `like`."""
    if not any_sharded([like]):
        return tensor
    from torch.distributed.tensor import Replicate, distribute_tensor

    placements = [x if hasattr(x, "dim") and tensor.size(x.dim) > 1 else Replicate() for x in like.placements]
    return (
        distribute_tensor(tensor, like.device_mesh, placements, src_data_rank=None)
        .to_local()
        .to(tensor.device)
    )


def local(tensor: Any, like: Any = None) -> Any:
    """Return this rank's part of a tensor, cut as `like` is if that is given. Anything else passes."""
    if not any_sharded([tensor]):
        return tensor
    with torch.no_grad():
        if like is not None and tensor.placements != like.placements:
            tensor = tensor.redistribute(like.device_mesh, like.placements)
        return tensor.to_local()


def whole(tensor: Any) -> Tensor:
    """Return all of a tensor. For a sharded one, every rank must call this."""
    detached = tensor.detach()
    # An offloaded shard lies on the CPU, where its process group may not be able to gather it.
    gathered: Tensor = (
        detached.to(detached.device_mesh.device_type).full_tensor() if any_sharded([tensor]) else detached
    )
    return gathered
