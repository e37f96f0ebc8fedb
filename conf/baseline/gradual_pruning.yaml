# @package _global_
# Gradual magnitude pruning, with one ranking over all layers.
defaults:
  - override /optimizer: sgd

baseline:
  _target_: smd.experiments.train.baselines.gradual_pruning
  share: 0.9
  start: 0.1  # the share of the run at which the cubic schedule starts
  end: 0.7
  period: 10  # steps
