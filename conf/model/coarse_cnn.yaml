# @package _global_
defaults:
  - override /recipe: coarse_cnn

model:
  _target_: smd.experiments.train.fast_cnn.coarse_cnn
  width: 32
