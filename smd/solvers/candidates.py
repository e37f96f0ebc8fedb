"""A solver's iterates, and the stopping rule that all solvers share."""

import math
from collections.abc import Iterable
from typing import NamedTuple

from torch import Tensor

from smd.solvers.rank import PROMISED

_PATIENCE = (2, 300)  # steps without progress, with a result in hand and without one


class Candidate(NamedTuple):
    """A solver's weights, the multipliers of its equations, and their relative duality gap."""

    weights: Tensor
    multipliers: Tensor
    gap: float


def best_of(scored: Iterable[tuple[Candidate, float, float]], aim: float) -> tuple[Candidate | None, float]:
    """Take candidates until one reaches the aim or they stop improving. Return the best, and its error.

    Args:
        scored: Each candidate with two errors: the one to take towards the aim, and the one that is promised.
        aim: The error at which to stop.
    """
    best, least, idle = None, (math.inf, math.inf), 0
    for candidate, wanted, promised in scored:
        idle = 0 if wanted < least[0] / 2 else idle + 1
        if (wanted, promised) < least:
            best, least = candidate, (wanted, promised)
        if least[0] < aim or idle > _PATIENCE[least[0] >= PROMISED]:
            break
    return best, least[1]
