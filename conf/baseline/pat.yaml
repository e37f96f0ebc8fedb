# @package _global_
# torchao's pruning-aware training.
defaults:
  - override /optimizer: sgd

baseline:
  _target_: smd.experiments.train.baselines.pat
  share: 0.9
  start: 0.0  # the share of the run at which the cubic schedule starts
  end: 0.8
