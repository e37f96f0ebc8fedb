# @package _global_
# For smd-linear
experiment: histograms
solver: interpolate
n: 1000
seeds: 24
problem:
  delta: 0.5
potentials: [1, 1.5, 2, 3, .inf, optimal]
