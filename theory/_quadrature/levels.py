"""The eigenvalues over which the theory sums, each with its prior.

Every expectation is smooth in the eigenvalue's logarithm, so a rule of a few levels stands in for
a large spectrum. The rule is doubled until the result stops changing.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from smd.theory._quadrature.rules import gauss_rule, subset_rule
from smd.theory.priors.base import Array, Indices, Prior

MOST_LEVELS = 10_000
_AGREEMENT = 3e-6  # between two rules, of which the finer is then far better
_NO_CUTS = np.empty(0)
_PIECE = 15_000  # numbers, which stay in the cache and need no new pages


class _Family(NamedTuple):
    """Increasing eigenvalues with one prior, or with a prior and a row of its `parameters` each."""

    priors: tuple[Prior, ...]
    variances: Array
    shares: Array
    parameters: Array | None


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
        """Return a rule for each prior or family, and for each interval between the variances in `cuts`."""
        parts = []
        for priors, variances, shares, parameters in self._families:
            intervals = np.split(np.arange(len(variances)), np.searchsorted(variances, cuts, side="right"))
            if parameters is None:
                rules = [
                    gauss_rule(variances[indices], shares[indices], fineness)
                    for indices in intervals
                    if len(indices)
                ]
                nodes, weights = map(np.concatenate, zip(*rules, strict=True))
                parts.append((priors[0], nodes, weights))
                continue
            for indices in filter(len, intervals):
                chosen, weights = subset_rule(
                    variances[indices], shares[indices], parameters[indices], fineness
                )
                at = indices[chosen]
                parts += zip([priors[i] for i in at], variances[at, None], weights[:, None], strict=True)
        return Levels.join(parts)

    @cached_property
    def _families(self) -> list[_Family]:
        """Each run, except that those of one level are gathered by the kind of their priors."""
        families, kinds = [], defaultdict(list)
        for prior, run in self.runs:
            if run.stop - run.start == 1 and (parameters := prior.parameters):
                kinds[type(prior), len(parameters)].append((run.start, prior, parameters))
            else:
                families.append(_Family((prior,), self.variances[run], self.shares[run], None))
        for members in kinds.values():
            places, priors, rows = zip(*members, strict=True)
            families.append(
                _Family(priors, self.variances[[*places]], self.shares[[*places]], np.array(rows))
            )
        return families

    def with_ends_of(self, exact: "Levels") -> "Levels":
        """Return this rule's eigenvalues and each prior's least and greatest, all without weight."""
        parts, variances_by_prior = [], {id(prior): self.variances[run].tolist() for prior, run in self.runs}
        for prior, run in exact.runs:
            ends = exact.variances[run.start], exact.variances[run.stop - 1]
            variances = np.array(sorted({*variances_by_prior.get(id(prior), ()), *ends}))
            parts.append((prior, variances, np.zeros(len(variances))))
        return Levels.join(parts)

    def representatives(self, width: float) -> "Levels":
        """Return the middle eigenvalue of each interval of that width in the logarithm, or all for 0."""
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
    """Refine the quadrature rule until `solve` converges, and return the result with that rule.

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
