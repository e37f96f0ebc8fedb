# @package _global_
# For smd-linear
experiment: shapes
solver: interpolate
n: 500
seeds: 32
problem:
  delta: 0.3
  sigma: [0.3, 0.7]
panels:
  sparse:
    prior: {_target_: smd.theory.SparseGaussian, density: 0.3}
    potentials: [1, 2, optimal]
  rademacher:
    prior: {_target_: smd.theory.Rademacher}
    potentials: [2, 3, optimal]
