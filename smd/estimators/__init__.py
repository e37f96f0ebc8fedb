"""Estimators with scikit-learn's interface. They need the extra: `pip install "smd-torch[estimators]"`."""

from importlib.util import find_spec

if find_spec("sklearn") is None:
    raise ModuleNotFoundError(
        'smd.estimators needs scikit-learn. Install it, or the extra "smd-torch[estimators]".', name="sklearn"
    )

from smd.estimators.regressor import MirrorRegressor

__all__ = ["MirrorRegressor"]
