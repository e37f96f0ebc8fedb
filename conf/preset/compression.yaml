# @package _global_
# For smd-linear
experiment: compression
solver: interpolate
n: 1000
seeds: 24
problem:
  delta: 0.5
potentials: [1, 2, 3, optimal]
pruned: [0.0, 0.3, 0.5, 0.7, 0.9]  # shares of the weights
bits: [1, 2, 3, 4]
