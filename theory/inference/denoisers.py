"""The two denoisers of message passing: the posterior mean, and the nearest prox of a convex potential."""

import numpy as np

from smd.potentials import Tabulated
from smd.theory.inference.empirical_bayes import PriorEstimate
from smd.theory.priors.base import Array
from smd.theory.priors.mixtures import GaussianMixture
from smd.theory.regression.bounds import nearest_decreasing
from smd.theory.regression.curve import Curve

_POINTS = 301  # at which the score is sampled, with a tenth as many for each Gaussian that is not at zero
_CLOSEST = 1 / 64  # that two of those may be, over τ
_REACH = 6.0  # standard deviations
_FLOORS = 3e-2 / 4.0 ** np.arange(10)  # under the mirror map's slope, as a share of its typical slope
_ALLOWED_EXCESS = 1e-3  # of the risk, for the sake of curvature


class PosteriorMean:
    """The Bayes denoiser, under an estimate of the prior that it updates at every call."""

    def __init__(self, estimate: PriorEstimate) -> None:
        self._estimate = estimate

    def __call__(self, observations: Array, tau_squared: float) -> tuple[Array, float]:
        """Return the posterior means by Tweedie's formula, and their mean slope."""
        prior, units = self._estimate.update(observations, tau_squared), self._estimate.units
        v, noises = observations / units, tau_squared / units**2
        _, (score,), (curvature,) = prior.blur(v[None], np.sqrt(noises)[None])
        return units * (v + noises * score), 1 + float(np.mean(noises * (curvature - score**2)))


class ConvexDenoiser:
    """The prox nearest to a prior's posterior mean, which is that of the best convex penalty.

    With ξ the score of the effective observation, made decreasing, the estimate is v + τ²·ξ(v). A fixed
    point of message passing with it minimises ‖y − Xw‖²/2 + σ²·Σψ*(wᵢ), whatever the features are.
    """

    def __init__(self, prior: GaussianMixture) -> None:
        self._prior = prior

    def __call__(self, observations: Array, tau_squared: float) -> tuple[Array, float]:
        """Return the prox of the observations, and its mean slope."""
        v, mass, score = self._sample(observations, tau_squared)
        weights = v + tau_squared * nearest_decreasing(score, mass)
        slopes = np.diff(weights) / np.diff(v)
        # Slopes are interpolated too, as their jumps would keep the iteration from settling.
        mean_slope = np.interp(observations, (v[1:] + v[:-1]) / 2, slopes).mean()
        return np.interp(observations, v, weights), float(mean_slope)

    def potential(self, observations: Array, tau_squared: float, delta: float) -> Tabulated:
        """Return ψ*, with as much curvature in its straight pieces as costs a thousandth of the risk."""
        v, mass, score = self._sample(observations, tau_squared)
        decreasing = nearest_decreasing(score, mass)
        curve = Curve(v, -decreasing, mass, tau_squared, min(delta, 1))
        # The risk is δ·τ², to which a prox adds τ⁴ times the squared error of its duals.
        allowed = np.average((decreasing - score) ** 2, weights=mass) + _ALLOWED_EXCESS * delta / tau_squared
        for floor in _FLOORS:
            weights, duals = curve.knots(floor)
            errors = np.interp(v, weights + tau_squared * duals, duals) + score
            if np.average(errors**2, weights=mass) <= allowed:
                break
        return Tabulated(weights, duals)

    def _sample(self, observations: Array, tau_squared: float) -> tuple[Array, Array, Array]:
        """Return points over the observations, closest at the prior's means, with masses and scores."""
        tau = np.full((1, 1), tau_squared**0.5)
        centres, widths = self._prior.bumps(tau)
        reach = max(np.abs(observations).max(), (np.abs(centres) + _REACH * widths).max())
        about_zero = 2 * tau * np.sinh(np.linspace(-1, 1, _POINTS) * np.arcsinh(reach / (2 * tau)))
        about_means = (centres + widths * np.linspace(-_REACH, _REACH, _POINTS // 10)[:, None])[
            :, centres != 0
        ]
        spacing = _CLOSEST * tau_squared**0.5
        v = spacing * np.unique(np.round(np.append(about_zero, about_means) / spacing))
        (density,), (score,), _ = self._prior.blur(v[None], tau)
        return v, density * np.gradient(v), score
