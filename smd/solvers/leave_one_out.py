"""Approximate leave-one-out residuals, by one Newton step from the fit to all the samples.

With the multipliers ν, D = diag(1/ψ″(w)) and K = X·D·Xᵀ + λ·I, sample i's residual is νᵢ / (K⁻¹)ᵢᵢ, which is
its residual in the fit over one minus its leverage. That is exact for ℓ2. Rahnama Rad and Maleki (2020)
analyse the estimate, and Wang and others (2018) its limit at kinks.
"""

import math

import torch
from torch import Tensor

from smd.potentials import Potential
from smd.solvers.active_set import Coefficients
from smd.solvers.candidates import Candidate
from smd.solvers.cholesky import columns_at, factor_with_ridge, lower_gram, solve_triangular
from smd.solvers.errors import NoEstimateError
from smd.solvers.qr import GradedQR
from smd.solvers.samples import Samples
from smd.solvers.scaling import column_squares

_STRAIGHT = 1e-9  # w·ψ″/ψ′, up to which the curvature is the rounding of its finite difference
_SATURATED = 1e-7  # one minus a leverage that is 1 but for rounding
# Below this many degrees of freedom, and this factor below those of ℓ2, it is often wrong by twice or more.
_FEW_DEGREES, _LOSS_OF_DEGREES = 10, 3
_CONDITION = 1e11  # of a K whose Cholesky factor is accurate enough
_INFINITE = 1e24  # a straight coordinate's term in K, over the largest of the others
_DEPENDENT = 1e-12  # the pivot of a dependent row, once K has a unit diagonal, over its first


def left_out_residuals(
    rows: Tensor, labels: Tensor, samples: Samples, potential: Potential, penalty: float, fit: Candidate
) -> Tensor:
    """Return each sample's label, less its prediction by a fit to the others.

    The rows, the labels and the fit's multipliers are in the basis of `samples`.

    Raises:
        NoEstimateError: If the estimate does not hold.
    """
    (m, n), squares = rows.shape, column_squares(rows)
    if not m:
        raise NoEstimateError("A leave-one-out estimate needs at least two samples.")
    if not penalty and int(squares.count_nonzero()) < m:  # least squares, in which the potential has no say
        curvatures = rows.new_zeros(n)
    else:
        curvatures = _curvatures(potential, fit.weights)
        if not penalty and ((curvatures == 0) & (squares > 0)).any():
            raise NoEstimateError(
                f"The leave-one-out estimate does not hold for the interpolator of {potential}, which is "
                "straight at some weights. Use a curved potential, such as Lp(1.5), or a penalty."
            )
    free = ((squares > 0) & (curvatures < 1e100)).nonzero()[:, 0]
    columns, curvatures = columns_at(rows, free), curvatures[free]
    straight = (curvatures == 0).nonzero()[:, 0]
    if len(straight) == len(free) or (penalty and len(free) < m):
        basis = _hat_root(columns, penalty * curvatures)
        misfit, diagonal = labels - rows @ fit.weights, _spare_leverage(basis, samples, potential)
        # λ·K⁻¹ is the identity less the hat matrix, so its effective rank is at least m less the columns.
        few = m - len(free) < _FEW_DEGREES
        degrees = _effective_rank(basis.new_ones(m).diag() - basis @ basis.T) if few else math.inf
    else:
        if len(straight):
            _spare_leverage(_hat_root(columns_at(columns, straight), 0.0), samples, potential)
            largest = (squares[free] / curvatures)[curvatures > 0].max() + penalty
            curvatures = curvatures.where(curvatures > 0, squares[free] / (_INFINITE * largest))
        root = _inverse_root(columns.mul_(curvatures.rsqrt()), penalty)
        misfit, diagonal = fit.multipliers, samples.expand(root).square().sum(dim=1)
        degrees = _effective_rank(lower_gram(root / root.abs().max()))
    if degrees < _FEW_DEGREES:
        _require_linear(rows, potential, degrees)
    return samples.expand(misfit[:, None])[:, 0] / diagonal / samples.roots


