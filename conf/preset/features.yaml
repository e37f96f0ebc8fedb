# @package _global_
# For smd-linear
experiment: features
solver: interpolate
n: 600
seeds: 48
problem:
  delta: 0.5
potentials: [1, 2, 3, optimal]
features:  # each is shifted and scaled to the spectrum's variances
  Gaussian: {_target_: smd.theory.Gaussian}
  signs: {_target_: smd.theory.Rademacher}
  uniform: {_target_: smd.theory.Uniform}
  Laplace: {_target_: smd.theory.Laplace}
  sparse: {_target_: smd.theory.SparseGaussian, density: 0.1}
  skewed: {_target_: smd.theory.GaussianMixture, weights: [0.9, 0.1], means: [0, 1], stds: [0, 0]}
