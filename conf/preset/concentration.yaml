# @package _global_
# For smd-linear
experiment: concentration
solver: interpolate
n: [50, 100, 200, 400, 800, 1600]
seeds: 32
problem:
  delta: 0.3
potentials: [1, 2, .inf, optimal]
