"""The asymptotic risk of linear regression with a potential, with or without a penalty, and its relatives.

Equation numbers are those of "Optimal Implicit Bias in Linear Regression".
"""

from smd.theory.classification.margin import MarginPrediction, predict_margin
from smd.theory.classification.problem import Classification, LabelledData
from smd.theory.compression import prune, quantize
from smd.theory.descent import Descent, kernel_descent, kernel_rate
from smd.theory.inference.fitted_problem import CorrelationWarning, FittedProblem, fit_problem
from smd.theory.priors.base import Blur, Prior
from smd.theory.priors.densities import Laplace, Uniform
from smd.theory.priors.fitting import fit_prior
from smd.theory.priors.mixtures import Gaussian, GaussianMixture, Rademacher, SparseGaussian
from smd.theory.regression.bounds import Bound, lower_bound
from smd.theory.regression.optimal import PenalisedPotential, optimal_potential
from smd.theory.regression.problem import Data, Problem
from smd.theory.regression.risk import Prediction, predict
from smd.theory.regression.spectrum import Spectrum
from smd.theory.regression.weights import WeightDistribution

__all__ = [
    "Blur",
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
