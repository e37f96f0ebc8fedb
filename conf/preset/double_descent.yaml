# @package _global_
# For smd-linear
experiment: double_descent
solver: interpolate
excess: true
n: 400
seeds: 16
problem:
  delta: [0.2, 0.4, 0.6, 0.8, 0.9, 1.0, 1.1, 1.25, 1.5, 2.0]
potentials: [1, 2, optimal]
