"""Which weights magnitude pruning sets to zero. A mask is true at those."""

from collections.abc import Iterable, Mapping

import torch
from torch import Tensor, nn

from smd._channels import ChannelSet
from smd._layers import input_dims

Masks = dict[str, Tensor]


def block_masks(model: nn.Module, weights: Mapping[str, Tensor], share: float, block: int) -> Masks:
    """Return masks of the smallest `share` in every `block` weights along each layer's input dimension."""
    if type(block) is not int or block < 2:
        raise ValueError(f"block must be a whole number from 2 up, got {block!r}.")
    if abs(share * block - (count := round(share * block))) > 1e-6:
        raise ValueError(f"A share of {share} is not a whole number of weights in a block of {block}.")
    masks, dims = {}, input_dims(model)
    for name, weight in weights.items():
        if (inputs := weight.shape[dims[name]]) % block:
            raise ValueError(
                f"{name} has {inputs} inputs, which is no multiple of {block}. Add it to exclude."
            )
        sizes = weight.detach().abs().movedim(dims[name], -1).unflatten(-1, (-1, block))
        least = sizes.topk(count, largest=False).indices
        mask = torch.zeros_like(sizes, dtype=torch.bool).scatter_(-1, least, True)
        masks[name] = mask.flatten(-2).movedim(-1, dims[name])
    return masks


def weakest_channels(model: nn.Module, channel_set: ChannelSet, share: float) -> Tensor:
    """Return a mask of the channels with the least sum of squares over all their slices. One always stays."""
    squares = torch.zeros(channel_set.count)
    for member in channel_set.members:
        squares += member.per_channel(
            model.get_parameter(member.name).detach().float().square(), channel_set.count
        )
    return squares.argsort(stable=True).argsort() < channels_to_remove(channel_set, share)


def channels_to_remove(channel_set: ChannelSet, share: float) -> int:
    """Return how many channels make that share of a set, short of all."""
    return min(round(share * channel_set.count), channel_set.count - 1)


def channel_masks(model: nn.Module, removals: Iterable[tuple[ChannelSet, Tensor]]) -> Masks:
    """Return masks of every slice that belongs to the masked channels of each set."""
    masks: Masks = {}
    for channel_set, chosen in removals:
        for member in channel_set.members:
            param = model.get_parameter(member.name)
            mask = masks.setdefault(member.name, torch.zeros_like(param, dtype=torch.bool))
            mask.movedim(member.dim, 0)[member.positions(chosen).to(mask.device)] = True
    return masks


@torch.no_grad()
def apply_masks(model: nn.Module, masks: Masks) -> None:
    """Set the masked weights to zero."""
    for name, mask in masks.items():
        param = model.get_parameter(name)
        param.masked_fill_(mask.to(param.device), 0)
