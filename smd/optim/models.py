"""A registry of the models that `group_parameters` has seen, since an optimizer is given only tensors.

This is kept beside the parameter groups and not in them, because wrappers copy, split and save those.
"""

from collections.abc import Iterable
from weakref import WeakKeyDictionary

from torch import Tensor, nn

from smd._channels import ChannelSet
from smd._layers import input_dim

_CHANNEL_SETS = WeakKeyDictionary[nn.Module, list[ChannelSet] | None]()


def remember(model: nn.Module, sets: list[ChannelSet] | None) -> None:
    """Register a model by a weak reference. If no channel sets are given, any earlier ones stay."""
    _CHANNEL_SETS[model] = _CHANNEL_SETS.get(model) if sets is None else sets


def channel_sets(params: Iterable[Tensor]) -> dict[nn.Module, list[ChannelSet]]:
    """Return the tied channels of each model that has one of these parameters, if they have been found."""
    wanted = set(params)
    found = {model: sets for model, sets in _CHANNEL_SETS.items() if sets is not None}
    return {model: sets for model, sets in found.items() if not wanted.isdisjoint(model.parameters())}


def transposed_weights() -> set[Tensor]:
    """Return the weights of the known models whose inputs run along dimension 0."""
    layers = (layer for model in _CHANNEL_SETS for layer in model.modules() if input_dim(layer) == 0)
    return {param for layer in layers for param in layer.parameters(recurse=False)}
