"""Potentials ψ(wᵢ, Σᵢᵢ) that depend on the variance of each weight's feature."""

import copy
from collections.abc import Callable
from typing import Self

import torch
from numpy.typing import ArrayLike
from torch import Tensor

from smd.potentials.base import Potential, require_potential, unbound_error
from smd.potentials.coordinates import as_array, as_parameter, replaced
from smd.potentials.devices import float64_device
from smd.potentials.tabulated import Tables

_FURTHEST = 2.0  # the factor by which a variance may miss its curve's, as an estimate would


class ByVariance(Potential):
    """A user's potential that depends on Σᵢᵢ. `predict` takes it unbound, and all else needs `bind`.

    Args:
        build: Takes a float64 tensor of variances, and returns a potential with that many coordinates.

    Examples:
        >>> from smd.potentials import Lp, Weighted
        >>> whitened = ByVariance(lambda variances: Weighted(Lp(2), variances))
        >>> whitened.bind([4.0, 0.1]).mirror(torch.ones(2))
        tensor([4.0000, 0.1000])
    """

    unbound = True

    def __init__(self, build: Callable[[Tensor], Potential]) -> None:
        if not callable(build):
            raise TypeError(f"ByVariance needs a function from variances to a potential, got {build!r}.")
        self._build = build

    def __repr__(self) -> str:
        return f"ByVariance({getattr(self._build, '__name__', self._build)})"

    def value(self, w: Tensor) -> Tensor:
        raise unbound_error(self)

    def bind(self, variances: ArrayLike | Tensor) -> Potential:
        potential = self._build(_checked(variances))
        require_potential(potential)
        return potential


class SpectralTables(Tables):
    """A table, as in `Tabulated`, for each of several variances. This is ψ* for a spectrum.

    `bind` gives each coordinate the table whose level is nearest to its variance, by ratio.

    Args:
        levels: The increasing variances that the tables are for.
        weights: A row of knots for each level.
        duals: ψ′ at those knots.
        variances: What to bind it to, if anything.

    Examples:
        >>> tables = SpectralTables([0.1, 4.0], weights=[[0, 1], [0, 1]], duals=[[0, 2], [0, 5]])
        >>> tables.bind([4.0, 0.1, 3.9]).mirror(torch.ones(3))
        tensor([5., 2., 5.])
    """

    def __init__(
        self,
        levels: ArrayLike | Tensor,
        weights: ArrayLike | Tensor,
        duals: ArrayLike | Tensor,
        variances: ArrayLike | Tensor | None = None,
    ) -> None:
        super().__init__(weights, duals, ndim=2)
        self.levels = _checked(as_array(levels))
        if self.levels.shape != self._weights.shape[:1] or (self.levels.diff() <= 0).any():
            raise ValueError(
                f"SpectralTables needs {len(self._weights)} increasing levels, one for each row."
            )
        self.unbound = True
        self.variances: Tensor | None = None
        if variances is not None:
            self._choose(variances)

    def __repr__(self) -> str:
        bound = "" if self.variances is None else f", bound to shape {tuple(self.variances.shape)}"
        return (
            f"SpectralTables({len(self.levels)} variances from {self.levels[0]:.3g} to "
            f"{self.levels[-1]:.3g}{bound})"
        )

    @property
    def borders(self) -> Tensor:
        """The variances at which one table gives way to the next."""
        return self.levels[:-1].sqrt() * self.levels[1:].sqrt()

    @property
    def curve(self) -> Tensor:
        if self.unbound:
            raise unbound_error(self)
        return self._curve

    def bind(self, variances: ArrayLike | Tensor) -> Self:
        bound = copy.copy(self)
        bound._choose(variances)
        return bound

    def unbind(self) -> Self:
        """Return the tables as they were before `bind`."""
        twin = copy.copy(self)
        twin.unbound, twin.variances = True, None
        return twin

    def for_spectrum(self, variances: ArrayLike | Tensor) -> tuple[Self, Tensor]:
        return self.bind(variances).unbind(), self.borders  # `bind` raises if the tables are for another

    def __copy__(self) -> Self:
        return replaced(self, {})  # it shares the tables, which pickling would build again

    def _choose(self, variances: ArrayLike | Tensor) -> None:
        given = _checked(variances)
        levels = self.levels.to(given.device)
        curve = torch.bucketize(given.contiguous(), self.borders.to(given.device))
        ratios = given / levels[curve]
        if (far := (ratios > _FURTHEST) | (ratios < 1 / _FURTHEST)).any():
            raise ValueError(
                f"{self} has no table near the variance {given[far][0]:.3g}. Variances are Σ_ii, not "
                "Σ_ii/n. If yours are right, build the potential for Spectrum(variances)."
            )
        self.unbound, self.variances, self._curve = False, given, curve.int()


def _checked(variances: ArrayLike | Tensor) -> Tensor:
    checked = as_parameter("A variance", variances)
    if isinstance(checked, Tensor):
        return checked.to(float64_device(checked.device)).double()
    return torch.tensor(checked, dtype=torch.float64, device="cpu")
