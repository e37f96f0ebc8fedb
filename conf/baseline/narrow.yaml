# @package _global_
# The network without a share of its channels, from scratch.
defaults:
  - override /optimizer: sgd

exclude: []  # every layer narrows, but for the outputs

baseline:
  _target_: smd.experiments.train.baselines.narrow
  share: 0.5
