"""The asymptotic risk of minimum-potential interpolators in linear regression.

Equation numbers are those of "Optimal Implicit Bias in Linear Regression".
"""

from smd.theory.bounds import Bound, lower_bound
from smd.theory.optimal import optimal_potential
from smd.theory.priors import Gaussian, GaussianMixture, Rademacher, SparseGaussian
from smd.theory.problem import Data, Problem
from smd.theory.risk import Prediction, predict

__all__ = [
    "Bound",
    "Data",
    "Gaussian",
    "GaussianMixture",
    "Prediction",
    "Problem",
    "Rademacher",
    "SparseGaussian",
    "lower_bound",
    "optimal_potential",
    "predict",
]
