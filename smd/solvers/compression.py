"""A least-squares problem with as many rows as its rank: the same minimiser, and a smaller Newton system."""

from typing import NamedTuple

from torch import Tensor

from smd.memory import require_memory
from smd.solvers.cholesky import factor_if_well_conditioned, solve_triangular
from smd.solvers.rank import Rounding, row_space
from smd.solvers.scaling import column_squares, reciprocal


class Compression(NamedTuple):
    """Independent `rows` = Qᵀ·X, where the orthonormal columns of Q span those of X.

    Attributes:
        spanning: Q itself, or columns of which Q is the orthonormal factor.
        factor: In the second case, the Cholesky factor of their Gram matrix.
    """

    rows: Tensor
    spanning: Tensor
    factor: Tensor | None

    @classmethod
    def of(cls, features: Tensor, rounding: Rounding) -> "Compression | None":
        """Return the compression, or None if the rows are well conditioned already.

        Where neither they nor the columns are, the new rows are orthogonal once the columns have equal norms.
        A Cholesky factorisation is then accurate, as the rows' sizes do not matter to it.
        """
        norms = column_squares(features).sqrt()
        balanced = features * reciprocal(norms)
        if factor_if_well_conditioned(balanced, rounding.mean) is not None:
            return None
        if (factor := factor_if_well_conditioned(balanced.T, rounding.mean)) is not None:
            return cls(factor.T * norms, balanced, factor)
        require_memory(
            f"Finding the rank of X of shape {tuple(features.shape)}", 4 * features.nbytes, features.device
        )
        basis = row_space(balanced, rounding)[0]
        return cls(basis.T @ features, basis, None)

    def project(self, labels: Tensor) -> Tensor:
        """Return Qᵀ·labels."""
        products = self.spanning.T @ labels
        return products if self.factor is None else solve_triangular(self.factor, products, upper=False)

    def lift(self, inner: Tensor) -> Tensor:
        """Return Q·inner."""
        return self.spanning @ (
            inner if self.factor is None else solve_triangular(self.factor.T, inner, upper=True)
        )
