"""A QR factorisation that stays accurate when a matrix's rows differ in size by many orders of magnitude."""

from typing import NamedTuple

import torch
from torch import Tensor

from smd.memory import require_memory
from smd.solvers.cholesky import solve_triangular


class GradedQR(NamedTuple):
    """A[:, order] = Q·R for a tall A, with an error in each row of A that is small beside that row."""

    Q: Tensor
    R: Tensor
    order: Tensor

    @classmethod
    def of(cls, tall: Tensor) -> "GradedQR":
        """Factorise by Householder QR with sorted rows and pivoted columns (Cox and Higham, 1998)."""
        from scipy.linalg import qr  # torch does not pivot

        require_memory(f"A QR factorisation of shape {tuple(tall.shape)}", 3 * tall.nbytes)
        by_size = tall.abs().amax(dim=1).argsort(descending=True)
        parts = qr(tall[by_size].cpu().numpy(), mode="economic", pivoting=True, check_finite=False)
        Q, R, order = (torch.from_numpy(part).to(tall.device) for part in parts)
        return cls(Q[by_size.argsort()], R, order.long())

    def coordinates(self, right_side: Tensor) -> Tensor:
        """Return the c for which Q·c is the shortest solution of Aᵀ·x = right_side."""
        return solve_triangular(self.R.T, right_side[self.order], upper=False)

    def combination(self, coordinates: Tensor) -> Tensor:
        """Return the x for which A·x = Q·coordinates."""
        return solve_triangular(self.R, coordinates, upper=True)[self.order.argsort()]
