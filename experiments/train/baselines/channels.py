"""Networks with fewer channels: from the start, or by Torch-Pruning during training."""

from collections.abc import Iterable
from copy import deepcopy
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from smd._calls import run_on
from smd._channels import ChannelSet, cut_tensors, prunable, tied_channels
from smd._layers import CONVOLUTIONS, resize_
from smd._weights import chosen_weights
from smd.compress.masks import Masks, channel_masks, channels_to_remove
from smd.experiments.train.baselines.hooks import MakeOptimizer, hold_at_zero, optimizer_for, step_at
from smd.potentials.compression import require_share


def narrow(
    model: nn.Module,
    make: MakeOptimizer,
    steps: int,
    *,
    share: float,
    example_input: Any,
    exclude: Iterable[str] = (),
) -> Optimizer:
    """Cut a share of each layer's channels out of an untrained model, and return a plain optimizer.

    Training this from scratch often matches pruning (Liu et al., "Rethinking the Value of Network Pruning",
    2019). The first channels stay, with the starting weights that they had in the wide model.
    """
    require_share(share)
    sets = prunable(tied_channels(model, example_input), chosen_weights(model, exclude))
    last = [(tied, torch.arange(tied.count) >= tied.count - channels_to_remove(tied, share)) for tied in sets]
    resize_(model, cut_tensors(model, last))
    return optimizer_for(model, make, chosen_weights(model, exclude))


def torch_pruning(
    model: nn.Module,
    make: MakeOptimizer,
    steps: int,
    *,
    share: float,
    example_input: Any,
    exclude: Iterable[str] = (),
    at: float = 0.5,
) -> Optimizer:
    """Return Torch-Pruning's group magnitude pruning (Fang et al., 2023), after which training goes on.

    Each layer loses that share of its channels. They are held at zero, which trains as removing them does.
    """
    require_share(share)
    weights, when = chosen_weights(model, exclude), max(1, step_at("at", at, steps))
    sets = prunable(tied_channels(model, example_input), weights)

    def choose(step: int) -> Masks | None:
        return channel_masks(model, _chosen(model, example_input, sets, share)) if step == when else None

    _chosen(model, example_input, sets, share)  # fails on a model that it cannot trace before any training
    return hold_at_zero(model, optimizer_for(model, make, weights), choose)


@torch.enable_grad()
def _chosen(
    model: nn.Module, example_input: Any, sets: list[ChannelSet], share: float
) -> list[tuple[ChannelSet, Tensor]]:
    """Return a mask of the channels that Torch-Pruning would remove from each set."""
    import torch_pruning as tp

    copy = deepcopy(model)
    producers = {
        copy.get_submodule(member.name.removesuffix(".weight")): (tied, member.channels)
        for tied in sets
        for member in tied.members
        if member.role == "output" and member.name.endswith(".weight")
    }
    layers = [layer for layer in copy.modules() if isinstance(layer, (nn.Linear, *CONVOLUTIONS))]
    if not producers.keys() <= set(layers):
        raise ValueError(
            "Torch-Pruning can rank only the channels of torch's linear layers and convolutions."
        )
    pruner = tp.pruner.BasePruner(
        copy,
        example_input,
        tp.importance.GroupMagnitudeImportance(p=2),
        pruning_ratio=share,
        ignored_layers=[layer for layer in layers if layer not in producers],
        forward_fn=lambda *call: [x for x in run_on(*call) if x.requires_grad],
    )
    chosen = {tied: torch.zeros(tied.count, dtype=torch.bool) for tied in sets}
    for group in pruner.step(interactive=True):
        tied, channels = producers[group[0].dep.target.module]
        chosen[tied][channels[group[0].idxs]] = True
    return list(chosen.items())
