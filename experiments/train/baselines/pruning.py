"""Magnitude pruning during training."""

from collections.abc import Iterable

from torch import nn
from torch.optim import Optimizer

from smd._weights import chosen_weights
from smd.compress.masks import Masks, block_masks
from smd.experiments.checks import as_count
from smd.experiments.train.baselines.hooks import MakeOptimizer, hold_at_zero, optimizer_for, span, step_at
from smd.potentials.compression import require_share, smallest


def gradual_pruning(
    model: nn.Module,
    make: MakeOptimizer,
    steps: int,
    *,
    share: float,
    exclude: Iterable[str] = (),
    start: float = 0.1,
    end: float = 0.7,
    period: int = 10,
) -> Optimizer:
    """Return gradual magnitude pruning (Zhu and Gupta, 2017), with one ranking over all layers.

    Every `period` steps, the smallest weights go for good. Their share is `share` × (1 - (1 - t)³), where t
    runs from 0 at `start` to 1 at `end`.
    """
    require_share(share)
    as_count("period", period)
    weights, (first, last) = chosen_weights(model, exclude), span(start, end, steps)

    def choose(step: int) -> Masks | None:
        if not first < step <= last or (last - step) % period:
            return None
        present = share * (1 - ((last - step) / (last - first)) ** 3)
        return dict(zip(weights, smallest(list(weights.values()), present), strict=True))

    return hold_at_zero(model, optimizer_for(model, make, weights), choose)


def prune_and_fine_tune(
    model: nn.Module,
    make: MakeOptimizer,
    steps: int,
    *,
    share: float = 0.5,
    block: int = 4,
    exclude: Iterable[str] = (),
    at: float = 0.5,
) -> Optimizer:
    """Return N:M pruning by magnitude in one shot, after which training goes on (Mishra et al., 2021)."""
    require_share(share)
    weights, when = chosen_weights(model, exclude), max(1, step_at("at", at, steps))
    block_masks(model, weights, share, block)  # refuses a shape before any training

    def choose(step: int) -> Masks | None:
        return block_masks(model, weights, share, block) if step == when else None

    return hold_at_zero(model, optimizer_for(model, make, weights), choose)
