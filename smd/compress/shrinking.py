"""Removing the channels that contribute nothing."""

import warnings
from copy import deepcopy
from typing import Any

import torch
from torch import Tensor, nn

from smd._channels import ChannelSet, Probe, Role, cut_tensors
from smd._layers import with_tensors
from smd.compress.state import unwrapped

# The slices whose being zero may silence a channel. The first always does, and the probe tests the others.
_SILENCING: tuple[tuple[Role, ...], ...] = (("output", "norm"), ("norm",), ("input",))


def shrink(model: nn.Module, example_input: Any) -> nn.Module:
    """Return a copy of a model without its dead channels and neurons: smaller, and with the same outputs.

    A channel is dead if its norms' gains and biases are zero, or its filters and biases where no norm
    follows, or all the weights that read it. `Sparse` and `prune` leave such channels under `by="channel"`.
    The copy has the same classes, with narrower layers, each of which keeps at least one channel.

    It narrows convolutions, also across residual connections and concatenations, and MLPs. It does not
    narrow the model's outputs, attention heads, grouped convolutions, or a width that is normalised across
    channels, such as a transformer's residual stream. It needs the extra `smd-torch[channels]`.

    Args:
        model: The model, which is not changed.
        example_input: A small batch that reaches every layer: a tensor, a tuple of arguments, or a dict of
            keyword arguments. Its values do not matter.
    """
    probe = Probe(model := unwrapped(model), example_input)
    removals = [(tied, dead) for tied in probe.channel_sets() if (dead := _dead(model, probe, tied)).any()]
    if not removals:
        warnings.warn('The model has no dead channels to remove. Try prune(by="channel").', stacklevel=2)
    return deepcopy(with_tensors(model, cut_tensors(model, removals)))


def _dead(model: nn.Module, probe: Probe, channel_set: ChannelSet) -> Tensor:
    dead = torch.zeros(channel_set.count, dtype=torch.bool)
    for roles in _SILENCING:
        silent = _spared(channel_set, dead | _all_zero(model, channel_set, roles)) & ~dead
        if silent.any() and (roles == _SILENCING[0] or probe.is_removable(channel_set, silent, roles)):
            dead = _spared(channel_set, dead | silent)
    return dead


def _all_zero(model: nn.Module, channel_set: ChannelSet, roles: tuple[Role, ...]) -> Tensor:
    """Return a mask of the channels that have slices in these roles, all of them zero."""
    count = channel_set.count
    entries, nonzeros = torch.zeros(count), torch.zeros(count)
    for member in channel_set.members:
        param = model.get_parameter(member.name)
        if member.role in roles and (member.role != "input" or param.ndim > 1):  # a PReLU only passes it on
            entries[member.channels[member.channels >= 0]] = 1
            nonzeros += member.per_channel(param != 0, count)
    return (entries > 0) & (nonzeros == 0)


def _spared(channel_set: ChannelSet, dead: Tensor) -> Tensor:
    """Return the mask of channels to remove, changed so that every layer keeps at least one."""
    dead = dead.clone()
    for member in channel_set.members:
        if len(channels := member.channels[member.channels >= 0]) and dead[channels].all():
            dead[channels[0]] = False
    return dead
