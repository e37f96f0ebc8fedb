# @package _global_
# For smd-linear
experiment: risk
solver: interpolate
excess: true
n: 500
seeds: 16
problem:
  delta: [0.1, 0.3, 0.5, 0.7, 0.9]
  sigma: [0.3, 0.7]
panels:
  sparse:
    prior: {_target_: smd.theory.SparseGaussian, density: 0.3}
    potentials: [1, 2, optimal]
  rademacher:
    prior: {_target_: smd.theory.Rademacher}
    potentials: [2, 3, .inf, optimal]
  bilevel:
    prior: {_target_: smd.theory.Gaussian}
    spectrum: {_target_: smd.theory.Spectrum, values: [4.0, 0.1], weights: [0.3, 0.7]}
    potentials: [2, optimal]
