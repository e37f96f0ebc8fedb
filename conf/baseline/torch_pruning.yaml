# @package _global_
# Torch-Pruning's group magnitude pruning, after which training goes on.
defaults:
  - override /optimizer: sgd

exclude: []  # every layer narrows, but for the outputs

baseline:
  _target_: smd.experiments.train.baselines.torch_pruning
  share: 0.5
  at: 0.5  # the share of the run
