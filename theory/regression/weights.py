"""Remark 3.3: the limiting distribution of the fitted weights."""

import math
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import ArrayLike
from scipy.optimize import brentq
from scipy.special import ndtri
from torch import Tensor
from torch.quasirandom import SobolEngine

from smd.potentials.coordinates import as_array
from smd.theory._quadrature.channel import Channel, Edges
from smd.theory._quadrature.levels import MOST_LEVELS, Levels, settle
from smd.theory.compression import best_step, require_share, rounded
from smd.theory.priors.base import Array, Indices, Prior
from smd.theory.regression.shrinkage import Shrinkage
from smd.theory.regression.system import System

_ACCURACY = 1e-9  # of each panel, as a share of the integrand's mean size
_MOST_NODES = 4 * 10**6
_SMOOTH = 1e-6  # the most by which two rules for B or Λ² may differ, as such a share
_SOBOL_PIECES = 16
_FEW_LEVELS = 100  # beyond that, a jump in both Λ² and W takes many seconds to resolve
_PROBES = 32
_LIGHTEST_ATOM = 1e-9
_NUDGE = 1e-12  # takes a weight past an atom that rounding has blurred


class Draws(NamedTuple):
    """Independent coordinates: the fitted `weights`, the true `beta`, and the `variances`."""

    weights: Array
    beta: Array
    variances: Array


