"""The asymptotic risk of linear regression with a potential, with or without a penalty, and its relatives.

Equation numbers are those of "Optimal Implicit Bias in Linear Regression".
"""

from smd.theory.bounds import Bound, lower_bound
from smd.theory.classification import Classification, LabelledData
from smd.theory.compression import prune, quantize
from smd.theory.densities import Laplace, Uniform
from smd.theory.descent import Descent, kernel_descent, kernel_rate
from smd.theory.fitted_problem import CorrelationWarning, FittedProblem, fit_problem
from smd.theory.fitting import fit_prior
from smd.theory.margin import MarginPrediction, predict_margin
from smd.theory.mixtures import Gaussian, GaussianMixture, Rademacher, SparseGaussian
from smd.theory.optimal import PenalisedPotential, optimal_potential
from smd.theory.prior import Prior
from smd.theory.problem import Data, Problem
from smd.theory.risk import Prediction, predict
from smd.theory.spectrum import Spectrum
from smd.theory.weights import WeightDistribution

__all__ = [
    "Bound",
    "Classification",
    "CorrelationWarning",
    "Data",
    "Descent",
    "FittedProblem",
    "Gaussian",
    "GaussianMixture",
    "LabelledData",
    "Laplace",
    "MarginPrediction",
    "PenalisedPotential",
    "Prediction",
    "Prior",
    "Problem",
    "Rademacher",
    "SparseGaussian",
    "Spectrum",
    "Uniform",
    "WeightDistribution",
    "fit_prior",
    "fit_problem",
    "kernel_descent",
    "kernel_rate",
    "lower_bound",
    "optimal_potential",
    "predict",
    "predict_margin",
    "prune",
    "quantize",
]
