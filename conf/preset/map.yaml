# @package _global_
# For smd-linear
experiment: map
solver: interpolate
n: 600
seeds: 24
resolution: 30  # points along each side of a map
problem:  # where simulations check it
  delta: [0.3, 0.7]
  sigma: [0.1, 0.5]
potentials: [2, optimal]  # and the best Lp
panels:
  sparse:
    prior: {_target_: smd.theory.SparseGaussian, density: 0.3}
  rademacher:
    prior: {_target_: smd.theory.Rademacher}
