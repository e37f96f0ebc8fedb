# @package _global_
# 2:4 by magnitude in one shot, after which training goes on.
defaults:
  - override /optimizer: sgd

baseline:
  _target_: smd.experiments.train.baselines.prune_and_fine_tune
  share: 0.5
  block: 4
  at: 0.5  # the share of the run
