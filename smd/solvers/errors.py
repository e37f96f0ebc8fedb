"""The ways in which a solver can fail on well-formed input."""


class InconsistentError(ValueError):
    """The equations X·w = y contradict one another, so no weights fit the data."""


class NotSeparableError(ValueError):
    """No weights give every sample the sign of its label, so there is no margin."""


class NotConvergedError(RuntimeError):
    """The solver has stopped short of its stated accuracy."""


class NoEstimateError(ValueError):
    """The leave-one-out estimate does not hold for this fit."""
