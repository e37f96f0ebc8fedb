"""Quantisation-aware training with the straight-through estimator."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import nn
from torch.optim import Optimizer

from smd._layers import input_dims
from smd._weights import chosen_weights
from smd.compress.rounding import Bits, require_grid, round_
from smd.experiments.train.baselines.hooks import MakeOptimizer, optimizer_for, saved_with, step_at


def straight_through(
    model: nn.Module,
    make: MakeOptimizer,
    steps: int,
    *,
    bits: Bits,
    by: str = "channel",
    exclude: Iterable[str] = (),
    start: float = 0.3,
) -> Optimizer:
    """Return BinaryConnect (Courbariaux et al., 2015) on `Quantized`'s grids, with least-squares scales.

    From `start` on, the model holds rounded weights, whose gradient updates latent ones in full precision.
    """
    require_grid(bits, by)
    weights, first, dims = chosen_weights(model, exclude), step_at("start", start, steps), input_dims(model)
    optimizer = optimizer_for(model, make, weights)
    state = saved_with(optimizer, steps=0, latent={})

    @torch.no_grad()
    def before_step(*_: Any) -> None:
        for name, latent in state["latent"].items():
            weights[name].copy_(latent)

    @torch.no_grad()
    def after_step(*_: Any) -> None:
        state["steps"] += 1
        if state["steps"] >= first:
            state["latent"] = {name: weight.detach().clone() for name, weight in weights.items()}
            for name, weight in weights.items():
                round_(weight, bits, None if by == "tensor" else 1 - dims[name], symmetric=True)

    optimizer.register_step_pre_hook(before_step)
    optimizer.register_step_post_hook(after_step)
    return optimizer
