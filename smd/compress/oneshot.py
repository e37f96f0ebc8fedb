"""Pruning and quantising a trained model in one shot."""

import warnings
from collections.abc import Iterable, Mapping
from typing import Any, Literal

import torch
from torch import Tensor, nn

from smd._channels import prunable, tied_channels
from smd._layers import input_dims
from smd._weights import chosen_weights
from smd.compress.masks import apply_masks, block_masks, channel_masks, weakest_channels
from smd.compress.rounding import Bits, require_grid, round_
from smd.potentials import compression


def prune(
    model: nn.Module,
    share: float,
    *,
    by: Literal["weight", "tensor", "channel"] = "weight",
    block: int | None = None,
    exclude: str | Iterable[str] = (),
    example_input: Any = None,
) -> None:
    """Set a share of a model's weights to zero, in place: those of least magnitude (Han et al., 2015).

    Biases and norm gains stay, except those of a channel that goes. Nothing holds the weights at zero if
    training goes on. Call `recalibrate` next if the model has batch norm.

    Args:
        model: The model.
        share: From 0 to 1. Weights that are zero already count towards it.
        by: "weight" ranks all weights together, and "tensor" takes the same share from each tensor.
            "channel" zeroes that share of each layer's channels or neurons, with all that is tied to them,
            so that `shrink` can remove them. Those with the least ℓ2 norm go (Li et al., 2017).
        block: Take the share from every `block` weights along the input dimension: 2:4 is 0.5 with 4.
        exclude: Layers to leave alone: "first", "last", "embeddings", or names, which may have wildcards.
            Under `by="channel"`, an excluded layer keeps its output channels.
        example_input: A small batch, for `by="channel"`. See `shrink`.

    Examples:
        >>> model = nn.Sequential(nn.Linear(10, 20), nn.ReLU(), nn.Linear(20, 2))
        >>> prune(model, 0.9, exclude="last")
        >>> int(model[0].weight.count_nonzero()), int(model[2].weight.count_nonzero())
        (20, 40)
    """
    compression.require_share(share)
    if by not in ("weight", "tensor", "channel"):
        raise ValueError(f'by must be "weight", "tensor" or "channel", got {by!r}.')
    weights = _finite_weights(model, exclude)
    if by == "channel":
        if block is not None or example_input is None:
            raise ValueError('by="channel" needs an example_input, and takes no block.')
        sets = prunable(tied_channels(model, example_input), weights)
        masks = channel_masks(model, [(tied, weakest_channels(model, tied, share)) for tied in sets])
    elif block is not None:
        masks = block_masks(model, weights, share, block)
    elif by == "tensor":
        masks = {name: compression.smallest([weight], share)[0] for name, weight in weights.items()}
    else:
        masks = dict(zip(weights, compression.smallest(list(weights.values()), share), strict=True))
        if share < 1 and (
            emptied := [name for name, mask in masks.items() if mask.all() and weights[name].any()]
        ):
            names = emptied[0] + f" and {len(emptied) - 1} more" * (len(emptied) > 1)
            warnings.warn(f'Pruning empties {names}. Try by="tensor", or exclude.', stacklevel=2)
    apply_masks(model, masks)


@torch.no_grad()
def quantize(
    model: nn.Module,
    bits: Bits,
    *,
    by: Literal["channel", "tensor"] = "channel",
    exclude: str | Iterable[str] = (),
) -> None:
    """Round a model's weights to a uniform grid, in place, with scales fitted for the least squared change.

    Each weight becomes a scale times an integer, and keeps its dtype: `save` stores the integers. They are
    the signs for one bit; -1, 0 and 1 for "ternary"; and else -2^(bits - 1), ..., 2^(bits - 1) - 1, where the
    scale may be negative. Zeros stay zero, so a model may be pruned first. Biases and norm gains stay.

    Args:
        model: The model.
        bits: From 1 to 16, or "ternary".
        by: Whether each output channel has a scale, or each tensor.
        exclude: Layers to leave alone, as for `prune`.

    Examples:
        >>> model = nn.Linear(100, 3)
        >>> quantize(model, "ternary")
        >>> [len(row.unique()) for row in model.weight]
        [3, 3, 3]
    """
    require_grid(bits, by)
    weights, dims = _finite_weights(model, exclude), input_dims(model)
    for name, weight in weights.items():
        if by == "tensor" and bits != "ternary":
            weight.copy_(compression.quantize(weight, bits))
        else:
            round_(weight, bits, None if by == "tensor" else 1 - dims[name])


def _finite_weights(model: nn.Module, exclude: str | Iterable[str]) -> Mapping[str, Tensor]:
    weights = {name: weight for name, weight in chosen_weights(model, exclude).items() if weight.numel()}
    if not weights:
        raise ValueError("The model has no matrices or kernels to compress, outside the excluded layers.")
    for name, weight in weights.items():
        if not weight.is_floating_point() or not weight.isfinite().all():
            raise ValueError(f"{name} must hold finite floating-point numbers. Nothing was changed.")
    return weights
