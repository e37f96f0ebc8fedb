"""Parameter groups that keep a potential away from biases, norm gains and chosen layers."""

from collections.abc import Iterable
from typing import Any

from torch import nn

from smd._channels import prunable, tied_channels
from smd._weights import chosen_weights
from smd.optim.models import remember
from smd.potentials import Lp


def group_parameters(
    model: nn.Module, *, exclude: str | Iterable[str] = (), example_input: Any = None, **options: Any
) -> list[dict[str, Any]]:
    """Return groups for an optimizer: the weights, then biases and norm gains, then any excluded weights.

    All but the first are on `Lp(2)`. The second takes every parameter with at most one dimension, every one
    named "bias", and those of `LayerNorm` and `RMSNorm`. A group that would be empty is left out.

    Args:
        model: The model.
        exclude: The weights to leave on `Lp(2)`, with the optimizer's other options. Each entry is "first" or
            "last", in the order of `named_parameters`, or "embeddings", or the name of a layer or a
            parameter, in which `*` stands for anything.
        example_input: A small batch, as a tensor, a tuple of arguments or a dict of keywords, with which to
            find the tied channels for `Sparse(by="channel")`. An excluded layer keeps its output channels.
        **options: More options for the biases and norm gains, such as `weight_decay=0`.

    Examples:
        >>> from smd import SMD
        >>> model = nn.Sequential(nn.Linear(3, 4), nn.Linear(4, 2, bias=False))
        >>> optimizer = SMD(group_parameters(model, exclude="last"), lr=0.1, potential=Lp(1.1))
        >>> [(group["param_names"], group["potential"]) for group in optimizer.param_groups]
        [(['0.weight'], Lp(1.1)), (['0.bias'], Lp(2)), (['1.weight'], Lp(2))]
    """
    if not isinstance(model, nn.Module):
        raise TypeError(f"group_parameters takes the model itself, got {type(model).__name__}.")
    weights, chosen = chosen_weights(model), chosen_weights(model, exclude)
    excluded = {name: param for name, param in weights.items() if name not in chosen}
    others = {name: param for name, param in model.named_parameters() if name not in weights}
    remember(model, None if example_input is None else prunable(tied_channels(model, example_input), chosen))
    groups = [(chosen, {}), (others, {"potential": Lp(2), **options}), (excluded, {"potential": Lp(2)})]
    # The names go apart from the tensors, because ZeroRedundancyOptimizer takes no pairs.
    return [{"params": [*x.values()], "param_names": [*x], **settings} for x, settings in groups if x]