def _curvatures(potential: Potential, weights: Tensor) -> Tensor:
    """Return ψ″ by a central difference, which is all but infinite at a kink or an end of the domain."""
    if potential.homogeneous_degree() == math.inf:
        return torch.zeros_like(weights)
    nudge = 1e-5 * weights.abs() + 1e-150
    below, above = weights - nudge, weights + nudge
    low, high = potential.mirror(below).flatten(), potential.mirror(above).flatten()
    secants = ((high - low) / (above - below)).where(high - low > 2e-5 * _STRAIGHT * high.abs(), 0)
    inside = (below >= potential.domain[0]) & (above <= potential.domain[1]) & (high - low).isfinite()
    return secants.where(inside, math.inf)


def _hat_root(columns: Tensor, ridges: Tensor | float) -> Tensor:
    """Return the B for which B·Bᵀ is the hat matrix of a ridge regression on these columns."""
    gram = lower_gram(columns.T)
    gram.diagonal().add_(ridges)
    return solve_triangular(factor_with_ridge(gram, 1e-14), columns.T, upper=False).T


def _spare_leverage(basis: Tensor, samples: Samples, potential: Potential) -> Tensor:
    """Return one minus each sample's leverage, in which the intercept has a part."""
    spare = 1 - samples.expand(basis).square().sum(dim=1) - samples.axis.square()
    if saturated := int((spare < _SATURATED).sum()):
        raise NoEstimateError(
            f"The leave-one-out estimate does not hold, as {saturated} of the {len(spare)} samples have "
            f"leverage 1: {basis.shape[1]} weights that {potential} hardly holds back would fit them "
            "whatever their labels. Use a larger penalty, or cross-validate."
        )
    return spare


def _inverse_root(columns: Tensor, penalty: float) -> Tensor:
    """Return a B for which B·Bᵀ is the inverse of K = columns·columnsᵀ + penalty·I."""
    gram, identity = lower_gram(columns), columns.new_ones(len(columns)).diag()
    sizes = gram.diagonal().add_(penalty).clone()
    factor, failed = torch.linalg.cholesky_ex(gram)
    if not failed:
        root = solve_triangular(factor.T, identity, upper=True)
        if sizes @ root.square().sum(dim=1) < _CONDITION:
            return root
    if not penalty:
        _require_independent(columns)
    qr = GradedQR.of(torch.cat([columns.T, math.sqrt(penalty) * identity]))
    return qr.combination(identity)


def _require_independent(columns: Tensor) -> None:
    balanced = columns * column_squares(columns).rsqrt()
    pivots = GradedQR.of(balanced.T).R.diagonal().abs()
    if len(pivots) < len(columns) or not pivots[-1] > _DEPENDENT * pivots[0]:
        raise NoEstimateError(
            "The leave-one-out estimate does not hold for this interpolator, as X's rows depend on one "
            "another within the columns that it uses. Remove repeated samples, or use a penalty."
        )


def _effective_rank(lower: Tensor) -> float:
    """Return tr(A)² / tr(A²), for a symmetric A of which the lower triangle is given."""
    diagonal = lower.diagonal()
    return float(diagonal.sum().square() / (diagonal @ diagonal + 2 * lower.tril(-1).square().sum()))


def _require_linear(rows: Tensor, potential: Potential, degrees: float) -> None:
    """Raise if the potential, and not the features, has left the residuals so few degrees of freedom.

    Those are the effective rank of K⁻¹, which for the lasso is the number of samples less that of non-zero
    weights. With few, a sample's absence moves the weights far along a few directions, and ψ″ changes.
    """
    m, n = rows.shape
    if (coefficients := Coefficients.of(potential, rows[0])) is not None and not coefficients.l1.any():
        return  # ψ″ is constant
    if m > n:
        usual = float(m - n)
    else:
        eigenvalues = torch.linalg.eigvalsh(lower_gram(rows))
        usual = _effective_rank((1 / (eigenvalues / eigenvalues[-1]).clamp(min=1e-14)).diag())
    if degrees < usual / _LOSS_OF_DEGREES:
        raise NoEstimateError(
            f"The leave-one-out estimate does not hold, as {potential} leaves the residuals only "
            f"{degrees:.1f} degrees of freedom, where Lp(2) would leave at least {usual:.1f}. Use a larger "
            "penalty or a potential nearer to Lp(2), or cross-validate."
        )
