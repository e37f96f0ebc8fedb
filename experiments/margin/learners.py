"""Two algorithms whose direction tends to a maximum-margin classifier. Each takes the rows y·X."""

import math
from collections.abc import Callable, Iterator

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import softplus

from smd import SMD
from smd.potentials import Lp
from smd.theory.priors.base import Array


def adaboost(rows: Array, shrinkage: float = 1.0) -> Iterator[tuple[Array, Array]]:
    """Yield the weights and the samples' margins after each round. Both change in place.

    A round takes the feature that is most correlated with the labels under the samples' exponential
    weights. Its step is AdaBoost's, for that feature divided by its largest size.

    AdaBoost is due to Freund and Schapire (1997).
    """
    columns, sizes = np.ascontiguousarray(rows.T), np.abs(rows).max(axis=0)
    weights, margins = np.zeros(len(columns)), np.zeros(len(rows))
    while True:
        attention = np.exp(margins.min() - margins)
        edges = columns @ attention
        best = int(np.abs(edges).argmax())
        edge = edges[best] / (attention.sum() * sizes[best])
        step = shrinkage * math.atanh(edge * (1 - 1e-15)) / sizes[best]
        weights[best] += step
        margins += step * columns[best]
        yield weights, margins


def mirror_descent(rows: Tensor, potential: Lp, loss: str) -> Iterator[tuple[Array, Array]]:
    """Yield the weights and the samples' margins before each step of `SMD`, on full batches from zero.

    At a constant rate the weights grow as log t. So the rate is divided by the loss, which is descent on
    the loss's logarithm, and follows the weights' size so that their steps stay alike.
    """
    weights = rows.new_zeros(rows.shape[1]).requires_grad_()
    optimizer, p = SMD([weights], potential=potential, scale=None, fused=False), potential.p
    curvature = float(torch.linalg.matrix_norm(rows, 2)) ** 2 / len(rows)
    caution = p - 1 if p < 2 else 1 / (6 * p - 11)  # the inverse map is steep: at large weights, or at zero
    first_size = float(rows.mean(dim=0).square().mean().sqrt()) / curvature
    while True:
        margins = rows @ weights
        yield weights.detach().numpy(), margins.detach().numpy()
        size = first_size + float(weights.detach().square().mean().sqrt())
        optimizer.param_groups[0]["lr"] = caution * size ** (p - 2) / curvature
        optimizer.zero_grad()
        LOG_LOSSES[loss](margins).logsumexp(dim=0).backward()
        optimizer.step()


def _log_logistic(margins: Tensor) -> Tensor:
    """Return log log(1 + e^−u), which is −u to rounding long before it would underflow."""
    near = margins.clamp(max=40)
    return softplus(-near).log() + near - margins


LOG_LOSSES: dict[str, Callable[[Tensor], Tensor]] = {"exponential": torch.neg, "logistic": _log_logistic}
