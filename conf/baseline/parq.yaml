# @package _global_
# torchao's piecewise-affine regularised quantisation.
defaults:
  - override /optimizer: sgd

baseline:
  _target_: smd.experiments.train.baselines.parq
  bits: 1  # or ternary, 2, 3, 4, 8
  by: channel  # or tensor: what shares its levels
  start: 0.0  # the share of the run at which the map starts to harden
  end: 0.8
  steepness: 1  # of the sigmoid along which it hardens, which is nearly a line at 1
