"""The trained weights: their distribution, their size, and the accuracy left after compressing them."""

import io
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from smd import compress
from smd._weights import chosen_weights
from smd.experiments.train.trainer import Trainer

_REACH, _BINS = 4.05, 81  # of the histogram, in units of each tensor's root mean square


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
    return torch.cat([weight / weight.square().mean().sqrt().clamp_min(1e-30) for weight in flat])


def histogram(model: nn.Module) -> dict[str, Any]:
    """Return the share of the standardised weights in each of some even bins from -reach to reach."""
    weights = standardised(model).cpu()
    shares = weights.histc(_BINS, -_REACH, _REACH) / len(weights)
    return {"reach": _REACH, "shares": [float(f"{share:.3g}") for share in shares.tolist()]}


def accuracy_after(trainer: Trainer, change: Callable[[nn.Module], None]) -> dict[str, float]:
    """Return accuracies and bytes with the inner weights changed and batch norm recalibrated. Undo both."""
    model = trainer.model
    saved = {key: value.clone() for key, value in model.state_dict().items()}
    # As matrices, which `compress` does not take for biases even in a model that has only vectors.
    change(nn.ParameterList(torch.atleast_2d(weight.detach()) for weight in inner_weights(model)))
    trainer.recalibrate()
    accuracies = {f"{split}_accuracy": trainer.evaluate(split)[1] for split in trainer.loader.held_out}
    accuracies["bytes"] = file_bytes(model)
    model.load_state_dict(saved)
    return accuracies


def file_bytes(model: nn.Module) -> int:
    """Return the size of the file that `compress.save` would write."""
    compress.save(model, file := io.BytesIO())
    return file.tell()


def size(model: nn.Module, exclude: list[str]) -> dict[str, Any]:
    """Return the share of zeros and the most levels among the weights outside `exclude`, and the bytes."""
    found = compress.summary(model)
    weights = [found.tensors[name] for name in chosen_weights(model, exclude) or found.tensors]
    levels = [weight.levels for weight in weights if weight.levels]
    return {
        "parameters": sum(param.numel() for param in model.parameters()),
        "zeros": sum(weight.zeros for weight in weights) / sum(weight.count for weight in weights),
        "levels": max(levels) if len(levels) == len(weights) else None,
        "dense_bytes": found.dense_bytes,
    }
