"""The random label of a Gaussian sample, seen through T = Y·Z₁: the label times the true score."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from scipy.special import ndtr

from smd.potentials.coordinates import as_array
from smd.theory._quadrature.channel import Channel, Edges
from smd.theory._quadrature.levels import Levels
from smd.theory.priors.base import Array
from smd.theory.priors.mixtures import Gaussian

Link = Callable[[Any], Any]

_ORIGIN = Levels.join([(Gaussian(0, 0), np.ones(1), np.ones(1))])
_MOST_PANELS = 5000


def chances(link: Link, scores: Array) -> Array:
    """Return P(y = 1) at these scores, from a function of NumPy arrays or one of tensors."""
    try:
        with np.errstate(over="ignore"):
            found = as_array(link(scores))
    except (TypeError, AttributeError):
        found = as_array(link(torch.from_numpy(scores)))
    if found.shape != scores.shape or not ((found >= 0) & (found <= 1)).all():
        raise ValueError("link must give a probability from 0 to 1 for each entry of an array.")
    return found


class Labels:
    """A quadrature for T, where Z₁ is standard normal and P(Y = 1) = link(strength·Z₁)."""

    def __init__(self, link: Link, strength: float) -> None:
        # Graded cuts resolve the hinge in `hinge` where it is steep. More are added where the link is rough.
        cuts = np.outer([-1, 1], 2.0 ** -np.arange(20)).ravel()
        while True:
            channel = Channel(_ORIGIN, 1.0, Edges(np.zeros(len(cuts), np.intp), cuts), parts=2)
            ahead, behind = (chances(link, sign * strength * channel.v) for sign in (1, -1))
            density = ahead + 1 - behind
            rows, columns = channel.splits(channel.roughness(density) * channel.mass.sum(axis=1) / 1e-11)
            if not len(rows) or len(cuts) > _MOST_PANELS:
                break
            cuts = np.append(cuts, channel.v[rows, columns])
        if (np.diff(ahead[:, 1:-1].ravel()) < -1e-12).any():
            raise ValueError("link must not decrease.")
        self._t, self._mass = channel.v.ravel(), (channel.mass * density).ravel()
        self.bayes_error = float((channel.mass * density)[channel.v[:, 1] < 0].sum())
        if self._mass @ self._t < 1e-9:
            raise ValueError("The labels do not depend on the features: link is constant, or strength tiny.")

    def error(self, c: float) -> float:
        """Return P(c·T + Z₂ < 0), for a standard normal Z₂."""
        return float(self._mass @ ndtr(-c * self._t))

    def hinge(self, k: float, c: float) -> tuple[float, float, float, float]:
        """Return P(R > 0), E[R], E[R·T] and E[R²] for R = max(0, k − c·T − Z₂).

        The last is Liang and Sur's F² at (κ, c₁, c₂) = (k, c, 1). The others are F·∂₂F, F·∂F/∂κ and −F·∂₁F.
        """
        gap = k - c * self._t
        positive = ndtr(gap)
        mean = gap * positive + np.exp(-(gap**2) / 2) / math.sqrt(2 * math.pi)
        moments = np.stack([positive, mean, mean * self._t, gap * mean + positive]) @ self._mass
        return tuple(moments.tolist())