class WeightDistribution:
    """The distribution of W = η(V), jointly with the true weight B and the variance Λ².

    `predict(...).weights` is one. Its methods take and return NumPy arrays.

    Examples:
        >>> from smd.potentials import Lp
        >>> from smd.theory import Problem, SparseGaussian, predict
        >>> weights = predict(Problem(delta=0.3, sigma=0.3, prior=SparseGaussian(0.3)), Lp(1)).weights
        >>> {place: round(mass, 4) for place, mass in weights.atoms.items()}  # only m weights are not zero
        {0.0: 0.7}
    """

    def __init__(self, system: System, risk: float, cuts: Array) -> None:
        self._system, self._risk, self._theta = system, risk, math.exp(system.log_theta)
        self._cuts = cuts
        self._noise = math.exp(system.log_risk) / system.problem.delta

    def density(self, w: ArrayLike | Tensor) -> Array:
        """Return the density at w. With the masses of the atoms, it integrates to 1."""

        def term(prior: Prior, points: Array, v: Array, tau: Array, level: Indices) -> Array:
            density = prior.blur(np.where(np.isfinite(v), v, 0), tau).density * np.isfinite(v)
            jacobian = self._exact.shrinkage.jacobian(points, level, self._theta)
            return np.where(density > 0, density * jacobian, 0)

        points = as_array(w)
        return self._over_levels(np.where(points == 0, 1e-300, points), term)  # ψ″(0) may have no value

    def cdf(self, w: ArrayLike | Tensor) -> Array:
        """Return P(W ≤ w)."""
        return self._below(_nudged(as_array(w), 1))

    @cached_property
    def atoms(self) -> dict[float, float]:
        """The values that a share of the weights takes exactly, with that share: the kinks of ψ."""
        channel, w = _quadrature_for(self._system, parts=4)
        # A panel is flat if η moves by no more than rounding across it, and by far less than V does.
        rises, runs = w[:, -1] - w[:, 0], channel.v[:, -1] - channel.v[:, 0]
        places = np.unique(w[(rises <= 1e-15 * np.abs(w[:, 0])) & (rises < 1e-9 * runs), 0])
        places = places[np.diff(places, prepend=-math.inf) > _NUDGE * np.abs(places)]
        masses = self.cdf(places) - self._below(_nudged(places, -1))
        kept = masses > _LIGHTEST_ATOM
        return {
            float(f"{x:.15g}") + 0: float(mass) for x, mass in zip(places[kept], masses[kept], strict=True)
        }

    def sample(self, n: int, seed: int | Sequence[int] = 0) -> Draws:
        """Return n independent draws of (W, B, Λ²)."""
        rng = np.random.default_rng(seed)
        return self._draws(*self._system.problem.levels.sample(n, rng), rng.standard_normal(n))

    def expect(self, function: Callable[[Array, Array, Array], ArrayLike]) -> float:
        """Return E[f(W, B, Λ²)], equation (8), for an elementwise f.

        If f jumps or has a kink in B, or in Λ² among more than 100 eigenvalues, it is summed over a
        million Sobol points, to within about 1e-4 of its size.
        """

        def given_view(channel: Channel, w: Array, extra: int = 0) -> Array:
            means = np.empty_like(w)
            for prior, rows in channel.levels.rows_by_prior(channel.level, 32 * w.shape[1]):
                beta, shares = prior.posterior(channel.v[rows], channel.tau[rows], extra)
                variances = channel.levels.variances[channel.level[rows], None]
                means[rows] = (shares * _values(function, w[rows], beta, variances)).sum(axis=0)
            return means

        channel, w = _quadrature_for(self._system)
        one, other = given_view(channel, w), given_view(channel, w, extra=1)
        if channel.mean(np.abs(one - other)) <= _SMOOTH * channel.mean(np.abs(one)):
            if self._is_smooth_in_variance(function):
                return self._mean(given_view)
            if len(self._system.problem.levels) <= _FEW_LEVELS:
                return self._mean(given_view, every_level=True)
        points, total = SobolEngine(3, scramble=True, seed=0), 0.0
        for _ in range(_SOBOL_PIECES):
            *first, last = points.draw(2**16, dtype=torch.float64).numpy().T + 2.0**-31  # never 0
            draws = self._draws(*self._system.problem.levels.from_uniform(*first), ndtri(last))
            total += float(_values(function, *draws).mean())
        return total / _SOBOL_PIECES

    def risk_after(self, change: Callable[[Array], ArrayLike]) -> float:
        """Return the risk once an elementwise function has changed the weights."""

        def added(channel: Channel, w: Array) -> Array:
            signal = channel.v + channel.tau**2 * channel.score  # E[B | V], by Tweedie's formula
            changed = np.asarray(change(w.copy()), dtype=np.float64)
            return channel.levels.variances[channel.level, None] * (changed - w) * (changed + w - 2 * signal)

        return self._risk + self._mean(added, self._risk)

    def pruned_risk(self, share: float) -> float:
        """Return the risk after `prune` has set that share of the weights to zero."""
        require_share(share)
        if share == 1:
            return self.risk_after(np.zeros_like)

        def within(size: float) -> float:
            return float(np.diff(self._below(np.array([-size, size])))[0])

        if share <= within(1e-300):
            return self._risk
        largest = 2 * np.abs(_quadrature_for(self._system)[1]).max()
        size = math.exp(brentq(lambda x: within(math.exp(x)) - share, -690, math.log(largest), xtol=1e-14))
        # An atom at that size loses only as many of its weights as the share needs.
        ends = size * (1 - _NUDGE), size * (1 + _NUDGE)
        risks = [self.risk_after(lambda w, end=end: w * (np.abs(w) > end)) for end in ends]  # type: ignore[misc]
        return float(np.interp(share, [within(end) for end in ends], risks))

    def quantized_risk(self, bits: int) -> float:
        """Return the risk after `quantize` has rounded the weights to that many bits."""
        channel, w = _quadrature_for(self._system, parts=max(1, 256 // len(self._system.levels)))
        # A node on the edge of a panel can have a weight of zero, without being part of an atom there.
        in_atom = ~w[:, 1:-1].any(axis=1, keepdims=True)
        w = np.where(in_atom, 0, np.where(w == 0, 1e-300, w))
        step = best_step(w.ravel(), channel.mass.ravel(), bits)
        return self.risk_after(lambda w: rounded(w, step, bits))

    def _is_smooth_in_variance(self, function: Callable[[Array, Array, Array], ArrayLike]) -> bool:
        """Test a rule against the whole spectrum, because two rules can both miss a jump."""
        exact = self._system.problem.levels
        if len(rule := exact.reduced(4, self._cuts)) == len(exact):
            return True  # `settle` goes at least that far
        w, beta, _ = self.sample(_PROBES * 100)
        for at in np.argsort(w)[np.linspace(0, len(w) - 1, _PROBES).astype(int)]:
            with np.errstate(all="ignore"):  # f need not have a value for this pair at every eigenvalue
                few, every = (
                    levels.shares
                    * np.asarray(function(*np.broadcast_arrays(w[at], beta[at], levels.variances)))
                    for levels in (rule, exact)
                )
                if not abs(few.sum() - every.sum()) <= _SMOOTH * np.abs(every).sum():
                    return False
        return True

    def _draws(self, level: Indices, beta: Array, noise: Array) -> Draws:
        levels = self._system.problem.levels
        v = beta + np.sqrt(self._noise / levels.variances[level]) * noise
        shrinkage = Shrinkage.of(self._system.shrinkage.potential, levels)
        return Draws(shrinkage(v[:, None], level, self._theta)[:, 0], beta, levels.variances[level])

    @cached_property
    def _exact(self) -> System:
        """The system on every eigenvalue, or on a fine rule if they are too many."""
        levels = self._system.problem.levels
        return self._system.on(levels if len(levels) <= MOST_LEVELS else levels.reduced(16, self._cuts))

    def _below(self, w: Array) -> Array:
        """Return P(W < w) where w is no atom."""

        def term(prior: Prior, points: Array, v: Array, tau: Array, level: Indices) -> Array:
            return np.where(np.isfinite(v), prior.cdf(np.where(np.isfinite(v), v, 0), tau), v > 0)

        return self._over_levels(w, term)

    def _over_levels(self, w: Array, term: Callable[[Prior, Array, Array, Array, Indices], Array]) -> Array:
        """Average a function of the weights, and of the v that they come from, over the levels."""
        levels = self._exact.levels
        total, every, taus = np.zeros(w.size), np.arange(len(levels)), levels.taus(self._noise)
        with np.errstate(all="ignore"):  # far out, a dual overflows
            for prior, rows in levels.rows_by_prior(every, max(w.size, 1)):
                points = np.tile(w.ravel(), (len(every[rows]), 1))
                v = self._exact.shrinkage.source(points, every[rows], self._theta)
                v[np.abs(v) > 1e100] *= math.inf
                total += levels.shares[rows] @ term(prior, points, v, taus[rows, None], every[rows])
        return np.where(np.isnan(w), w, total.reshape(w.shape))

    def _mean(
        self, integrand: Callable[[Channel, Array], Array], size: float = 0.0, every_level: bool = False
    ) -> float:
        """Return the mean of a function of V and W, with an error that is small beside it or `size`."""
        channel, w = _quadrature_for(self._system)
        size = max(size, channel.mean(np.abs(integrand(channel, w))), 1e-200)

        def on(levels: Levels) -> float:
            system, cuts = self._system.on(levels), list[Edges]()
            for _ in range(30):
                channel, w = _quadrature_for(system, *cuts)
                values = _finite(integrand(channel, w))
                allowed = _ACCURACY * max(size, channel.mean(np.abs(values)))
                rows, columns = channel.splits(channel.roughness(values) * channel.mass.sum(axis=1) / allowed)
                if not len(rows):
                    return channel.mean(values)
                if values.size > _MOST_NODES:
                    break
                cuts.append(Edges(channel.level[rows], channel.v[rows, columns]))
            raise RuntimeError("The expectation has not converged. For so rough a function, use `sample`.")

        exact = self._system.problem.levels
        return on(exact) if every_level else settle(exact, on, self._cuts, size)[0]


def _quadrature_for(system: System, *cuts: Edges, parts: int = 2) -> tuple[Channel, Array]:
    """Return a quadrature for V, and the weight at each node."""
    channel = system.channel(*cuts, parts=parts)
    return channel, system.shrinkage(channel.v, channel.level, math.exp(system.log_theta))


def _values(function: Callable[..., ArrayLike], *arguments: Array) -> Array:
    return _finite(np.asarray(function(*np.broadcast_arrays(*arguments)), dtype=np.float64))


def _finite(values: Array) -> Array:
    if not np.isfinite(values).all():
        raise ValueError("The function gives NaN or infinity for some weights.")
    return values


def _nudged(w: Array, side: int) -> Array:
    return w * (1 + side * _NUDGE * np.sign(w)) + side * 1e-300
