"""The eigenvalues over which the theory sums, each with its prior.

Every expectation is smooth in the eigenvalue's logarithm, so a Gauss rule of a few levels stands in for
a large spectrum. The rule is doubled until the result stops changing.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.linalg import eigh_tridiagonal

from smd.theory.prior import Array, Indices, Prior

MOST_LEVELS = 10_000
_AGREEMENT = 3e-6  # between two rules, of which the finer is then far better
_NO_CUTS = np.empty(0)
_PIECE = 15_000  # numbers, which stay in the cache and need no new pages


@dataclass(frozen=True, eq=False)
class Levels:
    """Eigenvalues with their `shares`, in runs that have one prior and increasing `variances`."""

    variances: Array
    shares: Array
    runs: tuple[tuple[Prior, slice], ...]

    @staticmethod
    def join(parts: Iterable[tuple[Prior, Array, Array]]) -> "Levels":
        """Return the levels for each prior's variances and shares."""
        priors, variances, shares = zip(*parts, strict=True)
        ends = np.cumsum([0, *map(len, variances)]).tolist()
        runs = tuple(zip(priors, map(slice, ends, ends[1:]), strict=True))
        return Levels(np.concatenate(variances), np.concatenate(shares), runs)

    def __len__(self) -> int:
        return len(self.variances)

    @cached_property
    def second_moments(self) -> Array:
        """E[B²] at each level."""
        return np.concatenate([np.full(run.stop - run.start, p.second_moment) for p, run in self.runs])

    @cached_property
    def power(self) -> float:
        """E[Λ²B²], the variance of a noiseless label."""
        return float(self.shares @ (self.variances * self.second_moments))

    def taus(self, noise: float) -> Array:
        """Return each level's τ, where Λ²τ² = `noise`."""
        return np.sqrt(noise / self.variances)

    def sample(self, n: int, rng: np.random.Generator) -> tuple[Indices, Array]:
        """Return the levels and the true weights of n independent coordinates."""
        level = rng.choice(len(self), size=n, p=self.shares) if len(self) > 1 else np.zeros(n, np.intp)
        return level, self._by_prior(level, lambda prior, places: prior.sample(len(places), rng))

    def from_uniform(self, for_level: Array, for_beta: Array) -> tuple[Indices, Array]:
        """Return the same as a function of two uniform numbers in (0, 1) for each coordinate."""
        level = np.searchsorted(self.shares.cumsum()[:-1], for_level)
        return level, self._by_prior(level, lambda prior, places: prior.from_uniform(for_beta[places]))

    def _by_prior(self, level: Indices, draw: Callable[[Prior, Indices], Array]) -> Array:
        order, beta = np.argsort(level, kind="stable"), np.empty(len(level))
        ends = np.searchsorted(level[order], [run.stop for _, run in self.runs[:-1]])
        for (prior, _), places in zip(self.runs, np.split(order, ends), strict=True):
            beta[places] = draw(prior, places)
        return beta

    def reduced(self, fineness: int, cuts: Array = _NO_CUTS) -> "Levels":
        """Return a Gauss rule for each prior, and for each stretch between the variances in `cuts`."""
        parts = []
        for prior, run in self.runs:
            places = np.searchsorted(self.variances[run], cuts, side="right")
            stretches = zip(*(np.split(x[run], places) for x in (self.variances, self.shares)), strict=True)
            rules = [_gauss_rule(own, shares, fineness) for own, shares in stretches if len(own)]
            variances, shares = map(np.concatenate, zip(*rules, strict=True))
            parts.append((prior, variances, shares))
        return Levels.join(parts)

    def with_ends_of(self, exact: "Levels") -> "Levels":
        """Return this rule's eigenvalues and each prior's least and greatest, all without weight."""
        parts = []
        for (prior, run), (_, whole) in zip(self.runs, exact.runs, strict=True):
            variances = np.union1d(self.variances[run], exact.variances[whole][[0, -1]])
            parts.append((prior, variances, np.zeros(len(variances))))
        return Levels.join(parts)

    def representatives(self, width: float) -> "Levels":
        """Return the middle eigenvalue of each stretch of that width in the logarithm, or all for 0."""
        if not width:
            return self
        order = np.argsort(self.variances)
        _, starts, counts = np.unique(
            np.log(self.variances[order]) // width, return_index=True, return_counts=True
        )
        chosen = np.zeros(len(self), dtype=bool)
        chosen[order[starts + counts // 2]] = True
        return Levels.join(
            (prior, self.variances[run][chosen[run]], self.shares[run][chosen[run]])
            for prior, run in self.runs
            if chosen[run].any()
        )

    def rows_by_prior(self, level: Indices, size: int) -> Iterator[tuple[Prior, slice]]:
        """Split rows with these sorted levels by prior, in pieces that a prior can handle at once.

        `size` is how many numbers a row needs for each of a prior's components.
        """
        for prior, run in self.runs:
            start, stop = np.searchsorted(level, [run.start, run.stop]).tolist()
            stride = max(1, _PIECE // (size * len(prior.bumps(np.ones((1, 1)))[0])))
            yield from ((prior, slice(at, min(at + stride, stop))) for at in range(start, stop, stride))


def settle(
    exact: Levels, solve: Callable[[Levels], float], cuts: Array = _NO_CUTS, size: float = 0.0
) -> tuple[float, Levels]:
    """Return what `solve` gives on the coarsest rule that is accurate, and that rule.

    The error is measured against the result, or against `size` if that is larger.
    """
    fineness, before = 2, np.inf
    while len(levels := exact.reduced(fineness, cuts) if len(exact) > 2 else exact) <= MOST_LEVELS:
        found = solve(levels)
        if len(levels) == len(exact) or abs(found - before) <= _AGREEMENT * max(abs(found), size):
            return found, levels
        fineness, before = 2 * fineness, found
    raise RuntimeError(
        f"The sum over the spectrum has not converged with {MOST_LEVELS:,} levels. Use fewer eigenvalues."
    )


def _gauss_rule(variances: Array, shares: Array, fineness: int) -> tuple[Array, Array]:
    """Return the Gauss rule in the logarithm, by Lanczos's recurrence, unless it would save little."""
    logs = np.log(variances)
    width = logs[-1] - logs[0]
    size = round(fineness * (1 + 0.6 * width))
    if len(variances) <= 2 * size:
        return variances, shares
    total = shares.sum()
    before, vector = np.zeros_like(logs), np.sqrt(shares / total)
    diagonal, beside = [], [0.0]
    for _ in range(size):
        diagonal.append(vector @ (logs * vector))
        following = (logs - diagonal[-1]) * vector - beside[-1] * before
        beside.append(float(np.linalg.norm(following)))
        if beside[-1] < 1e-9:
            break  # the rest differ only by rounding
        before, vector = vector, following / beside[-1]
    nodes, vectors = eigh_tridiagonal(np.array(diagonal), np.array(beside[1:-1]))
    return np.exp(nodes).clip(variances[0], variances[-1]), total * vectors[0] ** 2
