"""The Newton system of a penalised regression, X·diag(slopes)·Xᵀ + λ·I, solved on its smaller side."""

from torch import Tensor

from smd.solvers.cholesky import factorise, solve


class Jacobian:
    """Solves the systems of one matrix of rows, for slopes and penalties that change from step to step."""

    def __init__(self, rows: Tensor) -> None:
        self._rows = rows

    def solve(self, slopes: Tensor, penalty: float, right_side: Tensor) -> Tensor:
        """Return the x for which (rows·diag(slopes)·rowsᵀ + penalty·I)·x = right_side."""
        rows, active = self._rows, slopes > 0
        if not active.all():
            rows, slopes = rows[:, active], slopes[active]
        if rows.shape[1] >= len(rows):
            return solve(factorise(rows, slopes, penalty), right_side)
        # Woodbury's identity leaves an equation for each weight that is not held at a kink.
        inner = solve(factorise(rows.T, rows.new_ones(()), penalty / slopes), right_side @ rows)
        return (right_side - rows @ inner) / penalty
