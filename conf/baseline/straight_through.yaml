# @package _global_
# Rounding in the forward pass, with latent weights in full precision.
defaults:
  - override /optimizer: sgd

baseline:
  _target_: smd.experiments.train.baselines.straight_through
  bits: 1  # or ternary, 2, 3, 4, 8
  by: channel  # or tensor: what shares a scale
  start: 0.3  # the share of the run that trains in full precision
