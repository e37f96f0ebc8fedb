# @package _global_
# For smd-linear
experiment: convergence
n: 100
seeds: 16
problem:
  delta: 0.3
batch_sizes: [1, 5, full]
tolerance: 1e-4  # here, of the distance to the exact weights
max_epochs: 20000
