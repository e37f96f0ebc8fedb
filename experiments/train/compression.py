"""The trained weights: their distribution, and the accuracy that is left after pruning or quantising them."""

from collections.abc import Callable
from itertools import islice
from typing import Any

import torch
from torch import Tensor, nn

from smd.experiments.train.trainer import Trainer

_REFRESH_IMAGES = 2560
_REACH, _BINS = 4.05, 81  # of the histogram, in units of each tensor's root mean square
_NORMS = nn.modules.batchnorm._BatchNorm


def inner_weights(model: nn.Module) -> list[Tensor]:
    """Return the matrices and kernels, without the first and last if there are others.

    Those two are small and delicate, and are usually kept whole.
    """
    weights: list[Tensor] = [p for p in model.parameters() if sum(length > 1 for length in p.shape) > 1]
    return weights[1:-1] or weights or list(model.parameters())


@torch.no_grad()
def standardised(model: nn.Module) -> Tensor:
    """Return all inner weights, each over its tensor's root mean square."""
    flat = [weight.flatten().float() for weight in inner_weights(model)]
    return torch.cat([own / own.square().mean().sqrt().clamp_min(1e-30) for own in flat])


def histogram(model: nn.Module) -> dict[str, Any]:
    """Return the share of the standardised weights in each of some even bins from -reach to reach."""
    weights = standardised(model).cpu()
    shares = weights.histc(_BINS, -_REACH, _REACH) / len(weights)
    return {"reach": _REACH, "shares": [float(f"{share:.3g}") for share in shares.tolist()]}


@torch.no_grad()
def accuracy_after(trainer: Trainer, change: Callable[[Tensor], Tensor]) -> dict[str, float]:
    """Return the accuracies with each inner tensor changed and batch norm refreshed. Then undo both."""
    saved = {key: value.clone() for key, value in trainer.model.state_dict().items()}
    for weight in inner_weights(trainer.model):
        weight.copy_(change(weight))
    _refresh(trainer)
    accuracies = {f"{split}_accuracy": trainer.evaluate(split)[1] for split in trainer.feed.held_out}
    trainer.model.load_state_dict(saved)
    return accuracies


def _refresh(trainer: Trainer) -> None:
    """Measure the batch-norm statistics anew on training images, with dropout off."""
    trainer.model.eval()
    momenta = {norm: norm.momentum for norm in trainer.model.modules() if isinstance(norm, _NORMS)}
    if not momenta:
        return
    for norm in momenta:
        norm.reset_running_stats()
        norm.train().momentum = None  # a plain mean over the batches
    for batch in islice(trainer.feed.epoch(seed=0), -(-_REFRESH_IMAGES // trainer.feed.batch_size)):
        trainer.forward(*batch)
    for norm, momentum in momenta.items():
        norm.momentum = momentum
    trainer.share_buffers()
