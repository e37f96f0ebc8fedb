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
